#include "router/chat/parser.h"

#include "base/mem.h"

struct chat_parser {
    const chat_parsing *parsing;
};

chat_parser *chat_parser_create(const chat_parsing *parsing)
{
    chat_parser *parser = mem_alloc(1, sizeof *parser);
    parser->parsing = parsing;
    return parser;
}

void chat_parser_destroy(chat_parser *parser)
{
    free(parser);
}

bool chat_parser_needs(const chat_parser *parser, const char *token, size_t size)
{
    (void)parser, (void)token, (void)size;
    return false;
}

void chat_parser_see(chat_parser *parser, uint32_t token)
{
    (void)parser, (void)token;
}

void chat_parser_push(chat_parser *parser, const char *piece, size_t size, chat_text *text)
{
    (void)parser;
    chat_text_append(text, CHAT_CONTENT, piece, size);
}

void chat_parser_finish(chat_parser *parser, chat_text *text)
{
    (void)parser, (void)text;
}

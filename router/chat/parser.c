#include "router/chat/parser.h"

#include <string.h>

#include "base/mem.h"
#include "router/chat/calls.h"
#include "router/chat/reasoning.h"

struct chat_parser {
    const chat_parsing *parsing;
    chat_reasoning reasoning;
    buffer answer;     /* On its way from the one stage to the other. */
    chat_calls *calls; /* Or NULL. */
};

chat_parser *chat_parser_create(const chat_parsing *parsing)
{
    chat_parser *parser = mem_alloc(1, sizeof *parser);
    parser->parsing = parsing;
    chat_reasoning_init(&parser->reasoning, parsing);
    if (parsing->tools != CHAT_TOOLS_NONE)
        parser->calls = chat_calls_create(parsing);
    return parser;
}

void chat_parser_destroy(chat_parser *parser)
{
    chat_reasoning_free(&parser->reasoning);
    buffer_free(&parser->answer);
    if (parser->calls)
        chat_calls_destroy(parser->calls);
    free(parser);
}

bool chat_parser_needs(const chat_parser *parser, const char *token, size_t size)
{
    return chat_reasoning_needs(&parser->reasoning, token, size) ||
           (parser->calls && chat_calls_needs(parser->calls, token, size));
}

void chat_parser_see(chat_parser *parser, uint32_t token)
{
    chat_reasoning_see(&parser->reasoning, token);
}

static void pass_answer(chat_parser *parser, chat_text *text)
{
    buffer *answer = &parser->answer;
    const char *function = parser->parsing->function;
    if (function && answer->size && text->call_count == 0)
        chat_text_append(text, CHAT_CALL, function, strlen(function));
    if (parser->calls)
        chat_calls_push(parser->calls, answer->data, answer->size, text);
    else
        chat_text_append(text, function ? CHAT_ARGUMENTS : CHAT_CONTENT, answer->data,
                         answer->size);
    buffer_truncate(answer, 0);
}

void chat_parser_push(chat_parser *parser, const char *piece, size_t size, chat_text *text)
{
    chat_reasoning_push(&parser->reasoning, piece, size, text, &parser->answer);
    pass_answer(parser, text);
}

void chat_parser_finish(chat_parser *parser, chat_text *text)
{
    chat_reasoning_finish(&parser->reasoning, text, &parser->answer);
    pass_answer(parser, text);
    if (parser->calls)
        chat_calls_finish(parser->calls, text);
}

bool chat_parser_is_in_call(const chat_parser *parser)
{
    return parser->calls && chat_calls_is_in_arguments(parser->calls);
}

/* parser.h: tells a model's reasoning, its answer and its tool calls apart as its text arrives.
 * The result does not depend on where the pieces break, and nothing is ever taken back. */
#ifndef ROUTER_CHAT_PARSER_H
#define ROUTER_CHAT_PARSER_H

#include "router/chat/parsing.h"
#include "router/chat/text.h"

typedef struct chat_parser chat_parser;

/* `parsing` must outlive it. */
chat_parser *chat_parser_create(const chat_parsing *parsing);
void chat_parser_destroy(chat_parser *parser);

/* Whether it must see this special token, though the client wants those left out. */
bool chat_parser_needs(const chat_parser *parser, const char *token, size_t size);

/* Is told of each token before its text is pushed. */
void chat_parser_see(chat_parser *parser, uint32_t token);

/* Takes whole characters, and appends what can now be told. */
void chat_parser_push(chat_parser *parser, const char *piece, size_t size, chat_text *text);

/* Ends the reply, and appends what it still holds. */
void chat_parser_finish(chat_parser *parser, chat_text *text);

/* Whether the text so far ends before the end of a call's arguments. */
bool chat_parser_is_in_call(const chat_parser *parser);

#endif

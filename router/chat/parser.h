/* parser.h: tells a model's reasoning, its answer and its tool calls apart as its text arrives.
 * The result does not depend on where the pieces break, and nothing is ever taken back. */
#ifndef ROUTER_CHAT_PARSER_H
#define ROUTER_CHAT_PARSER_H

#include <stdbool.h>

#include "router/chat/text.h"

/* The words of --reasoning-parser and --tool-call-parser, in the order of the enums. */
#define CHAT_REASONING_STYLES "none|deepseek_r1|qwen3"
#define CHAT_TOOL_STYLES "none|hermes|deepseek_v3|deepseek_v31|llama3_json"

typedef enum { CHAT_REASONING_NONE, CHAT_REASONING_R1, CHAT_REASONING_QWEN3 } chat_reasoning_style;

typedef enum {
    CHAT_TOOLS_NONE,
    CHAT_TOOLS_HERMES,
    CHAT_TOOLS_DEEPSEEK_V3,
    CHAT_TOOLS_DEEPSEEK_V31,
    CHAT_TOOLS_LLAMA3_JSON,
} chat_tool_style;

/* What to look for in one request's replies. Zeroed, all text is content. */
typedef struct {
    chat_reasoning_style reasoning;
    chat_tool_style tools;
} chat_parsing;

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

#endif

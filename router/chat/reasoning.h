/* reasoning.h: takes the reasoning off the front of a reply. Blanks stay as the model wrote them,
 * but for any before the opening tag. */
#ifndef ROUTER_CHAT_REASONING_H
#define ROUTER_CHAT_REASONING_H

#include "router/chat/parsing.h"
#include "router/chat/text.h"

#define CHAT_THINK_OPEN "<think>"
#define CHAT_THINK_CLOSE "</think>"
#define CHAT_THINK_GAP "\n\n" /* What models write between that and their answer. */

/* The end of the conversation that a prompt was rendered from. */
typedef struct {
    const buffer *continued; /* The message that the reply goes on with, or NULL. */
    bool is_tool_result;
    bool wants_no_thinking; /* A template variable says so, heeded or not. */
} chat_turn;

/* Only the prompt's end counts: a tag before that may be a user's text. */
chat_thinking chat_reasoning_foresee(chat_reasoning_style style, const buffer *prompt,
                                     const chat_turn *turn);

/* Private to reasoning.c. */
typedef struct {
    const chat_parsing *parsing;
    enum { REASONING_BEFORE, REASONING_WITHIN, REASONING_GAP, REASONING_OVER } state;
    buffer held;
    size_t blank_count; /* At the front of what is held. */
    bool awaits_gate;
} chat_reasoning;

void chat_reasoning_init(chat_reasoning *r, const chat_parsing *parsing);
void chat_reasoning_free(chat_reasoning *r);

/* As in parser.h. Reasoning goes to `text`, and all else to `answer`. */
bool chat_reasoning_needs(const chat_reasoning *r, const char *token, size_t size);
void chat_reasoning_see(chat_reasoning *r, uint32_t token);
void chat_reasoning_push(chat_reasoning *r, const char *piece, size_t size, chat_text *text,
                         buffer *answer);
void chat_reasoning_finish(chat_reasoning *r, chat_text *text, buffer *answer);

#endif

/* calls.h: finds the tool calls in a model's answer, in linear time.
 *
 * A call is announced once its name is known and its arguments have begun, and those then pass
 * through as they come, well formed or not. What never gets so far is content, as it was written.
 * The blanks and markers round a call are dropped. */
#ifndef ROUTER_CHAT_CALLS_H
#define ROUTER_CHAT_CALLS_H

#include "router/chat/parsing.h"
#include "router/chat/text.h"

/* Held back for a call that has not been announced. Only arguments that precede the name, or that
 * are wrapped in a string, come near it. */
enum { CHAT_MAX_HELD_BYTES = 256 << 10 };

typedef struct chat_calls chat_calls;

/* As in parser.h. */
chat_calls *chat_calls_create(const chat_parsing *parsing);
void chat_calls_destroy(chat_calls *c);
bool chat_calls_needs(const chat_calls *c, const char *token, size_t size);
void chat_calls_push(chat_calls *c, const char *piece, size_t size, chat_text *text);
void chat_calls_finish(chat_calls *c, chat_text *text);
bool chat_calls_is_in_arguments(const chat_calls *c);

#endif

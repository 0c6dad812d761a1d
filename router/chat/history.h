/* history.h: the form in which a template wants the tool calls of earlier turns.
 *
 * Requests arrive with a call's arguments as an object, and with "" for no content. DeepSeek's
 * templates fail unless the arguments are JSON text, and some of them leave the calls out unless
 * the content is null. A trial rendering shows which form a template needs. */
#ifndef ROUTER_CHAT_HISTORY_H
#define ROUTER_CHAT_HISTORY_H

#include "router/chat/jinja/jinja.h"

/* A set of changes to the messages that have tool calls. Zero is none. */
typedef enum { CHAT_HISTORY_TEXT_ARGUMENTS = 1, CHAT_HISTORY_NULL_CONTENT = 2 } chat_history_form;

/* The first form in which a call's arguments reach the prompt, or zero if there is none. */
chat_history_form chat_history_probe(const jinja_program *program, const jinja_variable *tokens,
                                     size_t token_count, const jinja_limits *limits);

status chat_history_rewrite(cJSON *messages, chat_history_form form, const jinja_limits *limits);

#endif

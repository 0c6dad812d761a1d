/* messages.h: from a request's conversation to the text of its prompt. */
#ifndef ROUTER_OPENAI_MESSAGES_H
#define ROUTER_OPENAI_MESSAGES_H

#include "router/openai/model.h"

/* Rewrites the body's `messages`, `tools` and `chat_template_kwargs` into the one form that
 * templates expect, then renders them. */
void openai_render_messages(const openai_model *model, cJSON *body, buffer *prompt,
                            openai_error *error);

/* Turns thinking on or off, unless the chat's `chat_template_kwargs` say which. */
void openai_set_thinking(cJSON *chat, bool on);

#endif

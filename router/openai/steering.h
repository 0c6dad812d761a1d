/* steering.h: what a request's tools and format make of its replies: the grammar that they are held
 * to, and how their text is taken apart. */
#ifndef ROUTER_OPENAI_STEERING_H
#define ROUTER_OPENAI_STEERING_H

#include "router/openai/prompt.h"

/* Zeroed, a reply is free text. */
typedef struct {
    buffer program; /* See grammar.h. */
    chat_parsing parsing;
    uint8_t call_seed[16]; /* The ids of its calls follow from this. */
} openai_steering;

/* Reads `tools`, `tool_choice` and format.h's fields, and points the rules at the grammar. `prompt`
 * is a chat's, and NULL for a completion. Does nothing once there is an error. */
void openai_steering_read(const openai_model *model, const cJSON *body, const openai_prompt *prompt,
                          openai_steering *steering, token_rules *rules, openai_error *error);
void openai_steering_free(openai_steering *steering);

#endif

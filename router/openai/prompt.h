/* prompt.h: a request's prompt, as text and as token ids. */
#ifndef ROUTER_OPENAI_PROMPT_H
#define ROUTER_OPENAI_PROMPT_H

#include "router/openai/model.h"

enum { OPENAI_MAX_MESSAGES = 1 << 16 };

/* A zeroed prompt is empty. */
typedef struct {
    bool given_as_ids; /* There is then no text. */
    bool is_truncated; /* The text then has more than the ids. */
    buffer text;
    token_list ids;
} openai_prompt;

/* Reads `messages` for a chat, else `prompt`. Unless max_context is 0, a text that cannot
 * possibly fit is refused without being tokenized. Does nothing once there is an error. */
void openai_prompt_read(const openai_model *model, cJSON *body, bool chat, uint32_t max_context,
                        openai_prompt *prompt, openai_error *error);

/* The same, for one of the several that `prompt` may list. */
void openai_prompt_read_item(const openai_model *model, const cJSON *item, bool add_special,
                             uint32_t max_context, openai_prompt *prompt, openai_error *error);

bool openai_prompt_adds_special(const cJSON *body, bool chat, openai_error *error);

/* Keeps the last so many tokens. */
void openai_prompt_truncate(openai_prompt *prompt, size_t token_count);
void openai_prompt_free(openai_prompt *prompt);

/* The name of the field that holds the prompt. */
const char *openai_prompt_field(bool chat);

/* `bound` is "" or "at least ". */
void openai_prompt_refuse_length(bool chat, const char *bound, size_t token_count,
                                 uint32_t max_context, openai_error *error);

#endif

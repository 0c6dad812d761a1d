/* prompt_list.h: a request's prompts, of which a completion may have many, and the limits on them
 * together. */
#ifndef ROUTER_OPENAI_PROMPT_LIST_H
#define ROUTER_OPENAI_PROMPT_LIST_H

#include "router/openai/request.h"

enum {
    OPENAI_MAX_PROMPTS = 2048,
    OPENAI_MAX_CHOICES = 16384, /* Prompts times `n`. */
    OPENAI_MAX_PROMPT_TOKENS = 8 << 20,
    OPENAI_MAX_REPEATS = 8 << 20,
};

/* Reads, tokenizes and truncates them, for a request whose `n` and length have been read. A
 * max_context of 0 is unknown. */
void openai_prompt_list_read(openai_request *request, cJSON *body, uint32_t max_context,
                             openai_error *error);

/* Frees the texts that no echo needs. */
void openai_prompt_list_drop_texts(openai_request *request);

/* Roughly what the prompts, and what is given back of them, hold until the reply is over. */
size_t openai_prompt_list_bytes(const openai_request *request);

/* How many of the prompts' tokens, and alternatives to them, the reply gives back. */
size_t openai_prompt_list_repeats(const openai_request *request);

/* Refuses too many of those. With several choices, a small body could ask for gigabytes. */
void openai_prompt_list_check_repeats(const openai_request *request, openai_error *error);

/* If there is an error, and there are several prompts, adds which of them it is about. */
void openai_prompt_list_blame(const openai_request *request, size_t index, openai_error *error);

#endif

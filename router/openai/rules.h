/* rules.h: the fields that favour or forbid tokens: `logit_bias`, `allowed_token_ids`, `bad_words`
 * and `min_tokens`. */
#ifndef ROUTER_OPENAI_RULES_H
#define ROUTER_OPENAI_RULES_H

#include "router/openai/model.h"

enum {
    OPENAI_MAX_ALLOWED = 1 << 18,
    OPENAI_MAX_BAD_WORDS = 4096,
    OPENAI_MAX_BAD_WORD_BYTES = 1024,
};

/* The lists that a token_request points at. Starts zeroed. */
typedef struct {
    token_value *biases;
    token_list allowed, bad_words;
} openai_rules;

void openai_rules_read(const openai_model *model, const cJSON *body, openai_rules *rules,
                       token_request *tokens, openai_error *error);
void openai_rules_free(openai_rules *rules);

/* Refuses any id in them that the vocabulary lacks. */
void openai_rules_check_ids(const token_request *tokens, uint32_t vocab_size, openai_error *error);

#endif

/* request.h: a checked request for a completion or a chat completion. */
#ifndef ROUTER_OPENAI_REQUEST_H
#define ROUTER_OPENAI_REQUEST_H

#include "router/openai/rules.h"
#include "router/openai/steering.h"

enum {
    OPENAI_MAX_N = 128,
    OPENAI_MAX_ID_BYTES = 256,
    OPENAI_MAX_STOPS = 256,
    OPENAI_MAX_STOP_BYTES = 64 << 10, /* Of all the strings together. */
    OPENAI_MAX_STOP_IDS = 1024,
};

typedef struct {
    const openai_model *model;
    char *id; /* From `request_id`, or NULL. */
    openai_prompt *prompts;
    size_t prompt_count;
    size_t choice_count;   /* For each prompt: `n`. */
    token_request tokens;  /* Of the first choice. It points into this request. */
    cluster_limits limits; /* That it was last fitted to. */

    uint32_t wanted_tokens;   /* asked_tokens, or else the default. */
    int64_t asked_tokens;     /* The client's max_tokens, or -1. */
    const char *length_field; /* The name that the client gives it by. */
    token_list stop_ids;      /* The client's, and after them the model's EOS ids. */
    size_t asked_stop_count;

    openai_rules rules;
    openai_steering steering;

    buffer *stops;
    size_t stop_count;
    bool chat, has_seed, ignore_eos;
    bool keep_stop, skip_special;
    bool echo;               /* Of a completion's prompt. */
    buffer lead;             /* What a chat's echo puts before the reply. */
    int32_t prompt_logprobs; /* Alternatives, or TOKEN_NO_LOGPROBS. */
    bool return_token_ids, tokens_as_ids;
    bool stream, final_usage, continuous_usage;
} openai_request;

/* Validates, renders and tokenizes, which can be slow, then fits the request to the limits. It
 * changes the body, and keeps nothing of it. NULL on failure. */
openai_request *openai_request_create(const openai_model *model, cJSON *body, bool chat,
                                      cluster_limits workers, openai_error *error);
void openai_request_destroy(openai_request *request);

/* Checks ids and lengths, and cuts max_tokens to the room that is left; a 503 if there is no
 * worker. It is quick, and may be repeated when the limits have changed. */
void openai_request_fit(openai_request *request, cluster_limits workers, openai_error *error);

/* Choices are numbered through the prompts: choice j of prompt i is i * n + j. */
static inline size_t openai_request_count(const openai_request *request)
{
    return request->prompt_count * request->choice_count;
}

/* What to ask of the cluster for a choice, once the request has been fitted. It points into the
 * request. Only a prompt's first choice scores it. */
token_request openai_request_choice(const openai_request *request, size_t index);

/* What steers a choice, as it travels: biases, allowed and bad tokens, and the grammar. */
size_t openai_request_rule_bytes(const openai_request *request);

void openai_refuse_not_ready(openai_error *error);

#endif

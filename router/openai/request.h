/* request.h: a checked request for a completion or a chat completion. */
#ifndef ROUTER_OPENAI_REQUEST_H
#define ROUTER_OPENAI_REQUEST_H

#include "router/openai/rules.h"
#include "router/openai/steering.h"

enum {
    OPENAI_MAX_STOPS = 256,
    OPENAI_MAX_STOP_BYTES = 64 << 10, /* Of all the strings together. */
    OPENAI_MAX_STOP_IDS = 1024,
};

typedef struct {
    const openai_model *model;
    bool chat;
    openai_prompt prompt;
    token_request tokens; /* For the cluster. It points into this request. */

    int64_t asked_tokens;     /* The client's max_tokens, or -1. */
    const char *length_field; /* The name that it gave that by. */
    token_list stop_ids;      /* The client's, and after them the model's EOS ids. */
    size_t asked_stop_count;
    bool ignore_eos;

    openai_rules rules;
    openai_steering steering;

    buffer *stops;
    size_t stop_count;
    bool keep_stop, skip_special;
    bool echo;   /* Of a completion's prompt. */
    buffer lead; /* What a chat's echo puts before the reply. */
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

void openai_refuse_not_ready(openai_error *error);

#endif

/* dialect.h: an API that is a chat completion in other words. A dialect rewrites a request's body
 * into a chat's, and words the reply and the errors; all between is router/openai's. */
#ifndef ROUTER_DIALECTS_DIALECT_H
#define ROUTER_DIALECTS_DIALECT_H

#include "router/openai/response.h"

typedef struct dialect_reply dialect_reply;
typedef struct dialect_block dialect_block;

/* What a dialect calls a field of a chat. */
typedef struct {
    const char *chat, *own;
} dialect_name;

/* The writers append. Those of a stream are called in the order of reply.h. */
typedef struct {
    const char *id_prefix;
    const dialect_name *names; /* Up to a NULL. */
    bool needs_length;         /* A request must give max_tokens. */

    /* Fills the chat's body, and may note in the reply what it will need of the request. */
    void (*translate)(const cJSON *body, cJSON *chat, dialect_reply *reply, openai_error *error);
    void (*write_error)(const openai_error *error, buffer *json);
    void (*write_whole)(const dialect_reply *reply, buffer *json);

    void (*begin)(dialect_reply *reply, buffer *events);
    void (*open)(dialect_reply *reply, const dialect_block *block, buffer *events);
    void (*add)(dialect_reply *reply, const dialect_block *block, const char *piece, size_t size,
                buffer *events);
    void (*close)(dialect_reply *reply, const dialect_block *block, buffer *events);
    void (*end)(dialect_reply *reply, buffer *events);
    void (*fail)(dialect_reply *reply, const openai_error *error, buffer *events);
} dialect;

extern const dialect dialect_responses; /* OpenAI's /v1/responses. */
extern const dialect dialect_anthropic; /* Anthropic's /v1/messages. */

/* Returns the chat's body, and starts the reply; or NULL. The caller frees both, and the reply even
 * on failure. */
cJSON *dialect_translate(const dialect *d, const cJSON *body, dialect_reply *reply,
                         openai_error *error);

/* Appends {"input_tokens": N} for the prompt that the body makes, or sets the error. */
void dialect_count_tokens(const dialect *d, const openai_model *model, const cJSON *body,
                          buffer *json, openai_error *error);

/* Appends a refusal in the dialect's shape and with its names; in a chat's if it is NULL. */
void dialect_write_error(const dialect *d, const openai_error *error, buffer *json);

#endif

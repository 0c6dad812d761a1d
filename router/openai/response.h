/* response.h: a reply in OpenAI's shapes, whole or as server-sent events. Output is taken as it
 * comes, and written only when the caller asks. One thread at a time. */
#ifndef ROUTER_OPENAI_RESPONSE_H
#define ROUTER_OPENAI_RESPONSE_H

#include "router/openai/choice.h"

typedef struct openai_response openai_response;

/* The request must outlive the response. With a NULL id, one is drawn. */
openai_response *openai_response_create(const openai_request *request, const char *id);
void openai_response_destroy(openai_response *response);

const char *openai_response_id(const openai_response *response);

/* Returns false if a stop string has ended the reply. */
bool openai_response_take(openai_response *response, const cluster_output *output);

/* Why the reply failed, or NULL. */
const openai_error *openai_response_error(const openai_response *response);

/* For a writer of other shapes, which then calls neither of the two below. */
openai_choice *openai_response_first_choice(openai_response *response);

typedef struct {
    size_t prompt_count, cached_count, output_count;
} openai_usage;

openai_usage openai_response_usage(const openai_response *response); /* So far. */

/* Appends a complete reply as one object. */
void openai_response_write(const openai_response *response, buffer *json);

/* Appends the events that are due, until there are none or the buffer has passed so many bytes.
 * Returns true when it has written the stream's last. */
bool openai_response_write_events(openai_response *response, size_t enough_bytes, buffer *events);

#endif

/* response.h: a reply in OpenAI's shapes, whole or as server-sent events. Output is taken as it
 * comes, and written only when the caller asks. One thread at a time. */
#ifndef ROUTER_OPENAI_RESPONSE_H
#define ROUTER_OPENAI_RESPONSE_H

#include "router/openai/choice.h"

typedef struct openai_response openai_response;

/* The request must outlive the response. With a NULL id it takes the request's, or draws one.
 * It can be slow, as it prepares the prompts' echoes. */
openai_response *openai_response_create(const openai_request *request, const char *id);
void openai_response_destroy(openai_response *response);

const char *openai_response_id(const openai_response *response);

/* Takes output of the choice that it names. Returns false if a stop string has ended that. */
bool openai_response_take(openai_response *response, const cluster_output *output);

/* Why the reply failed, or NULL. */
const openai_error *openai_response_error(const openai_response *response);

/* For a writer of other shapes, which then calls neither of the two below. */
openai_choice *openai_response_first_choice(openai_response *response);

typedef struct {
    size_t prompt_count, cached_count, output_count;
} openai_usage;

openai_usage openai_response_usage(const openai_response *response); /* So far. */

/* Whether the whole reply would take too long to write on the event loop. */
bool openai_response_is_large(const openai_response *response);

/* Whether a stream has so many finished choices still to send that no more should be begun. When
 * that is no longer so, openai_response_write_events calls `caught_up`, unless it is NULL. */
bool openai_response_is_behind(const openai_response *response);
void openai_response_on_caught_up(openai_response *response, void (*caught_up)(void *user),
                                  void *user);

/* Appends a complete reply as one object. */
void openai_response_write(const openai_response *response, buffer *json);

/* Appends the events that are due, until there are none or the buffer has passed so many bytes.
 * Returns true when it has written the stream's last. */
bool openai_response_write_events(openai_response *response, size_t enough_bytes, buffer *events);

#endif

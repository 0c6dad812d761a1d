/* guides.h: the threads that make masks while the model runs.
 *
 * A guide starts on its next masks as soon as it is fed a token, and a step asks for them only when
 * it has its logits. A step hardly waits: a draw whose masks are late misses them, and its stream
 * sits out. All calls but worker_guides_serve are made on the loop, and the handler runs on it. */
#ifndef WORKER_GUIDES_H
#define WORKER_GUIDES_H

#include <event2/event.h>

#include "engine/engine.h"

typedef struct worker_guides worker_guides;

/* With TOKEN_FINISH_NONE the next masks are there. Otherwise no token can follow. */
typedef void worker_guided(void *user, void *owner, token_finish finish, const char *reason,
                           bool is_requests_fault);

/* The tokenizer is not read until a guide has a grammar. */
status worker_guides_create(struct event_base *loop, const char *tokenizer_folder,
                            uint32_t vocab_size, worker_guided *handler, void *user,
                            worker_guides **out);
void worker_guides_destroy(worker_guides *guides); /* Once all are closed. NULL is ignored. */

/* Copies a request that the engine has admitted, and starts to replay any output that it has. */
void *worker_guide_open(worker_guides *guides, const token_request *request, void *owner);

/* Gives it the token that was drawn under its last masks. */
void worker_guide_feed(void *handle, uint32_t token);

/* After a miss: has the handler called once, when there is no more to wait for. */
void worker_guide_await(void *handle);

/* The handler is not called for it again. */
void worker_guide_close(void *handle);

/* Keep a step's guides alive while it is under way. */
void worker_guides_hold(const engine_step *step);
void worker_guides_let_go(const engine_step *step);

/* A batch's await_masks, for a step with guided draws. */
void worker_guides_serve(const engine_step *step, compute *device);

#endif

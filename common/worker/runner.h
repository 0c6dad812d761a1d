/* runner.h: the thread that loads the model and then runs its steps, so that the event loop never
 * waits for either. Every call here is made on the loop, and every handler runs on it. */
#ifndef WORKER_RUNNER_H
#define WORKER_RUNNER_H

#include <event2/event.h>

#include "worker/replica.h"

typedef struct worker_runner worker_runner;

typedef struct {
    void (*loaded)(void *user, const worker_replica *replica);
    /* So many layers of the step under way have their KV in its pages. May be NULL. */
    void (*stored)(void *user, uint32_t layer_count);
    void (*finished)(void *user);
    /* In place of `loaded` or `finished`. The runner is then of no more use. */
    void (*failed)(void *user, const char *message);
} worker_runner_handlers;

/* Starts loading at once. */
status worker_runner_create(struct event_base *loop, const worker_options *options,
                            const worker_runner_handlers *handlers, void *user,
                            worker_runner **out);

/* Waits for the layer under way. A load cannot be interrupted, so call it only after one. */
void worker_runner_destroy(worker_runner *runner);

/* One step at a time. It must stay unchanged until `finished`. */
void worker_runner_submit(worker_runner *runner, const engine_step *step);

/* Asks the step under way to finish early, without results. */
void worker_runner_abandon(worker_runner *runner);

#endif

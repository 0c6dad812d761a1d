/* worker.h: all that prefilld and decoded have in common: the command line, the links to routers,
 * and the loop that has the engine plan a step and the runner compute it. A role adds the rest.
 * Everything here happens on the loop's thread. */
#ifndef WORKER_WORKER_H
#define WORKER_WORKER_H

#include "worker/mover.h"
#include "worker/replica.h"

enum { WORKER_MAX_ROUTERS = 32 };

/* What a role works with, from `start` until `stop`. Its `check` has no loop and no model. */
typedef struct {
    const worker_options *options;
    struct event_base *loop;
    const worker_replica *replica;
    engine *engine;
    kvx_config transfer;
    worker_mover *mover; /* The role's own, which its `start` sets. */
    uint32_t router_count;
    const address *far_router; /* The first that is off loopback, or else the first. */
} worker;

/* A router is known by its index in --router. */
typedef struct {
    wire_role role;
    const char *usage, *about;
    const option *options; /* Its own flags, or NULL. */

    /* Checks those flags, before anything slow is done, and finds the address that its pairs will
     * have at this end. STATUS_INVALID: the command line is at fault. */
    status (*check)(const worker *w, address *local);
    /* Once the model is loaded. Adds the role's part to the message that routers will get. */
    status (*start)(worker *w, wire_message *ready, void **self);
    void (*stop)(void *self);

    void (*received)(void *self, uint32_t router, const wire_message *message);
    void (*router_lost)(void *self, uint32_t router); /* Its requests are void. */

    /* Any of these may be NULL. */
    void (*event)(void *self, const engine_event *event);
    void (*stored)(void *self, uint32_t layer_count); /* So many layers of the oldest step. */
    void (*progressed)(void *self); /* At a beat, if a step has got on since the last. */
    void (*stepped)(void *self);
    uint64_t (*waiting_work)(void *self, uint32_t parity_tokens); /* See report.h. */
} worker_role;

/* The whole of a daemon's life. Returns its exit status. */
int worker_main(const worker_role *role, int argc, char **argv);

const address *worker_router_address(const worker *w, uint32_t router);

/* This host's address for KV, with port 0: with a key, that of an interface in --kv-device, and
 * otherwise the one that leads to the routers. */
status worker_find_home(const worker *w, address *out);

/* Dropped if the link to that router is down. */
void worker_send(worker *w, uint32_t router, const wire_message *message);

/* Logs the message, and ends the worker with a non-zero status after this handler. */
void worker_fail(worker *w, const char *message);

/* Says that the engine may have changed, for a role that changed it outside its own handlers. */
void worker_wake(worker *w);

#endif

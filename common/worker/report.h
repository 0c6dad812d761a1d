/* report.h: what a worker tells its routers about itself: its load, its speeds and what its prefix
 * cache holds. A state machine over an engine; it touches no socket or clock. */
#ifndef WORKER_REPORT_H
#define WORKER_REPORT_H

#include "engine/engine.h"
#include "wire/message.h"

typedef struct worker_report worker_report;

typedef void worker_report_sender(void *user, const wire_message *message);

typedef struct {
    uint32_t parity_tokens; /* For token_work. */
    /* Stand for the speeds until they are measured. They should flatter the worker: one that seems
     * slow gets no work, and so is never measured. */
    uint64_t step_ns, work_ns; /* As in a wire_load. Not 0. */
    /* Or NULL. The token_work of prompts that the role holds and the engine has yet to admit. */
    uint64_t (*waiting_work)(void *user, uint32_t parity_tokens);
    worker_report_sender *broadcast;
    void *user;
    uint32_t stage_count; /* Of a pipeline, or 0. */
} worker_report_config;

enum { WORKER_REPORT_MAX_CHANGES = 4096 }; /* In one WIRE_CACHE. */

/* Watches the engine, whose cache must be empty, and which must outlive it. A message that fills up
 * is broadcast at once, from within the engine, so a sender must not call that. */
worker_report *worker_report_create(engine *e, const worker_report_config *config);
void worker_report_destroy(worker_report *r);

/* How long a step took. The two differ only in a pipeline. */
typedef struct {
    uint64_t round_ns;   /* Through all the stages, which is the gap in a stream. */
    uint64_t slowest_ns; /* In any one of them, which sets the rate of prompts. */
} worker_lap;

/* The oldest step under way has run, and is about to be completed. One that is orphaned may
 * have been cut short, and does not count. */
void worker_report_lap(worker_report *r, const engine_step *step, worker_lap lap);

/* Broadcasts what has changed: the cache, and then the load. */
void worker_report_changes(worker_report *r);

/* Every WIRE_BEAT_MS. Broadcasts the load, changed or not. */
void worker_report_beat(worker_report *r);

/* Tells a router that has just had WIRE_READY all that the others know. */
void worker_report_all(worker_report *r, worker_report_sender *send, void *user);

#endif

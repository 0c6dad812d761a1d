/* stepper.h: runs a replica's steps as a worker does, with as many under way as its device takes,
 * over sequences of one length. Times are seconds on the wall clock. */
#ifndef BENCH_STEPPER_H
#define BENCH_STEPPER_H

#include "worker/replica.h"

typedef struct bench_stepper bench_stepper;

typedef enum {
    BENCH_PREFILL_SAMPLED, /* Through to the first token, as decoded computes a prompt. */
    BENCH_PREFILL_KV,      /* No further than the last layer's KV, as prefilld does... */
    BENCH_PREFILL_SHIPPED, /* ...and until the last frame of it is in host memory. */
    BENCH_PREFILL_COUNT,
} bench_prefill;

/* Each sequence has token_count random tokens. Refuses what the replica cannot hold. The replica
 * and the sampling must outlive the stepper. */
status bench_stepper_create(const worker_replica *replica, uint32_t sequence_count,
                            uint32_t token_count, const token_sampling *sampling,
                            bench_stepper **out);
void bench_stepper_destroy(bench_stepper *s);

/* Computes a whole sequence, the next in turn. */
status bench_stepper_prefill(bench_stepper *s, bench_prefill kind, double *seconds);

/* Prefills those of the first sequence_count sequences that never were. Then computes the last
 * position of each again and again, and gives the time
 * from each step's end to the next one's. */
status bench_stepper_decode(bench_stepper *s, uint32_t sequence_count, uint32_t step_count,
                            double *seconds);

/* The first so many sequences, each with so many rows from a position on. */
typedef struct {
    uint32_t sequence_count, row_count, position;
    bool is_sampled;
} bench_step;

/* Computes one step to its end, from whatever the pages hold. */
status bench_stepper_run(bench_stepper *s, bench_step shape);

#endif

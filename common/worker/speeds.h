/* speeds.h: how long a worker's steps take, as the line that best fits the latest of them:
 *
 *     duration = step + work * (the token_work of the prompts in it)
 *
 * No step shows either speed alone unless it has no prompt, and a prefill worker has none such. So
 * the fit is a Kalman filter, which shares a surprise between the two by how unsure it is of each:
 * a light step moves `step`, a heavy one `work`, and any two sizes tell them apart. */
#ifndef WORKER_SPEEDS_H
#define WORKER_SPEEDS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    double ns, variance;
    double guess_ns;
    double best_ns;  /* The lowest that was ever sure; 0 if none was. */
    uint64_t age_ms; /* Since a step last showed it. */
    bool is_known;   /* The variance means something. */
} worker_speed;

typedef struct {
    worker_speed step, work;
    double covariance;
} worker_speeds;

/* From two guesses, neither of them 0. Their ratio stands until steps of two sizes have run. */
worker_speeds worker_speeds_guess(uint64_t step_ns, uint64_t work_ns);

void worker_speeds_measure(worker_speeds *speeds, uint64_t work, uint64_t duration_ns);

/* A worker that seems slow gets no work by which to show that it has recovered. So a speed that no
 * step has shown for 30 s moves towards its best, or without one towards its guess. */
void worker_speeds_age(worker_speeds *speeds, uint32_t elapsed_ms);

#endif

/* timer.h: times ops by themselves, on the plug-in's device, with made-up weights and values. */
#ifndef TESTS_GPU_CHECK_TIMER_H
#define TESTS_GPU_CHECK_TIMER_H

#include "base/arena.h"
#include "compute/compute.h"
#include "tests/gpu/check/step.h"

typedef struct {
    compute *device;
    compute_limits limits;
    uint32_t round_count;
    arena memory;
} check_timer;

/* Queues one op. Turns are counted from 0, so that they can go round copies of the data. */
typedef void check_op(void *user, compute *device, uint32_t turn);

/* In bf16, in FP8 with blocks, or in INT4 with groups of 128. */
compute_tensor check_made_up(compute_type type, uint32_t rows, uint32_t columns);

/* Of the limits it sets the pages and the vocabulary, and a token KV pool if there is none. Fails
 * if a tuned kernel is switched off. */
check_timer check_timer_open(const check_host *host, const compute_weight_source *sources,
                             size_t count, compute_limits limits);
void check_timer_close(check_timer *timer);

/* As many rows as the limits allow. */
compute_rows check_timer_rows(check_timer *timer, compute_width width, uint32_t row_size);

/* Gives every sequence its whole context. Zeros would draw less power, and so be faster. */
void check_timer_fill_pool(check_timer *timer);

/* An op that each step queues `turn_count` times. */
typedef struct {
    check_timer *timer;
    check_op *op;
    void *user;
    uint32_t turn_count;
} check_loop;

/* Records the graphs of decode steps. */
void check_loop_rehearse(check_loop *loop);

/* The median seconds of a turn, in steps that end each sequence's context with `rows_each` rows. */
double check_loop_time(check_loop *loop, uint32_t sequence_count, uint32_t rows_each);

#endif

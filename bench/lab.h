/* lab.h: a shaped link on one host: two network namespaces with a veth pair between them. They
 * have no names, so the kernel removes them with their last process, however that ends. */
#ifndef BENCH_LAB_H
#define BENCH_LAB_H

#include "base/status.h"

#define BENCH_LAB_DEVICE "lab0"
#define BENCH_LAB_NEAR_HOST "192.0.2.1"
#define BENCH_LAB_FAR_HOST "192.0.2.2"
#define BENCH_LAB_CONGESTION_CONTROL "reno" /* BBR drops packets at a token bucket. */

typedef enum { BENCH_NEAR, BENCH_FAR } bench_side;

typedef struct {
    int sides[2]; /* The namespaces' descriptors. */
} bench_lab;

/* Moves this process, which must have one thread, into the near namespace for good. */
status bench_lab_open(bench_lab *lab);

/* For a child. */
status bench_lab_enter_far(const bench_lab *lab);

/* Limits what one side sends. The burst passes unshaped after a pause. */
status bench_lab_shape(const bench_lab *lab, bench_side from, double bits_per_s, int burst_bytes);

/* Drops every packet in both directions, and tells neither end. */
status bench_lab_cut(const bench_lab *lab);

/* Undoes the last two. */
status bench_lab_restore(const bench_lab *lab);

#endif

/* offer.h: puts requests to a rig. Its `traffic` and `result` last until the next are made. */
#ifndef BENCH_CLUSTER_OFFER_H
#define BENCH_CLUSTER_OFFER_H

#include "base/clock.h"
#include "bench/cluster/rig.h"
#include "bench/serve/summary.h"

/* Makes the traffic, all due at once. No two prompts for one cluster are alike, but a new cluster
 * gets the same ones again. The shape's seed is ignored. */
void rig_draw_shaped(rig *r, load_shape shape);

/* The same, with half of the requests of each of two shapes, in a random order. A
 * request's first_block is 0 for the one shape and 1 for the other. */
void rig_draw_mix(rig *r, uint32_t count, rig_shape one, rig_shape other);
void rig_draw(rig *r, uint32_t count, rig_shape shape);

/* Sends the traffic. Of the plan, it supplies the target, the traffic and the words. */
status rig_offer(rig *r, load_plan plan);

/* The same, so many at a time or with 0 all at once; and fails unless each request completes. */
status rig_serve(rig *r, uint32_t concurrency);

/* Serves it so, and gives the rate in requests a second. */
status rig_saturate(rig *r, uint32_t concurrency, double *per_s);

/* Times requests one at a time, after one that is not counted. */
status rig_time_alone(rig *r, rig_shape shape, double *first_token_ms, double *gap_ms);

/* Over the requests that completed; NAN if there is none. */
double rig_percentile_ms(const rig *r, load_metric metric, double percent);

/* Sorts the values. NAN if there is none. */
double rig_percentile(double *values, size_t count, double percent);

static inline double rig_ms(uint64_t span_ns)
{
    return (double)span_ns / NS_PER_MS;
}

#endif

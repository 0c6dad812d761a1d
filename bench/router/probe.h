/* probe.h: a thread that asks for one token after another, and times each. */
#ifndef BENCH_ROUTER_PROBE_H
#define BENCH_ROUTER_PROBE_H

#include <stdint.h>

#include "base/address.h"

typedef struct front_probe front_probe;

/* From before connecting until the first token has been read. */
typedef struct {
    uint32_t count;
    double p50_s, p99_s;
} front_latency;

/* The address must outlive the probe. */
status front_probe_start(const address *router, front_probe **out);

/* Frees the probe, which has made at least one request. Fails if any did. */
status front_probe_finish(front_probe *probe, front_latency *out);

#endif

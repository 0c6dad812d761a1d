/* gauges.h: what the kernel says of a router, so that no figure rests on the router's own word. */
#ifndef BENCH_ROUTER_GAUGES_H
#define BENCH_ROUTER_GAUGES_H

#include <stdint.h>
#include <sys/types.h>

#include "base/address.h"

/* Over all its threads, in the kernel too. */
status front_gauge_cpu(pid_t pid, double *seconds);

typedef struct {
    uint64_t resident_bytes, peak_bytes;
} front_memory;

status front_gauge_memory(pid_t pid, front_memory *out);

/* Of the connections that were accepted on one port. */
typedef struct {
    uint32_t count;
    uint64_t unsent_bytes;
} front_connections;

status front_gauge_connections(const address *listener, front_connections *out);

#endif

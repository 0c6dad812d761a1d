/* settings.h: the shape of a run of baton-bench router. */
#ifndef BENCH_ROUTER_SETTINGS_H
#define BENCH_ROUTER_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

enum { FRONT_MAX_PASSES = 99 };

typedef struct {
    const char *model;
    uint32_t stream_count, unread_count, worker_count;
    uint32_t token_count; /* That each stream gets in a pass. */
    uint32_t pass_count;
    uint64_t gap_ns; /* Between a worker's steps. The workers take turns, evenly spaced. */
    bool json;
} front_settings;

#endif

/* settings.h: the command line of `baton-bench cluster`. */
#ifndef BENCH_CLUSTER_SETTINGS_H
#define BENCH_CLUSTER_SETTINGS_H

#include "worker/options.h"

enum { RIG_MAX_ROUNDS = 100 };

/* Tokens in a request's prompt and in its reply. */
typedef struct {
    uint32_t input, output;
} rig_shape;

typedef struct {
    const char *model;
    const char *only;
    rig_shape short_shape, long_shape, longest_shape;
    uint32_t seed, request_count, round_count, aging_count, link_megabits_per_s;
    uint64_t overload_ns;
    bool json;
    worker_options worker;
    buffer worker_words; /* The flags that filled it, each with a NUL after it. */
} rig_settings;

/* As options_parse. */
bool rig_settings_parse(int argc, char **argv, rig_settings *out, int *exit_status);

#endif

/* summary.h: the figures of a run, as `vllm bench serve` defines them. Only completed requests
 * count. */
#ifndef BENCH_SERVE_SUMMARY_H
#define BENCH_SERVE_SUMMARY_H

#include "bench/serve/run.h"

typedef enum {
    LOAD_TTFT, /* From sending to the first chunk. */
    LOAD_TPOT, /* From the first chunk to the last, over the output tokens after the first. */
    LOAD_ITL,  /* From each chunk to the next. */
    LOAD_E2EL, /* From sending to the last chunk. */
    LOAD_QUEUE,
    LOAD_QUEUE_AND_E2EL,
    LOAD_METRIC_COUNT,
} load_metric;

typedef struct {
    const char *key, *label, *title; /* In flags and JSON; in a row of the table; above its rows. */
} load_metric_name;

extern const load_metric_name load_metric_names[LOAD_METRIC_COUNT];

/* In milliseconds. Every figure of an empty series is 0. */
typedef struct {
    double *sorted;
    size_t count;
    double mean, deviation;
} load_series;

/* A request is good if it is within each. Infinite where there is none. */
typedef struct {
    double ttft_ms, tpot_ms, e2el_ms;
} load_limits;

typedef struct {
    uint32_t completed, failed;
    uint64_t input_tokens, output_tokens;
    double duration_s;
    double requests_per_s, good_per_s, output_per_s, tokens_per_s;
    uint32_t peak_chunks, peak_requests; /* In any whole second from the first request on. */
    load_series series[LOAD_METRIC_COUNT];
} load_summary;

/* Of a completed reply; 0 if it has one token. */
double load_mean_gap_ns(const load_reply *reply);

/* False for one that did not complete. */
bool load_is_good(const load_reply *reply, const load_limits *limits);

/* The limits may be NULL. */
load_summary load_summarize(const load_result *result, const load_limits *limits);
void load_summary_free(load_summary *summary);

/* From 0 to 100, interpolated between neighbours as numpy.percentile does. */
double load_percentile(const load_series *series, double percent);

#endif

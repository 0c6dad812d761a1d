/* run.h: sends traffic to an endpoint and times the replies, all on the calling thread.
 *
 *     load_words words;
 *     TRY(load_words_of_model(model, &words));
 *     load_traffic traffic = load_traffic_make(
 *         &(load_shape){.seed = 1, .count = 20, .input_len = 512, .output_len = 16});
 *     load_target target = {.url = url, .model = model, .ignore_eos = true};
 *     load_result result;
 *     TRY(load_run(&(load_plan){&target, &traffic, &words, .concurrency = 1}, &result));
 *     load_summary summary = load_summarize(&result, NULL);
 *     double median_ms = load_percentile(&summary.series[LOAD_TTFT], 50);
 */
#ifndef BENCH_SERVE_RUN_H
#define BENCH_SERVE_RUN_H

#include "bench/serve/reply.h"
#include "bench/serve/target.h"
#include "bench/serve/traffic.h"

typedef struct {
    const load_target *target;
    const load_traffic *traffic;
    const load_words *words;
    uint32_t concurrency;        /* In this and the next two, 0 is no limit. */
    uint64_t request_timeout_ns; /* Fails one request. */
    uint64_t stall_timeout_ns; /* Ends the run, once no open request has got a byte for so long. */
    uint64_t deadline_ns; /* From the start. Ends the run, and leaves its replies open; or 0. */
    /* Or NULL. Called every millisecond with the replies so far, none of which is read meanwhile.
     * False ends the run as the deadline does. */
    bool (*watch)(void *user, const load_reply *replies, uint32_t count);
    void *user;
    const char *progress;  /* The title of the progress on standard error, or NULL. */
    uint32_t first_schema; /* Unless 0, request i is under load_schema_write(first_schema + i). */
} load_plan;

typedef struct {
    load_reply *replies; /* Of the requests that were sent, in the traffic's order. */
    uint32_t count;
    uint64_t duration_ns;
    double busy_share; /* Of the duration, that this thread was on a CPU. */
    bool interrupted;  /* By SIGINT or SIGTERM, which are caught only during the run. */
    bool stalled;
} load_result;

/* Requests that fail are part of the result, and no failure of the call. It leaves SIGPIPE
 * ignored, and the limit on open files as high as it goes. */
status load_run(const load_plan *plan, load_result *out);
void load_result_free(load_result *result);

#endif

/* host.h: how long this host's CPU takes over a model's steps, from timing a few of them with
 * made-up weights. No server runs for it, and it knows nothing of the workload. */
#ifndef BENCH_PLAN_HOST_H
#define BENCH_PLAN_HOST_H

#include "bench/plan/work.h"
#include "worker/options.h"

enum { PLAN_HOST_MAX_WORKERS = 4, PLAN_CURVE_POINTS = 6 };

/* The most rows of a step that is timed. It reaches so far, and so must the model. */
enum { PLAN_HOST_ROWS = 128, PLAN_HOST_CONTEXT = 1024 + PLAN_HOST_ROWS };

/* Assumed for KV through shared memory, as `baton-bench kv` finds it on a small machine. */
#define PLAN_HOST_KV_BYTES_PER_S 4e9

/* Between two steps a worker's loop has its turn, and during the next the router and the client
 * take the cores to pass the tokens on. On 2 vCPUs of a Zen 3, a server's steps of 1 and of 8
 * streams were about 0.4 and 0.6 ms longer than those of `baton-bench steps`, timed in turn with
 * them. */
#define PLAN_HOST_STEP_S 0.35e-3
#define PLAN_HOST_TOKEN_S 0.03e-3

/* A request takes up to so long to reach the router's queue, and a worker as long to read the
 * router's message. The two race, so the first step of a burst has any number of its requests. On
 * that host a lone request's first token came 2 ms after its step's time, and of bursts of 8 the
 * first step had from 1 to 8. */
#define PLAN_HOST_WAKE_S 2e-3

/* Straight between its points, and past the last. */
typedef struct {
    double rows[PLAN_CURVE_POINTS], seconds[PLAN_CURVE_POINTS];
} plan_curve;

/* On so many cores. */
typedef struct {
    uint32_t core_count;
    plan_curve streams; /* Lone rows, each sampled, with no context. */
    plan_curve prompt;  /* A run of rows, the last sampled, without its attention. */
    double kv_share;    /* Of that time, if none is sampled. */
    double stream_key_s, prompt_pair_s;
} plan_speeds;

typedef struct {
    char description[128];
    plan_speeds whole;
    plan_speeds part; /* The least that a worker gets, while the other cores are busy. */
    double touch_s;   /* The first write to a token's place in a pool takes so much longer. */
} plan_host;

/* Those that `baton serve` would deal out. */
status plan_host_count_cores(uint32_t *count);

/* `options` has the model's folder. Takes some seconds, and all the cores. */
status plan_host_measure(const worker_options *options, uint32_t core_count, plan_host *out);

/* The computing alone. */
double plan_host_step_s(const plan_host *host, double core_count, const plan_work *work);

#endif

/* plan.h: a plan, and the stages that make it, each in the file that is named above it. */
#ifndef BENCH_PLAN_PLAN_H
#define BENCH_PLAN_PLAN_H

#include "bench/plan/gpu.h"
#include "bench/plan/host.h"
#include "bench/plan/settings.h"
#include "worker/costs.h"

/* A rate is within the limits if this share of its requests are. */
#define PLAN_ATTAINMENT 0.9

/* Figures that differ by less are level. */
#define PLAN_LEVEL 1.02

/* A run's requests are due within the first of these. It is cut short at the second, since even
 * idle workers cost time to simulate. */
enum { PLAN_SPAN_HOURS = 24, PLAN_RUN_HOURS = 48, PLAN_HOUR_S = 3600 };

typedef struct {
    load_traffic traffic;
    bool is_sought; /* The rate is the plan's to find. */
    double rate;    /* Otherwise the mean of its arrivals, which may be infinite. */

    /* Tokens of a request */
    uint32_t longest, longest_line; /* The latter is that of its trace, or 0. */
    double input_mean, output_mean;
    double fresh_mean;   /* Of its prompt, those that no other request has brought. */
    double prompt_depth; /* The mean position of a prompt's token... */
    double stream_depth; /* ...and of a token of output. */
} plan_workload;

/* A worker that fits its devices. */
typedef struct {
    const char *architecture;
    model_division division;
    uint32_t rank_count;
    uint32_t mixture_counts[COMPUTE_MAX_STAGES]; /* Each stage's layers that have experts. */
    engine_config engine;
    uint64_t pool_tokens;
    wire_costs costs;
    worker_guess guess;
} plan_shape;

typedef struct {
    const plan_shape *shape;
    uint32_t count;
    uint32_t first_device; /* Its workers take consecutive ones, counted over all the hosts. */
} plan_pool;

/* What may be used up. */
typedef enum {
    PLAN_PAGES,  /* Of the decode workers, as far as streams hold them. */
    PLAN_PLACES, /* The same. */
    PLAN_LINK,
    PLAN_PREFILL,
    PLAN_PROMPTS, /* The rows of prompt that a decode worker's steps take beside streams. */
    PLAN_STEPS,
    PLAN_RESOURCE_COUNT,
} plan_resource;

enum { PLAN_METRIC_COUNT = LOAD_E2EL + 1 };

/* One simulated run, in the terms of `baton-bench serve`. */
typedef struct {
    double rate, duration_s;
    bool is_cut_short; /* What had not ended is then not good, and is timed up to there. */
    double requests_per_s, good_per_s, output_per_s;
    double median_s[PLAN_METRIC_COUNT], p90_s[PLAN_METRIC_COUNT];
    double good_share;
    double late_share, slow_share; /* Of requests: past a limit before their first token; after. */
    double split_share;            /* Of the prompts' tokens that were computed. */
    double use[PLAN_RESOURCE_COUNT]; /* Mean shares, until the last request's first token. */
} plan_run;

typedef struct {
    plan_pool pools[WIRE_ROLE_COUNT];
    double capacity;                    /* Estimated requests a second, whatever their latency. */
    double estimated_rate, estimated_s; /* Of the load, within its limits; and a request's time. */
    plan_run run;
    double least_ttft_s, most_ttft_s; /* Of its runs' medians, unless its rate is sought. */
    plan_resource bottleneck;         /* PLAN_RESOURCE_COUNT if it keeps up with its load. */
} plan_layout;

typedef struct {
    plan_settings settings;
    bool is_config_file; /* MODEL is one, and so could not be served. */
    plan_workload workload;

    bool on_gpus;
    uint32_t device_count; /* GPUs, or this host's cores. */
    plan_gpus gpus;
    plan_host host;

    model_config config;
    plan_model model;
    plan_shape *shapes;
    uint32_t shape_count;

    /* In the end the winner, and then the others that were simulated, by goodput. */
    plan_layout *layouts;
    uint32_t layout_count, simulated_count;
} plan;

static inline bool plan_attains(const plan_run *run)
{
    return run->good_share >= PLAN_ATTAINMENT;
}

static inline bool plan_is_split(const plan_layout *layout)
{
    return layout->pools[WIRE_ROLE_PREFILL].count > 0;
}

static inline uint32_t plan_worker_count(const plan_layout *layout)
{
    return layout->pools[WIRE_ROLE_PREFILL].count + layout->pools[WIRE_ROLE_DECODE].count;
}

static inline uint32_t plan_host_count(const plan *p)
{
    return p->on_gpus ? p->device_count / p->gpus.per_host : 1;
}

/* spread.c */

/* Calls `job` for each index, from several threads. Whatever is logged meanwhile is of workers that
 * do not exist, and is dropped. */
void plan_spread(uint32_t count, void (*job)(void *user, uint32_t index), void *user);

/* workload.c */

status plan_make_workload(load_settings *load, const buffer *given, plan_workload *out);

/* shapes.c */

/* Reads the model's config from the folder. If no shape fits, says how much memory is missing. */
status plan_find_shapes(plan *p, const char *folder);

/* The seconds that a step takes in each stage. Only this host's CPU has a use for `core_count`. */
void plan_time_step(const plan *p, const plan_shape *shape, double core_count,
                    const plan_work *work, double *stages_s);

/* layouts.c */

void plan_list_layouts(plan *p);

/* estimate.c */

void plan_estimate(const plan *p, plan_layout *layout);

/* replay.c */

typedef struct {
    const load_traffic *traffic; /* The workload's requests, at the times of this run... */
    double rate;                 /* ...which have this mean. */
    uint64_t seed;               /* Decides who wins each race. */
    bool may_give_up;            /* Once it cannot attain the limits. */
} plan_load;

plan_run plan_replay(const plan *p, const plan_layout *layout, const plan_load *load);

/* trial.c */

/* Fills in a layout's run and its bottleneck. */
void plan_try(const plan *p, plan_layout *layout);

/* choice.c */

void plan_choose(plan *p);

/* Whether their goodputs are too near to tell apart. */
bool plan_is_level(const plan_run *a, const plan_run *b);

/* launch.c */

/* Append lines for a shell: those that start a layout, and the one that measures it. */
void plan_write_launch(const plan *p, const plan_layout *layout, buffer *out);
void plan_write_check(const plan *p, const plan_layout *layout, buffer *out);

/* basis.c */

/* Appends what the predictions rest on, a line for each thing. */
void plan_write_basis(const plan *p, buffer *out);

/* table.c and json.c */

void plan_print_table(const plan *p);
void plan_print_json(const plan *p);

#endif

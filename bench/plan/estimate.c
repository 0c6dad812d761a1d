/* What a layout could carry, by the arithmetic of steady queues, were every request the mean one.
 * It only decides which layouts are simulated, and at what rate first: none of it is shown. */
#include <math.h>

#include "base/mem.h"
#include "bench/plan/plan.h"
#include "prefill/prefiller.h"

enum { SETTLING_TURNS = 24, HALVINGS = 14 };

/* Requests a second. */
#define LEAST_RATE 1e-4
#define MOST_RATE 1e6

typedef struct {
    const plan *plan;
    const plan_layout *layout;
    double prompt_tokens; /* That have to be computed. */
    bool is_split;
} subject;

/* Of a request. Infinite where the rate is too high. */
typedef struct {
    double first_s, gap_s;
} waits;

typedef struct {
    double all_s, slowest_s; /* Of a step's stages. */
} lap;

static lap time_step(const subject *s, const plan_shape *shape, double streams, double rows)
{
    const plan_workload *w = &s->plan->workload;
    const plan_work work = {.rows = streams + rows,
                            .samples = streams,
                            .stream_keys = streams * w->stream_depth,
                            .prompt_keys = rows > 0 ? w->prompt_depth : 0,
                            .prompt_pairs = rows * w->prompt_depth};
    double stages_s[COMPUTE_MAX_STAGES];
    plan_time_step(s->plan, shape, (double)s->plan->device_count / plan_worker_count(s->layout),
                   &work, stages_s);
    lap l = {0};
    for (uint32_t stage = 0; stage < shape->division.stage_count; stage++)
        l = (lap){l.all_s + stages_s[stage], fmax(l.slowest_s, stages_s[stage])};
    return l;
}

/* The mean wait for a server of fixed service time that is busy for this share of the time. */
static double queue_s(double service_s, double share)
{
    return share < 1 ? service_s * share / (2 * (1 - share)) : INFINITY;
}

/* The rows of a prefill worker's steps, when it has so many tokens in hand. */
static double chunk_rows(const engine_config *config, double tokens)
{
    if (engine_is_pipeline(config))
        tokens = fmax(tokens / (ENGINE_CHUNKS_PER_STAGE * config->stage_count),
                      fmin(tokens, config->cut_rows));
    return fmin(tokens, config->max_rows);
}

/* Until the decode worker has the KV. Sending overlaps computing. */
static double handoff_s(const subject *s, double rate)
{
    const plan *p = s->plan;
    const plan_pool *workers = &s->layout->pools[WIRE_ROLE_PREFILL];
    const plan_pool *decode = &s->layout->pools[WIRE_ROLE_DECODE];
    const engine_config *config = &workers->shape->engine;
    const double tokens = s->prompt_tokens, rows = chunk_rows(config, tokens);
    const lap alone = time_step(s, workers->shape, 0, rows);
    const double full_rows =
        chunk_rows(config, (double)prefiller_pair_tokens(config) * decode->count + tokens);
    const double service_s =
        tokens / full_rows * time_step(s, workers->shape, 0, full_rows).slowest_s;
    const double compute_s = alone.all_s + (tokens / rows - 1) * alone.slowest_s +
                             queue_s(service_s, rate / workers->count * service_s);
    if (plan_host_count(p) == 1)
        return compute_s;

    const double bytes = tokens * workers->shape->costs.token_bytes *
                         plan_gpus_kv_copies(&p->gpus, &p->model, &decode->shape->division);
    const double gpus =
        MIN(workers->count * workers->shape->rank_count, decode->count * decode->shape->rank_count);
    const double link_s = bytes / p->gpus.network.bytes_per_s;
    return fmax(compute_s, link_s + queue_s(link_s, rate * link_s / ceil(gpus / p->gpus.per_host)));
}

/* A round gives each stream a token. Some rounds also have rows of prompts. The longer they take,
 * the more streams there are, so this starts from one and goes on until that settles. */
static waits decode_waits(const subject *s, double rate)
{
    const plan_workload *w = &s->plan->workload;
    const plan_pool *workers = &s->layout->pools[WIRE_ROLE_DECODE];
    const engine_config *config = &workers->shape->engine;
    const double places =
        fmin(config->max_sequences, workers->shape->pool_tokens / w->stream_depth);
    const double tokens = s->is_split ? 0 : s->prompt_tokens;
    rate /= workers->count;

    waits found = {0};
    for (uint32_t turn = 0; turn < SETTLING_TURNS; turn++) {
        const double streams = rate * (w->output_mean - 1) * found.gap_s;
        const double steps = fmin(fmax(streams, 1), config->stage_count);
        const double most_rows = streams < 1 ? config->max_rows : config->stall_rows;
        const double rows = fmin(fmax(tokens, 1), most_rows);
        const lap bare = time_step(s, workers->shape, fmax(streams, 1) / steps, 0);
        const lap full =
            tokens > 0 ? time_step(s, workers->shape, fmax(streams, 1) / steps, rows) : bare;
        const double bare_s = fmax(bare.all_s, steps * bare.slowest_s);
        const double full_s = fmax(full.all_s, steps * full.slowest_s);

        const double full_rounds = tokens / rows / steps; /* For each request. */
        const double stalled = rate * full_rounds * (full_s - bare_s);
        const double gap_s = stalled < 1 ? bare_s / (1 - stalled) : INFINITY;
        const double prompt_s = fmax(full_rounds, 1) * full_s;
        const bool has_settled = gap_s < 1.005 * found.gap_s;
        found = (waits){prompt_s + queue_s(prompt_s, rate * full_rounds * gap_s * rows / most_rows),
                        gap_s};
        if (!isfinite(found.first_s + gap_s) || rate * (w->output_mean - 1) * gap_s > places)
            return (waits){INFINITY, INFINITY};
        if (has_settled)
            break;
    }
    return found;
}

/* A request's whole time, or infinity if the rate is too high for the layout or for the limits. */
static double request_s(const subject *s, double rate, const load_limits *limits)
{
    const plan *p = s->plan;
    waits w = decode_waits(s, rate);
    w.first_s += s->is_split ? handoff_s(s, rate) : 0;
    const double all_s = w.first_s + w.gap_s * fmax(p->workload.output_mean - 1, 1e-9);
    const uint32_t concurrency = p->settings.load.flags.concurrency;
    const bool is_good = w.first_s * 1e3 <= limits->ttft_ms && all_s * 1e3 <= limits->e2el_ms &&
                         (p->workload.output_mean == 1 || w.gap_s * 1e3 <= limits->tpot_ms);
    return is_good && (!concurrency || rate * all_s <= concurrency) ? all_s : INFINITY;
}

static double find_rate(const subject *s, double most, const load_limits *limits)
{
    if (isfinite(request_s(s, most, limits)))
        return most;
    double low = LEAST_RATE, high = most;
    for (uint32_t i = 0; i < HALVINGS; i++) {
        const double middle = sqrt(low * high);
        if (isfinite(request_s(s, middle, limits)))
            low = middle;
        else
            high = middle;
    }
    return low;
}

void plan_estimate(const plan *p, plan_layout *layout)
{
    static const load_limits none = {INFINITY, INFINITY, INFINITY};
    const plan_workload *w = &p->workload;
    const cluster_config *router = &p->settings.router.cluster;
    const double tokens = p->settings.worker.prefix_caching ? w->fresh_mean : w->input_mean;
    subject s = {p, layout, .prompt_tokens = fmax(tokens, 1)};
    s.is_split = plan_is_split(layout) && (router->split == CLUSTER_SPLIT_ALWAYS ||
                                           s.prompt_tokens >= router->split_min_tokens);
    const double most = w->is_sought ? MOST_RATE : fmin(w->rate, MOST_RATE);
    layout->estimated_rate = find_rate(&s, most, &p->settings.load.limits);

    /* If no rate is within the limits, the least load says which layout comes nearest. */
    layout->estimated_s = request_s(&s, layout->estimated_rate, &none);
    layout->capacity = find_rate(&s, MOST_RATE, &none);
}

#include "bench/plan/host.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/cores.h"
#include "bench/percentile.h"
#include "bench/stepper.h"

enum {
    MOST_STREAMS = 64,
    DEEP_STREAMS = 8,
    DEPTH = PLAN_HOST_CONTEXT - PLAN_HOST_ROWS, /* The context at which attention is timed. */
    PAGE_TOKENS = 128,
    TABLE_PAGES = PLAN_HOST_CONTEXT / PAGE_TOKENS,
    PAGE_COUNT = DEEP_STREAMS * TABLE_PAGES,

    MOST_ROUNDS = 5,
    ROUNDS_S = 16,    /* No round is begun after so long. */
    ROWS_A_TURN = 16, /* A smaller step is repeated, as it is short. */
};

/* Places among the probes. Each far one is its near one at DEPTH. */
enum {
    STREAMS = 0,
    NEAR_STREAMS = STREAMS + 3,
    PROMPT = STREAMS + PLAN_CURVE_POINTS,
    NEAR_ROWS = PROMPT + PLAN_CURVE_POINTS - 1,
    KV,
    FAR_ROWS,
    FAR_STREAMS,
};

static const bench_step probes[] = {
    [STREAMS] = {1, 1, 0, true},
    {2, 1, 0, true},
    {4, 1, 0, true},
    [NEAR_STREAMS] = {DEEP_STREAMS, 1, 0, true},
    {16, 1, 0, true},
    {MOST_STREAMS, 1, 0, true},
    [PROMPT] = {1, 1, 0, true},
    {1, 4, 0, true},
    {1, 8, 0, true},
    {1, 16, 0, true},
    {1, 32, 0, true},
    [NEAR_ROWS] = {1, PLAN_HOST_ROWS, 0, true},
    [KV] = {1, PLAN_HOST_ROWS, 0, false},
    [FAR_ROWS] = {1, PLAN_HOST_ROWS, DEPTH, true},
    [FAR_STREAMS] = {DEEP_STREAMS, 1, DEPTH, true},
};

/* A model on some cores. */
typedef struct {
    worker_replica replica;
    bench_stepper *deep, *wide; /* Of a few long sequences, and of many with one token. */
    double seconds[COUNT_OF(probes)][MOST_ROUNDS];
    double touch_s;
    atomic_bool is_done;
} rig;

/* On all the cores; on the least that a worker gets; and on the others. */
enum { WHOLE, PART, REST, RIG_COUNT };

static status write_pages(rig *r, double *seconds)
{
    compute *device = r->replica.device;
    const compute_kv_group *kv = &r->replica.kv;
    const uint32_t all = PAGE_COUNT * PAGE_TOKENS;
    const uint32_t most = COMPUTE_KV_FRAME_BYTES / compute_kv_row_bytes(kv);
    uint32_t pages[PAGE_COUNT];
    for (uint32_t i = 0; i < PAGE_COUNT; i++)
        pages[i] = i;
    void *zeros = mem_alloc(1, COMPUTE_KV_FRAME_BYTES);
    const uint64_t start_ns = clock_now_ns();
    status result = STATUS_OK;
    for (uint32_t layer = 0; layer < kv->layer_count; layer++)
        for (uint32_t first = 0; first < all && result == STATUS_OK; first += most) {
            compute_kv_frame frame = {
                .span = {pages, layer, first, .token_count = MIN(most, all - first)},
                .rows = zeros};
            result = device->ops->kv_unpack(device, &frame, 1);
        }
    *seconds = clock_seconds(clock_now_ns() - start_ns);
    free(zeros);
    return result;
}

/* Pages that were never written would all be one page of zeros, and always in the cache. The system
 * finds memory for them at the first write, which is slow if a hypervisor has to find it too. */
static status touch_pages(rig *r)
{
    double first_s, second_s;
    TRY(write_pages(r, &first_s));
    TRY(write_pages(r, &second_s));
    r->touch_s = fmax(first_s - second_s, 0) / (PAGE_COUNT * PAGE_TOKENS);
    return STATUS_OK;
}

static status open_rig(rig *r, const worker_options *given, uint32_t core_count)
{
    worker_options options = *given;
    options.device = WORKER_DEVICE_CPU;
    options.thread_count = core_count;
    options.share_weights = true;
    options.max_rows = PLAN_HOST_ROWS;
    options.max_sequences = MOST_STREAMS;
    options.page_size_index = __builtin_ctz(PAGE_TOKENS / 16);
    options.page_count = PAGE_COUNT;
    options.max_context = PLAN_HOST_CONTEXT;
    TRY(worker_replica_load(&r->replica, &options, NULL));

    static const token_sampling sampling = {
        .temperature = 1, .top_p = 1, .repetition_penalty = 1, .top_count = TOKEN_NO_LOGPROBS};
    TRY(bench_stepper_create(&r->replica, DEEP_STREAMS, PLAN_HOST_CONTEXT, &sampling, &r->deep));
    TRY(bench_stepper_create(&r->replica, MOST_STREAMS, 1, &sampling, &r->wide));
    TRY(touch_pages(r));
    return bench_stepper_run(r->deep, probes[NEAR_ROWS]); /* To touch its scratch. */
}

static void close_rig(rig *r)
{
    if (r->wide)
        bench_stepper_destroy(r->wide);
    if (r->deep)
        bench_stepper_destroy(r->deep);
    worker_replica_free(&r->replica);
}

/* Timing */

static status time_round(rig *r, uint32_t round)
{
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        const bench_step probe = probes[i];
        const uint32_t count = howmany(ROWS_A_TURN, probe.sequence_count * probe.row_count);
        const uint64_t start_ns = clock_now_ns();
        for (uint32_t done = 0; done < count; done++)
            TRY(bench_stepper_run(probe.sequence_count > DEEP_STREAMS ? r->wide : r->deep, probe));
        r->seconds[i][round] = clock_seconds(clock_now_ns() - start_ns) / count;
    }
    return STATUS_OK;
}

static void *keep_busy(void *user)
{
    rig *r = user;
    while (!r->is_done && bench_stepper_run(r->deep, (bench_step){1, 32, 0, true}) == STATUS_OK)
        continue;
    return NULL;
}

/* A worker is without the other cores only while they compute, and so take their share of the
 * memory's bandwidth. */
static status time_round_beside(rig *part, rig *rest, uint32_t round)
{
    pthread_t thread;
    rest->is_done = false;
    int error = pthread_create(&thread, NULL, keep_busy, rest);
    if (error)
        return FAIL(STATUS_SYSTEM, "cannot start a thread: %s", strerror(error));
    status result = time_round(part, round);
    rest->is_done = true;
    pthread_join(thread, NULL);
    return result;
}

/* Noise must not make more rows take less time. */
static void set_point(plan_curve *c, size_t index, double rows, double seconds)
{
    c->rows[index] = rows;
    c->seconds[index] = fmax(seconds, index ? c->seconds[index - 1] : 1e-6);
}

static plan_speeds find_speeds(rig *r, uint32_t round_count)
{
    double s[COUNT_OF(probes)];
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        bench_sort(r->seconds[i], round_count);
        s[i] = bench_percentile(r->seconds[i], round_count, 50);
    }
    plan_speeds out = {
        .core_count = r->replica.device->thread_count,
        .kv_share = fmin(s[KV] / s[NEAR_ROWS], 1),
        .prompt_pair_s = fmax(s[FAR_ROWS] - s[NEAR_ROWS], 0) / (PLAN_HOST_ROWS * DEPTH),
        .stream_key_s = fmax(s[FAR_STREAMS] - s[NEAR_STREAMS], 0) / (DEEP_STREAMS * DEPTH),
    };
    for (size_t i = 0; i < PLAN_CURVE_POINTS; i++) {
        const double rows = probes[PROMPT + i].row_count;
        set_point(&out.streams, i, probes[STREAMS + i].sequence_count, s[STREAMS + i]);
        set_point(&out.prompt, i, rows, s[PROMPT + i] - rows * rows / 2 * out.prompt_pair_s);
    }
    return out;
}

/* The probes and the rigs take turns, so that a slow spell of the host falls on all of them. */
static status measure(const worker_options *options, uint32_t core_count, rig rigs[RIG_COUNT],
                      plan_host *out)
{
    const uint32_t part_count = MAX(core_count / PLAN_HOST_MAX_WORKERS, 1);
    const bool has_part = part_count < core_count;
    TRY(open_rig(&rigs[WHOLE], options, core_count));
    if (has_part) {
        TRY(open_rig(&rigs[PART], options, part_count));
        TRY(open_rig(&rigs[REST], options, core_count - part_count));
    }

    const uint64_t end_ns = clock_now_ns() + ROUNDS_S * NS_PER_S;
    uint32_t round = 0;
    do {
        TRY(time_round(&rigs[WHOLE], round));
        if (has_part)
            TRY(time_round_beside(&rigs[PART], &rigs[REST], round));
    } while (++round < MOST_ROUNDS && clock_now_ns() < end_ns);

    snprintf(out->description, sizeof out->description, "%s",
             rigs[WHOLE].replica.device->description);
    /* Memory that a process has just freed is the quickest, and a server may not find any. */
    out->touch_s = fmax(rigs[WHOLE].touch_s, fmax(rigs[PART].touch_s, rigs[REST].touch_s));
    out->whole = find_speeds(&rigs[WHOLE], round);
    out->part = find_speeds(&rigs[has_part ? PART : WHOLE], round);
    return STATUS_OK;
}

status plan_host_measure(const worker_options *options, uint32_t core_count, plan_host *out)
{
    rig rigs[RIG_COUNT] = {0};
    status result = measure(options, core_count, rigs, out);
    for (size_t i = 0; i < RIG_COUNT; i++)
        close_rig(&rigs[i]);
    return result;
}

status plan_host_count_cores(uint32_t *count)
{
    cpu_set_t allowed;
    cores_share all = {0};
    TRY(cores_parse(NULL, &allowed));
    TRY(cores_deal(&allowed, 1, &all));
    buffer_free(&all.cpus);
    *count = MAX(all.core_count, 1);
    return STATUS_OK;
}

/* Predicting */

static double follow(const plan_curve *c, double rows)
{
    size_t i = 1;
    while (i + 1 < PLAN_CURVE_POINTS && c->rows[i] < rows)
        i++;
    const double slope = (c->seconds[i] - c->seconds[i - 1]) / (c->rows[i] - c->rows[i - 1]);
    return c->seconds[i] + slope * (fmax(rows, 1) - c->rows[i]);
}

static double step_s(const plan_speeds *s, const plan_work *w)
{
    const double rows_s = follow(&s->prompt, w->rows) + w->prompt_pairs * s->prompt_pair_s +
                          w->stream_keys * s->stream_key_s;
    if (w->samples == 0)
        return s->kv_share * rows_s;
    return rows_s + follow(&s->streams, w->samples) - follow(&s->prompt, w->samples);
}

/* Between the two that were measured, by Amdahl's law. */
double plan_host_step_s(const plan_host *host, double core_count, const plan_work *work)
{
    const double whole = host->whole.core_count, part = host->part.core_count;
    const double share = part < whole ? (1 / core_count - 1 / whole) / (1 / part - 1 / whole) : 0;
    return (1 - share) * step_s(&host->whole, work) + share * step_s(&host->part, work);
}

/* One layout under one load, in the simulation of bench/sim. */
#include <math.h>

#include "bench/percentile.h"
#include "bench/plan/plan.h"
#include "bench/sim/prompts.h"
#include "bench/sim/world.h"

enum {
    LOOKS = 512,       /* At the workers, over the time that the run is expected to take. */
    KEPT_GAPS = 16384, /* A sample of those between tokens. */
    QUEUED = 1024,     /* Requests beyond these and the workers' places wait outside. */
    RING_SLOTS = 8,
};

#define NEVER_NS (UINT64_C(1) << 62)

/* Four layers of the shortest rows stand for the model's, so that a frame holds a whole chunk. */
static const compute_kv_group stand_in_kv = {4, 1, 1, 1, .type = COMPUTE_BF16};

/* When each will have moved what it has. */
typedef struct {
    uint64_t out_ns, in_ns;
} port;

typedef struct replay replay;

typedef struct {
    replay *replay;
    const load_request *request;
    uint64_t sent_ns;
    const sim_outcome *outcome;
} client;

struct replay {
    const plan *plan;
    const plan_layout *layout;
    const load_traffic *traffic;
    sim_world *world;
    uint64_t start_ns;
    port *hosts, *buses; /* A worker's hosts count as its first. Each seat has a bus. */

    client *clients;
    uint32_t *tokens;
    uint32_t sent_count, answered_count, ended_count, most_open;
    uint32_t late_count, slow_count, bad_count; /* Of those that have ended. */
    bool is_awaiting;                           /* The time of the next request. */

    double *gaps_s;
    uint32_t gap_count, gap_stride, gaps_to_skip;
    double use[PLAN_RESOURCE_COUNT];
    uint32_t look_count;
};

/* The devices. Prefill workers have the first seats. */

static uint32_t prefill_count(const replay *r)
{
    return r->layout->pools[WIRE_ROLE_PREFILL].count;
}

static wire_role role_of(const replay *r, uint32_t seat)
{
    return seat < prefill_count(r) ? WIRE_ROLE_PREFILL : WIRE_ROLE_DECODE;
}

static const plan_shape *shape_of(const replay *r, uint32_t seat)
{
    return r->layout->pools[role_of(r, seat)].shape;
}

static uint32_t host_of(const replay *r, uint32_t seat)
{
    const plan_pool *workers = &r->layout->pools[role_of(r, seat)];
    const uint32_t index = seat < prefill_count(r) ? seat : seat - prefill_count(r);
    const uint32_t device = workers->first_device + index * workers->shape->rank_count;
    return r->plan->on_gpus ? device / r->plan->gpus.per_host : 0;
}

static void stages_ns(const void *user, uint32_t seat, const compute_batch *batch, uint64_t *out)
{
    const replay *r = user;
    const plan_shape *shape = shape_of(r, seat);
    plan_work work = {.samples = batch->sample_count};
    for (const compute_sequence *s = batch->sequences; s < batch->sequences + batch->sequence_count;
         s++)
        plan_work_add(&work, s->first_position, s->row_count);
    double stages_s[COMPUTE_MAX_STAGES];
    plan_time_step(r->plan, shape, sim_core_count(r->world, seat), &work, stages_s);
    for (uint32_t stage = 0; stage < shape->division.stage_count; stage++)
        out[stage] = fmax(stages_s[stage] * NS_PER_S, 1000);
}

static uint64_t step_ns(const void *user, uint32_t seat, const compute_batch *batch)
{
    uint64_t only_ns = 0;
    stages_ns(user, seat, batch, &only_ns);
    return only_ns;
}

/* The links */

/* At one end of a pair, counting each byte of KV once. */
static double end_bytes_per_s(const replay *r, uint32_t from, uint32_t to, uint32_t end)
{
    const plan *p = r->plan;
    if (!p->on_gpus)
        return PLAN_HOST_KV_BYTES_PER_S;
    const plan_shape *shape = shape_of(r, end);
    const double bus = p->gpus.pcie_bytes_per_s * shape->division.stage_count *
                       MIN(shape->division.tensor_size, p->model.kv.head_count);
    if (host_of(r, from) == host_of(r, to))
        return bus;
    return fmin(bus, plan_gpus_kv_bytes_per_s(&p->gpus, &shape->division) /
                         plan_gpus_kv_copies(&p->gpus, &p->model, &shape_of(r, to)->division));
}

static uint64_t pair_bytes_per_s(const void *user, uint32_t from, uint32_t to)
{
    return fmin(end_bytes_per_s(user, from, to, from), end_bytes_per_s(user, from, to, to));
}

static uint64_t occupy(const replay *r, uint64_t *idle_ns, double seconds)
{
    return *idle_ns = MAX(*idle_ns, sim_now_ns(r->world)) + (uint64_t)(seconds * NS_PER_S);
}

/* A host's workers share its link, and each has its own cards' bus. */
static uint64_t carry(const void *user, uint32_t from, uint32_t to, uint64_t size_bytes)
{
    const replay *r = user;
    const double out_s = size_bytes / end_bytes_per_s(r, from, to, from);
    const double in_s = size_bytes / end_bytes_per_s(r, from, to, to);
    uint64_t sent_ns = occupy(r, &r->buses[from].out_ns, out_s);
    uint64_t taken_ns = occupy(r, &r->buses[to].in_ns, in_s);
    if (host_of(r, from) == host_of(r, to))
        return MAX(sent_ns, taken_ns);

    const plan *p = r->plan;
    const model_division *near = &shape_of(r, from)->division, *far = &shape_of(r, to)->division;
    const double bytes = (double)size_bytes * plan_gpus_kv_copies(&p->gpus, &p->model, far);
    uint64_t left_ns = occupy(r, &r->hosts[host_of(r, from)].out_ns,
                              bytes / plan_gpus_kv_bytes_per_s(&p->gpus, near));
    uint64_t came_ns =
        occupy(r, &r->hosts[host_of(r, to)].in_ns, bytes / plan_gpus_kv_bytes_per_s(&p->gpus, far));
    return MAX(MAX(sent_ns, taken_ns), MAX(left_ns, came_ns));
}

/* The clients */

static sim_handler send_due;

/* Nothing has been measured for a host of GPUs, where no thread has to wait for a core. */
static uint64_t wake_ns(const replay *r)
{
    return r->plan->on_gpus ? 0 : PLAN_HOST_WAKE_S * NS_PER_S;
}

static void judge(const client *c, uint64_t first_token_ns)
{
    replay *r = c->replay;
    const load_limits *limits = &r->plan->settings.load.limits;
    const double first_ms = 1e3 * clock_seconds(first_token_ns - c->sent_ns);
    const double whole_ms = 1e3 * clock_seconds(sim_now_ns(r->world) - c->sent_ns);
    const double gap_ms = (whole_ms - first_ms) / MAX(c->request->output_len - 1, 1);
    const bool is_late = first_ms > limits->ttft_ms, is_slow = gap_ms > limits->tpot_ms;
    const bool is_long = whole_ms > limits->e2el_ms, has_waited = first_ms > whole_ms / 2;
    r->late_count += is_late || (is_long && has_waited);
    r->slow_count += is_slow || (is_long && !has_waited);
    r->bad_count += is_late || is_slow || is_long;
}

static void on_token(void *user, const sim_outcome *so_far)
{
    const client *c = user;
    replay *r = c->replay;
    if (so_far->output_count == 0) {
        r->answered_count++;
    } else if (r->gaps_to_skip-- == 0) {
        r->gaps_s[r->gap_count++] = clock_seconds(sim_now_ns(r->world) - so_far->last_token_ns);
        r->gaps_to_skip = r->gap_stride - 1;
    }
    if (so_far->output_count + 1 == c->request->output_len) {
        judge(c, so_far->output_count ? so_far->first_token_ns : sim_now_ns(r->world));
        r->ended_count++;
        sim_after(r->world, 0, send_due, r);
    }
}

static void on_time(void *user, void *load)
{
    ((replay *)user)->is_awaiting = false;
    send_due(user, load);
}

static void on_arrived(void *user, void *load)
{
    (void)load;
    client *c = user;
    const replay *r = c->replay;
    sim_spell_request(r->traffic, c - r->clients, r->plan->config.vocab_size, r->tokens);
    c->outcome = sim_get_outcome(sim_submit_plain(r->world, r->tokens, c->request->input_len,
                                                  c->request->output_len,
                                                  &(sim_habits){.on_token = on_token, .user = c}));
}

/* Under --max-concurrency a request's times start when it is sent, and otherwise when it is due. */
static void send_due(void *user, void *load)
{
    (void)load;
    replay *r = user;
    const load_traffic *traffic = r->traffic;
    const uint64_t now_ns = sim_now_ns(r->world);
    while (!r->is_awaiting && r->sent_count < traffic->count &&
           r->sent_count - r->ended_count < r->most_open) {
        const load_request *request = &traffic->requests[r->sent_count];
        const uint64_t due_ns = r->start_ns + request->due_ns;
        if (due_ns > now_ns) {
            r->is_awaiting = true;
            sim_after(r->world, due_ns - now_ns, on_time, r);
            return;
        }
        client *c = &r->clients[r->sent_count++];
        *c = (client){r, request, r->plan->settings.load.flags.concurrency ? now_ns : due_ns, NULL};
        sim_after(r->world, sim_draw_ns(r->world, wake_ns(r)), on_arrived, c);
    }
}

/* The figures */

static void look(replay *r)
{
    const uint64_t now_ns = sim_now_ns(r->world);
    double sending = 0, receiving = 0, pages = 0, places = 0, sequence_count = 0;
    for (uint32_t seat = 0; seat < plan_worker_count(r->layout); seat++) {
        const sim_glance g = sim_glance_at(r->world, seat);
        const engine_config *config = &shape_of(r, seat)->engine;
        const port *host = &r->hosts[host_of(r, seat)], *bus = &r->buses[seat];
        const double share = 1.0 / r->layout->pools[role_of(r, seat)].count;
        if (role_of(r, seat) == WIRE_ROLE_PREFILL) {
            r->use[PLAN_PREFILL] += share * g.is_busy;
            sending += share * (MAX(host->out_ns, bus->out_ns) > now_ns);
            continue;
        }
        receiving += share * (MAX(host->in_ns, bus->in_ns) > now_ns);
        sequence_count += g.usage.sequence_count;
        pages += share * g.usage.held_pages / config->page_count;
        places += share * g.usage.sequence_count / config->max_sequences;
        r->use[PLAN_PROMPTS] += share * fmin((double)g.prompt_rows / config->stall_rows, 1);
        r->use[PLAN_STEPS] += share * g.is_busy;
    }
    /* The other sequences wait for their prompts, and are no sign that there is too little room. */
    const double streaming =
        fmin((r->answered_count - r->ended_count) / fmax(sequence_count, 1), 1);
    r->use[PLAN_PAGES] += streaming * pages;
    r->use[PLAN_PLACES] += streaming * places;
    r->use[PLAN_LINK] += fmax(sending, receiving);
    r->look_count++;
}

static void take_percentiles(double *seconds, uint32_t count, load_metric metric, plan_run *run)
{
    bench_sort(seconds, count);
    run->median_s[metric] = count ? bench_percentile(seconds, count, 50) : 0;
    run->p90_s[metric] = count ? bench_percentile(seconds, count, 90) : 0;
}

/* Of a request that was sent. What it still lacks is taken to come now. */
static sim_outcome outcome_of(const client *c)
{
    sim_outcome o = c->outcome ? *c->outcome : (sim_outcome){0};
    if (o.output_count < c->request->output_len)
        o.last_token_ns = sim_now_ns(c->replay->world);
    if (o.output_count == 0)
        o.first_token_ns = o.last_token_ns;
    return o;
}

static void time_requests(const replay *r, plan_run *run)
{
    const uint32_t count = r->sent_count;
    double *firsts_s = mem_alloc(3 * count, sizeof *firsts_s);
    double *wholes_s = firsts_s + count, *gaps_s = wholes_s + count;
    uint32_t gap_count = 0;
    double token_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        const sim_outcome o = outcome_of(&r->clients[i]);
        firsts_s[i] = clock_seconds(o.first_token_ns - r->clients[i].sent_ns);
        wholes_s[i] = clock_seconds(o.last_token_ns - r->clients[i].sent_ns);
        if (o.output_count > 1)
            gaps_s[gap_count++] = (wholes_s[i] - firsts_s[i]) / (o.output_count - 1);
        run->duration_s = fmax(run->duration_s, clock_seconds(o.last_token_ns - r->start_ns));
        token_count += o.output_count;
    }
    run->requests_per_s = r->ended_count / run->duration_s;
    run->good_per_s = (r->ended_count - r->bad_count) / run->duration_s;
    run->output_per_s = token_count / run->duration_s;
    take_percentiles(firsts_s, count, LOAD_TTFT, run);
    take_percentiles(gaps_s, gap_count, LOAD_TPOT, run);
    take_percentiles(wholes_s, count, LOAD_E2EL, run);
    take_percentiles(r->gaps_s, r->gap_count, LOAD_ITL, run);
    free(firsts_s);
}

static plan_run sum_up(const replay *r, double rate)
{
    const double count = r->traffic->count;
    plan_run run = {.rate = rate,
                    .is_cut_short = r->ended_count < count,
                    .good_share = (r->ended_count - r->bad_count) / count,
                    .late_share = r->late_count / count,
                    .slow_share = r->slow_count / count};
    for (plan_resource i = 0; i < PLAN_RESOURCE_COUNT; i++)
        run.use[i] = r->use[i] / MAX(r->look_count, 1);
    time_requests(r, &run);
    double rows[WIRE_ROLE_COUNT] = {0};
    for (uint32_t seat = 0; seat < plan_worker_count(r->layout); seat++)
        rows[role_of(r, seat)] += sim_prompt_rows(r->world, seat);
    run.split_share =
        rows[WIRE_ROLE_PREFILL] / fmax(rows[WIRE_ROLE_PREFILL] + rows[WIRE_ROLE_DECODE], 1);
    return run;
}

/* The world */

static sim_seat *make_seats(const replay *r)
{
    const plan *p = r->plan;
    const uint32_t count = plan_worker_count(r->layout), cores = p->on_gpus ? 0 : p->device_count;
    sim_seat *seats = mem_alloc(count, sizeof *seats);
    for (uint32_t i = 0; i < count; i++) {
        seats[i] = (sim_seat){.role = role_of(r, i),
                              .engine = shape_of(r, i)->engine,
                              .load_ns = NS_PER_MS,
                              .slot_count = RING_SLOTS,
                              .core_count = (i + 1) * cores / count - i * cores / count};
        /* Naming pages takes much of a run's time, and is of no use if nothing repeats. */
        seats[i].engine.prefix_caching &= p->workload.fresh_mean < p->workload.input_mean;
    }
    return seats;
}

static sim_world *create_world(replay *r, const sim_seat *seats, uint64_t seed)
{
    const plan *p = r->plan;
    const plan_shape *decode = r->layout->pools[WIRE_ROLE_DECODE].shape;
    const uint32_t stand_in_bytes = stand_in_kv.layer_count * compute_kv_row_bytes(&stand_in_kv);
    sim_config config = {
        .seed = seed,
        .router_count = 1,
        .cluster = p->settings.router.cluster,
        .seat_count = plan_worker_count(r->layout),
        .seats = seats,
        .kv = stand_in_kv,
        .costs = {.step_ns = step_ns,
                  .stages_ns = stages_ns,
                  .pair_bytes_per_s = pair_bytes_per_s,
                  .carry = carry,
                  .user = r,
                  .parity_tokens = decode->costs.parity_tokens,
                  .guess_step_ns = decode->guess.step_ns,
                  .guess_work_ns = decode->guess.work_ns,
                  .latency_ns = MAX(p->settings.link.latency_s * NS_PER_S, 50000),
                  .move_ns = 100000,
                  .wake_ns = wake_ns(r),
                  .byte_scale = howmany(decode->costs.token_bytes, stand_in_bytes)},
        .transfer_timeout_ns = NEVER_NS,
    };
    config.cluster.model_name = "planned";
    config.cluster.max_queued = r->most_open;
    config.cluster.resume_timeout_ns = NEVER_NS;
    return sim_create(&config);
}

static bool may_still_attain(const replay *r)
{
    return (double)(r->traffic->count - r->bad_count) / r->traffic->count >= PLAN_ATTAINMENT;
}

static void play(replay *r, const plan_load *load)
{
    const uint32_t count = r->traffic->count;
    const uint64_t longest_ns = (uint64_t)PLAN_RUN_HOURS * PLAN_HOUR_S * NS_PER_S;
    const double expected_ns = count / fmin(load->rate, r->layout->capacity) * NS_PER_S;
    const uint64_t stride_ns = fmax(fmin(expected_ns, longest_ns) / LOOKS, 1000);
    sim_run(r->world, NS_PER_S + 100 * r->plan->settings.link.latency_s * NS_PER_S); /* To pair. */
    r->start_ns = sim_now_ns(r->world);
    send_due(r, NULL);
    for (uint64_t run_ns = 0; run_ns < longest_ns; run_ns += stride_ns) {
        if (r->ended_count == count || (load->may_give_up && !may_still_attain(r)))
            break;
        sim_run(r->world, MIN(stride_ns, longest_ns - run_ns));
        if (r->answered_count < count)
            look(r);
    }
}

plan_run plan_replay(const plan *p, const plan_layout *layout, const plan_load *load)
{
    const plan_workload *w = &p->workload;
    const plan_pool *decode = &layout->pools[WIRE_ROLE_DECODE];
    const uint32_t concurrency = p->settings.load.flags.concurrency;
    arena memory = {0};
    replay r = {
        .plan = p,
        .layout = layout,
        .traffic = load->traffic,
        .hosts = arena_alloc(&memory, plan_host_count(p), sizeof *r.hosts),
        .buses = arena_alloc(&memory, plan_worker_count(layout), sizeof *r.buses),
        .clients = arena_alloc(&memory, w->traffic.count, sizeof *r.clients),
        .tokens = arena_alloc(&memory, w->longest, sizeof *r.tokens),
        .most_open = concurrency ? concurrency
                                 : decode->count * decode->shape->engine.max_sequences + QUEUED,
        .gaps_s = arena_alloc(&memory, KEPT_GAPS + 1, sizeof *r.gaps_s),
        .gap_stride = w->traffic.count * w->output_mean / KEPT_GAPS + 1,
    };
    sim_seat *seats = make_seats(&r);
    r.world = create_world(&r, seats, load->seed);
    play(&r, load);
    plan_run run = sum_up(&r, load->rate);
    sim_destroy(r.world);
    free(seats);
    arena_free(&memory);
    return run;
}

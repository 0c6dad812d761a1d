/* One layout under one load, in the simulation of bench/sim. */
#include <math.h>

#include "base/mem.h"
#include "bench/plan/play.h"

enum {
    LOOKS = 512,       /* At the workers, over the time that the run is expected to take. */
    KEPT_GAPS = 16384, /* A sample of those between tokens. */
    QUEUED = 1024,     /* Requests beyond these and the workers' places wait outside. */
    RING_SLOTS = 8,
    LEAST_STRIDE_NS = 1000,
};

#define NEVER_NS (UINT64_C(1) << 62)

/* Four layers of the shortest rows stand for the model's, so that a frame holds a whole chunk. */
static const compute_kv_group stand_in_kv = {4, 1, 1, 1, .type = COMPUTE_BF16};

static sim_seat *make_seats(const plan_play *r)
{
    const plan *p = r->plan;
    const uint32_t count = plan_worker_count(r->layout), cores = p->on_gpus ? 0 : p->device_count;
    sim_seat *seats = mem_alloc(count, sizeof *seats);
    for (uint32_t i = 0; i < count; i++) {
        seats[i] = (sim_seat){.role = plan_seat_role(r->layout, i),
                              .engine = plan_seat_shape(r->layout, i)->engine,
                              .load_ns = NS_PER_MS,
                              .slot_count = RING_SLOTS,
                              .core_count = (i + 1) * cores / count - i * cores / count};
        /* Naming pages takes much of a run's time. If nothing repeats, it only makes a worker take
         * new pages before used ones, which costs a GPU nothing. */
        if (p->on_gpus && p->workload.fresh_mean >= p->workload.input_mean)
            seats[i].engine.prefix_caching = false;
    }
    return seats;
}

static sim_world *create_world(plan_play *r, const sim_seat *seats, uint64_t seed)
{
    const plan *p = r->plan;
    sim_config config = {
        .seed = seed,
        .router_count = 1,
        .cluster = p->settings.router.cluster,
        .seat_count = plan_worker_count(r->layout),
        .seats = seats,
        .kv = stand_in_kv,
        .costs = plan_costs(r, &stand_in_kv),
        .transfer_timeout_ns = NEVER_NS,
    };
    config.cluster.model_name = "planned";
    config.cluster.max_queued = r->most_open;
    config.cluster.resume_timeout_ns = NEVER_NS;
    return sim_create(&config);
}

static bool may_still_attain(const plan_play *r)
{
    return (double)(r->traffic->count - r->bad_count) / r->traffic->count >= PLAN_ATTAINMENT;
}

static void play(plan_play *r, const plan_load *load)
{
    const uint32_t count = r->traffic->count;
    const uint64_t longest_ns = (uint64_t)PLAN_RUN_HOURS * PLAN_HOUR_S * NS_PER_S;
    const double expected_ns = count / fmin(load->rate, r->layout->capacity) * NS_PER_S;
    const uint64_t stride_ns = fmax(fmin(expected_ns, longest_ns) / LOOKS, LEAST_STRIDE_NS);
    sim_run(r->world, NS_PER_S + 100 * r->plan->settings.link.latency_s * NS_PER_S); /* To pair. */
    plan_start_clients(r);
    for (uint64_t run_ns = 0; run_ns < longest_ns; run_ns += stride_ns) {
        if (r->ended_count == count || (load->may_give_up && !may_still_attain(r)))
            break;
        sim_run(r->world, MIN(stride_ns, longest_ns - run_ns));
        if (r->answered_count < count)
            plan_look(r);
    }
}

plan_run plan_replay(const plan *p, const plan_layout *layout, const plan_load *load)
{
    const plan_workload *w = &p->workload;
    const plan_pool *decode = &layout->pools[WIRE_ROLE_DECODE];
    const uint32_t concurrency = p->settings.load.flags.concurrency;
    arena memory = {0};
    plan_play r = {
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
    plan_run run = plan_sum_up(&r, load->rate);
    sim_destroy(r.world);
    free(seats);
    arena_free(&memory);
    return run;
}

/* What the steps and frames of a simulated run take. */
#include <math.h>

#include "base/mem.h"
#include "bench/plan/play.h"

enum { LEAST_STEP_NS = 1000, LEAST_LATENCY_NS = 50000, MOVE_NS = 100000 };

uint32_t plan_seat_host(const plan_play *r, uint32_t seat)
{
    const wire_role role = plan_seat_role(r->layout, seat);
    const plan_pool *pools = r->layout->pools, *workers = &pools[role];
    const uint32_t index = role == WIRE_ROLE_PREFILL ? seat : seat - pools[WIRE_ROLE_PREFILL].count;
    const uint32_t device = workers->first_device + index * workers->shape->rank_count;
    return r->plan->on_gpus ? device / r->plan->gpus.per_host : 0;
}

/* The devices */

static void stages_ns(const void *user, uint32_t seat, const compute_batch *batch, uint64_t *out)
{
    const plan_play *r = user;
    const plan_shape *shape = plan_seat_shape(r->layout, seat);
    plan_work work = {.samples = batch->sample_count};
    for (const compute_sequence *s = batch->sequences; s < batch->sequences + batch->sequence_count;
         s++)
        plan_work_add(&work, s->first_position, s->row_count);
    double stages_s[COMPUTE_MAX_STAGES];
    plan_time_step(r->plan, shape, sim_core_count(r->world, seat), &work, stages_s);
    for (uint32_t stage = 0; stage < shape->division.stage_count; stage++)
        out[stage] = fmax(stages_s[stage] * NS_PER_S, LEAST_STEP_NS);
}

static uint64_t step_ns(const void *user, uint32_t seat, const compute_batch *batch)
{
    uint64_t only_ns = 0;
    stages_ns(user, seat, batch, &only_ns);
    return only_ns;
}

/* The links */

/* At one end of a pair, counting each byte of KV once. */
static double end_bytes_per_s(const plan_play *r, uint32_t from, uint32_t to, uint32_t end)
{
    const plan *p = r->plan;
    if (!p->on_gpus)
        return PLAN_HOST_KV_BYTES_PER_S;
    const plan_shape *shape = plan_seat_shape(r->layout, end);
    const double bus = p->gpus.pcie_bytes_per_s * shape->division.stage_count *
                       MIN(shape->division.tensor_size, p->model.kv.head_count);
    if (plan_seat_host(r, from) == plan_seat_host(r, to))
        return bus;
    return fmin(bus, plan_gpus_kv_bytes_per_s(&p->gpus, &shape->division) /
                         plan_gpus_kv_copies(&p->gpus, &p->model,
                                             &plan_seat_shape(r->layout, to)->division));
}

static uint64_t pair_bytes_per_s(const void *user, uint32_t from, uint32_t to)
{
    return fmin(end_bytes_per_s(user, from, to, from), end_bytes_per_s(user, from, to, to));
}

static uint64_t occupy(const plan_play *r, uint64_t *idle_ns, double seconds)
{
    return *idle_ns = MAX(*idle_ns, sim_now_ns(r->world)) + (uint64_t)(seconds * NS_PER_S);
}

/* A host's workers share its link, and each has its own cards' bus. */
static uint64_t carry(const void *user, uint32_t from, uint32_t to, uint64_t size_bytes)
{
    const plan_play *r = user;
    const double out_s = size_bytes / end_bytes_per_s(r, from, to, from);
    const double in_s = size_bytes / end_bytes_per_s(r, from, to, to);
    uint64_t sent_ns = occupy(r, &r->buses[from].out_ns, out_s);
    uint64_t taken_ns = occupy(r, &r->buses[to].in_ns, in_s);
    if (plan_seat_host(r, from) == plan_seat_host(r, to))
        return MAX(sent_ns, taken_ns);

    const plan *p = r->plan;
    const model_division *near = &plan_seat_shape(r->layout, from)->division,
                         *far = &plan_seat_shape(r->layout, to)->division;
    const double bytes = (double)size_bytes * plan_gpus_kv_copies(&p->gpus, &p->model, far);
    uint64_t left_ns = occupy(r, &r->hosts[plan_seat_host(r, from)].out_ns,
                              bytes / plan_gpus_kv_bytes_per_s(&p->gpus, near));
    uint64_t came_ns = occupy(r, &r->hosts[plan_seat_host(r, to)].in_ns,
                              bytes / plan_gpus_kv_bytes_per_s(&p->gpus, far));
    return MAX(MAX(sent_ns, taken_ns), MAX(left_ns, came_ns));
}

sim_costs plan_costs(const plan_play *r, const compute_kv_group *kv)
{
    const plan_shape *decode = r->layout->pools[WIRE_ROLE_DECODE].shape;
    const uint32_t token_bytes = kv->layer_count * compute_kv_row_bytes(kv);
    return (sim_costs){
        .step_ns = step_ns,
        .stages_ns = stages_ns,
        .pair_bytes_per_s = pair_bytes_per_s,
        .carry = carry,
        .user = r,
        .parity_tokens = decode->costs.parity_tokens,
        .guess_step_ns = decode->guess.step_ns,
        .guess_work_ns = decode->guess.work_ns,
        .latency_ns = MAX(r->plan->settings.link.latency_s * NS_PER_S, LEAST_LATENCY_NS),
        .move_ns = MOVE_NS,
        .wake_ns = plan_wake_ns(r->plan),
        .touch_ns = r->plan->host.touch_s * decode->engine.page_tokens * NS_PER_S,
        .byte_scale = howmany(decode->costs.token_bytes, token_bytes),
    };
}

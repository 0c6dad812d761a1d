/* play.h: what the files of one simulated run share. replay.c makes the run. */
#ifndef BENCH_PLAN_PLAY_H
#define BENCH_PLAN_PLAY_H

#include "bench/plan/plan.h"
#include "bench/sim/world.h"

/* When each will have moved what it has. */
typedef struct {
    uint64_t out_ns, in_ns;
} plan_port;

typedef struct plan_play plan_play;

typedef struct {
    plan_play *play;
    const load_request *request;
    uint64_t sent_ns;
    const sim_outcome *outcome; /* NULL until the router has it. */
} plan_client;

struct plan_play {
    const plan *plan;
    const plan_layout *layout;
    const load_traffic *traffic;
    sim_world *world;
    uint64_t start_ns;
    plan_port *hosts, *buses; /* A worker's hosts count as its first. Each seat has a bus. */

    plan_client *clients;
    uint32_t *tokens; /* Room to spell one prompt. */
    uint32_t sent_count, answered_count, ended_count, most_open;
    uint32_t late_count, slow_count, bad_count; /* Of those that have ended. */
    bool is_awaiting;                           /* The time of the next request. */

    double *gaps_s; /* Between tokens: one in every gap_stride. */
    uint32_t gap_count, gap_stride, gaps_to_skip;
    double use[PLAN_RESOURCE_COUNT]; /* Summed over the looks. */
    uint32_t look_count;
};

/* Prefill workers have the first seats. */
static inline wire_role plan_seat_role(const plan_layout *layout, uint32_t seat)
{
    return seat < layout->pools[WIRE_ROLE_PREFILL].count ? WIRE_ROLE_PREFILL : WIRE_ROLE_DECODE;
}

static inline const plan_shape *plan_seat_shape(const plan_layout *layout, uint32_t seat)
{
    return layout->pools[plan_seat_role(layout, seat)].shape;
}

/* Nothing has been measured for a host of GPUs, where no thread has to wait for a core. */
static inline uint64_t plan_wake_ns(const plan *p)
{
    return p->on_gpus ? 0 : PLAN_HOST_WAKE_S * NS_PER_S;
}

/* costs.c */

uint32_t plan_seat_host(const plan_play *r, uint32_t seat);

/* `kv` is the simulation's, whose bytes stand for the model's. */
sim_costs plan_costs(const plan_play *r, const compute_kv_group *kv);

/* clients.c */

/* Sends the requests that are due, and from then on the others as they become so. */
void plan_start_clients(plan_play *r);

/* figures.c */

/* Notes what is in use now. */
void plan_look(plan_play *r);

plan_run plan_sum_up(const plan_play *r, double rate);

#endif

/* The stages of a worker that is a pipeline, as worker/leader.c sees them. Steps go through in
 * order, so a step's whole way is known as soon as it is submitted. */
#include "bench/sim/state.h"

static void on_passed(void *w, void *load)
{
    (void)load;
    sim_worker_wake(w);
}

void sim_pipeline_enter(sim_worker *w, sim_flight *flight)
{
    const sim_world *world = w->process.world;
    const sim_costs *costs = &world->config.costs;
    const uint32_t stage_count = w->seat->engine.stage_count;
    sim_device *d = &w->device;
    uint64_t stages_ns[COMPUTE_MAX_STAGES];
    costs->stages_ns(costs->user, w->process.place, &flight->step->batch, stages_ns);

    worker_lap lap = {0};
    uint64_t at_ns = world->now_ns;
    for (uint32_t stage = 0; stage < stage_count; stage++) {
        at_ns = d->free_ns[stage] = MAX(at_ns, d->free_ns[stage]) + stages_ns[stage];
        lap.round_ns += stages_ns[stage];
        lap.slowest_ns = MAX(lap.slowest_ns, stages_ns[stage]);
    }
    lap.round_ns = MAX(lap.round_ns, MIN(d->step_count, stage_count) * lap.slowest_ns);
    flight->passed_ns = d->free_ns[0];
    flight->ended_ns = at_ns;
    flight->lap = lap;
    sim_schedule(&w->process, flight->passed_ns - world->now_ns, on_passed, w, NULL);
}

/* The first stage has one step to go on with. */
bool sim_pipeline_is_hungry(const sim_worker *w)
{
    const sim_device *d = &w->device;
    return d->step_count < w->seat->engine.stage_count ||
           d->flights[d->step_count - 2].passed_ns <= w->process.world->now_ns;
}

/* A worker's process: its links, its beat, its steps and its drain, as in common/worker. */
#include <assert.h>

#include "bench/sim/state.h"

#define BEAT_NS (WIRE_BEAT_MS * NS_PER_MS)

static uint32_t router_count(const sim_worker *w)
{
    return w->process.world->config.router_count;
}

/* Talking to routers */

/* Most of a run's time would go on encoding tokens and queueing them. So where nobody examines it,
 * a message is simply handed over, unless others are still on their way. */
static void send_on(void *user, const wire_message *message)
{
    sim_link *link = user;
    if (!link)
        return;
    const sim_world *world = link->worker->process.world;
    if (!world->config.examiner && link->at_worker.is_open &&
        link->at_router.due_ns < world->now_ns)
        sim_router_hear(link, message);
    else
        sim_send_message(&link->at_worker, message);
}

static void broadcast(void *user, const wire_message *message)
{
    sim_worker *w = user;
    for (uint32_t i = 0; i < router_count(w); i++)
        send_on(w->diallers[i].link, message);
}

void sim_worker_send(void *user, uint32_t router, const wire_message *message)
{
    sim_worker *w = user;
    if (message->kind == WIRE_REFUSED)
        worker_report_changes(w->report);
    send_on(w->diallers[router].link, message);
}

static void introduce(sim_worker *w, sim_link *link)
{
    const sim_config *config = &w->process.world->config;
    const engine_config *e = &w->seat->engine;
    uint32_t token_bytes = config->kv.layer_count * compute_kv_row_bytes(&config->kv);
    const wire_rank rank = {.layer_count = config->kv.layer_count,
                            .head_count = config->kv.head_count};
    wire_message ready = {
        .kind = WIRE_READY,
        .ready.identity = "model=stand-in\n",
        .ready.limits = {e->vocab_size, e->max_context, e->max_sequences, e->page_tokens,
                         e->page_count},
        .ready.costs = {token_bytes * config->costs.byte_scale, config->costs.parity_tokens,
                        e->stall_rows},
        .ready.ranks = &rank,
        .ready.rank_count = 1,
        .ready.stage_count = 1,
    };
    if (w->seat->role == WIRE_ROLE_PREFILL)
        ready.ready.credit_tokens = e->page_count * e->page_tokens / router_count(w);
    send_on(link, &ready);
    worker_report_all(w->report, send_on, link);
}

static void on_beat(void *user, void *load)
{
    (void)load;
    sim_worker *w = user;
    if (w->engine)
        worker_report_beat(w->report);
    else
        broadcast(w, &(wire_message){.kind = WIRE_LOADING});
    sim_schedule(&w->process, BEAT_NS, on_beat, w, NULL);
}

static void exit_if_released(sim_worker *w)
{
    if (!w->is_draining)
        return;
    for (const sim_dialler *d = w->diallers; d < w->diallers + router_count(w); d++)
        if (d->link && !d->link->has_released)
            return;
    sim_worker_exit(w);
}

/* Links */

static sim_dialler *dialler_of(const sim_link *link)
{
    const sim_process *router = &link->router->process;
    return &link->worker->diallers[router->place - router->world->config.seat_count];
}

static void on_message(sim_link *link, const wire_message *message)
{
    sim_worker *w = link->worker;
    if (message->kind == WIRE_REJECT || !w->engine)
        sim_fail(w->process.world, "bad message", "kind %d is out of turn", message->kind);
    if (message->kind == WIRE_RELEASE) {
        link->has_released = true;
        exit_if_released(w);
    } else {
        w->role->received(w, dialler_of(link)->router, message);
        sim_worker_wake(w);
    }
}

static void on_received(sim_end *end, void *bytes, size_t size)
{
    sim_read_message(end, bytes, size, on_message);
}

static sim_handler on_dial;

static void on_lost(sim_end *end)
{
    sim_dialler *d = dialler_of(end->user);
    sim_worker *w = d->worker;
    d->link = NULL;
    if (w->engine) {
        w->role->router_lost(w, d->router);
        sim_worker_wake(w);
    }
    d->redial_ns = sim_next_redial_ns(0);
    sim_schedule(&w->process, d->redial_ns, on_dial, d, NULL);
    exit_if_released(w);
}

static void on_dial(void *user, void *load)
{
    (void)load;
    static const sim_end_ops ops = {.received = on_received, .lost = on_lost, .minds_stops = true};
    sim_dialler *d = user;
    sim_worker *w = d->worker;
    sim_process *p = &w->process;
    sim_router *r = sim_router_at(p->world, d->router);
    if (!sim_can_reach(p, &r->process)) {
        d->redial_ns = sim_next_redial_ns(d->redial_ns);
        sim_schedule(p, d->redial_ns, on_dial, d, NULL);
        return;
    }
    sim_link *link = d->link = arena_alloc(&p->world->memory, 1, sizeof *link);
    *link = (sim_link){.at_router = {.ops = &sim_router_end_ops, .user = link},
                       .at_worker = {.ops = &ops, .user = link},
                       .router = r,
                       .worker = w};
    sim_connect(p, &link->at_worker, &r->process, &link->at_router);
    link->has_released = w->is_draining;
    if (w->is_draining)
        return;
    send_on(link, &(wire_message){WIRE_HELLO, .hello = {p->serial, w->seat->role, p->serial}});
    if (w->engine)
        introduce(w, link);
}

/* Steps */

static void deliver_events(sim_worker *w)
{
    engine_event event;
    while (engine_next_event(w->engine, &event))
        w->role->event(w, &event);
}

static bool is_time_to_plan(const sim_worker *w)
{
    const sim_device *d = &w->device;
    if (d->step_count == engine_most_steps(&w->seat->engine))
        return false;
    if (engine_is_pipeline(&w->seat->engine))
        return sim_pipeline_is_hungry(w);
    return !d->step_count || d->is_hungry || engine_has_backlog(w->engine);
}

static void advance(sim_worker *w)
{
    while (is_time_to_plan(w)) {
        const engine_step *step = engine_plan(w->engine);
        if (step)
            sim_device_submit(w, step);
        deliver_events(w);
        if (!step)
            break;
    }
    worker_report_changes(w->report);
}

static void on_wake(void *user, void *load)
{
    (void)load;
    sim_worker *w = user;
    w->is_woken = false;
    advance(w);
}

void sim_worker_wake(sim_worker *w)
{
    if (!w->is_woken)
        sim_schedule(&w->process, 0, on_wake, w, NULL);
    w->is_woken = true;
}

void sim_worker_on_finished(sim_worker *w, const engine_step *step, worker_lap lap)
{
    worker_report_lap(w->report, step, lap);
    engine_complete(w->engine);
    deliver_events(w);
    if (w->role->stored)
        w->role->stored(w, 0);
    advance(w);
}

void sim_warm(sim_world *world, uint32_t seat, const uint32_t *tokens, uint32_t count)
{
    sim_worker *w = sim_worker_at(world, seat);
    token_request prompt = {tokens, count, count, .prompt_top_count = TOKEN_NO_LOGPROBS};
    engine_sequence *sequence;
    status result = engine_admit(w->engine, &prompt, ENGINE_FILL, NULL, &sequence);
    assert(result == STATUS_OK && !world->config.has_contents);
    engine_resume(w->engine, sequence, count);
    engine_release(w->engine, sequence);
    sim_worker_wake(w);
}

/* Life */

static void on_loaded(void *user, void *load)
{
    (void)load;
    sim_worker *w = user;
    const sim_costs *costs = &w->process.world->config.costs;
    const worker_report_config report = {
        .parity_tokens = costs->parity_tokens,
        .step_ns = costs->guess_step_ns,
        .work_ns = costs->guess_work_ns,
        .waiting_work = w->role->waiting_work,
        .broadcast = broadcast,
        .user = w,
        .stage_count = w->seat->engine.stage_count,
    };
    w->engine = engine_create(&w->seat->engine);
    w->report = worker_report_create(w->engine, &report);
    sim_device_open(w);
    w->role->start(w);
    for (uint32_t i = 0; i < router_count(w); i++)
        introduce(w, w->diallers[i].link);
}

void sim_worker_start(sim_world *world, uint32_t seat)
{
    wire_role role = world->config.seats[seat].role;
    sim_worker *w = sim_process_create(world, seat, cluster_role_name(role), sizeof *w);
    w->seat = &world->config.seats[seat];
    w->role = role == WIRE_ROLE_PREFILL ? &sim_prefill_role : &sim_decode_role;
    for (uint32_t i = 0; i < router_count(w); i++) {
        w->diallers[i] = (sim_dialler){.worker = w, .router = i};
        sim_schedule(&w->process, 0, on_dial, &w->diallers[i], NULL);
    }
    sim_schedule(&w->process, w->seat->load_ns, on_loaded, w, NULL);
    sim_schedule(&w->process, sim_draw_ns(world, BEAT_NS), on_beat, w, NULL);
}

static void on_shutdown_timeout(void *w, void *load)
{
    (void)load;
    sim_worker_exit(w);
}

void sim_worker_drain(sim_worker *w)
{
    if (!w->engine || w->is_draining) {
        sim_worker_exit(w);
        return;
    }
    w->is_draining = true;
    broadcast(w, &(wire_message){.kind = WIRE_DRAINING});
    uint64_t timeout_ns = w->process.world->config.shutdown_timeout_ns;
    sim_schedule(&w->process, timeout_ns, on_shutdown_timeout, w, NULL);
    exit_if_released(w);
}

/* The world sees the worker vanish. Unseen, it is then wound down, to show that it can be. */
void sim_worker_exit(sim_worker *w)
{
    sim_process_end(&w->process);
    if (!w->engine)
        return;
    for (uint32_t i = 0; i < router_count(w); i++)
        w->role->router_lost(w, i);
    sim_device_close(w);
    engine_usage usage = engine_get_usage(w->engine);
    if (usage.held_pages || usage.sequence_count)
        sim_fail(w->process.world, "leak", "%s %u has no router left, but %u pages in %u sequences",
                 w->process.kind, w->process.serial, usage.held_pages, usage.sequence_count);
    w->role->stop(w);
    worker_report_destroy(w->report);
    engine_destroy(w->engine);
    w->engine = NULL;
}

/* Has the engine plan each step, and the runner compute it. */
#include "worker/costs.h"
#include "worker/process.h"

static void deliver_events(worker_process *p)
{
    engine_event event;
    while (engine_next_event(p->worker.engine, &event))
        if (p->role->event)
            p->role->event(p->self, &event);
}

/* A step that is planned early shuts out whatever arrives before it starts. So it waits until the
 * device is about to need it, unless it is full already. */
static bool is_time_to_plan(const worker_process *p)
{
    return worker_runner_has_room(p->runner) &&
           (worker_runner_is_hungry(p->runner) || engine_has_backlog(p->worker.engine));
}

static void advance(void *user)
{
    worker_process *p = user;
    worker_runner_abandon_orphans(p->runner);
    while (is_time_to_plan(p)) {
        const engine_step *step = engine_plan(p->worker.engine);
        if (step)
            worker_runner_submit(p->runner, step);
        deliver_events(p);
        if (!step)
            break;
    }
    worker_report_changes(p->report);
    worker_life_end_if_drained(p);
}

/* Planning waits for the end of the loop's turn, so that what arrived together runs together. */
void worker_wake(worker *w)
{
    event_active(((worker_process *)w)->wake, 0, 0);
}

static void on_wake(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    advance(user);
}

static void on_stored(void *user, uint32_t layer_count)
{
    worker_process *p = user;
    p->role->stored(p->self, layer_count);
}

static void on_finished(void *user, const engine_step *step, uint64_t duration_ns)
{
    worker_process *p = user;
    worker_report_step(p->report, step, duration_ns);
    engine_complete(p->worker.engine);
    deliver_events(p);
    if (p->role->stepped)
        p->role->stepped(p->self);
    advance(p);
}

/* Starting and stopping */

static uint64_t waiting_work(void *user, uint32_t parity_tokens)
{
    const worker_process *p = user;
    return p->role->waiting_work(p->self, parity_tokens);
}

static worker_report *create_report(worker_process *p)
{
    const worker_replica *replica = p->worker.replica;
    const model_info *info = model_get_info(replica->model);
    worker_guess guess = replica->on_gpu ? worker_guess_gpu(info)
                                         : worker_guess_cpu(info, replica->device->thread_count);
    const worker_report_config config = {
        .parity_tokens = p->ready.ready.costs.parity_tokens,
        .step_ns = guess.step_ns,
        .work_ns = guess.work_ns,
        .waiting_work = p->role->waiting_work ? waiting_work : NULL,
        .broadcast = worker_routers_broadcast,
        .user = p,
    };
    return worker_report_create(p->worker.engine, &config);
}

static void on_failed(void *user, const char *message)
{
    worker_fail(user, message);
}

static void on_loaded(void *user, const worker_replica *replica)
{
    worker_process *p = user;
    const engine_config *config = &replica->config;
    p->worker.replica = replica;
    p->worker.engine = engine_create(config);
    p->worker.transfer.identity = buffer_text(&replica->identity);
    p->ready = (wire_message){
        .kind = WIRE_READY,
        .ready.identity = p->worker.transfer.identity,
        .ready.limits = {config->vocab_size, config->max_context, config->max_sequences,
                         config->page_tokens, config->page_count},
        .ready.kv_address = "",
        .ready.costs = worker_costs(model_get_info(replica->model), config->stall_rows),
    };
    if (p->role->start(&p->worker, &p->ready, &p->self) != STATUS_OK) {
        worker_fail(&p->worker, status_message());
        return;
    }
    p->report = create_report(p);
    worker_routers_announce(p);
}

status worker_steps_start(worker_process *p)
{
    const worker_runner_handlers handlers = {
        .loaded = on_loaded,
        .stored = p->role->stored ? on_stored : NULL,
        .hungry = advance,
        .finished = on_finished,
        .failed = on_failed,
    };
    p->wake = event_new(p->worker.loop, -1, 0, on_wake, p);
    return worker_runner_create(p->worker.loop, p->worker.options, &handlers, p, &p->runner);
}

void worker_steps_stop(worker_process *p)
{
    p->role->stop(p->self);
    worker_runner_destroy(p->runner);
    worker_report_destroy(p->report);
    engine_destroy(p->worker.engine);
    event_free(p->wake);
}

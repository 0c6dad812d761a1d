#include "worker/worker.h"

#include <signal.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"
#include "base/signals.h"
#include "kvtransfer/transport.h"
#include "wire/link.h"
#include "worker/runner.h"

typedef struct process process;

typedef struct {
    process *process;
    uint32_t index;
    address at;
    wire_endpoint *dialler;
    wire_link *link; /* NULL while it is down. */
} router;

struct process {
    worker worker; /* First, so that a worker is also its process. */
    const worker_role *role;
    void *self; /* The role's state; NULL until the model is loaded. */
    wire_key key;
    address local; /* This end of its pairs. */
    router routers[WORKER_MAX_ROUTERS];
    wire_message ready;
    wire_load load; /* As last reported. */
    worker_runner *runner;
    struct event *wake, *beat;
    int exit_status;
};

static void fail(void *user, const char *message)
{
    process *p = user;
    log_error("%s", message);
    p->exit_status = EXIT_FAILURE;
    event_base_loopbreak(p->worker.loop);
}

void worker_fail(worker *w, const char *message)
{
    fail(w, message);
}

/* Talking to routers */

const address *worker_router_address(const worker *w, uint32_t router_index)
{
    return &((const process *)w)->routers[router_index].at;
}

static void broadcast(process *p, const wire_message *message)
{
    for (uint32_t i = 0; i < p->worker.router_count; i++)
        if (p->routers[i].link)
            wire_send(p->routers[i].link, message);
}

static void report_load(process *p)
{
    engine_usage usage = engine_get_usage(p->worker.engine);
    wire_load load = {
        usage.sequence_count, usage.free_pages, usage.cached_pages, usage.held_pages, 0, 0, 0};
    if (memcmp(&load, &p->load, sizeof load) != 0) {
        p->load = load;
        broadcast(p, &(wire_message){.kind = WIRE_LOAD, .load = load});
    }
}

static void on_beat(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    process *p = user;
    if (p->self)
        broadcast(p, &(wire_message){.kind = WIRE_LOAD, .load = p->load});
    else
        broadcast(p, &(wire_message){.kind = WIRE_LOADING});
}

void worker_send(worker *w, uint32_t router_index, const wire_message *message)
{
    process *p = (process *)w;
    /* The router asks again when the load falls, so it must know the load that refused it. */
    if (message->kind == WIRE_REFUSED)
        report_load(p);
    if (p->routers[router_index].link)
        wire_send(p->routers[router_index].link, message);
}

static void *on_opened(void *user, wire_link *link)
{
    router *r = user;
    process *p = r->process;
    log_info("joined the router at %s", r->at.text);
    r->link = link;
    wire_send(link, &(wire_message){.kind = WIRE_HELLO,
                                    .hello = {p->worker.transfer.worker, p->role->role, getpid()}});
    if (p->self) {
        wire_send(link, &p->ready);
        wire_send(link, &(wire_message){.kind = WIRE_LOAD, .load = p->load});
    }
    return r;
}

static void on_received(void *peer, const wire_message *message)
{
    router *r = peer;
    process *p = r->process;
    if (message->kind == WIRE_REJECT) {
        status_set_message("the router at %s refused this worker: %s", r->at.text,
                           message->reject.reason);
        fail(p, status_message());
    } else if (p->self) {
        p->role->received(p->self, r->index, message);
        worker_wake(&p->worker);
    }
}

static void on_lost(void *peer)
{
    router *r = peer;
    process *p = r->process;
    log_info("left the router at %s", r->at.text);
    r->link = NULL;
    if (p->self) {
        p->role->router_lost(p->self, r->index);
        worker_wake(&p->worker);
    }
}

/* Steps */

static void deliver_events(process *p)
{
    engine_event event;
    while (engine_next_event(p->worker.engine, &event))
        if (p->role->event)
            p->role->event(p->self, &event);
}

/* A step that is planned early shuts out whatever arrives before it starts. So it waits until the
 * device is about to need it, unless it is full already. */
static bool is_time_to_plan(const process *p)
{
    return worker_runner_has_room(p->runner) &&
           (worker_runner_is_hungry(p->runner) || engine_has_backlog(p->worker.engine));
}

static void advance(void *user)
{
    process *p = user;
    worker_runner_abandon_orphans(p->runner);
    while (is_time_to_plan(p)) {
        const engine_step *step = engine_plan(p->worker.engine);
        if (step)
            worker_runner_submit(p->runner, step);
        deliver_events(p);
        if (!step)
            break;
    }
    report_load(p);
}

/* Planning waits for the end of the loop's turn, so that what arrived together runs together. */
void worker_wake(worker *w)
{
    event_active(((process *)w)->wake, 0, 0);
}

static void on_wake(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    advance(user);
}

static void on_stored(void *user, uint32_t layer_count)
{
    process *p = user;
    p->role->stored(p->self, layer_count);
}

static void on_finished(void *user)
{
    process *p = user;
    engine_complete(p->worker.engine);
    deliver_events(p);
    if (p->role->stepped)
        p->role->stepped(p->self);
    advance(p);
}

static void on_loaded(void *user, const worker_replica *replica)
{
    process *p = user;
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
    };
    if (p->role->start(&p->worker, &p->ready, &p->self) != STATUS_OK) {
        fail(p, status_message());
        return;
    }
    broadcast(p, &p->ready);
    report_load(p);
    for (uint32_t i = 0; i < p->worker.router_count; i++)
        if (!p->routers[i].link)
            log_info("waiting for a router at %s", p->routers[i].at.text);
}

/* Starting and stopping */

/* A router takes a worker's second link to mean that the first is lost, so each gets one. */
static status add_router(process *p, const char *text)
{
    address at;
    TRY(address_parse_peer("--router", text, &at));
    TRY(wire_key_require(p->worker.transfer.key, "--router", &at));
    uint32_t count = p->worker.router_count;
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(p->routers[i].at.text, at.text) == 0)
            return STATUS_OK;
    if (count == WORKER_MAX_ROUTERS)
        return FAIL(STATUS_INVALID, "--router takes at most %d", WORKER_MAX_ROUTERS);
    p->routers[p->worker.router_count++] = (router){.process = p, .index = count, .at = at};
    if (count == 0 || (address_is_loopback(p->worker.far_router) && !address_is_loopback(&at)))
        p->worker.far_router = &p->routers[count].at;
    return STATUS_OK;
}

static status parse_routers(process *p, const char *list)
{
    char *copy = mem_printf("%s", list ? list : ""), *rest;
    status result = STATUS_OK;
    for (char *word = strtok_r(copy, ", ", &rest); word && result == STATUS_OK;
         word = strtok_r(NULL, ", ", &rest))
        result = add_router(p, word);
    free(copy);
    if (result == STATUS_OK && !p->worker.router_count)
        return FAIL(STATUS_INVALID, "--router is missing: give the address that "
                                    "`baton router` has after --cluster-listen");
    return result;
}

static status check_options(process *p, const worker_options *options)
{
    if (options->key_file) {
        TRY(wire_key_load(options->key_file, &p->key));
        p->worker.transfer.key = &p->key;
    }
    return parse_routers(p, options->routers);
}

static bool parse_command_line(process *p, worker_options *options, int argc, char **argv)
{
    const worker_role *role = p->role;
    const option_group groups[] = {
        {.title = "Joining", .options = worker_join_options, .target = options},
        {.title = "Engine", .options = worker_engine_options, .target = options},
        {.title = "Moving KV", .options = kvx_flags, .target = &options->transfer},
        {.title = "Receiving KV", .options = role->options, .target = options},
    };
    const option_command command = {role->usage, role->about, &options->model,
                                    NULL,        groups,      COUNT_OF(groups) - !role->options};
    if (!options_parse(&command, argc, argv, &p->exit_status))
        return false;
    status result = check_options(p, options) == STATUS_OK ? role->check(&p->worker, &p->local)
                                                           : STATUS_INVALID;
    if (result == STATUS_INVALID) {
        p->exit_status = options_refuse(&command);
    } else if (result != STATUS_OK) {
        log_error("%s", status_message());
        p->exit_status = EXIT_FAILURE;
    }
    return result == STATUS_OK;
}

/* It blocks, so it comes before the loop has the signals. */
static status prepare_transfer(process *p)
{
    kvx_config *transfer = &p->worker.transfer;
    if (sodium_init() < 0)
        return FAIL(STATUS_SYSTEM, "libsodium cannot start");
    randombytes_buf(&transfer->worker, sizeof transfer->worker);
    transfer->worker |= 1; /* 0 means no worker. */
    transfer->options = p->worker.options->transfer;
    kvx_prepare_environment();
    return kvx_check(&transfer->options, &p->local);
}

static status start(process *p)
{
    static const wire_handlers link_handlers = {on_opened, on_received, on_lost};
    const worker_runner_handlers runner_handlers = {
        .loaded = on_loaded,
        .stored = p->role->stored ? on_stored : NULL,
        .hungry = advance,
        .finished = on_finished,
        .failed = fail,
    };
    worker *w = &p->worker;
    TRY(worker_runner_create(w->loop, w->options, &runner_handlers, p, &p->runner));
    for (router *r = p->routers; r < p->routers + w->router_count; r++)
        TRY(wire_dial(w->loop, &r->at, w->transfer.key, &link_handlers, r, &r->dialler));
    return STATUS_OK;
}

static void stop(process *p)
{
    for (uint32_t i = 0; i < p->worker.router_count; i++)
        wire_close(p->routers[i].dialler);
    p->role->stop(p->self);
    worker_runner_destroy(p->runner);
    engine_destroy(p->worker.engine);
}

static void on_signal(evutil_socket_t number, short events, void *loop)
{
    (void)number, (void)events;
    event_base_loopbreak(loop);
}

int worker_main(const worker_role *role, int argc, char **argv)
{
    worker_options options = {.kv_only = role->role == WIRE_ROLE_PREFILL};
    process p = {.worker.options = &options, .role = role};
    signals_exit_at_once();
    signal(SIGPIPE, SIG_IGN);
    if (!parse_command_line(&p, &options, argc, argv))
        return p.exit_status;
    if (prepare_transfer(&p) != STATUS_OK) {
        log_error("%s", status_message());
        _exit(EXIT_FAILURE); /* A library's thread may be stuck. */
    }

    /* The runner's timer is set for a few milliseconds, which is one tick of the default clock. */
    struct event_base *loop = p.worker.loop = loop_create_precise(0);
    struct event *term = evsignal_new(loop, SIGTERM, on_signal, loop);
    struct event *interrupt = evsignal_new(loop, SIGINT, on_signal, loop);
    event_add(term, NULL);
    event_add(interrupt, NULL);
    p.wake = event_new(loop, -1, 0, on_wake, &p);
    p.beat = event_new(loop, -1, EV_PERSIST, on_beat, &p);
    struct timeval period = clock_timeval(WIRE_BEAT_MS * NS_PER_MS);
    event_add(p.beat, &period);

    if (start(&p) == STATUS_OK)
        event_base_dispatch(loop);
    else
        fail(&p, status_message());

    /* A load or a download may be under way. Neither can be interrupted, and neither minds. */
    if (!p.self)
        _exit(p.exit_status);
    stop(&p);
    event_free(p.beat);
    event_free(p.wake);
    event_free(interrupt);
    event_free(term);
    event_base_free(loop);
    return p.exit_status;
}

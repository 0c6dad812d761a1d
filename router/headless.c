#include "router/headless.h"

#include <sodium.h>
#include <string.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"
#include "base/signals.h"
#include "router/hosts_record.h"
#include "router/lineup.h"
#include "worker/master.h"

enum { LOOK_UP_S = 2 };

typedef struct {
    const serve_options *options;
    struct event_base *loop;
    children *workers;
    pid_t lives[WIRE_ROLE_COUNT * SEATS_MAX_POOL]; /* The rank 0 that each was last started for. */
    hosts_record hello;
    address at;
    wire_endpoint *dialler;
    wire_link *link; /* NULL while it is down. */
    struct event *patience, *look_up, *drain;
    uint64_t drain_start_ns; /* Or 0. */
    bool is_over;
    int exit_status;
} headless;

static void end(headless *h, int exit_status)
{
    if (!h->is_over)
        h->exit_status = exit_status;
    h->is_over = true;
    event_base_loopbreak(h->loop);
}

static void fail(headless *h, int exit_status)
{
    log_error("%s", status_message());
    end(h, exit_status);
}

/* Host 0 */

static void await_host_0(headless *h)
{
    log_info("waiting for host 0 at %s", h->at.text);
    loop_start_timer(h->patience, h->options->shared.values.join_timeout_ns);
}

static void on_patience_over(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    headless *h = user;
    status_set_message("host 0 has not answered at %s for %g s; run `baton serve` there with "
                       "--node-rank 0, check --master-addr and --master-port, or raise "
                       "--join-timeout",
                       h->at.text, clock_seconds(h->options->shared.values.join_timeout_ns));
    fail(h, EXIT_FAILURE);
}

static void *on_opened(void *user, wire_link *link)
{
    headless *h = user;
    h->link = link;
    evtimer_del(h->patience);
    log_info("reached host 0, which serves the API");
    hosts_send(link, HOSTS_HELLO, &h->hello);
    return h;
}

/* A link that opens again tells of lives that may have begun here too. */
static void follow(headless *h, const hosts_record *started)
{
    pid_t *life = &h->lives[started->worker];
    if (h->drain_start_ns || (*life == started->pid && children_pid(h->workers, started->worker)))
        return;
    *life = started->pid;
    if (children_start(h->workers, started->worker) != STATUS_OK)
        fail(h, EXIT_FAILURE);
}

static void on_received(void *peer, const wire_message *message)
{
    headless *h = peer;
    hosts_record record;
    if (message->kind == WIRE_REJECT) {
        status_set_message("%s", message->reject.reason);
        fail(h, EXIT_USAGE);
    }
    if (h->is_over || !hosts_read(message, children_count(h->workers), &record))
        return;
    if (message->rank.topic == HOSTS_STARTED) {
        follow(h, &record);
    } else if (message->rank.topic == HOSTS_OVER && record.exit_status == EXIT_SUCCESS) {
        log_info("host 0 needs these ranks no longer");
        end(h, EXIT_SUCCESS);
    } else if (message->rank.topic == HOSTS_OVER) {
        status_set_message("host 0 has ended with status %d; its log has the cause",
                           record.exit_status);
        fail(h, record.exit_status == EXIT_USAGE ? EXIT_USAGE : EXIT_FAILURE);
    }
}

/* It may be the network's fault, or host 0 may be started again. */
static void on_lost(void *peer)
{
    headless *h = peer;
    h->link = NULL;
    if (h->is_over || h->drain_start_ns) {
        end(h, EXIT_SUCCESS);
        return;
    }
    log_warning("lost host 0");
    await_host_0(h);
}

static status dial(headless *h)
{
    static const wire_handlers handlers = {on_opened, on_received, on_lost};
    const service_options *flags = &h->options->service;
    TRY(wire_dial(h->loop, &h->at, flags->key_file ? &flags->key : NULL, &handlers, h,
                  &h->dialler));
    wire_call_ends_ranks(h->dialler);
    return STATUS_OK;
}

/* A host 0 that is started again may have another address under its name, as a pod does. */
static void on_look_up(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    headless *h = user;
    address master;
    if (h->link || !worker_master_has_moved(&h->options->shared.values, &h->at, &master))
        return;
    wire_close(h->dialler);
    h->dialler = NULL;
    h->at = hosts_address(&master);
    log_info("host 0 is now at %s", h->at.text);
    if (dial(h) != STATUS_OK)
        fail(h, EXIT_FAILURE);
}

static bool on_worker_ended(void *user, const children_end *ended)
{
    headless *h = user;
    log_line(ended->was_asked ? "info" : "warning", "%s", status_message());
    if (h->link)
        hosts_send(h->link, HOSTS_ENDED,
                   &(hosts_record){.worker = ended->index, .pid = h->lives[ended->index]});
    return false;
}

/* Signals */

static void on_drain_over(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    log_info("--shutdown-timeout is over");
    end(user, EXIT_SUCCESS);
}

/* Hosts are often stopped together, and host 0 cannot drain without our ranks. */
static void on_signal(evutil_socket_t number, short what, void *user)
{
    (void)what;
    headless *h = user;
    if (h->drain_start_ns && signals_is_echo(number, h->drain_start_ns))
        return;
    if (number != SIGTERM || h->drain_start_ns || !h->link) {
        log_info("stopping on SIG%s", sigabbrev_np(number));
        end(h, EXIT_SUCCESS);
        return;
    }
    uint64_t timeout_ns = h->options->service.shutdown_timeout_ns;
    log_info("draining on SIGTERM: host 0's requests have %g s to finish",
             clock_seconds(timeout_ns));
    h->drain_start_ns = clock_now_ns();
    hosts_send(h->link, HOSTS_LEAVING, &(hosts_record){0});
    loop_start_timer(h->drain, timeout_ns);
}

/* Running */

static status run(headless *h, const seats_plan *plan)
{
    if (sodium_init() < 0)
        return FAIL(STATUS_SYSTEM, "libsodium cannot start");
    randombytes_buf(&h->hello.id, sizeof h->hello.id);
    h->hello.host = h->options->shared.values.host;
    hosts_write_roster(h->options, &h->hello);
    TRY(lineup_enlist(h->options, plan, h->workers));

    TRY(dial(h));
    await_host_0(h);
    event_add(h->look_up, &(struct timeval){.tv_sec = LOOK_UP_S});
    event_base_dispatch(h->loop);
    if (h->dialler)
        wire_close(h->dialler);
    return STATUS_OK;
}

int headless_serve(const serve_options *options)
{
    seats_plan plan;
    address master;
    if (lineup_seat(options, &plan) != STATUS_OK ||
        worker_master_find(&options->shared.values, &master) != STATUS_OK) {
        log_error("%s", status_message());
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    headless h = {.options = options, .loop = loop_create_precise(0), .at = hosts_address(&master)};
    struct event *term = evsignal_new(h.loop, SIGTERM, on_signal, &h);
    struct event *interrupt = evsignal_new(h.loop, SIGINT, on_signal, &h);
    event_add(term, NULL);
    event_add(interrupt, NULL);
    h.patience = evtimer_new(h.loop, on_patience_over, &h);
    h.look_up = event_new(h.loop, -1, EV_PERSIST, on_look_up, &h);
    h.drain = evtimer_new(h.loop, on_drain_over, &h);
    h.workers = children_create(h.loop, &(children_config){.ended = on_worker_ended, .user = &h});

    if (run(&h, &plan) != STATUS_OK)
        fail(&h, EXIT_FAILURE);

    children_destroy(h.workers);
    event_free(h.drain);
    event_free(h.look_up);
    event_free(h.patience);
    event_free(interrupt);
    event_free(term);
    event_base_free(h.loop);
    return h.exit_status;
}

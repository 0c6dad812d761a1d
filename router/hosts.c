#include "router/hosts.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"
#include "router/hosts_record.h"
#include "router/seats.h"

enum { TICK_MS = 100, LINGER_MS = 1000, LINGER_STEP_MS = 10 };

typedef struct {
    hosts *all;
    wire_link *link;
    uint32_t host; /* 0 until it is admitted. */
    uint64_t id;
    bool is_leaving;
    pid_t told[WIRE_ROLE_COUNT * SEATS_MAX_POOL];
} guest;

struct hosts {
    const serve_options *options;
    const service *service;
    children *workers;
    wire_endpoint *endpoint;
    struct event *tick;
    guest *guests[COMPUTE_MAX_RANKS]; /* By host. */
    int exit_status; /* These two are for when it is closing, and has no workers. */
    uint32_t dismissed_count;
};

static void update(guest *g)
{
    const children *workers = g->all->workers;
    for (uint32_t i = 0; i < children_count(workers); i++) {
        pid_t pid = children_pid(workers, i);
        if (pid && pid != g->told[i])
            hosts_send(g->link, HOSTS_STARTED, &(hosts_record){.worker = i, .pid = pid});
        g->told[i] = pid;
    }
    if (g->is_leaving && !service_is_busy(g->all->service)) {
        hosts_send(g->link, HOSTS_OVER, &(hosts_record){.exit_status = EXIT_SUCCESS});
        g->is_leaving = false;
    }
}

/* Also at each start, so that a rank left from the last life is killed before it can join this. */
static void update_all(void *user)
{
    hosts *h = user;
    for (size_t i = 0; i < COUNT_OF(h->guests); i++)
        if (h->guests[i])
            update(h->guests[i]);
}

static void on_tick(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    update_all(user);
}

static status check_hello(const hosts *h, const hosts_record *hello)
{
    hosts_record ours;
    hosts_write_roster(h->options, &ours);
    if (strcmp(hello->roster, ours.roster) != 0 || hello->host == 0 ||
        hello->host >= h->options->shared.values.host_count)
        return FAIL(STATUS_INVALID,
                    "host %u has %s, but host 0 has %s; give every host the same flags, but for "
                    "--node-rank",
                    hello->host, hello->roster, ours.roster);
    const guest *before = h->guests[hello->host];
    if (before && before->id != hello->id)
        return FAIL(STATUS_INVALID, "two hosts have --node-rank %u; give each its own",
                    hello->host);
    return STATUS_OK;
}

static void admit(guest *g, const hosts_record *hello)
{
    if (check_hello(g->all, hello) != STATUS_OK) {
        log_warning("turned a host away: %s", status_message());
        wire_send(g->link, &(wire_message){.kind = WIRE_REJECT, .reject = {status_message()}});
        return;
    }
    /* It may have dialled again before we noticed that its link was lost. */
    guest **place = &g->all->guests[hello->host];
    if (*place)
        (*place)->host = 0;
    *place = g;
    g->host = hello->host;
    g->id = hello->id;
    log_info("host %u has joined", g->host);
    update(g);
}

static void dismiss(guest *g)
{
    hosts_send(g->link, HOSTS_OVER, &(hosts_record){.exit_status = g->all->exit_status});
    g->all->dismissed_count++;
}

static void *on_opened(void *user, wire_link *link)
{
    guest *g = mem_alloc(1, sizeof *g);
    g->all = user;
    g->link = link;
    return g;
}

static void on_received(void *peer, const wire_message *message)
{
    guest *g = peer;
    children *workers = g->all->workers;
    hosts_record record;
    if (!workers && !g->host)
        dismiss(g);
    if (!workers || !hosts_read(message, children_count(workers), &record))
        return;
    hosts_kind kind = message->rank.topic;
    if (kind == HOSTS_HELLO && !g->host)
        admit(g, &record);
    else if (kind == HOSTS_LEAVING)
        g->is_leaving = true;
    else if (kind == HOSTS_ENDED && g->host && record.pid == children_pid(workers, record.worker))
        children_give_up(workers, record.worker, g->host);
}

static void on_lost(void *peer)
{
    guest *g = peer;
    if (g->host) {
        if (g->all->workers)
            log_info("host %u has left", g->host);
        g->all->guests[g->host] = NULL;
    }
    free(g);
}

status hosts_listen(const serve_options *options, const address *master, const service *s,
                    children *workers, hosts **out)
{
    static const wire_handlers handlers = {on_opened, on_received, on_lost};
    hosts *h = mem_alloc(1, sizeof *h);
    *h = (hosts){.options = options, .service = s, .workers = workers};
    address at = hosts_address(master);
    const wire_key *key = options->service.key_file ? &options->service.key : NULL;
    if (wire_listen(s->loop, &at, key, &handlers, h, &h->endpoint) != STATUS_OK) {
        free(h);
        return FAIL(STATUS_SYSTEM,
                    "%s. --master-addr must be an address of host 0, where --master-port and the "
                    "port below it are free",
                    status_message());
    }
    wire_call_ends_ranks(h->endpoint);
    log_info("waiting for the other hosts at %s", at.text);
    h->tick = event_new(s->loop, -1, EV_PERSIST, on_tick, h);
    loop_start_timer(h->tick, TICK_MS * NS_PER_MS);
    children_watch(workers, update_all, h);
    *out = h;
    return STATUS_OK;
}

void hosts_close(hosts *h, int exit_status)
{
    h->workers = NULL;
    h->exit_status = exit_status;
    event_free(h->tick);
    for (size_t i = 0; i < COUNT_OF(h->guests); i++)
        if (h->guests[i])
            dismiss(h->guests[i]);
    /* A start may fail before a host that is waiting has dialled again. */
    const uint32_t other_count = h->options->shared.values.host_count - 1;
    for (int ms = 0; exit_status && h->dismissed_count < other_count && ms < LINGER_MS;
         ms += LINGER_STEP_MS) {
        clock_sleep(LINGER_STEP_MS * NS_PER_MS);
        wire_serve(h->endpoint);
    }
    wire_close(h->endpoint);
    free(h);
}

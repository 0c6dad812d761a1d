#include "kvtransfer/route.h"

#include <fcntl.h>
#include <sodium/utils.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "kvtransfer/lane.h"

/* Counted in ticks, like a pair's silence. Opening may have to load a library from a cold disk. A
 * frame gets STALL_S, and the time that a whole ring takes at an eighth of the proved speed. */
enum { OPENING_S = 30, STALL_S = 5, SLOWDOWN = 8 };

typedef struct waiter {
    STAILQ_ENTRY(waiter) link;
    kvx_record record;
} waiter;

typedef struct {
    kvx_lane *thread;
    kvx_lane_news news;
    bool has_their_card, has_our_card_gone, has_joined;
} lane;

struct kvx_route {
    kvx_pair *pair;
    const kvx_facts *facts;
    uint32_t trial;
    kvx_candidate candidate;
    const kvx_route_handlers *handlers;
    void *user;

    kvx_devices devices;
    kvx_ring *ring;
    bool peer_on_gpu;
    lane lanes[KVX_MAX_LANES];
    uint32_t lane_count, next_lane;
    bell *bell;
    const kvx_carrier_ops *ops; /* NULL until every lane is connected. */
    char *failure;

    kvx_closing *closing;
    LIST_ENTRY(kvx_route) link;
    bool is_closed; /* Then the pair and the user may be gone. */

    STAILQ_HEAD(, waiter) line;
    uint64_t moving;   /* The slots that the line waits for. */
    uint64_t labelled; /* At the sender: those for which a credit may come. */

    struct event *tick;
    uint32_t stalled_s, patience_s;
};

/* The line */

static bool has_slot(const kvx_record *record)
{
    return record->kind != KVX_RECORD_NOTE;
}

static void pass(kvx_route *route, const kvx_record *record)
{
    if (!route->facts->sends) {
        route->handlers->arrived(route->user, route, record);
        return;
    }
    route->labelled |= has_slot(record) ? kvx_slot_bit(record->slot) : 0;
    kvx_pair_send(route->pair, record);
}

static bool must_wait(const kvx_route *route, const kvx_record *record)
{
    return has_slot(record) && route->moving & kvx_slot_bit(record->slot);
}

static void advance_line(kvx_route *route)
{
    for (waiter *w; (w = STAILQ_FIRST(&route->line)) && !must_wait(route, &w->record); free(w)) {
        STAILQ_REMOVE_HEAD(&route->line, link);
        route->stalled_s = 0;
        pass(route, &w->record);
    }
}

static void move(kvx_route *route, uint32_t slot, uint32_t size)
{
    const kvx_carrier_ops *ops = route->ops;
    bool sends = route->facts->sends;
    if (size == 0 || !(sends ? ops->write : ops->read))
        return;
    kvx_lane_move(route->lanes[route->next_lane].thread, slot, size);
    route->next_lane = (route->next_lane + 1) % route->lane_count;
    if (sends != (ops->read != NULL))
        route->moving |= kvx_slot_bit(slot);
}

status kvx_route_push(kvx_route *route, const kvx_record *record)
{
    if (!route->ops)
        return kvx_record_refuse(record);
    if (has_slot(record) && !route->facts->sends)
        TRY(kvx_ring_claim(route->ring, record->slot));
    if (has_slot(record))
        move(route, record->slot, record->label.size_bytes);

    if (STAILQ_EMPTY(&route->line) && !must_wait(route, record)) {
        pass(route, record);
    } else {
        waiter *w = mem_copy(&(waiter){.record = *record}, 1, sizeof *w);
        STAILQ_INSERT_TAIL(&route->line, w, link);
    }
    return STATUS_OK;
}

status kvx_route_on_credit(kvx_route *route, uint32_t slot)
{
    if (!(route->labelled & kvx_slot_bit(slot)))
        return FAIL(STATUS_INVALID, "a credit came for no frame");
    route->labelled &= ~kvx_slot_bit(slot);
    kvx_ring_free(route->ring, slot);
    return STATUS_OK;
}

/* Failing */

static void fail(kvx_route *route, wire_fault fault)
{
    route->failure = mem_printf("%s", status_message());
    event_del(route->tick);
    route->handlers->failed(route->user, route, fault);
}

static void on_tick(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    kvx_route *route = user;
    uint32_t limit_s = route->ops ? route->patience_s : OPENING_S;
    if ((route->ops && STAILQ_EMPTY(&route->line)) || ++route->stalled_s <= limit_s)
        return;
    status_set_message(route->ops ? "a frame did not arrive in %u s" : "it did not open in %u s",
                       limit_s);
    fail(route, WIRE_FAULT_TIMEOUT);
}

void kvx_route_expect(kvx_route *route, uint64_t bytes_per_s)
{
    route->patience_s = STALL_S + SLOWDOWN * kvx_ring_size(route->ring) / MAX(bytes_per_s, 1);
}

status kvx_route_settle(kvx_route *route)
{
    if (route->failure)
        return FAIL(STATUS_SYSTEM, "%s", route->failure);
    return kvx_ring_pin(route->ring);
}

/* Closing */

static void release(kvx_route *route)
{
    for (uint32_t i = 0; i < route->lane_count; i++)
        kvx_lane_destroy(route->lanes[i].thread);
    for (waiter *w; (w = STAILQ_FIRST(&route->line)); free(w))
        STAILQ_REMOVE_HEAD(&route->line, link);
    LIST_REMOVE(route, link);
    kvx_ring_close(route->ring);
    bell_destroy(route->bell);
    event_free(route->tick);
    free(route->failure);
    free(route);
}

static void release_if_idle(kvx_route *route)
{
    for (uint32_t i = 0; i < route->lane_count; i++)
        if (!kvx_lane_hear(route->lanes[i].thread).is_closed)
            return;
    release(route);
}

void kvx_route_close(kvx_route *route)
{
    if (!route)
        return;
    route->is_closed = true;
    LIST_INSERT_HEAD(route->closing, route, link);
    event_del(route->tick);
    if (route->ring)
        route->ring->end = NULL;
    for (uint32_t i = 0; i < route->lane_count; i++)
        kvx_lane_stop(route->lanes[i].thread);
    release_if_idle(route);
}

void kvx_closing_wait(kvx_closing *closing)
{
    for (kvx_route *route = LIST_FIRST(closing), *next; route; route = next) {
        next = LIST_NEXT(route, link);
        release(route);
    }
}

/* Connecting */

status kvx_route_on_card(kvx_route *route, const kvx_record *record, const void *card)
{
    lane *l = &route->lanes[record->card.lane];
    if (!l->thread || l->has_their_card)
        return kvx_record_refuse(record);
    l->has_their_card = true;
    route->peer_on_gpu = record->card.on_gpu;
    kvx_lane_connect(l->thread, card, record->label.size_bytes);
    return STATUS_OK;
}

bool kvx_route_on_join(kvx_route *route, const kvx_record *join, int fd)
{
    for (lane *l = route->lanes; l < route->lanes + route->lane_count; l++)
        if (l->has_our_card_gone && l->news.ops->adopt && !l->has_joined &&
            sodium_memcmp(l->news.card->bytes, join->hello.nonce, KVX_NONCE_BYTES) == 0) {
            l->has_joined = true;
            int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
            if (copy >= 0)
                kvx_lane_adopt(l->thread, copy);
            return true;
        }
    return false;
}

/* The sender's card goes first. The receiver's answers it, and so says that it has connected. */
static void send_card_if_due(kvx_route *route, lane *l)
{
    if (l->has_our_card_gone || !(route->facts->sends ? !!l->news.card : l->news.is_connected))
        return;
    l->has_our_card_gone = true;
    kvx_record record = {.kind = KVX_RECORD_CARD,
                         .trial = route->trial,
                         .card = {l - route->lanes, route->ring->on_gpu}};
    kvx_pair_send_with(route->pair, record, l->news.card->bytes, l->news.card->size);
}

static void hear_lanes(kvx_route *route)
{
    uint32_t connected_count = 0;
    for (lane *l = route->lanes; l < route->lanes + route->lane_count; l++) {
        l->news = kvx_lane_hear(l->thread);
        if (l->news.failure) {
            status_set_message("%s", l->news.failure);
            fail(route, kvx_fault_of(l->news.result));
            return;
        }
        send_card_if_due(route, l);
        connected_count += l->news.is_connected;
        route->moving &= ~l->news.finished;
    }
    advance_line(route);
    if (!route->ops && connected_count == route->lane_count) {
        route->ops = route->lanes[0].news.ops;
        route->stalled_s = 0;
        if (route->facts->sends)
            route->handlers->connected(route->user);
    }
}

static void on_news(void *user)
{
    kvx_route *route = user;
    if (route->is_closed)
        release_if_idle(route);
    else if (!route->failure)
        hear_lanes(route);
}

/* A plug-in's own TCP ports ask for no cluster key, so it gets interfaces only if it is demanded.
 * RDMA ports are of no use against a peer without any. */
static void choose_devices(const kvx_facts *facts, kvx_transport transport, kvx_devices *devices)
{
    *devices = facts->devices;
    if (transport >= KVX_UCX && !facts->ours.demand && !facts->theirs.demand)
        devices->count = devices->rdma_count;
    if (facts->theirs.rdma_count > 0)
        return;
    devices->count -= devices->rdma_count;
    memmove(devices->items, devices->items + devices->rdma_count,
            devices->count * sizeof devices->items[0]);
    devices->rdma_count = 0;
}

static status start(kvx_route *route)
{
    const kvx_facts *facts = route->facts;
    const kvx_memory *memory = facts->config->memory;
    uint32_t slot_count = MIN(facts->ours.slot_count, facts->theirs.slot_count);
    bool on_gpu = route->candidate.on_gpu && facts->ours.has_gpu;
    choose_devices(facts, route->candidate.transport, &route->devices);
    if (route->devices.count == 0 && route->candidate.transport >= KVX_UCX)
        return FAIL(STATUS_UNSUPPORTED, "--kv-device names only RDMA ports, and the other end has "
                                        "none; `baton doctor` there tells why");
    /* The libraries call it a lack of memory, or try for ever. */
    if (route->candidate.transport >= KVX_UCX && route->devices.rdma_count > 0)
        TRY(kvx_check_memlock((size_t)slot_count * KVX_FRAME_BYTES));
    TRY(kvx_ring_open(memory, slot_count, on_gpu, route->user, &route->ring));
    TRY(bell_create(facts->loop, on_news, route, &route->bell));

    kvx_site site = {
        .sends = facts->sends,
        .ring = route->ring->bytes,
        .ring_bytes = kvx_ring_size(route->ring),
        .gpu = on_gpu ? memory->gpu : KVX_NO_GPU,
        .local = facts->local,
        .peer = facts->peer,
        .devices = &route->devices,
        .named = facts->config->options.devices != NULL,
    };
    for (; site.lane < route->candidate.lane_count; route->lane_count = ++site.lane)
        TRY(kvx_lane_start(route->candidate.transport, &site, memory, route->bell,
                           &route->lanes[site.lane].thread));
    return STATUS_OK;
}

status kvx_route_open(kvx_pair *pair, uint32_t trial, const kvx_candidate *candidate,
                      const kvx_route_handlers *handlers, void *user, kvx_closing *closing,
                      kvx_route **out)
{
    kvx_route *route = mem_alloc(1, sizeof *route);
    const kvx_facts *facts = kvx_pair_facts(pair);
    *route = (kvx_route){
        .pair = pair,
        .facts = facts,
        .trial = trial,
        .candidate = *candidate,
        .handlers = handlers,
        .user = user,
        .closing = closing,
        .line = STAILQ_HEAD_INITIALIZER(route->line),
        .tick = event_new(facts->loop, -1, EV_PERSIST, on_tick, route),
        .patience_s = STALL_S,
    };
    event_add(route->tick, &(struct timeval){.tv_sec = 1});
    status result = start(route);
    if (result == STATUS_OK)
        *out = route;
    else
        kvx_route_close(route);
    return result;
}

/* What it is */

kvx_ring *kvx_route_ring(const kvx_route *route)
{
    return route->ring;
}

uint32_t kvx_route_trial(const kvx_route *route)
{
    return route->trial;
}

bool kvx_route_is_shared(const kvx_route *route)
{
    return !route->ops->write;
}

bool kvx_route_is_drained(const kvx_route *route)
{
    return STAILQ_EMPTY(&route->line);
}

void kvx_route_describe(const kvx_route *route, kvx_path *path)
{
    buffer via = {0};
    for (const lane *l = route->lanes; l < route->lanes + route->lane_count; l++) {
        const lane *first = route->lanes;
        while (first < l && strcmp(first->news.via, l->news.via) != 0)
            first++;
        if (first == l)
            buffer_printf(&via, "%s%s", via.size ? "+" : "", l->news.via);
    }
    if (route->lane_count > 1)
        buffer_printf(&via, ", %u streams", route->lane_count);
    snprintf(path->via, sizeof path->via, "%s", buffer_text(&via));
    buffer_free(&via);
    path->transport = route->candidate.transport;
    path->slot_count = route->ring->slot_count;
    path->from_gpu = route->ring->on_gpu;
    path->to_gpu = route->peer_on_gpu;
}

/* One link is one TCP connection. ZeroMQ would hide a reconnection, so a worker gives up its
 * socket with each link, and the epoch and sequence numbers catch what slips through meanwhile. */
#include "wire/link.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"
#include "wire/frame.h"
#include "wire/socket.h"

enum {
    BATCH_BYTES = 1 << 20,  /* A frame this large leaves without waiting for the turn's end. */
    FRAMES_PER_TURN = 1024, /* Then the loop's other work gets its turn. */
    BYTES_PER_TURN = 4096,  /* Likewise, for a router: some 200 tokens, each of them a send. */
    REDIAL_MS = 50,
    RETRY_MS = 1000,   /* After a refusal, or when this host could not even make a socket. */
    SURE_REFUSALS = 3, /* One alone may be a router that died as it answered. */
    QUIET_S = 60,      /* A router logs a kind of refusal again only after so long without one. */
    FIRST_PROBE_MS = 1,
    LAST_PROBE_MS = 1000,
    LINGER_MS = 250, /* For the last messages of a process that is leaving. */
};

struct wire_link {
    wire_link *next;
    wire_endpoint *endpoint;
    void *peer;
    uint32_t epoch, sent_count, received_count;
    bool broken;  /* The connection is gone, but what came before that is still to be read. */
    buffer batch; /* The next frame, from its header on, or nothing. */
    wire_route route;
};

/* What the log calls the two ends. */
typedef struct {
    const char *listener, *dialler;
    const char *the_listener;
    const char *doubt; /* About an address that answers as something else. */
} end_names;

static const end_names ROUTER_ENDS = {
    "router", "worker", "the router",
    "Is it the router's address for workers, rather than its HTTP port?"};
static const end_names RANK_ENDS = {"rank", "rank", "rank 0",
                                    "Does another program have that --master-port?"};

struct wire_endpoint {
    const end_names *names;
    wire_handlers handlers;
    void *user;
    wire_socket_config config;
    wire_socket *socket; /* NULL while a dialler waits to dial again. */
    wire_link *links;
    struct event *turn;  /* Runs `serve`. */
    struct event *timer; /* A listener's probes; a dialler's next try. */
    bool listens;
    bool will_flush; /* `serve` is running, or is about to. */

    unsigned probe_ms; /* This and the next are a listener's. */
    uint64_t quiet_until_ns[WIRE_REFUSAL_COUNT];

    address router; /* This and the rest are a dialler's. */
    uint32_t epoch;
    uint32_t refusal_count; /* Since a router last answered. */
    bool refused;           /* On this socket. */
    bool identified;        /* We know, or have logged, what listens at that address. */
};

static void start_timer(struct event *timer, unsigned delay_ms)
{
    loop_start_timer(timer, delay_ms * NS_PER_MS);
}

/* Sending. */

static wire_frame make_header(wire_frame_type type, uint32_t epoch, uint32_t sequence)
{
    return (wire_frame){WIRE_FRAME_MAGIC, WIRE_VERSION, type, epoch, sequence};
}

static void send_header(wire_endpoint *e, const wire_route *to, wire_frame_type type,
                        uint32_t epoch)
{
    wire_frame header = make_header(type, epoch, 0);
    wire_socket_send(e->socket, to, &header, sizeof header);
}

/* Makes sure that the link sends a frame in this turn of the loop. */
static void start_batch(wire_link *link)
{
    if (link->batch.size == 0) {
        wire_frame header = make_header(WIRE_FRAME_MESSAGES, link->epoch, link->sent_count++);
        buffer_append(&link->batch, &header, sizeof header);
    }
    if (!link->endpoint->will_flush)
        event_active(link->endpoint->turn, 0, 0);
    link->endpoint->will_flush = true;
}

static void send_batch(wire_link *link)
{
    link->broken = link->broken || !wire_socket_send(link->endpoint->socket, &link->route,
                                                     link->batch.data, link->batch.size);
    buffer_truncate(&link->batch, 0);
}

/* True if there was anything to send. */
static bool flush(wire_endpoint *e)
{
    bool sent = false;
    for (wire_link *link = e->links; link; link = link->next) {
        if (link->batch.size > 0) {
            send_batch(link);
            sent = true;
        }
    }
    return sent;
}

void wire_send(wire_link *link, const wire_message *message)
{
    if (link->batch.size >= BATCH_BYTES)
        send_batch(link);
    start_batch(link);
    wire_encode(message, &link->batch);
}

/* The life of a link. */

void wire_drop(wire_link *link)
{
    link->broken = true;
    start_batch(link);
}

static void open_link(wire_endpoint *e, const wire_route *route, uint32_t epoch)
{
    wire_link *link = mem_alloc(1, sizeof *link);
    *link = (wire_link){.next = e->links, .endpoint = e, .epoch = epoch, .route = *route};
    e->links = link;
    link->peer = e->handlers.opened(e->user, link);
}

static void lose_link(wire_endpoint *e, wire_link *link)
{
    wire_link **place = &e->links;
    while (*place != link)
        place = &(*place)->next;
    *place = link->next;
    link->broken = true;
    e->handlers.lost(link->peer);
    buffer_free(&link->batch);
    free(link);
}

static void hang_up(wire_endpoint *e)
{
    wire_socket_close(e->socket, 0);
    e->socket = NULL;
    start_timer(e->timer, e->refused && e->refusal_count >= SURE_REFUSALS ? RETRY_MS : REDIAL_MS);
}

/* Ends a link in a way that the other end notices. */
static void drop_link(wire_endpoint *e, wire_link *link)
{
    if (e->listens)
        send_header(e, &link->route, WIRE_FRAME_FAREWELL, link->epoch);
    else
        hang_up(e);
    lose_link(e, link);
}

/* True if there were any. */
static bool drop_broken_links(wire_endpoint *e)
{
    bool dropped = false;
    for (wire_link *link = e->links, *next; link; link = next) {
        next = link->next;
        if (link->broken) {
            drop_link(e, link);
            dropped = true;
        }
    }
    return dropped;
}

/* Receiving. */

static wire_link *find_link(wire_endpoint *e, const wire_route *route)
{
    wire_link *link = e->links;
    while (link && (link->route.size != route->size ||
                    memcmp(link->route.bytes, route->bytes, route->size) != 0))
        link = link->next;
    return link;
}

/* After a mismatch the connection stays, unused: each side logs it once, and the worker dials
 * again as soon as the router is replaced. */
static void take_greeting(wire_endpoint *e, const wire_route *from, const wire_frame *header)
{
    if (header->type != (e->listens ? WIRE_FRAME_GREETING : WIRE_FRAME_WELCOME))
        return;
    if (e->listens)
        send_header(e, from, WIRE_FRAME_WELCOME, header->epoch);
    e->identified = true;
    e->refusal_count = 0;
    if (header->version != WIRE_VERSION) {
        const end_names *n = e->names;
        log_error("%s %s%s speaks protocol version %u, and this %s version %d: run one release of "
                  "baton on both",
                  e->listens ? "a" : n->the_listener, e->listens ? n->dialler : "at ",
                  e->router.text, header->version, e->listens ? n->listener : n->dialler,
                  WIRE_VERSION);
    } else if (e->listens || header->epoch == e->epoch) {
        open_link(e, from, header->epoch);
    }
}

static status deliver(wire_link *link, const wire_frame *header, const char *frame, size_t size)
{
    if (header->magic != WIRE_FRAME_MAGIC || header->epoch != link->epoch)
        return FAIL(STATUS_INVALID, "a frame does not belong to it");
    if (header->type != WIRE_FRAME_MESSAGES)
        return FAIL(STATUS_INVALID, "the other end has given it up");
    if (header->sequence != link->received_count)
        return FAIL(STATUS_INVALID, "frame %u came in place of frame %u", header->sequence,
                    link->received_count);
    link->received_count++;

    status result = STATUS_OK;
    for (size_t offset = sizeof *header; offset < size && result == STATUS_OK;) {
        arena memory = {0};
        wire_message message;
        result = wire_decode(frame, size, &offset, &memory, &message);
        if (result == STATUS_OK)
            link->endpoint->handlers.received(link->peer, &message);
        arena_free(&memory);
    }
    return result;
}

static void take_frame(wire_endpoint *e, const wire_route *from, const char *frame, size_t size)
{
    wire_frame header = {0};
    if (size >= sizeof header)
        memcpy(&header, frame, sizeof header);
    wire_link *link = find_link(e, from);
    if (!link) {
        if (header.magic == WIRE_FRAME_MAGIC)
            take_greeting(e, from, &header);
    } else if (deliver(link, &header, frame, size) != STATUS_OK) {
        log_warning("dropping a control link: %s", status_message());
        drop_link(e, link);
    }
}

static bool has_broken_link(const wire_endpoint *e)
{
    const wire_link *link = e->links;
    while (link && !link->broken)
        link = link->next;
    return link;
}

/* So much has been received in this turn. A link is dropped when the turn ends, so its last words
 * make a turn longer. */
static bool is_turn_over(const wire_endpoint *e, unsigned frame_count, size_t size_bytes)
{
    return frame_count == FRAMES_PER_TURN ||
           (e->listens && size_bytes >= BYTES_PER_TURN && !has_broken_link(e));
}

/* Sends and receives until neither is left to do. Receiving comes last, as it re-arms the socket
 * after a send. */
static void serve(void *user)
{
    wire_endpoint *e = user;
    e->will_flush = true;
    flush(e);

    unsigned frame_count = 0;
    size_t size_bytes = 0;
    bool over = false;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    for (bool again = true; again && !over;) {
        wire_route from;
        while (!over && e->socket && wire_socket_receive(e->socket, &from, &frame)) {
            size_bytes += zmq_msg_size(&frame);
            take_frame(e, &from, zmq_msg_data(&frame), zmq_msg_size(&frame));
            over = is_turn_over(e, ++frame_count, size_bytes);
        }
        again = drop_broken_links(e);
        again |= flush(e);
    }
    zmq_msg_close(&frame);
    e->will_flush = false;
    if (over)
        start_timer(e->turn, 0);
}

static void on_turn(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    serve(user);
}

/* Listening. Only a failed send says whose connection has ended, and only once ZeroMQ has tidied
 * up. So every link is probed soon after a disconnection, and then less and less often. */

static void on_probe(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    wire_endpoint *e = user;
    for (wire_link *link = e->links; link; link = link->next)
        start_batch(link);
    e->probe_ms = MIN(2 * e->probe_ms, LAST_PROBE_MS);
    start_timer(e->timer, e->probe_ms);
}

static void on_worker_disconnected(void *user)
{
    wire_endpoint *e = user;
    if (e->probe_ms != FIRST_PROBE_MS)
        start_timer(e->timer, FIRST_PROBE_MS);
    e->probe_ms = FIRST_PROBE_MS;
}

/* ZeroMQ does not say whose connection it was. Any probe of the port hangs up. */
static void on_worker_refused(void *user, wire_refusal how)
{
    wire_endpoint *e = user;
    uint64_t now_ns = clock_now_ns();
    bool has_key = e->config.key || how == WIRE_REFUSAL_OTHER_KEY;
    if (how != WIRE_REFUSAL_HUNG_UP && now_ns >= e->quiet_until_ns[how])
        log_warning("refused a %s that has %s%s%s; give %s and every %s the same "
                    "--cluster-key-file",
                    e->names->dialler,
                    how == WIRE_REFUSAL_OTHER_KEY ? "another cluster key"
                    : e->config.key               ? "no cluster key"
                                                  : "a cluster key, as this ",
                    has_key ? "" : e->names->listener, has_key ? "" : " has none",
                    e->names->the_listener, e->names->dialler);
    e->quiet_until_ns[how] = now_ns + QUIET_S * NS_PER_S;
}

/* Dialling. */

static status dial(wire_endpoint *e)
{
    TRY(wire_socket_dial(&e->config, &e->router, &e->socket));
    e->epoch = randombytes_random();
    e->refused = false;
    send_header(e, NULL, WIRE_FRAME_GREETING, e->epoch);
    return STATUS_OK;
}

static void on_redial(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    wire_endpoint *e = user;
    if (dial(e) == STATUS_OK)
        return;
    log_warning("%s; still trying", status_message());
    start_timer(e->timer, RETRY_MS);
}

static void on_router_refused(void *user, wire_refusal how)
{
    (void)how; /* Which end notices first is a matter of chance. */
    wire_endpoint *e = user;
    e->refused = true;
    if (++e->refusal_count == SURE_REFUSALS)
        log_warning("%s turns this %s away. If it is %s, it %s; give both the same "
                    "--cluster-key-file. Still trying",
                    e->router.text, e->names->dialler, e->names->the_listener,
                    e->config.key ? "has another cluster key, or none" : "wants a cluster key");
}

static void on_router_disconnected(void *user)
{
    wire_endpoint *e = user;
    serve(e); /* The router's last words. */
    if (e->links) {
        drop_link(e, e->links);
    } else if (e->socket) {
        if (!e->identified && !e->refused)
            log_warning("%s does not answer as a %s does; still trying. %s", e->router.text,
                        e->names->listener, e->names->doubt);
        e->identified |= !e->refused;
        hang_up(e);
    }
}

/* Endpoints. */

static status create(struct event_base *loop, bool listens, const wire_key *key,
                     const wire_handlers *handlers, void *user, wire_endpoint **out)
{
    void *context = zmq_ctx_new();
    if (!context)
        return FAIL(STATUS_SYSTEM, "cannot start ZeroMQ: %s", zmq_strerror(errno));
    wire_endpoint *e = mem_alloc(1, sizeof *e);
    *e = (wire_endpoint){
        .names = &ROUTER_ENDS,
        .handlers = *handlers,
        .user = user,
        .config = {context, loop, key, serve,
                   listens ? on_worker_disconnected : on_router_disconnected,
                   listens ? on_worker_refused : on_router_refused, e},
        .turn = evtimer_new(loop, on_turn, e),
        .timer = evtimer_new(loop, listens ? on_probe : on_redial, e),
        .listens = listens,
    };
    *out = e;
    return STATUS_OK;
}

static status keep_if_started(wire_endpoint *e, status started, wire_endpoint **out)
{
    if (started == STATUS_OK)
        *out = e;
    else
        wire_close(e);
    return started;
}

status wire_listen(struct event_base *loop, address *at, const wire_key *key,
                   const wire_handlers *handlers, void *user, wire_endpoint **out)
{
    wire_endpoint *e;
    TRY(create(loop, true, key, handlers, user, &e));
    return keep_if_started(e, wire_socket_listen(&e->config, at, &e->socket), out);
}

status wire_dial(struct event_base *loop, const address *router, const wire_key *key,
                 const wire_handlers *handlers, void *user, wire_endpoint **out)
{
    wire_endpoint *e;
    TRY(create(loop, false, key, handlers, user, &e));
    e->router = *router;
    return keep_if_started(e, dial(e), out);
}

void wire_call_ends_ranks(wire_endpoint *endpoint)
{
    endpoint->names = &RANK_ENDS;
}

void wire_serve(wire_endpoint *endpoint)
{
    if (endpoint->socket)
        wire_socket_check(endpoint->socket);
    for (wire_link *link = endpoint->links; link && endpoint->listens; link = link->next)
        start_batch(link);
    serve(endpoint);
}

void wire_close(wire_endpoint *endpoint)
{
    int linger_ms = endpoint->links ? LINGER_MS : 0;
    flush(endpoint);
    while (endpoint->links)
        lose_link(endpoint, endpoint->links);
    if (endpoint->socket)
        wire_socket_close(endpoint->socket, linger_ms);
    while (zmq_ctx_term(endpoint->config.context) != 0 && errno == EINTR)
        continue;
    event_free(endpoint->turn);
    event_free(endpoint->timer);
    free(endpoint);
}

#include "wire/socket.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "wire/curve.h"
#include "wire/frame.h"

enum {
    /* ZeroMQ's own thread answers heartbeats, so these show only a lost process or link. */
    HEARTBEAT_MS = 1000,
    SILENCE_MS = 4000,
    REDIAL_MS = 50, /* ZeroMQ adds up to as much again, at random. */
    URL_SIZE = ADDRESS_TEXT_SIZE + sizeof "tcp://",
};

struct wire_socket {
    wire_socket_config config;
    bool listens;
    void *data, *monitor, *gate;
    struct event *data_event, *monitor_event, *gate_event;
};

static void set_option(void *socket, int option, int value)
{
    int result = zmq_setsockopt(socket, option, &value, sizeof value);
    assert(result == 0);
}

/* A receive that finds nothing has also re-armed the socket's descriptor. */
static bool receive_part(void *socket, zmq_msg_t *part)
{
    return TEMP_FAILURE_RETRY(zmq_msg_recv(part, socket, ZMQ_DONTWAIT)) >= 0;
}

static bool send_part(void *socket, const void *bytes, size_t size, int flags)
{
    return TEMP_FAILURE_RETRY(zmq_send(socket, bytes, size, flags | ZMQ_DONTWAIT)) >= 0;
}

static void on_data(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    wire_socket *s = user;
    s->config.readable(s->config.user);
}

static void report_handshake(wire_socket *s, uint16_t event, uint32_t detail)
{
    bool protocol = event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL;
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH ||
        (protocol && detail == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC))
        s->config.refused(s->config.user, WIRE_REFUSAL_OTHER_KEY);
    else if (protocol && detail == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH)
        s->config.refused(s->config.user, WIRE_REFUSAL_ONE_KEY);
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL &&
             (detail == EPIPE || detail == ECONNRESET))
        s->config.refused(s->config.user, WIRE_REFUSAL_HUNG_UP);
}

/* A report has two parts: the event with its detail, and then an address. */
static void on_monitor(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    wire_socket *s = user;
    bool disconnected = false;
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (receive_part(s->monitor, &part)) {
        if (!zmq_msg_more(&part))
            continue;
        uint16_t event;
        uint32_t detail;
        memcpy(&event, zmq_msg_data(&part), sizeof event);
        memcpy(&detail, (char *)zmq_msg_data(&part) + sizeof event, sizeof detail);
        report_handshake(s, event, detail);
        disconnected |= event == ZMQ_EVENT_DISCONNECTED;
    }
    zmq_msg_close(&part);
    if (disconnected)
        s->config.disconnected(s->config.user);
}

void wire_socket_check(wire_socket *s)
{
    on_monitor(-1, 0, s);
}

static void on_gate(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    wire_socket *s = user;
    wire_curve_keep_gate(s->gate, s->config.key);
}

static struct event *watch(wire_socket *s, void *socket, event_callback_fn callback)
{
    int fd;
    zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    struct event *event = event_new(s->config.loop, fd, EV_READ | EV_PERSIST, callback, s);
    event_add(event, NULL);
    event_active(event, EV_READ, 0); /* The descriptor is armed only by a first receive. */
    return event;
}

static void configure(wire_socket *s, const address *a)
{
    set_option(s->data, ZMQ_LINGER, 0);
    /* At a high-water mark a ROUTER drops frames, and a full queue holds up heartbeats. */
    set_option(s->data, ZMQ_SNDHWM, 0);
    set_option(s->data, ZMQ_RCVHWM, 0);
    set_option(s->data, ZMQ_HEARTBEAT_IVL, HEARTBEAT_MS);
    set_option(s->data, ZMQ_HEARTBEAT_TIMEOUT, SILENCE_MS);
    set_option(s->data, ZMQ_HANDSHAKE_IVL, HEARTBEAT_MS + SILENCE_MS);
    set_option(s->data, ZMQ_IPV6, a->storage.ss_family == AF_INET6);
    zmq_setsockopt(s->data, ZMQ_MAXMSGSIZE, &(int64_t){WIRE_FRAME_MAX_BYTES}, sizeof(int64_t));
    if (s->listens)
        set_option(s->data, ZMQ_ROUTER_MANDATORY, 1);
    else
        set_option(s->data, ZMQ_RECONNECT_IVL, REDIAL_MS);
}

/* ZeroMQ's thread blocks on a monitor that is full or has no reader, so the reader has no limit,
 * and is there from before the first connection until after the last report. */
static bool start_monitor(wire_socket *s)
{
    static atomic_uint serial; /* A closed monitor's name is not free at once. */
    char url[URL_SIZE];
    snprintf(url, sizeof url, "inproc://monitor-%u", atomic_fetch_add(&serial, 1));
    set_option(s->monitor, ZMQ_RCVHWM, 0);
    int events = ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                 ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    return zmq_socket_monitor(s->data, url, events) == 0 && zmq_connect(s->monitor, url) == 0;
}

static bool secure(wire_socket *s)
{
    if (s->listens) {
        s->gate = zmq_socket(s->config.context, ZMQ_REP);
        if (!s->gate || zmq_bind(s->gate, WIRE_CURVE_GATE) != 0)
            return false;
        set_option(s->gate, ZMQ_LINGER, 0);
        s->gate_event = watch(s, s->gate, on_gate);
    }
    return wire_curve_secure(s->data, s->listens, s->config.key);
}

static bool start(wire_socket *s, const address *a)
{
    s->data = zmq_socket(s->config.context, s->listens ? ZMQ_ROUTER : ZMQ_DEALER);
    s->monitor = s->data ? zmq_socket(s->config.context, ZMQ_PAIR) : NULL;
    if (!s->monitor || (s->config.key && !secure(s)))
        return false;
    configure(s, a);
    char url[URL_SIZE];
    snprintf(url, sizeof url, "tcp://%s", a->text);
    return start_monitor(s) && (s->listens ? zmq_bind : zmq_connect)(s->data, url) == 0;
}

static status create(const wire_socket_config *config, bool listens, const address *a,
                     wire_socket **out)
{
    wire_socket *s = mem_alloc(1, sizeof *s);
    *s = (wire_socket){.config = *config, .listens = listens};
    if (!start(s, a)) {
        status_set_message("cannot %s %s: %s%s", listens ? "listen for workers on" : "dial",
                           a->text, zmq_strerror(errno),
                           errno == EADDRINUSE ? "; stop what has it, or choose another port"
                           : errno == EADDRNOTAVAIL
                               ? "; give one of this host's addresses, or 0.0.0.0"
                               : "");
        wire_socket_close(s, 0);
        return STATUS_SYSTEM;
    }
    s->data_event = watch(s, s->data, on_data);
    s->monitor_event = watch(s, s->monitor, on_monitor);
    *out = s;
    return STATUS_OK;
}

status wire_socket_listen(const wire_socket_config *config, address *at, wire_socket **out)
{
    TRY(create(config, true, at, out));
    char url[URL_SIZE] = "";
    zmq_getsockopt((*out)->data, ZMQ_LAST_ENDPOINT, url, &(size_t){sizeof url});
    status parsed = address_parse(url + strlen("tcp://"), at);
    assert(parsed == STATUS_OK);
    return STATUS_OK;
}

status wire_socket_dial(const wire_socket_config *config, const address *to, wire_socket **out)
{
    return create(config, false, to, out);
}

void wire_socket_close(wire_socket *s, int linger_ms)
{
    if (s->data_event) {
        event_free(s->data_event);
        event_free(s->monitor_event);
    }
    if (s->data) {
        zmq_socket_monitor(s->data, NULL, 0);
        set_option(s->data, ZMQ_LINGER, linger_ms);
        zmq_close(s->data);
    }
    if (s->monitor)
        zmq_close(s->monitor);
    if (s->gate_event)
        event_free(s->gate_event);
    if (s->gate)
        zmq_close(s->gate);
    free(s);
}

bool wire_socket_send(wire_socket *s, const wire_route *to, const void *bytes, size_t size)
{
    if (s->listens && !send_part(s->data, to->bytes, to->size, ZMQ_SNDMORE))
        return false;
    return send_part(s->data, bytes, size, 0);
}

bool wire_socket_receive(wire_socket *s, wire_route *from, zmq_msg_t *frame)
{
    if (!receive_part(s->data, frame))
        return false;
    from->size = s->listens ? MIN(zmq_msg_size(frame), sizeof from->bytes) : 0;
    memcpy(from->bytes, zmq_msg_data(frame), from->size);
    /* The frame is the last part. Only a stranger sends others. */
    while (zmq_msg_more(frame))
        if (!receive_part(s->data, frame))
            return false;
    return true;
}

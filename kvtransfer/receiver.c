/* The decode worker's end of its pairs: accepts senders, and hands their frames on. */
#include <inttypes.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/mem.h"
#include "kvtransfer/pair.h"
#include "kvtransfer/ring.h"
#include "kvtransfer/tcp/listener.h"

typedef enum { UNPROVED, PROVING, READY } inlet_state;

/* One accepted connection. */
typedef struct inlet {
    LIST_ENTRY(inlet) link;
    kvx_receiver *receiver;
    kvx_pair *pair;
    kvx_ring ring;
    inlet_state state;
    uint64_t sender;
} inlet;

struct kvx_receiver {
    struct event_base *loop;
    kvx_config config;
    kvx_receiver_handlers handlers;
    void *user;
    kvx_listener *listener;
    LIST_HEAD(, inlet) inlets;
};

static void inlet_destroy(inlet *in)
{
    LIST_REMOVE(in, link);
    kvx_pair_destroy(in->pair);
    kvx_ring_unmap(&in->ring);
    free(in);
}

/* One that never turned ready goes quietly: it is a stranger, or a sender that logs the cause. */
static void on_broken(void *user, wire_fault fault)
{
    inlet *in = user;
    kvx_receiver *receiver = in->receiver;
    uint64_t sender = in->sender;
    bool was_ready = in->state == READY;
    inlet_destroy(in);
    if (was_ready) {
        log_line(fault == WIRE_FAULT_LOST ? "info" : "warning",
                 "the KV link from worker %016" PRIx64 " ended: %s", sender, status_message());
        receiver->handlers.broken(receiver->user, sender, fault);
    }
}

/* A sender may see a break first. Its old connection gives way only now, to one that has answered
 * our nonce, so that a replayed hello cannot end a working pair. */
static void on_proved(inlet *in)
{
    inlet *old = LIST_FIRST(&in->receiver->inlets);
    while (old && (old->state != READY || old->sender != in->sender))
        old = LIST_NEXT(old, link);
    if (old) {
        status_set_message("it has dialled again");
        on_broken(old, WIRE_FAULT_LOST);
    }
    in->state = READY;
    kvx_ring_clear(&in->ring);
    kvx_pair_send(in->pair, &(kvx_record){.kind = KVX_RECORD_PROVED}, NULL);
}

static status on_record(void *user, const kvx_record *record)
{
    static const kvx_record credit = {.kind = KVX_RECORD_CREDIT};
    inlet *in = user;
    const kvx_receiver *receiver = in->receiver;
    if (record->kind == KVX_RECORD_FRAME && in->state == READY) {
        receiver->handlers.frame(receiver->user, in->sender, &record->label, in->ring.bytes);
        kvx_pair_send(in->pair, &credit, NULL);
    } else if (record->kind == KVX_RECORD_NOTE && in->state == READY) {
        receiver->handlers.note(receiver->user, in->sender, &record->note);
    } else if (record->kind == KVX_RECORD_HELLO) {
        in->sender = record->hello.worker;
    } else if (record->kind == KVX_RECORD_PROOF && in->state != READY) {
        in->state = PROVING;
        kvx_pair_send(in->pair, &credit, NULL);
    } else if (record->kind == KVX_RECORD_PROVED && in->state == PROVING) {
        on_proved(in);
    } else {
        return FAIL(STATUS_INVALID, "a record of kind %d came out of turn", record->kind);
    }
    return STATUS_OK;
}

static void on_accepted(void *user, int fd)
{
    static const kvx_pair_handlers handlers = {on_record, on_broken};
    kvx_receiver *receiver = user;
    inlet *in = mem_alloc(1, sizeof *in);
    in->receiver = receiver;
    /* Over TCP the frames that wait do so in the kernel, so one slot is enough at this end. */
    in->ring = kvx_ring_map(1);
    in->pair =
        kvx_pair_create(receiver->loop, fd, &receiver->config, in->ring.bytes, &handlers, in);
    LIST_INSERT_HEAD(&receiver->inlets, in, link);
}

status kvx_receiver_create(struct event_base *loop, const kvx_config *config, address *at,
                           const kvx_receiver_handlers *handlers, void *user, kvx_receiver **out)
{
    kvx_receiver *receiver = mem_alloc(1, sizeof *receiver);
    *receiver =
        (kvx_receiver){.loop = loop, .config = *config, .handlers = *handlers, .user = user};
    status result = kvx_listener_create(loop, at, on_accepted, receiver, &receiver->listener);
    if (result == STATUS_OK)
        *out = receiver;
    else
        free(receiver);
    return result;
}

void kvx_receiver_destroy(kvx_receiver *receiver)
{
    for (inlet *in = LIST_FIRST(&receiver->inlets), *next; in; in = next) {
        next = LIST_NEXT(in, link);
        inlet_destroy(in);
    }
    kvx_listener_destroy(receiver->listener);
    free(receiver);
}

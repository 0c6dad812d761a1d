/* The prefill worker's end of a pair: dials, finds a route, and sends from its ring. */
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"
#include "kvtransfer/stream.h"
#include "kvtransfer/trials.h"

/* Dialling is cheap. Greetings and trials are not, and what fails them seldom mends soon. */
static const uint64_t FIRST_REDIAL_NS = 10 * NS_PER_MS, LAST_REDIAL_NS = 500 * NS_PER_MS,
                      LAST_RETRIAL_NS = 8 * NS_PER_S;

struct kvx_sender {
    struct event_base *loop;
    kvx_config config;
    uint64_t receiver;
    address at;
    kvx_sender_handlers handlers;
    void *user;

    kvx_pair *pair;    /* NULL between two connections. */
    kvx_trials trials; /* Zeroed until the two ends are acquainted. */
    kvx_route *route;  /* NULL until the pair is ready. */

    kvx_closing closing;

    struct event *redial;
    uint64_t redial_ns;
    bool logged[WIRE_FAULT_COUNT]; /* Since the pair was last ready. */
};

/* Breaking */

static void log_failure(kvx_sender *sender, wire_fault fault)
{
    const char *at = sender->at.text, *why = status_message();
    if (sender->logged[fault])
        return;
    sender->logged[fault] = true;
    if (fault == WIRE_FAULT_REFUSED || sender->trials.pair)
        log_warning("cannot pair with the decode worker at %s: %s", at, why);
    else
        log_warning("cannot reach the decode worker at %s: %s. If it is running, set its "
                    "--kv-advertise to an address that leads from here to its --kv-listen",
                    at, why);
}

static void hang_up(kvx_sender *sender)
{
    kvx_trials_close(&sender->trials);
    kvx_pair_destroy(sender->pair);
    sender->pair = NULL;
    sender->route = NULL;
}

static void on_broken(void *user, wire_fault fault)
{
    kvx_sender *sender = user;
    const kvx_trials *trials = &sender->trials;
    bool was_ready = sender->route != NULL;
    bool all_failed = trials->fault && !trials->current && !trials->kept;
    uint64_t last_ns =
        trials->pair || fault == WIRE_FAULT_REFUSED ? LAST_RETRIAL_NS : LAST_REDIAL_NS;
    fault = all_failed ? trials->fault : fault;
    if (was_ready && !sender->config.is_silent)
        log_warning("the KV link to %s broke: %s", sender->at.text, status_message());
    if (!was_ready && !sender->handlers.failed)
        log_failure(sender, fault);
    hang_up(sender);

    loop_start_timer(sender->redial, MIN(sender->redial_ns, last_ns));
    sender->redial_ns = MIN(2 * sender->redial_ns, last_ns);
    if (was_ready)
        sender->handlers.broken(sender->user, fault);
    else if (sender->handlers.failed)
        sender->handlers.failed(sender->user, fault);
}

static void break_unless(kvx_sender *sender, status result)
{
    if (result != STATUS_OK)
        on_broken(sender, kvx_fault_of(result));
}

/* Pairing */

static void on_route_connected(void *user)
{
    kvx_sender *sender = user;
    break_unless(sender, kvx_trials_on_connected(&sender->trials));
}

static void on_route_failed(void *user, kvx_route *route, wire_fault fault)
{
    kvx_sender *sender = user;
    if (route == sender->trials.current)
        break_unless(sender, kvx_trials_on_failed(&sender->trials, fault));
    else
        on_broken(sender, fault == WIRE_FAULT_REFUSED ? WIRE_FAULT_LOST : fault);
}

static status on_acquainted(kvx_sender *sender, uint64_t worker)
{
    static const kvx_route_handlers handlers = {on_route_connected, NULL, on_route_failed};
    if (worker != sender->receiver)
        return FAIL(STATUS_NOT_FOUND, "the worker there is %016" PRIx64 ", not %016" PRIx64, worker,
                    sender->receiver);
    sender->trials = (kvx_trials){
        .pair = sender->pair, .handlers = &handlers, .user = sender, .closing = &sender->closing};
    return kvx_trials_begin(&sender->trials);
}

static status on_ready(kvx_sender *sender)
{
    TRY(kvx_trials_settle(&sender->trials, &sender->route));
    sender->redial_ns = FIRST_REDIAL_NS;
    memset(sender->logged, 0, sizeof sender->logged);
    sender->handlers.ready(sender->user, &sender->trials.path);
    return STATUS_OK;
}

static status on_record(void *user, const kvx_record *record, const void *payload)
{
    kvx_sender *sender = user;
    if (record->kind == KVX_RECORD_IDENTITY)
        return on_acquainted(sender, record->terms.worker);
    if (!sender->route && record->kind == KVX_RECORD_PROVED && sender->trials.is_over)
        return on_ready(sender);
    if (!sender->route)
        return kvx_trials_on_answer(&sender->trials, record, payload);
    if (record->kind != KVX_RECORD_CREDIT)
        return kvx_record_refuse(record);
    TRY(kvx_route_on_credit(sender->route, record->slot));
    sender->handlers.writable(sender->user);
    return STATUS_OK;
}

static void on_redial(evutil_socket_t fd, short what, void *user)
{
    (void)what;
    static const kvx_pair_handlers handlers = {on_record, on_broken};
    kvx_sender *sender = user;
    if (kvx_stream_dial(&sender->at, NULL, &fd) == STATUS_OK)
        sender->pair = kvx_pair_create(sender->loop, fd, true, &sender->config, &handlers, sender);
    else
        on_broken(sender, WIRE_FAULT_LOST);
}

kvx_sender *kvx_sender_create(struct event_base *loop, const kvx_config *config, uint64_t receiver,
                              const address *at, const kvx_sender_handlers *handlers, void *user)
{
    kvx_sender *sender = mem_alloc(1, sizeof *sender);
    *sender = (kvx_sender){
        .loop = loop,
        .config = *config,
        .receiver = receiver,
        .at = *at,
        .handlers = *handlers,
        .user = user,
        .redial = evtimer_new(loop, on_redial, sender),
        .redial_ns = FIRST_REDIAL_NS,
    };
    event_active(sender->redial, EV_TIMEOUT, 0);
    return sender;
}

void kvx_sender_stop(kvx_sender *sender)
{
    hang_up(sender);
    event_del(sender->redial);
}

bool kvx_sender_is_quiet(const kvx_sender *sender)
{
    return LIST_EMPTY(&sender->closing);
}

void kvx_sender_destroy(kvx_sender *sender)
{
    hang_up(sender);
    kvx_closing_wait(&sender->closing);
    event_free(sender->redial);
    free(sender);
}

/* Sending */

bool kvx_sender_take(kvx_sender *sender, kvx_slot *slot)
{
    uint32_t index;
    if (!sender->route || !kvx_ring_take(kvx_route_ring(sender->route), &index))
        return false;
    *slot = kvx_ring_lend(kvx_route_ring(sender->route), index);
    return true;
}

void kvx_sender_post(kvx_slot slot, const kvx_label *label)
{
    assert(label->size_bytes <= KVX_FRAME_BYTES);
    kvx_record frame = {.kind = KVX_RECORD_FRAME, .label = *label};
    const kvx_sender *sender = kvx_ring_recall(slot, &frame.slot);
    if (sender)
        kvx_route_push(sender->route, &frame);
}

bool kvx_sender_is_drained(const kvx_sender *sender)
{
    return !sender->route || kvx_route_is_drained(sender->route);
}

void kvx_sender_note(kvx_sender *sender, const kvx_note *note)
{
    if (sender->route)
        kvx_route_push(sender->route, &(kvx_record){.kind = KVX_RECORD_NOTE, .note = *note});
}

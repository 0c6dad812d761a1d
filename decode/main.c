/* decoded: connects the decoder to its routers, its prefill workers, its device and the clock. */
#include "base/clock.h"
#include "base/mem.h"
#include "decode/decoder.h"
#include "decode/port.h"
#include "worker/guides.h"

#define TICK_NS (100 * NS_PER_MS)

typedef struct {
    worker *worker;
    decoder *decoder;
    worker_guides *guides;
    kvx_receiver *receiver;
    decode_port port;
    struct event *tick;
} decoded;

static void send_message(void *user, uint32_t router, const wire_message *message)
{
    worker *w = ((decoded *)user)->worker;
    worker_send(w, router, message);
    if (message->kind == WIRE_RECEIVED)
        worker_wake(w); /* A parked sequence can run now. */
}

static void *open_guide(void *user, const token_request *request, decoder_job *job)
{
    return worker_guide_open(((decoded *)user)->guides, request, job);
}

static void on_guided(void *user, void *job, token_finish finish, const char *reason,
                      bool is_requests_fault)
{
    decoded *self = user;
    decoder_on_guided(self->decoder, job, finish, reason, is_requests_fault);
    worker_wake(self->worker);
}

static void on_frame(void *user, uint64_t sender, const kvx_label *label, kvx_slot slot)
{
    decoded *self = user;
    worker_move move = {.slot = slot, .label = *label};
    move.job = decoder_on_frame(self->decoder, sender, label, clock_now_ns(), &move.span);
    if (move.job)
        worker_mover_add(self->worker->mover, &move);
    else
        kvx_receiver_release(slot);
}

static void on_unpacked(void *user, const worker_move *move, const compute_kv_frame *frame)
{
    decoded *self = user;
    kvx_receiver_release(move->slot);
    decoder_on_unpacked(self->decoder, move->job, &move->label, frame);
    worker_wake(self->worker); /* A cancelled request's pages may be free now. */
}

static void on_device_failed(void *user, const char *message)
{
    worker_fail(((decoded *)user)->worker, message);
}

static void on_note(void *user, uint64_t sender, const kvx_note *note)
{
    decoder_on_note(((decoded *)user)->decoder, sender, note, clock_now_ns());
}

static void on_broken(void *user, uint64_t sender, wire_fault fault)
{
    decoder_on_pair_broken(((decoded *)user)->decoder, sender, fault);
}

static void on_tick(evutil_socket_t fd, short events, void *user)
{
    decoded *self = user;
    (void)fd, (void)events;
    if (!decoder_on_tick(self->decoder, clock_now_ns()))
        event_del(self->tick);
}

static void on_message(void *user, uint32_t router, const wire_message *message)
{
    decoded *self = user;
    struct timeval period = clock_timeval(TICK_NS);
    decoder_on_message(self->decoder, router, message, clock_now_ns());
    if (!evtimer_pending(self->tick, NULL))
        event_add(self->tick, &period);
}

static void on_router_lost(void *user, uint32_t router)
{
    decoder_on_router_lost(((decoded *)user)->decoder, router);
}

static void on_event(void *user, const engine_event *event)
{
    decoder_on_event(((decoded *)user)->decoder, event);
}

static status check(const worker *w, address *local)
{
    decode_port port;
    TRY(decode_port_plan(w, &port));
    *local = port.local;
    return STATUS_OK;
}

static status open_port(decoded *self, worker *w)
{
    static const worker_mover_handlers moves = {on_unpacked, on_device_failed};
    static const kvx_receiver_handlers frames = {on_frame, on_note, on_broken};
    TRY(decode_port_plan(w, &self->port));
    TRY(worker_mover_create(w->loop, w->replica->device, WORKER_UNPACK, &moves, self, &w->mover));
    w->transfer.memory = worker_mover_memory(w->mover);
    status result = kvx_receiver_create(w->loop, &w->transfer, &self->port.listen, &frames, self,
                                        &self->receiver);
    if (result != STATUS_OK)
        worker_mover_destroy(w->mover);
    return result;
}

static status start(worker *w, wire_message *ready, void **out)
{
    decoded *self = mem_alloc(1, sizeof *self);
    status result =
        worker_guides_create(w->loop, w->replica->tokenizer_folder, w->replica->config.vocab_size,
                             on_guided, self, &self->guides);
    if (result == STATUS_OK)
        result = open_port(self, w);
    if (result != STATUS_OK) {
        worker_guides_destroy(self->guides);
        free(self);
        return result;
    }
    decode_port_announce(w, &self->port);
    ready->ready.kv_address = self->port.advertise.text;

    self->worker = w;
    const decoder_actions actions = {
        .send = send_message,
        .user = self,
        .open_guide = open_guide,
        .feed_guide = worker_guide_feed,
        .await_guide = worker_guide_await,
        .close_guide = worker_guide_close,
    };
    self->decoder =
        decoder_create(w->engine, &w->replica->kv, w->options->transfer_timeout_ns, &actions);
    self->tick = event_new(w->loop, -1, EV_PERSIST, on_tick, self);
    *out = self;
    return STATUS_OK;
}

static void stop(void *user)
{
    decoded *self = user;
    event_free(self->tick);
    kvx_receiver_destroy(self->receiver);
    worker_mover_destroy(self->worker->mover);
    decoder_destroy(self->decoder);
    worker_guides_destroy(self->guides);
    free(self);
}

int main(int argc, char **argv)
{
    static const worker_role role = {
        .role = WIRE_ROLE_DECODE,
        .usage = "decoded MODEL --router HOST:PORT[,HOST:PORT...] [FLAG...]",
        .about = "Generates the replies to a baton router's requests. It takes each prompt's KV "
                 "from a prefill worker, or computes it itself.",
        .options = worker_decode_options,
        .check = check,
        .start = start,
        .stop = stop,
        .received = on_message,
        .router_lost = on_router_lost,
        .event = on_event,
    };
    return worker_main(&role, argc, argv);
}

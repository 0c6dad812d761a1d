/* decoded: connects the decoder to its routers, its ranks, their prefill workers and the clock. */
#include "base/clock.h"
#include "base/loop.h"
#include "base/mem.h"
#include "decode/dispatch.h"
#include "decode/intake.h"
#include "decode/port.h"
#include "worker/guides.h"

#define TICK_NS (100 * NS_PER_MS)

typedef struct {
    worker *worker;
    uint32_t rank;
    decode_intake *intake;
    buffer scratch;

    /* On rank 0. */
    decoder *decoder;
    decode_dispatch *dispatch;
    worker_guides *guides;
    buffer addresses;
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

/* Between the ranks */

static void send_record(decoded *self, uint32_t to, const decode_record *record)
{
    buffer_truncate(&self->scratch, 0);
    decode_record_encode(record, &self->scratch);
    worker_group_send(self->worker->group, to, WORKER_TOPIC_HANDOFF, self->scratch.data,
                      self->scratch.size);
}

static void fail_unless(const decoded *self, status result)
{
    if (result != STATUS_OK)
        worker_fail(self->worker, status_message());
}

static void hear_rank(decoded *self, uint32_t rank, const decode_record *record)
{
    worker *w = self->worker;
    fail_unless(self, decode_dispatch_on_record(self->dispatch, rank, record, clock_now_ns()));
    if (record->kind == DECODE_WRITTEN)
        worker_wake(w); /* A cancelled request's pages may be free now. */
    else if (w->is_preparing && decode_dispatch_is_ready(self->dispatch))
        worker_prepared(w);
}

static void tell(void *user, const decode_record *record)
{
    decoded *self = user;
    if (self->rank == 0)
        hear_rank(self, 0, record);
    else
        send_record(self, 0, record);
}

static void answer(void *user, uint32_t rank, const decode_record *record)
{
    decoded *self = user;
    if (rank == self->rank)
        fail_unless(self, decode_intake_on_record(self->intake, record));
    else
        send_record(self, rank, record);
}

static void on_record(void *user, uint32_t from, const void *bytes, size_t size)
{
    decoded *self = user;
    arena memory = {0};
    decode_record record;
    if (decode_record_decode(bytes, size, &memory, &record) != STATUS_OK)
        worker_fail(self->worker, status_message());
    else if (self->rank == 0)
        hear_rank(self, from, &record);
    else
        answer(self, self->rank, &record);
    arena_free(&memory);
}

/* Rank 0's other events */

static void on_note(void *user, uint64_t sender, const kvx_note *note)
{
    decoder_on_note(((decoded *)user)->decoder, sender, note, clock_now_ns());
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
    decoder_on_message(self->decoder, router, message, clock_now_ns());
    if (!evtimer_pending(self->tick, NULL))
        loop_start_timer(self->tick, TICK_NS);
}

static void on_router_lost(void *user, uint32_t router)
{
    decoder_on_router_lost(((decoded *)user)->decoder, router);
}

static void on_event(void *user, const engine_event *event)
{
    decoder_on_event(((decoded *)user)->decoder, event);
}

/* Starting and stopping */

static status check(const worker *w, address *local)
{
    decode_port port;
    TRY(decode_port_plan(w, &port));
    *local = port.local;
    return STATUS_OK;
}

static void on_failed(void *user, const char *message)
{
    worker_fail(((decoded *)user)->worker, message);
}

static handoff_side side_of(const worker *w)
{
    return (handoff_side){w->ranks, compute_rank_count(worker_group_place(w->group))};
}

static status open_intake(decoded *self, buffer *advertised)
{
    worker *w = self->worker;
    const decode_intake_config config = {
        .loop = w->loop,
        .device = w->replica->device,
        .transfer = w->transfer,
        .side = side_of(w),
        .rank = self->rank,
        .page_tokens = w->replica->config.page_tokens,
        .tell = tell,
        .note = on_note,
        .failed = on_failed,
        .user = self,
    };
    decode_port port;
    TRY(decode_port_plan(w, &port));
    TRY(decode_intake_create(&config, &port.listen, &self->intake));
    w->mover = decode_intake_mover(self->intake);
    decode_port_announce(w, &port);
    buffer_puts(advertised, port.advertise.text);
    worker_group_listen(w->group, WORKER_TOPIC_HANDOFF, on_record, self);
    return STATUS_OK;
}

static status follow(worker *w, buffer *greeting, void **out)
{
    decoded *self = mem_alloc(1, sizeof *self);
    *self = (decoded){.worker = w, .rank = worker_group_place(w->group).rank};
    status result = open_intake(self, greeting);
    if (result == STATUS_OK)
        *out = self;
    else
        free(self);
    return result;
}

static void unfollow(void *user)
{
    decoded *self = user;
    decode_intake_destroy(self->intake);
    buffer_free(&self->scratch);
    free(self);
}

static void create_policy(decoded *self)
{
    const worker *w = self->worker;
    const decoder_actions actions = {
        .send = send_message,
        .user = self,
        .open_guide = open_guide,
        .feed_guide = worker_guide_feed,
        .await_guide = worker_guide_await,
        .close_guide = worker_guide_close,
    };
    self->decoder = decoder_create(w->engine, &w->replica->kv, side_of(w),
                                   w->options->transfer_timeout_ns, &actions);
    self->dispatch = decode_dispatch_create(self->decoder, side_of(w),
                                            w->replica->config.page_tokens, answer, self);
    self->tick = event_new(w->loop, -1, EV_PERSIST, on_tick, self);
}

static status start(worker *w, wire_message *ready, void **out)
{
    decoded *self = mem_alloc(1, sizeof *self);
    self->worker = w;
    status result =
        worker_guides_create(w->loop, w->replica->tokenizer_folder, w->replica->config.vocab_size,
                             on_guided, self, &self->guides);
    if (result == STATUS_OK)
        result = open_intake(self, &self->addresses);
    if (result != STATUS_OK) {
        worker_guides_destroy(self->guides);
        free(self);
        return result;
    }
    for (uint32_t rank = 1; rank < side_of(w).count; rank++)
        buffer_printf(&self->addresses, ",%s", w->greetings[rank]);
    ready->ready.kv_address = buffer_text(&self->addresses);
    create_policy(self);
    w->is_preparing = !decode_dispatch_is_ready(self->dispatch);
    *out = self;
    return STATUS_OK;
}

static void stop(void *user)
{
    decoded *self = user;
    event_free(self->tick);
    decode_intake_destroy(self->intake);
    decode_dispatch_destroy(self->dispatch);
    decoder_destroy(self->decoder);
    worker_guides_destroy(self->guides);
    buffer_free(&self->addresses);
    buffer_free(&self->scratch);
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
        .follow = follow,
        .unfollow = unfollow,
        .received = on_message,
        .router_lost = on_router_lost,
        .event = on_event,
    };
    return worker_main(&role, argc, argv);
}

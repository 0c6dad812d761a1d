/* prefilld: connects rank 0's pairs to its routers and the clock, and to every rank's outlets. */
#include "base/clock.h"
#include "base/mem.h"
#include "prefill/outlets.h"
#include "prefill/pairs.h"

typedef struct {
    worker *worker;
    prefill_outlets *outlets;
    prefill_pairs *pairs; /* NULL but on rank 0. */
} prefilld;

/* Between ranks */

static void take(prefilld *self, const prefill_record *record)
{
    if (self->pairs && record->kind >= PREFILL_READY) {
        prefill_pairs_on_report(self->pairs, record, clock_now_ns());
        worker_wake(self->worker);
    } else if (prefill_outlets_obey(self->outlets, record) != STATUS_OK) {
        worker_fail(self->worker, status_message());
    }
}

static void on_bytes(void *user, uint32_t from, const void *bytes, size_t size)
{
    (void)from;
    prefilld *self = user;
    arena memory = {0};
    prefill_record record;
    if (prefill_record_decode(bytes, size, &memory, &record) == STATUS_OK)
        take(self, &record);
    else
        worker_fail(self->worker, status_message());
    arena_free(&memory);
}

static void pass(void *user, uint32_t rank, const prefill_record *record)
{
    prefilld *self = user;
    worker_group *group = self->worker->group;
    if (rank == worker_group_place(group).rank) {
        take(self, record);
        return;
    }
    buffer bytes = {0};
    prefill_record_encode(record, &bytes);
    worker_group_send(group, rank, WORKER_TOPIC_HANDOFF, bytes.data, bytes.size);
    buffer_free(&bytes);
}

static void report(void *self, const prefill_record *record)
{
    pass(self, 0, record);
}

/* The pairs' other actions */

static void send_message(void *user, uint32_t router, const wire_message *message)
{
    worker_send(((prefilld *)user)->worker, router, message);
}

/* A wildcard is the router's host. If that is this one, ranks elsewhere know the way to it. */
static status locate(void *user, uint32_t router, uint32_t rank, const char *text, address *out)
{
    static const char flag[] = "a decode worker's --kv-advertise";
    const worker *w = ((prefilld *)user)->worker;
    const address *host = worker_router_address(w, router);
    TRY(address_parse_flag(flag, text, out));
    if (address_is_wildcard(out) && (!address_is_loopback(host) || w->ranks[rank].host == 0))
        *out = address_with_port(host, address_port(out));
    return wire_key_require(w->transfer.key, flag, out);
}

static void send_note(void *user, uint64_t route, const kvx_note *note)
{
    prefill_outlets_note(((prefilld *)user)->outlets, route, note);
}

/* The role */

static prefiller *prefiller_of(void *user)
{
    return prefill_pairs_prefiller(((prefilld *)user)->pairs);
}

static void on_message(void *user, uint32_t router, const wire_message *message)
{
    prefill_pairs_on_message(((prefilld *)user)->pairs, router, message, clock_now_ns());
}

static void on_router_lost(void *user, uint32_t router)
{
    prefill_pairs_on_router_lost(((prefilld *)user)->pairs, router, clock_now_ns());
}

static void on_event(void *self, const engine_event *event)
{
    prefiller_on_event(prefiller_of(self), event);
}

static void on_stored(void *self, uint32_t layer_count)
{
    prefiller_on_stored(prefiller_of(self), layer_count, clock_now_ns());
}

static void on_progressed(void *self)
{
    prefiller_on_progress(prefiller_of(self), clock_now_ns());
}

static void on_stepped(void *self)
{
    on_stored(self, 0);
}

static uint64_t waiting_work(void *self, uint32_t parity_tokens)
{
    return prefiller_waiting_work(prefiller_of(self), parity_tokens);
}

static status follow(worker *w, buffer *greeting, void **out)
{
    (void)greeting;
    prefilld *self = mem_alloc(1, sizeof *self);
    self->worker = w;
    status result = prefill_outlets_create(w, report, self, &self->outlets);
    if (result != STATUS_OK) {
        free(self);
        return result;
    }
    worker_group_listen(w->group, WORKER_TOPIC_HANDOFF, on_bytes, self);
    *out = self;
    return STATUS_OK;
}

static status start(worker *w, wire_message *ready, void **out)
{
    const engine_config *sizes = &w->replica->config;
    uint64_t pool_tokens = (uint64_t)sizes->page_count * sizes->page_tokens;
    ready->ready.credit_tokens = MIN(pool_tokens / w->router_count, UINT32_MAX);

    TRY(follow(w, NULL, out));
    prefilld *self = *out;
    const prefill_pairs_config config = {
        .engine = w->engine,
        .kv = w->replica->kv,
        .side = {w->ranks, compute_rank_count(worker_group_place(w->group))},
        .page_tokens = sizes->page_tokens,
        .pair_tokens = prefiller_pair_tokens(sizes),
    };
    const prefill_pairs_actions actions = {send_message, locate, pass, send_note, self};
    self->pairs = prefill_pairs_create(&config, &actions);
    return STATUS_OK;
}

static void stop(void *user)
{
    prefilld *self = user;
    prefill_outlets_destroy(self->outlets);
    if (self->pairs)
        prefill_pairs_destroy(self->pairs);
    free(self);
}

int main(int argc, char **argv)
{
    static const worker_role role = {
        .role = WIRE_ROLE_PREFILL,
        .usage = "prefilld MODEL --router HOST:PORT[,HOST:PORT...] [FLAG...]",
        .about = "Computes the KV of a baton router's prompts, and streams it to the decode "
                 "workers that will generate the replies.",
        .check = worker_find_home,
        .start = start,
        .stop = stop,
        .follow = follow,
        .unfollow = stop,
        .received = on_message,
        .router_lost = on_router_lost,
        .event = on_event,
        .stored = on_stored,
        .progressed = on_progressed,
        .stepped = on_stepped,
        .waiting_work = waiting_work,
    };
    return worker_main(&role, argc, argv);
}

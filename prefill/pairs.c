#include "prefill/pairs.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"

typedef struct prefill_pair {
    LIST_ENTRY(prefill_pair) link;
    prefill_pairs *owner;
    kvx_sender *sender;
    uint32_t routers; /* One bit for each that wants it. */
    kvx_path path;
    wire_message state; /* A WIRE_PAIRED. */
} pair;

static_assert(WORKER_MAX_ROUTERS <= 32, "a pair's routers are the bits of one word");

static pair *find(prefill_pairs *pairs, uint64_t decode)
{
    pair *p;
    LIST_FOREACH (p, &pairs->list, link)
        if (p->state.paired.decode == decode)
            break;
    return p;
}

kvx_sender *prefill_pairs_find(prefill_pairs *pairs, uint64_t decode)
{
    pair *p = find(pairs, decode);
    return p && p->state.paired.ready ? p->sender : NULL;
}

static void report(pair *p)
{
    for (uint32_t router = 0; router < p->owner->worker->router_count; router++)
        if (p->routers & 1U << router)
            worker_send(p->owner->worker, router, &p->state);
}

/* Those who have RDMA should hear of it when they are not using it. */
static void log_trials(const pair *p)
{
    const kvx_path *path = &p->path;
    bool fell_short =
        path->transport == KVX_TCP && (strstr(path->trials, kvx_transport_name(KVX_UCX)) ||
                                       strstr(path->trials, kvx_transport_name(KVX_FABRIC)));
    log_line(fell_short ? "warning" : "info",
             "sending KV to %016" PRIx64 " over %s (%s)%s. Tried %s", p->state.paired.decode,
             kvx_transport_name(path->transport), path->via,
             fell_short ? ", though both ends have RDMA; see `baton doctor`" : "", path->trials);
}

static void on_ready(void *user, const kvx_path *path)
{
    pair *p = user;
    p->path = *path;
    log_trials(p);
    p->state.paired.ready = true;
    p->state.paired.transport = kvx_transport_name(path->transport);
    p->state.paired.bytes_per_s = path->bytes_per_s;
    p->state.paired.via = p->path.via;
    p->state.paired.from_gpu = path->from_gpu;
    p->state.paired.to_gpu = path->to_gpu;
    report(p);
}

static void on_writable(void *user)
{
    prefill_pairs *pairs = ((pair *)user)->owner;
    prefiller_on_writable(pairs->prefiller, clock_now_ns());
    worker_wake(pairs->worker);
}

static void on_broken(void *user, wire_fault fault)
{
    pair *p = user;
    p->state.paired.ready = false;
    report(p);
    prefiller_on_pair_broken(p->owner->prefiller, p->state.paired.decode, fault, clock_now_ns());
    worker_wake(p->owner->worker);
}

static status locate(const worker *w, uint32_t router, const char *kv_address, address *out)
{
    static const char flag[] = "a decode worker's --kv-advertise";
    TRY(address_parse_flag(flag, kv_address, out));
    if (address_is_wildcard(out))
        *out = address_with_port(worker_router_address(w, router), address_port(out));
    return wire_key_require(w->transfer.key, flag, out);
}

static pair *dial(prefill_pairs *pairs, uint32_t router, uint64_t decode, const char *kv_address)
{
    static const kvx_sender_handlers handlers = {on_ready, on_writable, on_broken, NULL};
    worker *w = pairs->worker;
    address at;
    if (locate(w, router, kv_address, &at) != STATUS_OK) {
        log_warning("%s", status_message());
        return NULL;
    }
    pair *p = mem_alloc(1, sizeof *p);
    p->owner = pairs;
    p->state = (wire_message){.kind = WIRE_PAIRED, .paired.decode = decode};
    p->sender = kvx_sender_create(w->loop, &w->transfer, decode, &at, &handlers, p);
    LIST_INSERT_HEAD(&pairs->list, p, link);
    return p;
}

static void free_stopped(prefill_pairs *pairs, bool may_wait)
{
    for (pair *p = LIST_FIRST(&pairs->stopped), *next; p; p = next) {
        next = LIST_NEXT(p, link);
        if (!may_wait && !kvx_sender_is_quiet(p->sender))
            continue;
        LIST_REMOVE(p, link);
        kvx_sender_destroy(p->sender);
        free(p);
    }
}

void prefill_pairs_close(prefill_pairs *pairs)
{
    free_stopped(pairs, true);
}

static void let_go(pair *p, uint32_t router)
{
    p->routers &= ~(1U << router);
    if (p->routers)
        return;
    on_broken(p, WIRE_FAULT_LOST);
    kvx_sender_stop(p->sender);
    free_stopped(p->owner, false);
    LIST_REMOVE(p, link);
    LIST_INSERT_HEAD(&p->owner->stopped, p, link);
}

void prefill_pairs_on_message(prefill_pairs *pairs, uint32_t router, const wire_message *message)
{
    pair *p = find(pairs, message->pair.decode);
    if (message->kind == WIRE_UNPAIR) {
        if (p)
            let_go(p, router);
        return;
    }
    p = p ? p : dial(pairs, router, message->pair.decode, message->pair.kv_address);
    if (p) {
        p->routers |= 1U << router;
        worker_send(pairs->worker, router, &p->state);
    }
}

void prefill_pairs_on_router_lost(prefill_pairs *pairs, uint32_t router)
{
    for (pair *p = LIST_FIRST(&pairs->list), *next; p; p = next) {
        next = LIST_NEXT(p, link);
        let_go(p, router);
    }
}

#include "bench/kv/session.h"

#include <assert.h>
#include <sodium.h>
#include <string.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/mem.h"
#include "bench/kv/end.h"

/* A dead or stopped far end breaks the pair within seconds. These are for one that is stuck. */
#define PATIENCE_NS (120 * NS_PER_S)
#define PATIENCE_NS_PER_BYTE 1000

/* The pass under way. Grant n + 1 is its nth hand-off. */
typedef struct {
    bench_pass pass;
    uint32_t started_count, posted_count, confirmed_count;
    uint64_t *start_ns;
    /* Of the hand-off that is being posted: */
    uint32_t stored_count; /* Layers that are ready, counted on through its chunks. */
    uint32_t next_token[BENCH_MAX_LAYERS]; /* For each layer: the first that has not been posted. */
} progress;

struct bench_session {
    bench_end end;
    kvx_sender *endpoint;
    bool is_ready;
    kvx_path path;
    struct event *next_layer;
    progress progress;
};

/* Sending */

static uint32_t layer_count_of(const bench_session *s)
{
    return s->end.pool.shape.kv.layer_count;
}

/* How many layers a hand-off has in all its chunks. */
static uint32_t count_stages(const bench_session *s, const bench_pass *pass)
{
    return howmany(pass->token_count, pass->chunk_tokens) * layer_count_of(s);
}

static void store_due_layers(bench_session *s)
{
    progress *p = &s->progress;
    const uint64_t *ready_ns = p->pass.ready_ns;
    uint64_t elapsed_ns = clock_now_ns() - p->start_ns[p->posted_count];
    for (; p->stored_count < count_stages(s, &p->pass); p->stored_count++)
        if (ready_ns && ready_ns[p->stored_count] > elapsed_ns) {
            loop_start_timer(s->next_layer, ready_ns[p->stored_count] - elapsed_ns);
            return;
        }
}

/* Posts what is in the pages and fits the ring, in a prefill worker's order. True once all of the
 * hand-off has been posted. */
static bool post_frames(bench_session *s)
{
    progress *p = &s->progress;
    const bench_pool *pool = &s->end.pool;
    const uint32_t layer_count = layer_count_of(s), all = p->pass.token_count;
    const uint32_t row_bytes = compute_kv_row_bytes(&pool->shape.kv);
    for (uint32_t layer = 0; layer < layer_count; layer++) {
        uint32_t chunks = p->stored_count / layer_count + (layer < p->stored_count % layer_count);
        uint32_t end = MIN(chunks * p->pass.chunk_tokens, all);
        for (uint32_t *next = &p->next_token[layer]; *next < end;) {
            worker_move move = {0};
            if (!kvx_sender_take(s->endpoint, &move.slot))
                return false;
            move.span = bench_pool_span(pool, pool->sources, p->posted_count, layer, *next, end);
            move.label = (kvx_label){p->posted_count + 1, layer, *next, move.span.token_count,
                                     .size_bytes = move.span.token_count * row_bytes};
            *next += move.span.token_count;
            worker_mover_add(s->end.mover, &move);
        }
    }
    return p->next_token[layer_count - 1] == all;
}

static void advance(void *user)
{
    bench_session *s = user;
    progress *p = &s->progress;
    while (p->started_count < p->pass.handoff_count &&
           p->started_count - p->confirmed_count < p->pass.in_flight)
        p->start_ns[p->started_count++] = clock_now_ns();

    for (; p->posted_count < p->started_count; p->posted_count++) {
        store_due_layers(s);
        if (!post_frames(s))
            return;
        p->stored_count = 0;
        memset(p->next_token, 0, layer_count_of(s) * sizeof *p->next_token);
    }
}

static void on_next_layer(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    advance(user);
}

/* A frame is cut off only once the endpoint is gone, and then it is not sent. */
static void on_packed(void *user, const worker_move *move, const compute_kv_frame *frame)
{
    bench_session *s = user;
    kvx_label label = move->label;
    label.checksum = frame ? frame->checksum : 0;
    kvx_sender_post(move->slot, &label);
    if (s->endpoint && label.layer + 1 == layer_count_of(s) &&
        label.first_token + label.token_count == s->end.pool.load.token_count)
        kvx_sender_note(s->endpoint, &(kvx_note){.kind = KVX_COMMIT, .grant = label.grant});
}

/* Passes */

static status await_answer(bench_session *s, uint64_t timeout_ns, uint64_t *number)
{
    bench_message answer;
    TRY(bench_end_receive(&s->end, timeout_ns, &answer));
    if (answer.kind != BENCH_DONE)
        return FAIL(STATUS_SYSTEM, "the far end has answered with a request");
    *number = answer.number;
    return STATUS_OK;
}

static status ask(bench_session *s, const bench_message *request, uint64_t timeout_ns,
                  uint64_t *number)
{
    TRY(bench_channel_send(s->end.channel, request));
    return await_answer(s, timeout_ns, number);
}

static status time_handoffs(bench_session *s, bench_handoff *handoffs, bench_pass_result *result)
{
    progress *p = &s->progress;
    uint64_t ready_ns = p->pass.ready_ns ? p->pass.ready_ns[count_stages(s, &p->pass) - 1] : 0;
    uint64_t timeout_ns = PATIENCE_NS + ready_ns + PATIENCE_NS_PER_BYTE * result->size_bytes;
    uint64_t start_cpu_ns = clock_process_ns();
    for (; p->confirmed_count < p->pass.handoff_count; p->confirmed_count++) {
        advance(s);
        TRY(await_answer(s, timeout_ns, &result->receiver_cpu_ns));
        uint64_t now_ns = clock_now_ns();
        if (p->confirmed_count == p->posted_count)
            return FAIL(STATUS_SYSTEM, "the far end has confirmed what was not yet sent");
        if (handoffs)
            handoffs[p->confirmed_count] =
                (bench_handoff){ready_ns, now_ns - p->start_ns[p->confirmed_count]};
        result->duration_ns = now_ns - p->start_ns[0];
    }
    result->sender_cpu_ns = clock_process_ns() - start_cpu_ns;
    return STATUS_OK;
}

status bench_session_run(bench_session *s, const bench_pass *pass, bench_handoff *handoffs,
                         bench_pass_result *out)
{
    assert(pass->in_flight > 0);
    assert(!pass->ready_ns || (pass->in_flight == 1 && pass->chunk_tokens > 0));
    bench_load load = {.token_count = pass->token_count, .handoff_count = pass->handoff_count};
    randombytes_buf(&load.seed, sizeof load.seed);
    TRY(bench_pool_plan(&s->end.pool, &load));
    TRY(bench_pool_fill(&s->end.pool));
    TRY(ask(s, &(bench_message){.kind = BENCH_EXPECT, .load = load}, PATIENCE_NS, &(uint64_t){0}));

    progress *p = &s->progress;
    free(p->start_ns);
    *p = (progress){.pass = *pass, .start_ns = mem_alloc(pass->handoff_count, sizeof *p->start_ns)};
    if (!pass->ready_ns || pass->chunk_tokens > pass->token_count)
        p->pass.chunk_tokens = pass->token_count;
    bench_pass_result result = {.size_bytes = bench_token_bytes(&s->end.pool.shape) *
                                              pass->token_count * pass->handoff_count};
    TRY(time_handoffs(s, handoffs, &result));
    TRY(ask(s, &(bench_message){.kind = BENCH_VERIFY},
            PATIENCE_NS + PATIENCE_NS_PER_BYTE * result.size_bytes, &result.compared_bytes));
    *out = result;
    return STATUS_OK;
}

/* Opening and closing */

static void on_ready(void *user, const kvx_path *path)
{
    bench_session *s = user;
    s->path = *path;
    s->is_ready = true;
}

static void on_failed(void *end, wire_fault fault)
{
    (void)fault;
    bench_end_fail(end, STATUS_SYSTEM);
}

static status pair(bench_session *s, const bench_far *far, const bench_session_config *config)
{
    static const kvx_sender_handlers handlers = {on_ready, advance, bench_end_on_broken, on_failed};
    TRY(bench_end_open(&s->end, config, WORKER_PACK, on_packed));
    s->next_layer = evtimer_new(s->end.loop, on_next_layer, s);
    uint64_t port;
    TRY(ask(s, &(bench_message){.kind = BENCH_OPEN, .config = *config}, PATIENCE_NS, &port));
    address at = address_with_port(&far->at, port);
    s->endpoint =
        kvx_sender_create(s->end.loop, &s->end.transfer, BENCH_RECEIVER_ID, &at, &handlers, s);
    return bench_end_wait(&s->end, &s->is_ready, PATIENCE_NS);
}

status bench_session_open(const bench_far *far, const bench_session_config *config,
                          bench_session **out)
{
    bench_channel *channel;
    TRY(bench_channel_dial(&far->at, &far->key, &channel));
    bench_session *s = mem_alloc(1, sizeof *s);
    s->end = (bench_end){.channel = channel, .key = far->key};
    status result = pair(s, far, config);
    if (result == STATUS_OK)
        *out = s;
    else
        bench_session_close(s);
    return result;
}

/* The far end goes first, so that it does not take our leaving for a broken link. */
void bench_session_close(bench_session *s)
{
    char *message = mem_printf("%s", status_message());
    if (s->next_layer)
        event_free(s->next_layer);
    if (s->end.readable)
        event_del(s->end.readable);
    bench_channel_close(s->end.channel);
    if (s->endpoint)
        kvx_sender_destroy(s->endpoint);
    s->endpoint = NULL;
    bench_end_close(&s->end);
    free(s->progress.start_ns);
    free(s);
    status_set_message("%s", message);
    free(message);
}

const kvx_path *bench_session_path(const bench_session *s)
{
    return &s->path;
}

const char *bench_session_device(const bench_session *s)
{
    return s->end.pool.device->description;
}

/* The life of a request. The router holds its prompt and output, so KV anywhere is only a cache.
 *
 *   queued --ADMIT--> asked --ADMITTED--> running --last token, cancel, lost worker--> gone
 *     ^------REFUSED----'                   | |
 *     '------------------PREEMPTED----------' '- with a grant: PREFILL, until SENT or RECEIVED
 *
 * Each ADMIT is a new attempt, and word of any earlier attempt is dropped. */
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "router/cluster/state.h"

#define PREFILL WIRE_ROLE_PREFILL
#define DECODE WIRE_ROLE_DECODE

enum { SLOT_BITS = 24, SLOT_MASK = (1 << SLOT_BITS) - 1 };

static void tell(const cluster_request *r, wire_role role, wire_message message)
{
    message.request = r->id;
    message.attempt = r->attempt;
    r->at[role]->send(r->at[role]->peer, &message);
}

/* Where a request is */

/* A request that comes back is older than most that wait, so its place is near the head. */
static void requeue(cluster *c, cluster_request *r)
{
    cluster_request *younger;
    TAILQ_FOREACH (younger, &c->queue, links[DECODE])
        if (younger->id > r->id)
            break;
    if (younger)
        TAILQ_INSERT_BEFORE(younger, r, links[DECODE]);
    else
        TAILQ_INSERT_TAIL(&c->queue, r, links[DECODE]);
    c->queued_count++;
}

static void dequeue(cluster *c, cluster_request *r)
{
    TAILQ_REMOVE(&c->queue, r, links[DECODE]);
    c->queued_count--;
}

static void attach(cluster_request *r, cluster_member *m)
{
    r->at[m->role] = m;
    TAILQ_INSERT_TAIL(&m->requests, r, links[m->role]);
    m->request_count++;
}

static void detach(cluster_request *r, wire_role role)
{
    cluster_member *m = r->at[role];
    r->at[role] = NULL;
    TAILQ_REMOVE(&m->requests, r, links[role]);
    m->request_count--;
    if (m->asked == r)
        m->asked = NULL;
}

/* Returns the credit. A prefill worker that is still at work is told to stop. */
static void leave_prefill(cluster_request *r)
{
    if (!r->at[PREFILL])
        return;
    if (r->granted)
        tell(r, PREFILL, (wire_message){.kind = WIRE_CANCEL});
    r->at[PREFILL]->owed_tokens -= r->credit_tokens;
    r->granted = false;
    detach(r, PREFILL);
}

static void take_back(cluster *c, cluster_request *r)
{
    leave_prefill(r);
    detach(r, DECODE);
    requeue(c, r);
}

static void end(cluster *c, cluster_request *r, token_finish finish, uint64_t now_ns)
{
    leave_prefill(r);
    if (r->at[DECODE])
        detach(r, DECODE);
    else
        dequeue(c, r);
    c->stats.finish_counts[finish]++;
    metrics_observe(&c->stats.request_seconds, clock_seconds(now_ns - r->arrived_ns));

    c->slots[r->id & SLOT_MASK] = NULL;
    c->free_slots[c->free_slot_count++] = r->id & SLOT_MASK;
    free(r->job);
    free(r);
}

static void cut_short(cluster *c, cluster_request *r, token_finish finish, uint64_t now_ns)
{
    if (r->at[DECODE])
        tell(r, DECODE, (wire_message){.kind = WIRE_CANCEL});
    end(c, r, finish, now_ns);
    cluster_dispatch(c);
}

/* From the client */

static uint32_t take_slot(cluster *c)
{
    if (!c->free_slot_count) {
        uint32_t count = MAX(2 * c->slot_count, 64);
        c->slots = mem_resize(c->slots, count, sizeof *c->slots);
        c->free_slots = mem_resize(c->free_slots, count, sizeof *c->free_slots);
        for (; c->slot_count < count; c->slot_count++) {
            c->slots[c->slot_count] = NULL;
            c->free_slots[c->free_slot_count++] = c->slot_count;
        }
    }
    return c->free_slots[--c->free_slot_count];
}

status cluster_submit(cluster *c, const cluster_order *order, uint64_t now_ns,
                      cluster_request **out)
{
    (void)now_ns;
    if (!cluster_get_limits(c).vocab_size)
        return FAIL(STATUS_NOT_FOUND, "no decode worker is ready; try again shortly");
    /* Workers are asked one request at a time, so a burst queues even for one that is idle. */
    if (c->queued_count >= c->config.max_queued + cluster_open_places(c) ||
        c->slot_count - c->free_slot_count > SLOT_MASK)
        return FAIL(STATUS_AGAIN, "%u requests are already waiting; try again shortly",
                    c->queued_count);

    uint32_t slot = take_slot(c);
    cluster_request *r = c->slots[slot] = mem_alloc(1, sizeof *r);
    r->id = ++c->arrival_count << SLOT_BITS | slot;
    r->job = token_request_copy(order->request);
    r->listener = order->listener;
    r->user = order->user;
    r->arrived_ns = order->arrived_ns;
    TAILQ_INSERT_TAIL(&c->queue, r, links[DECODE]);
    c->queued_count++;
    cluster_dispatch(c);
    *out = r;
    return STATUS_OK;
}

void cluster_cancel(cluster *c, cluster_request *r, uint64_t now_ns)
{
    /* If this is the one that did not fit, the next may. */
    cluster_member *m;
    if (r == TAILQ_FIRST(&c->queue))
        TAILQ_FOREACH (m, &c->members[DECODE], link)
            m->full = false;
    cut_short(c, r, TOKEN_FINISH_ABORT, now_ns);
}

/* To the workers */

static void ask(cluster *c, cluster_request *r, const cluster_placement *placement)
{
    dequeue(c, r);
    attach(r, placement->decode);
    placement->decode->asked = r;
    r->attempt++;

    wire_message admit = {.kind = WIRE_ADMIT, .admit = {*r->job, 0, placement->min_tokens}};
    if (placement->prefill) {
        attach(r, placement->prefill);
        placement->prefill->owed_tokens += placement->credit_tokens;
        r->credit_tokens = placement->credit_tokens;
        r->transport = placement->transport;
        admit.admit.prefill = placement->prefill->id;
    }
    tell(r, DECODE, admit);
}

/* First come, first served, but a request that needs no credit passes those that wait for it. */
void cluster_dispatch(cluster *c)
{
    bool credit_awaited = false;
    for (cluster_request *r = TAILQ_FIRST(&c->queue), *next; r; r = next) {
        next = TAILQ_NEXT(r, links[DECODE]);
        cluster_placement placement;
        cluster_verdict verdict = cluster_place(c, r->job, &placement);
        if (verdict == PLACE_AWAIT_DECODE)
            return;
        if (verdict == PLACE_AWAIT_CREDIT)
            credit_awaited = true;
        else if (!credit_awaited || !placement.prefill)
            ask(c, r, &placement);
    }
}

static void recall(cluster_request *r, wire_fault fault)
{
    tell(r, DECODE, (wire_message){.kind = WIRE_RECALL, .recall = {fault}});
}

/* From the workers */

static void on_admitted(cluster *c, cluster_request *r, const wire_message *message)
{
    wire_grant grant = message->admitted.grant;
    r->at[DECODE]->asked = NULL;
    if (!r->placed) {
        r->placed = true;
        r->cached_count = message->admitted.cached_count;
        c->stats.prompt_tokens += r->job->prompt_count;
        c->stats.cached_tokens += r->cached_count;
        c->stats.split_count += grant.id != 0;
        c->stats.local_count += grant.id == 0;
    }
    if (!grant.id) {
        leave_prefill(r);
    } else if (!r->at[PREFILL]) {
        recall(r, WIRE_FAULT_LOST);
    } else {
        wire_message order = {
            .kind = WIRE_PREFILL,
            .prefill = {r->job->tokens, r->job->token_count - 1, {0}, r->at[DECODE]->id, grant},
        };
        memcpy(order.prefill.salt, r->job->salt, sizeof order.prefill.salt);
        tell(r, PREFILL, order);
        r->granted = true;
    }
}

static void on_sent(cluster_request *r, wire_fault fault)
{
    bool awaited = r->granted;
    r->granted = false;
    leave_prefill(r);
    if (awaited && fault != WIRE_FAULT_NONE)
        recall(r, fault);
}

/* The decode worker alone decides how a hand-off ended, so each is counted once. */
static void on_received(cluster *c, cluster_request *r, const wire_message *message)
{
    wire_fault fault = message->received.fault;
    if (fault != WIRE_FAULT_NONE) {
        c->stats.fault_counts[fault]++;
        log_warning("a hand-off failed (%s); decode worker %016" PRIx64 " computes the prompt",
                    cluster_fault_name(fault), r->at[DECODE]->id);
    } else if (r->transport) {
        r->transport->size_bytes += message->received.size_bytes;
        r->transport->frame_count += message->received.frame_count;
        metrics_observe(&r->transport->seconds, clock_seconds(message->received.duration_ns));
    }
    leave_prefill(r);
}

static void deliver(cluster *c, cluster_request *r, cluster_output output, uint64_t now_ns)
{
    output.cached_count = r->cached_count;
    bool wanted = r->listener(r->user, &output);
    if (output.finish != TOKEN_FINISH_NONE)
        end(c, r, wanted || !output.token ? output.finish : TOKEN_FINISH_STOP, now_ns);
    else if (!wanted)
        cut_short(c, r, TOKEN_FINISH_STOP, now_ns);
}

static void fail(cluster *c, cluster_request *r, const char *error, uint64_t now_ns)
{
    deliver(c, r, (cluster_output){.finish = TOKEN_FINISH_ERROR, .error = error}, now_ns);
}

static void on_token(cluster *c, cluster_request *r, const wire_message *message, uint64_t now_ns)
{
    token_request *job = r->job;
    uint32_t output_count = job->token_count - job->prompt_count;
    if (message->token.position != job->token_count || output_count == job->max_tokens) {
        tell(r, DECODE, (wire_message){.kind = WIRE_CANCEL});
        fail(c, r, "the decode worker sent a token out of turn", now_ns);
        return;
    }
    token_request_append(job, message->token.result.token);

    c->stats.output_tokens++;
    if (output_count)
        metrics_observe(&c->stats.token_gap_seconds, clock_seconds(now_ns - r->last_token_ns));
    else
        metrics_observe(&c->stats.first_token_seconds, clock_seconds(now_ns - r->arrived_ns));
    r->last_token_ns = now_ns;
    cluster_output output = {.token = &message->token.result, .finish = message->token.finish};
    deliver(c, r, output, now_ns);
}

/* A request that was preempted while its prompt was being scored starts that again. */
static void on_score(cluster *c, cluster_request *r, const wire_message *message, uint64_t now_ns)
{
    uint32_t position = message->token.position;
    if (position != r->scored_count + 1 || position >= r->job->prompt_count)
        return;
    r->scored_count++;
    cluster_output output = {.score = &message->token.result, .finish = message->token.finish};
    deliver(c, r, output, now_ns);
}

void cluster_advance(cluster_member *from, const wire_message *message, uint64_t now_ns)
{
    cluster *c = from->cluster;
    uint32_t slot = message->request & SLOT_MASK;
    cluster_request *r = slot < c->slot_count ? c->slots[slot] : NULL;
    if (!r || r->id != message->request || r->attempt != message->attempt ||
        r->at[from->role] != from)
        return;
    if (from->role == PREFILL) {
        if (message->kind == WIRE_SENT)
            on_sent(r, message->sent.fault);
        return;
    }

    switch (message->kind) {
    case WIRE_ADMITTED:
        if (from->asked == r)
            on_admitted(c, r, message);
        break;
    case WIRE_REFUSED:
        from->full = true;
        take_back(c, r);
        break;
    case WIRE_PREEMPTED:
        c->stats.preempted_count++;
        take_back(c, r);
        break;
    case WIRE_RECEIVED:
        on_received(c, r, message);
        break;
    case WIRE_SCORE:
        on_score(c, r, message, now_ns);
        break;
    case WIRE_TOKEN:
        on_token(c, r, message, now_ns);
        break;
    case WIRE_ENDED:
        if (message->ended.finish == TOKEN_FINISH_LENGTH)
            deliver(c, r, (cluster_output){.finish = TOKEN_FINISH_LENGTH}, now_ns);
        else
            fail(c, r, message->ended.reason, now_ns);
        break;
    default:
        break;
    }
}

/* Takes each list's head afresh, because a listener that is told of one failure may cancel other
 * requests. The analyser cannot see that TAILQ_REMOVE moves the head.
 * NOLINTBEGIN(clang-analyzer-unix.Malloc) */
void cluster_abandon(cluster *c, const char *error, uint64_t now_ns)
{
    for (uint32_t slot = 0; slot < c->slot_count; slot++)
        if (c->slots[slot])
            fail(c, c->slots[slot], error, now_ns);
}

void cluster_evacuate(cluster_member *member, uint64_t now_ns)
{
    cluster *c = member->cluster;
    cluster_request *r;
    if (member->asked)
        take_back(c, member->asked);
    while ((r = TAILQ_FIRST(&member->requests))) {
        assert(r->at[member->role] == member);
        if (member->role == PREFILL)
            on_sent(r, WIRE_FAULT_LOST);
        else
            fail(c, r, "the decode worker was lost; send the request again", now_ns);
    }
    while (!cluster_get_limits(c).vocab_size && (r = TAILQ_FIRST(&c->queue)))
        fail(c, r, "the last decode worker was lost; send the request again", now_ns);
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

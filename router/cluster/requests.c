/* The life of a request. The router holds its prompt and output, so KV anywhere is only a cache.
 *
 *   queued --ADMIT--> asked --ADMITTED--> running --last token, cancel, third strike--> gone
 *     ^------REFUSED----'                    |
 *     '----PREEMPTED, or its worker goes-----'
 *
 * Each ADMIT is a new attempt, and word of any earlier attempt is dropped. */
#include <assert.h>

#include "base/mem.h"
#include "router/cluster/state.h"

enum { SLOT_BITS = 24, SLOT_MASK = (1 << SLOT_BITS) - 1 };

/* The door closes at so many requests, which leaves slots for their sequels. */
enum { MAX_TAKEN = SLOT_MASK / 128 };

void request_tell(const cluster_request *r, wire_role role, wire_message message)
{
    message.request = r->id;
    message.attempt = r->attempt;
    member_send(r->at[role], &message);
}

/* Where a request is */

void request_attach(cluster_request *r, cluster_member *m)
{
    r->at[m->role] = m;
    TAILQ_INSERT_TAIL(&m->requests, r, links[m->role]);
    m->request_count++;
    m->last_turn = ++m->cluster->turn_count;
}

void request_detach(cluster_request *r, wire_role role)
{
    cluster_member *m = r->at[role];
    r->at[role] = NULL;
    TAILQ_REMOVE(&m->requests, r, links[role]);
    m->request_count--;
    member_release_if_idle(m);
}

static cluster_member *who_computes(const cluster_request *r)
{
    return r->at[PREFILL] ? r->at[PREFILL] : r->at[DECODE];
}

void request_ask(cluster *c, cluster_request *r, const cluster_placement *placement)
{
    queue_remove(c, r);
    request_attach(r, placement->decode);
    r->placement = *placement;
    r->attempt++;
    r->transport = NULL;
    if (placement->pair)
        handoff_reserve(r);

    r->is_asked = true;
    placement->decode->asked_count++;
    who_computes(r)->promised_work += placement->work;
    if (r->was_refused)
        c->insisting = r;
    if (r->strike_count == CLUSTER_MAX_STRIKES - 1)
        c->suspect = r;

    uint64_t prefill = r->at[PREFILL] ? r->at[PREFILL]->id : 0;
    request_tell(
        r, DECODE,
        (wire_message){.kind = WIRE_ADMIT, .admit = {*r->job, prefill, placement->min_tokens}});
}

static void stop_asking(cluster *c, cluster_request *r)
{
    if (!r->is_asked)
        return;
    r->is_asked = false;
    r->at[DECODE]->asked_count--;
    who_computes(r)->promised_work -= r->placement.work;
    if (c->insisting == r)
        c->insisting = NULL;
}

static void leave_workers(cluster *c, cluster_request *r)
{
    stop_asking(c, r);
    handoff_end(r);
    request_detach(r, DECODE);
    if (c->suspect == r)
        c->suspect = NULL;
}

static void take_back(cluster *c, cluster_request *r)
{
    leave_workers(c, r);
    queue_return(c, r);
    account_enter(&r->account, CLUSTER_PHASE_QUEUE, c->now_ns);
}

void request_strike(const cluster *c, cluster_request *r)
{
    r->strike_count++;
    r->struck_tick = c->tick_count;
}

void request_resume(cluster *c, cluster_request *r, cluster_resume_reason reason)
{
    if (!r->is_asked)
        account_resume(&r->account, &c->stats, reason);
    take_back(c, r);
}

static void end(cluster *c, cluster_request *r, token_finish finish)
{
    if (r->at[DECODE])
        leave_workers(c, r);
    else
        queue_remove(c, r);
    account_close(&r->account, &c->stats, r->job, finish, c->now_ns);

    c->slots[r->id & SLOT_MASK] = NULL;
    c->free_slots[c->free_slot_count++] = r->id & SLOT_MASK;
    prefix_chain_free(r->keys);
    free(r->job);
    free(r);
}

static void withdraw(const cluster_request *r)
{
    if (r->at[DECODE])
        request_tell(r, DECODE, (wire_message){.kind = WIRE_CANCEL});
}

static void cut_short(cluster *c, cluster_request *r, token_finish finish)
{
    withdraw(r);
    end(c, r, finish);
    queue_dispatch(c);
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

/* Requests may queue while workers have places, for credit or behind one that was refused. */
static bool has_queued(const cluster *c, uint32_t count)
{
    return c->queued_count >= count && c->queued_count - count >= cluster_open_places(c);
}

bool cluster_has_spare_room(const cluster *c)
{
    return !has_queued(c, c->config.max_queued / 2);
}

static cluster_request *enter(cluster *c, const cluster_order *order, cluster_sequel sequel)
{
    uint32_t slot = take_slot(c);
    assert(slot <= SLOT_MASK);
    cluster_request *r = c->slots[slot] = mem_alloc(1, sizeof *r);
    r->id = ++c->arrival_count << SLOT_BITS | slot;
    r->job = token_request_copy(order->request);
    r->listener = order->listener;
    r->user = order->user;
    r->sequel = sequel;
    r->is_on_trust = !sequel.index && !c->member_counts[DECODE][MEMBER_READY];
    account_open(&r->account, order->name, order->arrived_ns);
    r->account.choice_count = order->choice_count;
    queue_add(c, r);
    queue_dispatch(c);
    return r;
}

status cluster_submit(cluster *c, const cluster_order *order, uint64_t now_ns,
                      cluster_request **out)
{
    c->now_ns = now_ns;
    if (!cluster_is_open(c))
        return FAIL(STATUS_NOT_FOUND, "no decode worker is ready; try again shortly");
    if (has_queued(c, c->config.max_queued) || c->slot_count - c->free_slot_count >= MAX_TAKEN)
        return FAIL(STATUS_AGAIN, "%u requests are already waiting; try again shortly",
                    c->queued_count);
    *out = enter(c, order, (cluster_sequel){0});
    return STATUS_OK;
}

cluster_request *cluster_submit_sequel(cluster *c, const cluster_order *order,
                                       cluster_sequel sequel, uint64_t now_ns)
{
    c->now_ns = now_ns;
    return enter(c, order, sequel);
}

void cluster_count_refusal(cluster *c, status why)
{
    c->stats.overload_count += why == STATUS_AGAIN;
    c->stats.no_worker_count += why == STATUS_NOT_FOUND;
}

void cluster_cancel(cluster *c, cluster_request *r, uint64_t now_ns)
{
    c->now_ns = now_ns;
    cut_short(c, r, TOKEN_FINISH_ABORT);
}

/* To the client */

static void deliver(cluster *c, cluster_request *r, cluster_output output)
{
    output.cached_count = r->account.cached_count;
    output.index = r->sequel.index;
    output.worker = r->at[DECODE]->id;
    bool wanted = r->listener(r->user, &output);
    if (output.finish != TOKEN_FINISH_NONE)
        end(c, r, wanted || !output.token ? output.finish : TOKEN_FINISH_STOP);
    else if (!wanted)
        cut_short(c, r, TOKEN_FINISH_STOP);
}

/* The listener may cancel others, which may get this one placed, so it is withdrawn last. */
static void fail(cluster *c, cluster_request *r, const char *error, bool is_transient)
{
    r->listener(r->user, &(cluster_output){.finish = TOKEN_FINISH_ERROR,
                                           .error = error,
                                           .is_transient = is_transient,
                                           .index = r->sequel.index});
    withdraw(r);
    end(c, r, TOKEN_FINISH_ERROR);
}

void requests_fail(cluster *c, bool (*which)(const cluster_request *r), const char *error)
{
    for (uint32_t slot = 0; slot < c->slot_count; slot++)
        if (c->slots[slot] && (!which || which(c->slots[slot])))
            fail(c, c->slots[slot], error, true);
}

/* From the workers */

static void on_admitted(cluster *c, cluster_request *r, const wire_message *message)
{
    wire_grant grant = message->admitted.grant;
    if (!grant.id)
        handoff_end(r);
    stop_asking(c, r);
    r->was_refused = false;
    r->sequel.home = 0;
    who_computes(r)->load.backlog += r->placement.work; /* Until the worker's own figure comes. */
    account_begin(&r->account, &c->stats, r->job, message, c->now_ns);
    if (grant.id)
        handoff_begin(c, r, grant);
}

static void on_refused(cluster *c, cluster_request *r)
{
    cluster_member *m = r->at[DECODE];
    if (!m->refused_tokens || r->job->token_count < m->refused_tokens)
        m->refused_tokens = r->job->token_count;
    r->was_refused = true;
    take_back(c, r);
}

static void acquit(cluster *c, cluster_request *r)
{
    r->strike_count = 0;
    r->failed_prefill = 0;
    if (c->suspect == r) {
        c->suspect = NULL;
        queue_dispatch(c);
    }
}

static void on_token(cluster *c, cluster_request *r, const wire_message *message)
{
    token_request *job = r->job;
    if (message->token.position != job->token_count ||
        job->token_count - job->prompt_count == job->max_tokens) {
        fail(c, r, "the decode worker sent a token out of turn", false);
        return;
    }
    token_request_append(job, message->token.result.token);
    acquit(c, r);
    account_token(&r->account, &c->stats, c->now_ns);
    deliver(c, r,
            (cluster_output){.token = &message->token.result, .finish = message->token.finish});
}

/* A request that is resumed while its prompt is being scored starts that again. */
static void on_score(cluster *c, cluster_request *r, const wire_message *message)
{
    uint32_t position = message->token.position;
    if (position != r->scored_count + 1 || position >= r->job->prompt_count)
        return;
    r->scored_count++;
    acquit(c, r);
    deliver(c, r,
            (cluster_output){.score = &message->token.result, .finish = message->token.finish});
}

static void on_ended(cluster *c, cluster_request *r, const wire_message *message)
{
    cluster_output error = {.finish = TOKEN_FINISH_ERROR,
                            .error = message->ended.reason,
                            .is_requests_fault = message->ended.is_requests_fault};
    token_finish finish = message->ended.finish;
    bool is_whole = finish == TOKEN_FINISH_LENGTH || finish == TOKEN_FINISH_STOP;
    deliver(c, r, is_whole ? (cluster_output){.finish = finish} : error);
}

void requests_on_message(cluster_member *from, const wire_message *message)
{
    cluster *c = from->cluster;
    uint32_t slot = message->request & SLOT_MASK;
    cluster_request *r = slot < c->slot_count ? c->slots[slot] : NULL;
    if (!r || r->id != message->request || r->attempt != message->attempt ||
        r->at[from->role] != from)
        return;

    wire_kind kind = message->kind;
    if (from->role == PREFILL) {
        if (kind == WIRE_COMPUTED || kind == WIRE_SENT)
            handoff_on_message(c, r, message);
    } else if (kind == WIRE_ENDED) {
        on_ended(c, r, message);
    } else if (r->is_asked) {
        if (kind == WIRE_ADMITTED)
            on_admitted(c, r, message);
        else if (kind == WIRE_REFUSED)
            on_refused(c, r);
    } else if (kind == WIRE_TOKEN) {
        on_token(c, r, message);
    } else if (kind == WIRE_SCORE) {
        on_score(c, r, message);
    } else if (kind == WIRE_RECEIVED) {
        handoff_on_message(c, r, message);
    } else if (kind == WIRE_PREEMPTED) {
        request_resume(c, r, CLUSTER_RESUME_PREEMPTED);
    }
}

static void on_decode_lost(cluster *c, cluster_request *r)
{
    request_strike(c, r);
    if (r->strike_count < CLUSTER_MAX_STRIKES)
        request_resume(c, r, CLUSTER_RESUME_LOST);
    else
        fail(c, r, "three workers in a row died under this request, so it is given up", false);
}

/* Youngest first, so that each goes back to the very head of the queue. It takes the list's end
 * afresh, because a listener that is told of one failure may cancel other requests. The analyser
 * cannot see that TAILQ_REMOVE moves that end.
 * NOLINTBEGIN(clang-analyzer-unix.Malloc) */
void requests_evacuate(cluster_member *gone, bool was_draining)
{
    cluster *c = gone->cluster;
    while (gone->request_count) {
        cluster_request *r = gone->role == PREFILL ? TAILQ_FIRST(&gone->requests)
                                                   : TAILQ_LAST(&gone->requests, cluster_requests);
        assert(r->at[gone->role] == gone);
        if (gone->role == PREFILL)
            handoff_on_prefill_lost(c, r, was_draining);
        else if (was_draining)
            request_resume(c, r, CLUSTER_RESUME_DRAINED);
        else
            on_decode_lost(c, r);
    }
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

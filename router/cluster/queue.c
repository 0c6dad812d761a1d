/* The order in which requests are served.
 *
 * First come, first served, with three exceptions. A request that has begun goes first. A prompt
 * passes those at least twice its length that have not begun, until each has been passed by twice
 * its own tokens. And a request that needs no credit passes those that wait for some. */
#include "base/mem.h"
#include "router/cluster/state.h"

enum {
    MIN_PASS_TOKENS = 256, /* However short its prompt, a request has an answer to generate. */
    MAX_HELD_BACK = 32,    /* Requests that one dispatch looks past. */
};

static bool pass(const cluster_request *r, cluster_request *ahead)
{
    uint64_t length = r->job->token_count, its_length = ahead->job->token_count;
    uint64_t passed_tokens = ahead->passed_tokens + MAX(length, MIN_PASS_TOKENS);
    if (ahead->account.has_begun || 2 * length > its_length || passed_tokens > 2 * its_length)
        return false;
    ahead->passed_tokens = passed_tokens;
    return true;
}

static void insert_after(cluster *c, cluster_request *ahead, cluster_request *r)
{
    if (ahead)
        TAILQ_INSERT_AFTER(&c->queue, ahead, r, links[DECODE]);
    else
        TAILQ_INSERT_HEAD(&c->queue, r, links[DECODE]);
    c->queued_count++;
}

void queue_add(cluster *c, cluster_request *r)
{
    cluster_request *ahead = TAILQ_LAST(&c->queue, cluster_requests);
    while (ahead && pass(r, ahead))
        ahead = TAILQ_PREV(ahead, cluster_requests, links[DECODE]);
    insert_after(c, ahead, r);
}

static bool stays_ahead(cluster_request *next, cluster_request *r)
{
    if (next->account.has_begun != r->account.has_begun)
        return next->account.has_begun;
    return next->id < r->id || pass(next, r);
}

/* A request that comes back is older than most that wait, so its place is near the head. */
void queue_return(cluster *c, cluster_request *r)
{
    cluster_request *ahead = NULL, *next;
    TAILQ_FOREACH (next, &c->queue, links[DECODE]) {
        if (!stays_ahead(next, r))
            break;
        ahead = next;
    }
    insert_after(c, ahead, r);
}

void queue_remove(cluster *c, cluster_request *r)
{
    TAILQ_REMOVE(&c->queue, r, links[DECODE]);
    c->queued_count--;
}

/* Requests are sent without waiting for answers. But one that was refused is asked for alone, or
 * those behind it would take the pages that it waits for as fast as they came free. */
static bool awaits_answer(const cluster *c)
{
    return c->insisting && member_takes_work(c->insisting->at[DECODE]);
}

/* If two requests that are each a strike from failing ran together, the one that kills workers
 * would take the other with it. And workers often die together, but are missed one by one: so a
 * last attempt waits until any that went with the others is gone or in doubt. */
static bool is_quarantined(const cluster *c, const cluster_request *r)
{
    return r->strike_count == CLUSTER_MAX_STRIKES - 1 &&
           (c->suspect || c->tick_count - r->struck_tick <= CLUSTER_DOUBT_TICKS + 1);
}

void queue_dispatch(cluster *c)
{
    uint32_t held_back = 0;
    for (cluster_request *r = TAILQ_FIRST(&c->queue), *next; r; r = next) {
        next = TAILQ_NEXT(r, links[DECODE]);
        if (is_quarantined(c, r))
            continue;
        if (awaits_answer(c) || held_back == MAX_HELD_BACK)
            return;
        cluster_placement placement;
        cluster_verdict verdict = cluster_place(c, r, &placement);
        if (verdict == PLACE_AWAIT_DECODE)
            return;
        if (verdict == PLACE_AWAIT_CREDIT || (held_back && placement.pair))
            held_back++;
        else
            request_ask(c, r, &placement);
    }
}

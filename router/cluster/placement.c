/* Where a request should run: first the decode worker, then whether another computes its prompt.
 *
 * Amounts of work are in the units of token_work, and become times at each worker's own speed. */
#include <math.h>

#include "base/clock.h"
#include "base/mem.h"
#include "router/cluster/state.h"

/* What joining a decode worker costs, as work, for each request that it has more than the idlest:
 * about one answer's tokens. That doubles at CROWD_DOUBLES, so that a hot prefix spreads. */
enum { CROWD_WORK = 256, CROWD_DOUBLES = 8 };

/* Streams that are not there yet, but may start while a prompt is being computed. */
#define STREAMS_TO_COME 0.25

/* The messages, wake-ups and last frame of a hand-off, which nothing hides. */
#define HANDOFF_NS 500e3

/* A link that takes this many times as long as computing on the spot is not used to spare others a
 * stall: that would ruin one request to save many a little. */
#define SLOW_LINK 2.0

/* The weight of what a prefill worker was given lately, beside the work at hand. It evens out the
 * workers, and with them their caches, while all are idle and all have the same system prompt. */
#define RECENT_WEIGHT (1.0 / 16)

/* What a worker lacks of a request. */
typedef struct {
    uint32_t token_count;
    uint64_t work;
} lack;

static bool may_split(const cluster *c, const cluster_request *r)
{
    /* Scoring a prompt takes the output head, which only a decode worker runs. */
    return c->config.split != CLUSTER_SPLIT_NEVER && r->job->token_count > 1 &&
           r->job->prompt_top_count == TOKEN_NO_LOGPROBS &&
           r->strike_count < CLUSTER_MAX_STRIKES - 1;
}

/* Scoring reads no cache. */
static uint32_t held_by(const cluster_member *m, cluster_request *r)
{
    if (r->job->prompt_top_count != TOKEN_NO_LOGPROBS)
        return 0;
    if (m->id == r->sequel.home)
        return (r->job->token_count - 1) / m->limits.page_tokens * m->limits.page_tokens;
    return prefix_match(&m->cache, m->limits.page_tokens, r->job, &r->keys);
}

/* Of all tokens but the last, which is a step like any other. */
static lack lack_of(const cluster_member *m, cluster_request *r)
{
    uint32_t held = held_by(m, r);
    uint32_t count = r->job->token_count - 1 - held;
    return (lack){count, token_work(held, count, m->costs.parity_tokens)};
}

double member_backlog_ns(const cluster_member *m)
{
    return ((double)m->load.backlog + m->promised_work) * m->load.work_ns;
}

/* The decode worker */

static uint32_t open_places(const cluster_member *m)
{
    return member_takes_work(m) ? m->limits.max_sequences - m->request_count : 0;
}

uint64_t cluster_open_places(const cluster *c)
{
    uint64_t count = 0;
    const cluster_member *m;
    TAILQ_FOREACH (m, &c->members[DECODE], link)
        count += m->refused_tokens ? 0 : open_places(m);
    return count;
}

static uint64_t longest_request(const cluster_member *m)
{
    return MIN(m->limits.max_context, member_pool_tokens(m));
}

/* A request fitted every worker when it came, but smaller ones may have joined since. If only such
 * are left, any of them is asked, and tells the client why not. */
static uint64_t room_to_look_for(const cluster *c, const cluster_request *r)
{
    uint64_t length = (uint64_t)r->job->prompt_count + r->job->max_tokens;
    const cluster_member *m;
    TAILQ_FOREACH (m, &c->members[DECODE], link)
        if (m->state == MEMBER_READY && longest_request(m) >= length)
            return length;
    return 0;
}

static bool may_ask(const cluster_member *m, const cluster_request *r, uint64_t room)
{
    return open_places(m) && longest_request(m) >= room &&
           (!m->refused_tokens || r->job->token_count < m->refused_tokens);
}

static uint64_t crowd(const cluster_member *m)
{
    return (uint64_t)m->request_count + m->foreign_count;
}

/* Speeds are left out: a worker that is handed every prompt never measures its own, and a slow one
 * shows in its crowd. */
static double decode_cost(const cluster_member *m, const cluster_request *r, lack lacking,
                          uint64_t least_crowd)
{
    const double last_resort = 1e12;
    double excess = crowd(m) - least_crowd;
    double cost = (double)m->load.backlog + m->promised_work + lacking.work +
                  excess * CROWD_WORK * (1 + excess / CROWD_DOUBLES);
    if (may_split(m->cluster, r) && !m->ready_pair_count)
        cost += m->cluster->config.split == CLUSTER_SPLIT_ALWAYS ? last_resort : lacking.work;
    uint64_t spare_pages = (uint64_t)m->load.free_pages + m->load.cached_pages;
    if (lacking.token_count / m->limits.page_tokens >= spare_pages ||
        crowd(m) >= m->limits.max_sequences)
        cost += 2 * last_resort;
    return cost;
}

/* Equals take turns. */
static bool is_better(double cost, const cluster_member *m, double least,
                      const cluster_member *best)
{
    return !best || cost < least || (cost == least && m->last_turn < best->last_turn);
}

static cluster_member *choose_decode(const cluster *c, cluster_request *r, lack *lacking)
{
    cluster_member *m, *best = NULL;
    uint64_t room = room_to_look_for(c, r), least_crowd = UINT64_MAX;
    TAILQ_FOREACH (m, &c->members[DECODE], link)
        if (may_ask(m, r, room))
            least_crowd = MIN(least_crowd, crowd(m));

    double least = INFINITY;
    TAILQ_FOREACH (m, &c->members[DECODE], link) {
        if (!may_ask(m, r, room))
            continue;
        lack its = lack_of(m, r);
        /* However crowded, since there the prompt's pages are shared and take no more memory. */
        if (m->id == r->sequel.home && held_by(m, r)) {
            *lacking = its;
            return m;
        }
        double cost = decode_cost(m, r, its, least_crowd);
        if (is_better(cost, m, least, best))
            best = m, least = cost, *lacking = its;
    }
    return best;
}

/* The prefill worker */

typedef struct {
    cluster_pair *pair;
    uint64_t work;
    uint32_t credit_tokens;
    bool has_credit;
    double link_ns; /* For the bytes alone. */
    double wait_ns; /* Until the decode worker has the KV. */
    double cost;
} offer;

/* A prompt beyond this router's share of the pool goes alone, and waits there for the rest. */
static bool has_credit(const cluster_member *m, uint32_t token_count)
{
    return m->request_count < m->limits.max_sequences &&
           (!m->owed_tokens || (uint64_t)m->owed_tokens + token_count <= m->credit_tokens);
}

/* False if the pair could never take the prompt. */
static bool make_offer(cluster_pair *pair, cluster_request *r, uint64_t size_bytes, offer *out)
{
    const cluster_member *m = pair->ends[PREFILL];
    uint32_t token_count = r->job->token_count - 1;
    if (!pair->transport || !member_takes_work(m) || m->id == r->failed_prefill)
        return false;
    uint32_t credit_tokens = roundup(token_count, m->limits.page_tokens);
    if (token_count >= m->limits.max_context ||
        credit_tokens / m->limits.page_tokens > m->limits.page_count)
        return false;

    /* Sending overlaps computing, so the slower of the two is all that shows. */
    uint64_t work = lack_of(m, r).work;
    double compute_ns = member_backlog_ns(m) + (double)work * m->load.work_ns + m->load.step_ns;
    double link_ns = (double)(pair->owed_bytes + size_bytes) * NS_PER_S / pair_bytes_per_s(pair);
    double wait_ns = MAX(compute_ns, link_ns) + HANDOFF_NS;
    *out = (offer){
        .pair = pair,
        .work = work,
        .credit_tokens = credit_tokens,
        .has_credit = has_credit(m, credit_tokens),
        .link_ns = link_ns,
        .wait_ns = wait_ns,
        .cost = wait_ns + RECENT_WEIGHT * m->recent_work * m->load.work_ns,
    };
    return true;
}

/* The best that has credit, else the best that has none, else one without a pair. */
static offer choose_prefill(const cluster_member *decode, cluster_request *r, uint64_t size_bytes)
{
    offer best = {0}, its;
    cluster_pair *pair;
    TAILQ_FOREACH (pair, &decode->pairs, links[DECODE]) {
        if (!make_offer(pair, r, size_bytes, &its) || its.has_credit < best.has_credit)
            continue;
        if (!best.pair || its.has_credit > best.has_credit ||
            is_better(its.cost, pair->ends[PREFILL], best.cost, best.pair->ends[PREFILL]))
            best = its;
    }
    return best;
}

/* Compares the time that everyone loses. On the spot, a prompt waits for those before it, shares
 * its steps with the streams, and holds each of them up for as long as it is computed. */
static bool split_pays(const cluster_member *decode, lack lacking, const offer *split)
{
    double stall_ns = (double)lacking.work * decode->load.work_ns;
    uint32_t step_count = crowd(decode) ? lacking.token_count / decode->costs.stall_rows : 0;
    double wait_ns =
        member_backlog_ns(decode) + stall_ns + (double)step_count * decode->load.step_ns;
    return split->link_ns < SLOW_LINK * wait_ns &&
           split->wait_ns < wait_ns + stall_ns * (crowd(decode) + STREAMS_TO_COME);
}

cluster_verdict cluster_place(const cluster *c, cluster_request *r, cluster_placement *out)
{
    lack lacking = {0};
    cluster_member *decode = choose_decode(c, r, &lacking);
    if (!decode)
        return PLACE_AWAIT_DECODE;
    *out = (cluster_placement){.decode = decode, .work = lacking.work};

    /* Under `always` it is for the decode worker to say that it lacks nothing. */
    bool is_auto = c->config.split == CLUSTER_SPLIT_AUTO;
    uint32_t min_tokens = is_auto ? MAX(c->config.split_min_tokens, 1) : 1;
    if (!may_split(c, r) || (is_auto && lacking.token_count < min_tokens))
        return PLACE_NOW;

    uint64_t size_bytes = (uint64_t)lacking.token_count * decode->costs.token_bytes;
    offer split = choose_prefill(decode, r, size_bytes);
    if (!split.pair || (is_auto && !split_pays(decode, lacking, &split)))
        return PLACE_NOW;
    *out = (cluster_placement){decode,     split.pair,          split.work,
                               size_bytes, split.credit_tokens, min_tokens};
    return split.has_credit ? PLACE_NOW : PLACE_AWAIT_CREDIT;
}

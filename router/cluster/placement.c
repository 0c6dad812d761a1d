/* Where a request should run, and what the decode workers can take. */
#include "base/mem.h"
#include "router/cluster/state.h"

cluster_limits cluster_get_limits(const cluster *c)
{
    cluster_limits limits = {0, UINT32_MAX, UINT32_MAX};
    const cluster_member *m;
    TAILQ_FOREACH (m, &c->members[WIRE_ROLE_DECODE], link)
        if (m->state == MEMBER_READY) {
            uint64_t pool_tokens = (uint64_t)m->limits.page_count * m->limits.page_tokens;
            limits.vocab_size = m->limits.vocab_size;
            limits.max_context = MIN(limits.max_context, m->limits.max_context);
            limits.pool_tokens = MIN(limits.pool_tokens, pool_tokens);
        }
    return limits.vocab_size ? limits : (cluster_limits){0};
}

static uint32_t open_places(const cluster_member *decode)
{
    if (decode->state != MEMBER_READY || decode->full)
        return 0;
    return decode->limits.max_sequences - decode->request_count;
}

uint64_t cluster_open_places(const cluster *c)
{
    uint64_t count = 0;
    const cluster_member *m;
    TAILQ_FOREACH (m, &c->members[WIRE_ROLE_DECODE], link)
        count += open_places(m);
    return count;
}

static cluster_member *least_busy_decode(const cluster *c)
{
    cluster_member *best = NULL, *m;
    TAILQ_FOREACH (m, &c->members[WIRE_ROLE_DECODE], link)
        if (open_places(m) && (!best || m->request_count < best->request_count))
            best = m;
    return best;
}

/* Takes the prefill worker that owes least among those that could ever take the prompt. */
static cluster_verdict choose_prefill(const cluster *c, uint32_t token_count,
                                      cluster_placement *placement)
{
    bool possible = false;
    cluster_member *m;
    TAILQ_FOREACH (m, &c->members[WIRE_ROLE_PREFILL], link) {
        const cluster_pair *pair = cluster_find_pair(m, placement->decode->id);
        if (!pair || !pair->transport || token_count >= m->limits.max_context)
            continue;
        uint32_t cost = roundup(token_count, m->limits.page_tokens);
        possible |= cost <= m->credit_tokens;
        if (cost > m->credit_tokens - m->owed_tokens || m->request_count >= m->limits.max_sequences)
            continue;
        if (!placement->prefill || m->owed_tokens < placement->prefill->owed_tokens) {
            placement->prefill = m;
            placement->transport = pair->transport;
            placement->credit_tokens = cost;
        }
    }
    return possible && !placement->prefill ? PLACE_AWAIT_CREDIT : PLACE_NOW;
}

cluster_verdict cluster_place(const cluster *c, const token_request *job, cluster_placement *out)
{
    cluster_split split = c->config.split;
    *out = (cluster_placement){
        .decode = least_busy_decode(c),
        .min_tokens = split == CLUSTER_SPLIT_ALWAYS ? 1 : MAX(c->config.split_min_tokens, 1),
    };
    if (!out->decode || out->decode->asked)
        return PLACE_AWAIT_DECODE;

    /* Scoring a prompt takes the output head, which only a decode worker runs. */
    uint32_t movable = job->token_count - 1;
    if (split == CLUSTER_SPLIT_NEVER || movable < out->min_tokens ||
        job->prompt_top_count != TOKEN_NO_LOGPROBS)
        return PLACE_NOW;
    return choose_prefill(c, movable, out);
}

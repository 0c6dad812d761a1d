#include "router/cluster/account.h"

#include <ctype.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"

/* A client may choose its request's name, so that is made one word, and no field, of the line. */
void account_open(cluster_account *a, const char *name, uint64_t arrived_ns)
{
    *a = (cluster_account){mem_printf("%s", name), arrived_ns, .since_ns = arrived_ns};
    for (char *c = a->name; *c; c++)
        if (!isgraph((unsigned char)*c) || *c == '=')
            *c = '_';
}

void account_enter(cluster_account *a, cluster_phase phase, uint64_t now_ns)
{
    a->phase_ns[a->phase] += now_ns - a->since_ns;
    a->phase = phase;
    a->since_ns = now_ns;
}

void account_begin(cluster_account *a, cluster_stats *stats, const token_request *job,
                   const wire_message *admitted, uint64_t now_ns)
{
    account_enter(a, CLUSTER_PHASE_PREFILL, now_ns);
    if (a->has_begun)
        return;
    a->has_begun = true;
    a->begun_ns = now_ns;
    a->was_split = admitted->admitted.grant.id != 0;
    a->cached_count = admitted->admitted.cached_count;
    a->uncounted_count = job->prompt_count - MIN(a->cached_count, job->prompt_count);
    stats->prompt_tokens += job->prompt_count;
    stats->cached_tokens += a->cached_count;
    stats->split_count += a->was_split;
    stats->local_count += !a->was_split;
}

void account_computed(cluster_account *a, uint64_t wait_ns, uint64_t now_ns)
{
    wait_ns = MIN(wait_ns, now_ns - a->since_ns);
    a->phase_ns[CLUSTER_PHASE_QUEUE] += wait_ns;
    a->since_ns += wait_ns;
    account_enter(a, CLUSTER_PHASE_TRANSFER, now_ns);
}

void account_received(cluster_account *a, cluster_stats *stats, uint64_t token_count)
{
    token_count = MIN(token_count, a->uncounted_count);
    stats->transferred_tokens += token_count;
    a->uncounted_count -= token_count;
}

static void count_rest_as_computed(cluster_account *a, cluster_stats *stats)
{
    stats->computed_tokens += a->uncounted_count;
    a->uncounted_count = 0;
}

static void observe_span(metrics_histogram *histogram, uint64_t from_ns, uint64_t to_ns)
{
    metrics_observe(histogram, clock_seconds(to_ns - from_ns));
}

void account_token(cluster_account *a, cluster_stats *stats, uint64_t now_ns)
{
    if (a->has_token) {
        observe_span(&stats->token_gap_seconds, a->last_token_ns, now_ns);
        history_observe(&stats->history.token_gaps, now_ns - a->last_token_ns);
    } else {
        observe_span(&stats->first_token_seconds, a->arrived_ns, now_ns);
        history_observe(&stats->history.first_tokens, now_ns - a->arrived_ns);
        a->first_token_ns = now_ns;
        count_rest_as_computed(a, stats);
    }
    stats->output_tokens++;
    a->has_token = true;
    a->last_token_ns = now_ns;
    account_enter(a, CLUSTER_PHASE_DECODE, now_ns);
}

void account_resume(cluster_account *a, cluster_stats *stats, cluster_resume_reason reason)
{
    a->resume_count++;
    stats->resume_counts[reason]++;
}

/* As in vLLM, each span runs from one first event to the next, whatever happens between. */
static void observe_life(const cluster_account *a, cluster_stats *stats, const token_request *job,
                         uint64_t now_ns)
{
    uint64_t begun_ns = a->has_begun ? a->begun_ns : now_ns;
    uint64_t first_ns = a->has_token ? a->first_token_ns : now_ns;
    uint64_t last_ns = a->has_token ? a->last_token_ns : now_ns;
    observe_span(&stats->request_seconds, a->arrived_ns, now_ns);
    observe_span(&stats->queue_seconds, a->arrived_ns, begun_ns);
    observe_span(&stats->prefill_seconds, begun_ns, first_ns);
    observe_span(&stats->decode_seconds, first_ns, last_ns);
    observe_span(&stats->inference_seconds, begun_ns, last_ns);

    uint32_t output_count = job->token_count - job->prompt_count;
    metrics_observe(&stats->mean_gap_seconds,
                    clock_seconds(last_ns - first_ns) / (MAX(output_count, 2) - 1));
    metrics_observe(&stats->prompt_lengths, job->prompt_count);
    metrics_observe(&stats->output_lengths, output_count);
    metrics_observe(&stats->max_tokens, job->max_tokens);
    if (job->sampling.choice == 0)
        metrics_observe(&stats->choice_counts, MAX(a->choice_count, 1));
}

static cluster_receipt make_receipt(const cluster_account *a, const token_request *job,
                                    token_finish finish)
{
    const char *placement = a->was_split ? "split" : a->has_begun ? "local" : "none";
    cluster_receipt r = {.placement = placement,
                         .finish = finish,
                         .prompt_count = job->prompt_count,
                         .cached_count = a->cached_count,
                         .output_count = job->token_count - job->prompt_count,
                         .resume_count = a->resume_count};
    snprintf(r.name, sizeof r.name, "%s", a->name);
    for (cluster_phase phase = 0; phase < CLUSTER_PHASE_COUNT; phase++)
        r.phase_ms[phase] = (double)a->phase_ns[phase] / NS_PER_MS;
    return r;
}

void account_close(cluster_account *a, cluster_stats *stats, const token_request *job,
                   token_finish finish, uint64_t now_ns)
{
    stats->finish_counts[finish]++;
    count_rest_as_computed(a, stats);
    observe_life(a, stats, job, now_ns);
    account_enter(a, a->phase, now_ns);
    cluster_receipt r = make_receipt(a, job, finish);
    stats->receipts[stats->receipt_count++ % CLUSTER_MAX_RECEIPTS] = r;
    log_info("request %s finish=%s placement=%s prompt=%u cached=%u output=%u resumes=%u "
             "queue_ms=%.1f prefill_ms=%.1f transfer_ms=%.1f decode_ms=%.1f",
             a->name, cluster_finish_name(finish), r.placement, r.prompt_count, r.cached_count,
             r.output_count, r.resume_count, r.phase_ms[CLUSTER_PHASE_QUEUE],
             r.phase_ms[CLUSTER_PHASE_PREFILL], r.phase_ms[CLUSTER_PHASE_TRANSFER],
             r.phase_ms[CLUSTER_PHASE_DECODE]);
    free(a->name);
}

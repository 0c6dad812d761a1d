#include "router/cluster/stats.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"

/* vLLM's bounds, so that its dashboards' quantiles read the same. */
static const double first_token_bounds[] = {.001, .005, .01, .02, .04, .06,  .08, .1,
                                            .25,  .5,   .75, 1,   2.5, 5,    7.5, 10,
                                            20,   40,   80,  160, 640, 2560, 0};
static const double token_gap_bounds[] = {.01, .025, .05, .075, .1,  .15, .2, .3, .4, .5,
                                          .75, 1,    2.5, 5,    7.5, 10,  20, 40, 80, 0};
static const double request_bounds[] = {.3, .5, .8, 1,  1.5, 2,   2.5, 5,   10,   15,   20,
                                        30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680, 0};
static const double length_bounds[] = {1,   2,   5,   10,  20,  50,  100, 200, 500, 1e3,
                                       2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6, 0};
static const double choice_bounds[] = {1, 2, 5, 10, 20, 0};
static const double step_bounds[WIRE_STEP_SIZES] = {1,   8,    16,   32,   64,   128,   256,
                                                    512, 1024, 2048, 4096, 8192, 16384, 0};

void cluster_stats_init(cluster_stats *stats)
{
    *stats = (cluster_stats){
        .first_token_seconds.bounds = first_token_bounds,
        .token_gap_seconds.bounds = token_gap_bounds,
        .request_seconds.bounds = request_bounds,
        .queue_seconds.bounds = request_bounds,
        .prefill_seconds.bounds = request_bounds,
        .decode_seconds.bounds = request_bounds,
        .inference_seconds.bounds = request_bounds,
        .mean_gap_seconds.bounds = token_gap_bounds,
        .prompt_lengths.bounds = length_bounds,
        .output_lengths.bounds = length_bounds,
        .max_tokens.bounds = length_bounds,
        .choice_counts.bounds = choice_bounds,
        .step_tokens.bounds = step_bounds,
    };
    cluster_stats_transport(stats, "tcp"); /* So that its counters start at zero. */
}

static void add_drafts(cluster_draft_stats *sums, const token_drafts *drafts)
{
    sums->draft_count += drafts->draft_count;
    sums->token_count += drafts->token_count;
    sums->position_count = MAX(sums->position_count, drafts->position_count);
    for (uint32_t i = 0; i < drafts->position_count; i++) {
        sums->accepted_counts[i] += drafts->accepted_counts[i];
        sums->accepted_count += drafts->accepted_counts[i];
    }
}

void cluster_stats_steps(cluster_stats *stats, const wire_steps *steps)
{
    for (size_t i = 0; i < WIRE_STEP_SIZES; i++)
        stats->step_tokens.counts[i] += steps->counts[i];
    stats->step_tokens.sum += steps->token_count;
    add_drafts(&stats->drafts, &steps->drafts);
}

void cluster_stats_read(cluster_stats *stats, uint64_t now_ns)
{
    uint64_t totals[HISTORY_TOTAL_COUNT] = {
        [HISTORY_SPAN_US] = now_ns / 1000,
        [HISTORY_PROMPT_TOKENS] = stats->prompt_tokens,
        [HISTORY_CACHED_TOKENS] = stats->cached_tokens,
        [HISTORY_OUTPUT_TOKENS] = stats->output_tokens,
        [HISTORY_REQUESTS] = stats->local_count + stats->split_count,
        [HISTORY_SPLIT_REQUESTS] = stats->split_count,
    };
    for (uint32_t i = 0; i < stats->transport_count; i++)
        totals[HISTORY_KV_BYTES] += stats->transports[i].size_bytes;
    history_read(&stats->history, totals);
}

cluster_transport_stats *cluster_stats_transport(cluster_stats *stats, const char *name)
{
    cluster_transport_stats *row = stats->transports;
    for (; row < stats->transports + stats->transport_count; row++)
        if (strncmp(row->name, name, sizeof row->name - 1) == 0)
            return row;
    if (stats->transport_count == CLUSTER_MAX_TRANSPORTS)
        return row - 1;
    stats->transport_count++;
    snprintf(row->name, sizeof row->name, "%s", name);
    row->seconds.bounds = first_token_bounds;
    return row;
}

const char *cluster_fault_name(wire_fault fault)
{
    static const char *const names[WIRE_FAULT_COUNT] = {
        [WIRE_FAULT_NONE] = "none",       [WIRE_FAULT_REFUSED] = "refused",
        [WIRE_FAULT_LOST] = "lost",       [WIRE_FAULT_CORRUPT] = "corrupt",
        [WIRE_FAULT_TIMEOUT] = "timeout",
    };
    return names[fault];
}

const char *cluster_finish_name(token_finish finish)
{
    static const char *const names[TOKEN_FINISH_COUNT] = {
        [TOKEN_FINISH_NONE] = "none",     [TOKEN_FINISH_STOP] = "stop",
        [TOKEN_FINISH_LENGTH] = "length", [TOKEN_FINISH_ABORT] = "abort",
        [TOKEN_FINISH_ERROR] = "error",
    };
    return names[finish];
}

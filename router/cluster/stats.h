/* stats.h: what the router counts. A request counts once, however often it is split or resumed. */
#ifndef ROUTER_CLUSTER_STATS_H
#define ROUTER_CLUSTER_STATS_H

#include "base/metrics.h"
#include "router/cluster/history.h"
#include "wire/message.h"

enum { CLUSTER_MAX_TRANSPORTS = 16, CLUSTER_MAX_RECEIPTS = 20 };

typedef enum {
    CLUSTER_RESUME_PREEMPTED,
    CLUSTER_RESUME_LOST,
    CLUSTER_RESUME_DRAINED,
    CLUSTER_RESUME_PREFILL_LOST,
    CLUSTER_RESUME_COUNT,
} cluster_resume_reason;

typedef enum {
    CLUSTER_PHASE_QUEUE, /* The router's, or a prefill worker's. */
    CLUSTER_PHASE_PREFILL,
    CLUSTER_PHASE_TRANSFER, /* What is left of it when the prompt has been computed. */
    CLUSTER_PHASE_DECODE,
    CLUSTER_PHASE_COUNT,
} cluster_phase;

typedef struct {
    char name[32];
    uint64_t size_bytes, frame_count;
    metrics_histogram seconds;
} cluster_transport_stats;

/* Sums of token_drafts. */
typedef struct {
    uint64_t draft_count, token_count, accepted_count;
    uint32_t position_count; /* The most of any worker. */
    uint64_t accepted_counts[TOKEN_MAX_DRAFT];
} cluster_draft_stats;

/* What is kept of a request that has ended: its line in the log, and none of its text. */
typedef struct {
    char name[64];
    const char *placement;
    token_finish finish;
    uint32_t prompt_count, cached_count, output_count, resume_count;
    double phase_ms[CLUSTER_PHASE_COUNT];
} cluster_receipt;

typedef struct {
    uint64_t local_count, split_count;
    uint64_t prompt_tokens, cached_tokens, output_tokens;
    uint64_t computed_tokens, transferred_tokens; /* With the cached ones, those of the prompts. */
    uint64_t finish_counts[TOKEN_FINISH_COUNT];
    uint64_t fault_counts[WIRE_FAULT_COUNT];
    uint64_t resume_counts[CLUSTER_RESUME_COUNT];
    uint64_t overload_count, no_worker_count; /* Of requests that were turned away. */
    metrics_histogram first_token_seconds, token_gap_seconds, request_seconds;
    /* Of requests that have ended. */
    metrics_histogram queue_seconds, prefill_seconds, decode_seconds, inference_seconds;
    metrics_histogram mean_gap_seconds, prompt_lengths, output_lengths, max_tokens, choice_counts;
    metrics_histogram step_tokens;
    cluster_draft_stats drafts;
    cluster_transport_stats transports[CLUSTER_MAX_TRANSPORTS];
    uint32_t transport_count;
    cluster_history history;
    cluster_receipt receipts[CLUSTER_MAX_RECEIPTS]; /* A ring. */
    uint64_t receipt_count;                         /* Since the start. */
} cluster_stats;

void cluster_stats_init(cluster_stats *stats);

void cluster_stats_steps(cluster_stats *stats, const wire_steps *steps);

/* Gives the history its next reading. */
void cluster_stats_read(cluster_stats *stats, uint64_t now_ns);

/* Finds or adds a transport. Names past the table's end share its last row. */
cluster_transport_stats *cluster_stats_transport(cluster_stats *stats, const char *name);

const char *cluster_fault_name(wire_fault fault);
const char *cluster_finish_name(token_finish finish);

#endif

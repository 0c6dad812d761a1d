/* account.h: one request's part in what the router counts, and where its time went. */
#ifndef ROUTER_CLUSTER_ACCOUNT_H
#define ROUTER_CLUSTER_ACCOUNT_H

#include "router/cluster/stats.h"

typedef struct {
    char *name;
    uint64_t arrived_ns, begun_ns, first_token_ns, last_token_ns;
    cluster_phase phase;
    uint64_t since_ns, phase_ns[CLUSTER_PHASE_COUNT];
    bool has_begun, has_token;
    bool was_split; /* When it was first admitted, as is the next. */
    uint32_t cached_count;
    uint32_t uncounted_count; /* Of prompt tokens whose source is not known yet. */
    uint32_t choice_count;    /* The `n` that it is one of. */
    uint32_t resume_count;
} cluster_account;

void account_open(cluster_account *a, const char *name, uint64_t arrived_ns);
void account_enter(cluster_account *a, cluster_phase phase, uint64_t now_ns);
void account_begin(cluster_account *a, cluster_stats *stats, const token_request *job,
                   const wire_message *admitted, uint64_t now_ns);
void account_computed(cluster_account *a, uint64_t wait_ns, uint64_t now_ns);
void account_received(cluster_account *a, cluster_stats *stats, uint64_t token_count);
void account_token(cluster_account *a, cluster_stats *stats, uint64_t now_ns);
void account_resume(cluster_account *a, cluster_stats *stats, cluster_resume_reason reason);

/* Logs the request's line, and keeps its receipt. */
void account_close(cluster_account *a, cluster_stats *stats, const token_request *job,
                   token_finish finish, uint64_t now_ns);

#endif

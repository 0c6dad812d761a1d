/* state.h: what the files of this folder share. */
#ifndef ROUTER_CLUSTER_STATE_H
#define ROUTER_CLUSTER_STATE_H

#include <sys/queue.h>

#include "router/cluster/members.h"
#include "router/cluster/stats.h"

TAILQ_HEAD(cluster_requests, cluster_request);

typedef enum {
    MEMBER_UNKNOWN, /* Before its hello; and once it is refused, or replaced by a newer link. */
    MEMBER_LOADING,
    MEMBER_READY,
} cluster_member_state;

/* Kept by its prefill worker, from when both workers are ready until either goes. */
typedef struct cluster_pair {
    TAILQ_ENTRY(cluster_pair) link;
    cluster_member *decode;
    cluster_transport_stats *transport; /* NULL unless the pair is ready. */
    uint64_t bytes_per_s;
    char via[128];
    bool in_gpu[WIRE_ROLE_COUNT]; /* Where each end's ring is. */
} cluster_pair;

struct cluster_member {
    TAILQ_ENTRY(cluster_member) link; /* Among those of its role, unless it is unknown. */
    cluster *cluster;
    void (*send)(void *link, const wire_message *message);
    void *peer;

    cluster_member_state state;
    wire_role role;
    uint64_t id;
    uint32_t pid;
    char *identity;
    wire_limits limits;
    wire_load load;
    struct cluster_requests requests; /* This router's, through the entry for its role. */
    uint32_t request_count;

    /* A decode worker is asked to admit one request at a time, so that a large one that is
     * refused is not overtaken for ever by smaller ones. */
    char *kv_address;
    cluster_request *asked;
    bool full; /* It refused, and its load has not fallen since. */

    /* A prefill worker. */
    TAILQ_HEAD(, cluster_pair) pairs;
    uint32_t credit_tokens, owed_tokens;
};

struct cluster_request {
    uint64_t id; /* Grows with arrival; its low bits are its slot. */
    uint32_t attempt;
    token_request *job; /* The prompt, and the output so far. */
    cluster_listener *listener;
    void *user;

    /* With no decode worker it is in the queue, through that role's entry. It has a prefill
     * worker from when credit is set aside until that worker's part is over. */
    cluster_member *at[WIRE_ROLE_COUNT];
    TAILQ_ENTRY(cluster_request) links[WIRE_ROLE_COUNT];
    uint32_t credit_tokens;
    bool granted; /* The prefill worker has been told. */
    cluster_transport_stats *transport;

    bool placed; /* It has been admitted at least once. */
    uint32_t cached_count, scored_count;
    uint64_t arrived_ns, last_token_ns;
};

struct cluster {
    cluster_config config;
    TAILQ_HEAD(, cluster_member) members[WIRE_ROLE_COUNT];
    bool assembled; /* It has once had all that config.expected asks for. */

    struct cluster_requests queue; /* In order of id. */
    uint32_t queued_count;
    cluster_request **slots;
    uint32_t *free_slots;
    uint32_t slot_count, free_slot_count;
    uint64_t arrival_count;

    cluster_stats stats;
};

/* members.c */

const char *cluster_ring_place(const cluster_pair *pair, wire_role role); /* "host" or "gpu". */
cluster_pair *cluster_find_pair(const cluster_member *prefill, uint64_t decode);

/* placement.c */

typedef struct {
    cluster_member *decode;
    cluster_member *prefill; /* NULL: the decode worker computes the prompt itself. */
    cluster_transport_stats *transport;
    uint32_t credit_tokens;
    uint32_t min_tokens; /* Fewer uncached tokens than this are not worth a hand-off. */
} cluster_placement;

typedef enum { PLACE_NOW, PLACE_AWAIT_CREDIT, PLACE_AWAIT_DECODE } cluster_verdict;

cluster_verdict cluster_place(const cluster *c, const token_request *job, cluster_placement *out);

/* How many more requests the decode workers may take now, if their pages last. */
uint64_t cluster_open_places(const cluster *c);

/* requests.c */

/* Offers queued requests to workers. Calls no listener. */
void cluster_dispatch(cluster *c);

/* Takes a worker's message about a request. */
void cluster_advance(cluster_member *from, const wire_message *message, uint64_t now_ns);

/* Takes every request off a member that is no longer among the cluster's. */
void cluster_evacuate(cluster_member *member, uint64_t now_ns);

#endif

/* state.h: what the files of this folder share. */
#ifndef ROUTER_CLUSTER_STATE_H
#define ROUTER_CLUSTER_STATE_H

#include <sys/queue.h>

#include "router/cluster/account.h"
#include "router/cluster/members.h"
#include "router/cluster/prefixes.h"
#include "worker/handoff.h"

#define PREFILL WIRE_ROLE_PREFILL
#define DECODE WIRE_ROLE_DECODE

/* A request fails when so many workers have died under it with no new token between. */
enum { CLUSTER_MAX_STRIKES = 3 };

/* A worker that has been silent for longer gets no new work. */
enum { CLUSTER_DOUBT_TICKS = 3 * WIRE_BEAT_MS / CLUSTER_TICK_MS };

TAILQ_HEAD(cluster_requests, cluster_request);

typedef enum {
    MEMBER_LOADING,
    MEMBER_READY,
    MEMBER_DRAINING,
    MEMBER_OUTSIDE, /* Before its hello; and once it is refused, dropped or replaced. */
} cluster_member_state;

/* From when both workers are ready until either goes. Arrays are indexed by role. */
typedef struct cluster_pair {
    cluster_member *ends[WIRE_ROLE_COUNT];
    TAILQ_ENTRY(cluster_pair) links[WIRE_ROLE_COUNT];
    cluster_transport_stats *transport; /* NULL unless the pair is ready. */
    uint64_t bytes_per_s;               /* Of its proof. */
    double measured_bytes_per_s;        /* Of its hand-offs... */
    uint64_t measured_ns;               /* ...when the last of them showed it. */
    uint64_t owed_bytes;                /* Of this router's hand-offs that are under way. */
    bool in_gpu[WIRE_ROLE_COUNT];       /* Where each end's ring is. */
    char *via;
} cluster_pair;

struct cluster_member {
    TAILQ_ENTRY(cluster_member) link; /* Among those of its role, unless it is outside. */
    cluster *cluster;
    const cluster_link_ops *ops;
    void *peer;

    cluster_member_state state;
    wire_role role;
    uint64_t id;
    uint32_t pid, loaded_percent;
    uint32_t silent_ticks;
    wire_limits limits;
    wire_costs costs;
    wire_load load;
    wire_rank *ranks; /* These four are zeros until it is ready. */
    uint32_t rank_count, stage_count;
    bool expert_parallel;
    prefix_set cache;
    TAILQ_HEAD(, cluster_pair) pairs;
    uint32_t ready_pair_count;

    struct cluster_requests requests; /* This router's, through the entry for its role. */
    uint32_t request_count;
    uint64_t promised_work; /* Of those among them that its load cannot show yet. */
    uint64_t last_turn;     /* When it last got one, in the cluster's turns. */

    /* A decode worker. */
    char *kv_address;
    uint32_t asked_count;    /* Requests that it has yet to admit or refuse. */
    uint32_t foreign_count;  /* Requests that it runs for other routers. */
    uint32_t refused_tokens; /* The shortest request that it has refused at this load, or 0. */

    /* A prefill worker. */
    uint32_t credit_tokens, owed_tokens;
    double recent_work; /* What this router has given it, fading over a minute or so. */
    double busy_share;  /* Of the last seconds. */
};

typedef struct {
    cluster_member *decode;
    cluster_pair *pair;     /* NULL: the decode worker computes the prompt itself. */
    uint64_t work;          /* For whichever worker computes it. */
    uint64_t size_bytes;    /* For the pair. */
    uint32_t credit_tokens; /* On the prefill worker. */
    uint32_t min_tokens;    /* Fewer uncached tokens than this are not worth a hand-off. */
} cluster_placement;

struct cluster_request {
    uint64_t id; /* Grows with arrival; its low bits are its slot. */
    uint32_t attempt;
    token_request *job; /* The prompt, and the output so far. */
    prefix_chain *keys;
    cluster_listener *listener;
    void *user;
    cluster_sequel sequel; /* Its home is forgotten once it has been admitted. */

    /* With no decode worker it is in the queue, through that role's entry. It has a prefill
     * worker from when one is chosen until the decode worker says how the hand-off ended. */
    cluster_member *at[WIRE_ROLE_COUNT];
    TAILQ_ENTRY(cluster_request) links[WIRE_ROLE_COUNT];
    cluster_placement placement;
    cluster_transport_stats *transport; /* Of this attempt's hand-off. */
    bool is_asked;                      /* The decode worker has yet to admit it. */
    bool is_granted;                    /* The prefill worker is at work on it. */

    bool was_refused;       /* For want of room, and not admitted since. */
    bool is_on_trust;       /* It came while there was no decode worker, and none has come since. */
    uint64_t passed_tokens; /* Of later requests that have gone ahead of it in the queue. */
    uint32_t strike_count;  /* Workers that have died under it since its last token. */
    uint64_t struck_tick;   /* When the last of them did. */
    uint64_t failed_prefill; /* The worker that lost its hand-off since then, or 0. */
    uint32_t scored_count;

    cluster_account account;
};

struct cluster {
    cluster_config config;
    uint64_t now_ns; /* As of the last call from outside. */
    uint64_t tick_count;

    TAILQ_HEAD(, cluster_member) members[WIRE_ROLE_COUNT];
    uint32_t member_counts[WIRE_ROLE_COUNT][MEMBER_OUTSIDE];
    uint64_t ready_pair_count;
    char *identity;        /* Of the workers that are here, or that were here last. */
    handoff_extent extent; /* Of their KV. */
    cluster_limits limits; /* Of the ready decode workers, or of the last that were. */
    bool is_assembled;     /* It has once had all that config.expected asks for. */
    uint64_t vacated_ns;   /* When a decode worker last went... */
    bool was_drained;      /* ...and whether it went in order. */

    struct cluster_requests queue;
    uint32_t queued_count;
    cluster_request *insisting; /* Was refused, and is being asked for again. */
    cluster_request *suspect;   /* Is one strike from failing, and is on a worker. */
    uint64_t turn_count;

    cluster_request **slots;
    uint32_t *free_slots;
    uint32_t slot_count, free_slot_count;
    uint64_t arrival_count;

    cluster_stats stats;
    struct {
        uint64_t at_ns, prompt_tokens, output_tokens;
    } logged; /* As of the last summary. */
};

/* cluster.c: the cluster as a whole */

/* Follows any change in its members' or pairs' states. */
void cluster_recount(cluster *c);

/* Whether a decode worker is ready, or is expected soon enough to take requests for it. */
bool cluster_is_open(const cluster *c);

/* The decode workers together. */
typedef struct {
    uint64_t running, page_count, pool_tokens;
    uint32_t page_tokens; /* Of the last to join. */
    double held_share;
} cluster_usage;

cluster_usage cluster_get_usage(const cluster *c);

/* members.c */

void member_send(const cluster_member *m, const wire_message *message);
const char *member_state_name(cluster_member_state state);

uint64_t member_pool_tokens(const cluster_member *m);

/* Ready, and heard from lately. */
bool member_takes_work(const cluster_member *m);

/* Lets a draining worker go, if it has nothing more of ours. */
void member_release_if_idle(const cluster_member *m);

/* May put the member outside. */
void member_tick(cluster_member *m);

/* pairs.c */

void pairs_add(cluster_member *newcomer);
void pairs_remove(cluster_member *gone);
void pairs_on_paired(cluster_member *prefill, const wire_message *message);
const char *pair_ring_place(const cluster_pair *pair, wire_role role); /* "host" or "gpu". */

/* Learns from a hand-off that went on for tail_ns after its prompt was computed. */
void pair_measure(cluster_pair *pair, const wire_message *received, uint64_t tail_ns);
double pair_bytes_per_s(const cluster_pair *pair); /* What to expect of the next; 0 unless ready. */

/* placement.c */

typedef enum { PLACE_NOW, PLACE_AWAIT_CREDIT, PLACE_AWAIT_DECODE } cluster_verdict;

cluster_verdict cluster_place(const cluster *c, cluster_request *r, cluster_placement *out);

/* How many more requests the decode workers may take now, if their pages last. */
uint64_t cluster_open_places(const cluster *c);

/* How long the prompts that a worker has, or is about to get, will take it. */
double member_backlog_ns(const cluster_member *m);

/* queue.c */

void queue_add(cluster *c, cluster_request *r);
void queue_return(cluster *c, cluster_request *r);
void queue_remove(cluster *c, cluster_request *r);

/* Offers queued requests to workers. Calls no listener. */
void queue_dispatch(cluster *c);

/* requests.c */

void request_tell(const cluster_request *r, wire_role role, wire_message message);
void request_attach(cluster_request *r, cluster_member *m);
void request_detach(cluster_request *r, wire_role role);

/* Sends a queued request to its decode worker. */
void request_ask(cluster *c, cluster_request *r, const cluster_placement *placement);

/* Holds a worker's death against it. */
void request_strike(const cluster *c, cluster_request *r);

/* Returns a request that has begun to the queue. Its decode worker is not told. */
void request_resume(cluster *c, cluster_request *r, cluster_resume_reason reason);

/* Takes a worker's message about a request. */
void requests_on_message(cluster_member *from, const wire_message *message);

/* Takes every request off a member that is now outside. */
void requests_evacuate(cluster_member *gone, bool was_draining);

/* Ends with a transient error every request, or every one that `which` is true of. */
void requests_fail(cluster *c, bool (*which)(const cluster_request *r), const char *error);

/* handoffs.c: a request's time on a prefill worker */

void handoff_reserve(cluster_request *r);
void handoff_begin(cluster *c, cluster_request *r, wire_grant grant);
void handoff_on_message(cluster *c, cluster_request *r, const wire_message *message);
void handoff_on_prefill_lost(cluster *c, cluster_request *r, bool was_draining);

/* Takes the request off its prefill worker, if it has one, and stops the work there. */
void handoff_end(cluster_request *r);

#endif

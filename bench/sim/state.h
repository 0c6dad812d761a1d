/* state.h: what the world's own files share, with each other and with an examiner.
 *
 * Processes, connections and clients are never freed before the world is, so an event may always
 * follow its pointer, and find out there that it comes too late. */
#ifndef BENCH_SIM_STATE_H
#define BENCH_SIM_STATE_H

#include <sys/queue.h>

#include "base/mem.h"
#include "bench/sim/world.h"
#include "decode/decoder.h"
#include "prefill/prefiller.h"
#include "router/cluster/members.h"
#include "worker/report.h"

typedef struct sim_end sim_end;
typedef struct sim_link sim_link;
typedef struct sim_pair sim_pair;
typedef struct sim_worker sim_worker;

/* One life of a router or a worker. */
typedef struct {
    sim_world *world;
    uint32_t place;
    uint32_t serial; /* From 1, over all processes. A worker's id, and its pid. */
    const char *kind;
    bool is_dead;
    uint64_t continues_ns; /* It is stopped until then. */
    LIST_HEAD(, sim_end) ends;
} sim_process;

typedef struct {
    void (*opened)(sim_end *end); /* Only at the end that was dialled. */
    void (*received)(sim_end *end, void *bytes, size_t size);
    void (*lost)(sim_end *end);
    bool minds_stops; /* It gives up on a peer that is stopped, unaided by the product. */
} sim_end_ops;

/* One end of a connection. What is sent arrives in order until the connection is lost. */
struct sim_end {
    LIST_ENTRY(sim_end) link; /* In its process, while it is open. */
    sim_process *process;
    sim_end *peer;
    const sim_end_ops *ops;
    void *user;
    bool is_open, is_known, is_severed; /* Known: its owner has heard of it. */
    uint64_t due_ns;                    /* Nothing more can arrive here sooner. */
};

typedef struct {
    sim_process process; /* First. */
    cluster *cluster;
    LIST_HEAD(, sim_link) links; /* Those that are members. */
    TAILQ_HEAD(, sim_client) clients;
    uint32_t client_count;
    bool is_draining, is_abandoning;
    uint32_t decode_count;  /* Members that are ready to decode, and not draining... */
    uint64_t decodeless_ns; /* ...and when the last of them went. */
} sim_router;

/* A control link. */
struct sim_link {
    sim_end at_router, at_worker;
    sim_router *router;
    sim_worker *worker;
    bool has_released; /* As the worker knows it. */

    /* As the router knows it. */
    LIST_ENTRY(sim_link) link;
    cluster_member *member;
    bool is_ready, is_draining, is_gone;
    uint32_t silent_ticks;
};

/* One connection of a pair. */
typedef struct {
    sim_end at_sender, at_receiver;
    sim_pair *pair;
    uint32_t slot_count, free_slots;
    uint64_t bytes_per_s, idle_ns; /* When the wire has sent what it has. */
} sim_route;

struct sim_pair {
    sim_worker *prefill, *decode;
    uint32_t routers; /* One bit for each that wants it. */
    bool is_dialling;
    uint64_t redial_ns;
    sim_route *outlet, *inlet; /* As each end has it; NULL while it is not ready there. */
};

/* What a route carries. A credit is an empty packet the other way. */
typedef struct {
    bool is_note;
    kvx_note note;
    kvx_label label;
    uint64_t rows[]; /* With contents: one for each token of the label. */
} sim_record;

/* A frame that waits to be packed or unpacked. */
typedef struct sim_move {
    STAILQ_ENTRY(sim_move) link;
    compute_kv_span span;
    void *job;
    sim_route *route; /* Whose slot it has; NULL for the second copy of a repeated frame. */
    sim_record *record;
} sim_move;

typedef struct {
    void (*start)(sim_worker *w);
    void (*stop)(sim_worker *w);
    void (*received)(sim_worker *w, uint32_t router, const wire_message *message);
    void (*router_lost)(sim_worker *w, uint32_t router);
    void (*event)(sim_worker *w, const engine_event *event);
    void (*moved)(sim_worker *w, const sim_move *move);
    /* These may be NULL. */
    void (*stored)(sim_worker *w, uint32_t layer_count);
    uint64_t (*waiting_work)(void *w, uint32_t parity_tokens);
} sim_role;

typedef struct {
    const engine_step *step;
    uint64_t touch_ns; /* For the pages that it is the first to write. */
    /* In a pipeline */
    uint64_t passed_ns, ended_ns; /* When it leaves the first stage, and the last. */
    worker_lap lap;
} sim_flight;

typedef struct {
    uint64_t *kv;                         /* [page][layer][token]; NULL without contents. */
    bool *is_touched;                     /* For each page; NULL if that costs nothing. */
    sim_flight flights[ENGINE_MAX_STEPS]; /* Under way, the oldest first. */
    uint32_t step_count;
    uint32_t stored_count;          /* Layers of the oldest. */
    uint64_t step_ns;               /* Of the oldest. */
    uint64_t started_ns, stored_ns; /* When that started, and will have stored its next layers. */
    uint32_t core_count;            /* That step_ns was worked out for. */
    uint64_t free_ns[COMPUTE_MAX_STAGES]; /* When each stage of a pipeline will be idle. */
    uint32_t *drawn;                      /* By each sample of the step before it. */
    bool is_hungry, is_stalled;
    STAILQ_HEAD(, sim_move) moves;
    uint64_t moved_ns; /* When the last of them will be done. */
} sim_device;

typedef struct {
    sim_worker *worker;
    uint32_t router;
    uint64_t redial_ns;
    sim_link *link; /* NULL while it is down. */
} sim_dialler;

typedef struct sim_guide sim_guide;

struct sim_worker {
    sim_process process; /* First. */
    const sim_seat *seat;
    const sim_role *role;
    sim_dialler diallers[SIM_MAX_ROUTERS];
    bool is_draining, is_woken;

    /* Once it has loaded. */
    engine *engine;
    worker_report *report;
    sim_device device;
    prefiller *prefiller;
    sim_pair **pairs; /* By the decode worker's id; any may be NULL. */
    uint32_t pair_limit;
    decoder *decoder;
    LIST_HEAD(, sim_guide) guides;
    bool is_ticking;
};

struct sim_client {
    TAILQ_ENTRY(sim_client) link; /* Among its router's. */
    sim_world *world;
    token_request *request; /* With the output that it has had. NULL once it has ended. */
    sim_habits habits;
    sim_outcome outcome;
    uint32_t scored_count;
    sim_router *router; /* NULL unless one has taken it. */
    cluster_request *handle;
    uint64_t taken_ns;

    /* What the examiner has seen. */
    uint64_t id;
    uint32_t attempt;
    sim_link *at[WIRE_ROLE_COUNT];
    uint32_t strike_count;
};

typedef struct {
    uint64_t due_ns, order;
    sim_process *process;
    sim_handler *handler;
    void *user, *load;
} sim_event;

/* What lasts at a place from one process to the next. */
typedef struct {
    sim_process *process; /* The latest, which may be dead. */
    uint64_t prompt_rows;
} sim_place;

struct sim_world {
    sim_config config;
    dice dice;
    arena memory;

    uint64_t now_ns, event_total;
    sim_event *events; /* A binary heap. */
    size_t event_count, event_capacity;
    const sim_process *running; /* Whose event it is, if anyone's. */

    sim_place *places;
    buffer processes;    /* Pointers, by serial - 1. */
    buffer clients;      /* Pointers, by sampling seed. */
    uint32_t open_count; /* Clients that have not ended. */

    bool is_disturbed; /* There has been a fault. */
    uint64_t cut_places, heals_ns;
    uint32_t spoil_odds;
    uint64_t spoils_until_ns;

    buffer encoded;
    sim_tally tally;
    uint64_t digest;
};

/* Watches a world from within. */
struct sim_examiner {
    void (*began)(const sim_world *world); /* NULL once it has ended. */
    void (*delivered)(const sim_process *from, const wire_message *message);

    /* At a router */
    void (*said)(sim_link *link, const wire_message *message);
    void (*heard)(sim_link *link, const wire_message *message); /* Before the router does. */
    void (*dropped)(sim_link *link);
    void (*lost)(sim_link *link);
    void (*ticked)(sim_router *r);

    /* At a client */
    void (*cancelled)(const sim_client *c); /* After the router has had it. */
    void (*refused)(const sim_router *r, status refusal);
    sim_happening (*failed)(const sim_client *c, const cluster_output *output);

    /* In place of a decode worker's guides */
    void (*offer_guides)(decoder_actions *actions);
    void (*drew)(sim_worker *w, const engine_step *step);
};

#define SIM_EXAMINE(world, hook, ...)                                                              \
    ((world)->config.examiner ? (world)->config.examiner->hook(__VA_ARGS__) : (void)0)

static inline uint32_t sim_place_count(const sim_world *world)
{
    return world->config.seat_count + world->config.router_count;
}

static inline sim_worker *sim_worker_at(const sim_world *world, uint32_t seat)
{
    return (sim_worker *)world->places[seat].process;
}

static inline sim_router *sim_router_at(const sim_world *world, uint32_t index)
{
    return (sim_router *)world->places[world->config.seat_count + index].process;
}

static inline void sim_count(sim_world *world, sim_happening happening)
{
    world->tally.counts[happening]++;
}

/* events.c */

/* The event is dropped if its process is dead by then, and waits while that is stopped. */
void sim_schedule(sim_process *p, uint64_t delay_ns, sim_handler *handler, void *user, void *load);
void sim_free_events(sim_world *world);

/* world.c */

/* Takes the place. The process is the start of a zeroed struct of that size. */
void *sim_process_create(sim_world *world, uint32_t place, const char *kind, size_t size);
sim_process *sim_process_find(const sim_world *world, uint64_t serial);

/* Closes its connections, and has its place filled again. */
void sim_process_end(sim_process *p);
void sim_end_workers(sim_world *world);

void sim_note_fault(sim_world *world, sim_happening fault, const sim_process *victim);

/* `check` is the first words of the report, by which a test knows it. */
_Noreturn void sim_fail(const sim_world *world, const char *check, const char *format, ...)
    PRINTF_LIKE(3);

/* net.c */

bool sim_can_reach(const sim_process *from, const sim_process *to);
uint64_t sim_next_redial_ns(uint64_t last_ns); /* 0 before the first. */

/* Both ends have their ops and user already. */
void sim_connect(sim_process *from, sim_end *near, sim_process *to, sim_end *far);

/* Copies the bytes, which leave after wait_ns. Nothing is sent from a closed end. */
void sim_send(sim_end *end, const void *bytes, size_t size, uint64_t wait_ns);
void sim_send_message(sim_end *end, const wire_message *message);
void sim_read_message(sim_end *end, const void *bytes, size_t size,
                      void (*handler)(sim_link *link, const wire_message *message));

/* The peer learns of it after all that was sent. sim_lose tells this end's owner too, later. */
void sim_hang_up(sim_end *end);
void sim_lose(sim_end *end, uint64_t delay_ns);

/* router.c */

extern const sim_end_ops sim_router_end_ops;
void sim_router_start(sim_world *world, uint32_t place);
void sim_router_hear(sim_link *link, const wire_message *message);
void sim_router_drain(sim_router *r);
void sim_router_exit(sim_router *r);

/* worker.c */

void sim_worker_start(sim_world *world, uint32_t seat);
void sim_worker_drain(sim_worker *w);
void sim_worker_exit(sim_worker *w);
void sim_worker_send(void *w, uint32_t router, const wire_message *message);
void sim_worker_wake(sim_worker *w);
void sim_worker_on_finished(sim_worker *w, const engine_step *step, worker_lap lap);

/* device.c */

void sim_device_open(sim_worker *w);
void sim_device_close(sim_worker *w); /* Cuts its steps and moves short. */
void sim_device_submit(sim_worker *w, const engine_step *step);
uint64_t *sim_device_cell(const sim_worker *w, const uint32_t *pages, uint32_t layer,
                          uint32_t position);

/* Takes the record, which is from malloc. Moves are done in order, each by the role's `moved`. */
void sim_device_move(sim_worker *w, const sim_move *move);

/* pipeline.c */

/* Works out the way of a step that has just been submitted. */
void sim_pipeline_enter(sim_worker *w, sim_flight *flight);
bool sim_pipeline_is_hungry(const sim_worker *w);

/* prefill.c and decode.c */

extern const sim_role sim_prefill_role, sim_decode_role;
extern const sim_end_ops sim_receiver_end_ops;

static inline size_t sim_record_size(const sim_world *world, uint32_t token_count)
{
    return sizeof(sim_record) + (world->config.has_contents ? token_count * sizeof(uint64_t) : 0);
}

/* client.c */

sim_client *sim_client_find(const sim_world *world, uint64_t seed);
void sim_client_orphan(sim_client *c); /* Its router is dying. */

#endif

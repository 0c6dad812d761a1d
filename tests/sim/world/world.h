/* world.h: a whole cluster in one thread, on a simulated clock.
 *
 * The state machines are the product's: cluster, prefiller, decoder, engine and worker_report, and
 * their messages go through the real codec. What the daemons wrap round them is stood in for:
 * processes, connections, rings and the device. Nothing happens but by the seed, so a run repeats.
 *
 * The caller brings the costs, in the config, and the workload and faults, as events. The world
 * checks as it runs, and the first check that fails ends the program. */
#ifndef TESTS_SIM_WORLD_WORLD_H
#define TESTS_SIM_WORLD_WORLD_H

#include "base/clock.h"
#include "engine/engine.h"
#include "router/cluster/cluster.h"
#include "tests/sim/world/tally.h"
#include "tests/support/dice.h"

typedef struct sim_world sim_world;
typedef struct sim_client sim_client;

enum { SIM_MAX_ROUTERS = 4 };

/* The place of one worker. When that dies, another like it is started there. */
typedef struct {
    wire_role role;
    engine_config engine;
    uint64_t load_ns;
    uint64_t bytes_per_s; /* A pair has the lesser of its two ends', as with the next. */
    uint32_t slot_count;
} sim_seat;

typedef struct {
    uint64_t (*step_ns)(const void *user, uint32_t seat, const compute_batch *batch);
    const void *user;
    uint32_t parity_tokens; /* This and the guesses are as in worker/report.h. */
    uint64_t guess_step_ns, guess_work_ns;
    uint64_t latency_ns,
        jitter_ns;    /* One way, on any connection: the first, and up to the second. */
    uint64_t move_ns; /* To pack or unpack a frame, at most. */
    uint32_t
        byte_scale; /* A frame's byte stands for so many, so that a big model needs few frames. */
} sim_costs;

typedef struct {
    uint64_t seed;
    bool is_traced; /* Prints every message and fault, and the product's log. Otherwise nothing. */
    uint32_t router_count;
    cluster_config cluster;
    uint32_t seat_count;
    const sim_seat *seats; /* Must outlive the world. */
    compute_kv_group kv;
    bool has_contents; /* Pages and frames hold KV. Without it no stale page can be noticed. */
    sim_costs costs;
    uint64_t transfer_timeout_ns, shutdown_timeout_ns;
    uint64_t restart_ns; /* What dies is started again within this. */
} sim_config;

/* Every process starts at time 0. */
sim_world *sim_create(const sim_config *config);

/* Ends every process, and checks that each worker then holds no page. */
void sim_destroy(sim_world *world);

/* Time */

/* An event's load is NULL or from malloc. It is freed after the handler, or in place of it. */
typedef void sim_handler(void *user, void *load);

uint64_t sim_now_ns(const sim_world *world);
void sim_after(sim_world *world, uint64_t delay_ns, sim_handler *handler, void *user);
void sim_run(sim_world *world, uint64_t span_ns);

dice *sim_dice(sim_world *world);
uint64_t sim_draw_ns(sim_world *world, uint64_t limit_ns);

/* Runs until every request has ended, every worker is ready, linked and paired, and no page, slot
 * or credit is out. It is a failure if that takes longer than the limit. */
void sim_settle(sim_world *world, uint64_t limit_ns);

/* Clients */

typedef struct {
    uint32_t router;
    uint32_t wanted_count; /* Unless 0, it stops at that token of output, as on a stop string. */
    uint64_t patience_ns;  /* Unless 0, it cancels after so long. */
    bool has_companion;    /* As it ends, it cancels another of its router's requests. */
} sim_habits;

typedef struct {
    uint64_t sent_ns, first_token_ns; /* The second is 0 until there is one. */
    uint32_t output_count;
    uint32_t attempt_count; /* How often a decode worker has been asked to admit it. */
} sim_outcome;

/* Copies the request, whose sampling seed the world chooses. A client that is turned away sends it
 * again. The client lasts as long as the world. */
sim_client *sim_submit(sim_world *world, const token_request *request, const sim_habits *habits);
const sim_outcome *sim_get_outcome(const sim_client *client);

/* No device draws this token, and one that computes it crashes its worker. */
static inline uint32_t sim_poison_token(uint32_t vocab_size)
{
    return vocab_size - 1;
}

/* Workers */

/* Puts the tokens in the prefix cache of a ready, idle worker of a world without contents. */
void sim_warm(sim_world *world, uint32_t seat, const uint32_t *tokens, uint32_t count);

/* Rows of prompts that a seat's workers have computed; a last token's row counts too. */
uint64_t sim_prompt_rows(const sim_world *world, uint32_t seat);

/* Faults. Seats come first among the places, and then routers. One that finds nobody there, or
 * nothing to act on, is not counted. */

void sim_crash(sim_world *world, uint32_t place);
void sim_terminate(sim_world *world, uint32_t place); /* SIGTERM. */
void sim_stop(sim_world *world, uint32_t place, uint64_t span_ns);

/* The device makes no more progress, and after the span its worker gives up. */
void sim_stall(sim_world *world, uint32_t seat, uint64_t span_ns);

/* Nothing passes between the places whose bits are set and the rest. */
void sim_partition(sim_world *world, uint64_t places, uint64_t span_ns);

/* One of a place's connections delivers nothing for a while, or is lost within that while. */
void sim_delay(sim_world *world, uint32_t place, uint64_t span_ns);
void sim_sever(sim_world *world, uint32_t place, uint64_t span_ns);

/* One frame in `odds` is dropped, repeated or damaged. */
void sim_spoil_frames(sim_world *world, uint32_t odds, uint64_t span_ns);

/* Results */

const sim_tally *sim_get_tally(const sim_world *world);

/* Of every message that was delivered, and its time. */
uint64_t sim_get_digest(const sim_world *world);

#endif

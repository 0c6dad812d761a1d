/* world.h: a whole cluster in one thread, on a simulated clock.
 *
 * The state machines are the product's: cluster, prefiller, decoder, engine and worker_report, and
 * their messages go through the real codec. What the daemons wrap round them is stood in for:
 * processes, connections, rings and the device. Nothing happens but by the seed, so a run repeats.
 *
 * The caller brings the costs, in the config, and the workload, as events. `baton plan` runs it for
 * its times, and tests/sim with faults and an examiner. A wrong answer ends the program. */
#ifndef BENCH_SIM_WORLD_H
#define BENCH_SIM_WORLD_H

#include "base/clock.h"
#include "bench/sim/dice.h"
#include "bench/sim/tally.h"
#include "engine/engine.h"
#include "router/cluster/cluster.h"

typedef struct sim_world sim_world;
typedef struct sim_client sim_client;
typedef struct sim_examiner sim_examiner; /* See state.h. */

enum { SIM_MAX_ROUTERS = 4 };

/* The place of one worker. When that dies, another like it is started there. */
typedef struct {
    wire_role role;
    engine_config engine;
    uint64_t load_ns;
    uint64_t bytes_per_s; /* A pair has the lesser of its two ends', as with the next. */
    uint32_t slot_count;
    uint32_t core_count; /* In all seats or in none: they are then one host's, and lend them. */
} sim_seat;

typedef struct {
    uint64_t (*step_ns)(const void *user, uint32_t seat, const compute_batch *batch);
    const void *user;
    uint32_t parity_tokens; /* This and the guesses are as in worker/report.h. */
    uint64_t guess_step_ns, guess_work_ns;
    uint64_t latency_ns; /* One way, on any connection... */
    uint64_t jitter_ns;  /* ...and up to so much more. */
    uint64_t move_ns;    /* To pack or unpack a frame, at most. */
    uint64_t wake_ns;    /* For a worker to get round to a router's message, at most. */
    uint64_t touch_ns;   /* More for the first write to a page. Only for seats that have cores. */
    uint32_t byte_scale; /* A frame's byte stands for so many, so that there are few frames. */

    /* In place of step_ns, for a seat that is a pipeline: the time in each of its stages. */
    void (*stages_ns)(const void *user, uint32_t seat, const compute_batch *batch, uint64_t *out);

    /* Or NULL, if each pair has a wire to itself. The speed that a pair proves, and when a frame
     * that it posts now will have been sent. */
    uint64_t (*pair_bytes_per_s)(const void *user, uint32_t from, uint32_t to);
    uint64_t (*carry)(const void *user, uint32_t from, uint32_t to, uint64_t size_bytes);
} sim_costs;

typedef struct {
    uint64_t seed;
    bool is_traced; /* Prints every message and fault, and the product's log. Otherwise nothing. */
    /* Or NULL. There is then no fault and no grammar, and a router hears its workers at once. */
    const sim_examiner *examiner;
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

/* Clients */

typedef struct {
    uint64_t sent_ns, first_token_ns, last_token_ns; /* The last two are 0 until there is one. */
    uint32_t output_count;
    uint32_t attempt_count; /* How often the examiner saw it offered to a decode worker. */
} sim_outcome;

typedef struct {
    uint32_t router;
    uint32_t wanted_count; /* Unless 0, it stops at that token of output, as on a stop string. */
    uint64_t patience_ns;  /* Unless 0, it cancels after so long. */
    bool has_companion;    /* As it ends, it cancels another of its router's requests. */
    /* Or NULL. Hears of each token before the outcome counts it, and must not submit. */
    void (*on_token)(void *user, const sim_outcome *outcome);
    void *user;
} sim_habits;

/* Copies the request, whose sampling seed the world chooses. A client that is turned away sends it
 * again. The client lasts as long as the world. */
sim_client *sim_submit(sim_world *world, const token_request *request, const sim_habits *habits);

/* The same, for so many tokens of output with no rule, stop token or score. */
sim_client *sim_submit_plain(sim_world *world, const uint32_t *prompt, uint32_t count,
                             uint32_t max_tokens, const sim_habits *habits);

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

typedef struct {
    bool is_busy;         /* It is computing a step; of a pipeline, its first stage is. */
    uint32_t prompt_rows; /* In that step. */
    engine_usage usage;
} sim_glance;

/* At a worker that has loaded. */
sim_glance sim_glance_at(const sim_world *world, uint32_t seat);

/* The cores that a seat computes on now: its own, and those that it borrows. */
uint32_t sim_core_count(const sim_world *world, uint32_t seat);

/* Results */

const sim_tally *sim_get_tally(const sim_world *world);

/* Of every message that was delivered, and its time. */
uint64_t sim_get_digest(const sim_world *world);

#endif

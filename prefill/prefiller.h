/* prefiller.h: a prefill worker's policy, and the sending half of the hand-off.
 *
 * A state machine over an engine: messages, finished layers and the time go in, and it acts
 * through prefiller_actions. It touches no socket, clock or device.
 *
 * Each layer of each chunk is sent as soon as it is stored, while the next is computed. A prompt
 * keeps its pages until its last frame has been packed, however it ends. A decode worker is known
 * by its id. */
#ifndef PREFILL_PREFILLER_H
#define PREFILL_PREFILLER_H

#include "base/mem.h"
#include "engine/engine.h"
#include "kvtransfer/kvx.h"

typedef struct prefiller prefiller;
typedef struct prefiller_job prefiller_job;

typedef struct {
    void (*send)(void *user, uint32_t router, const wire_message *message);
    /* The most tokens in a span for that decode worker, or 0 if the pair is not ready. */
    uint32_t (*span_tokens)(void *user, uint64_t decode);
    /* Starts to pack a span, which has all the heads, and is sent in one frame or several. The
     * label is the whole span's. Once every frame is posted prefiller_on_packed must follow, even
     * if the pair has broken. False: a ring is full. */
    bool (*post)(void *user, uint64_t decode, const compute_kv_span *span, const kvx_label *label,
                 prefiller_job *job);
    void (*note)(void *user, uint64_t decode, const kvx_note *note);
    void *user;
} prefiller_actions;

/* A pair may have this many steps' worth of tokens in hand, beyond those under way: enough to keep
 * steps full while the ones before them are sent. */
enum { PREFILLER_SENDING_STEPS = 2 };

static inline uint32_t prefiller_pair_tokens(const engine_config *config)
{
    const uint32_t steps_under_way = MAX(engine_most_steps(config), ENGINE_MAX_DEPTH);
    return (PREFILLER_SENDING_STEPS + steps_under_way) * config->max_rows;
}

/* A prompt gets no pages while older ones have pair_tokens or more still to send to its decode
 * worker, so that a slow one cannot pin the pool. Those that are far longer do not count: it passes
 * them, and so do its frames. */
prefiller *prefiller_create(engine *e, const compute_kv_group *kv, uint32_t pair_tokens,
                            const prefiller_actions *actions);
void prefiller_destroy(prefiller *p); /* Once every router is lost and every frame packed. */

void prefiller_on_message(prefiller *p, uint32_t router, const wire_message *message,
                          uint64_t now_ns);
void prefiller_on_router_lost(prefiller *p, uint32_t router, uint64_t now_ns);

/* A prompt has overflowed. Like any step's end, it is followed by prefiller_on_stored. */
void prefiller_on_event(prefiller *p, const engine_event *event);

/* So many layers of the oldest step under way are in their pages; 0 once it is completed. */
void prefiller_on_stored(prefiller *p, uint32_t layer_count, uint64_t now_ns);

/* A layer may take longer than a decode worker would wait in silence. */
void prefiller_on_progress(prefiller *p, uint64_t now_ns);

void prefiller_on_packed(prefiller *p, prefiller_job *job, uint64_t now_ns);
void prefiller_on_writable(prefiller *p, uint64_t now_ns);
void prefiller_on_pair_broken(prefiller *p, uint64_t decode, wire_fault fault, uint64_t now_ns);

/* The token_work of the prompts that have no pages yet, as if none of it were cached. */
uint64_t prefiller_waiting_work(const prefiller *p, uint32_t parity_tokens);

#endif

/* pairs.h: a prefill worker's links to decode workers. Each is kept for as long as some router
 * asks for it, and its state is reported to those routers. */
#ifndef PREFILL_PAIRS_H
#define PREFILL_PAIRS_H

#include <sys/queue.h>

#include "prefill/prefiller.h"
#include "worker/worker.h"

typedef struct {
    worker *worker;
    prefiller *prefiller; /* Hears when a pair has room, or breaks. */
    LIST_HEAD(, prefill_pair) list;
    LIST_HEAD(, prefill_pair) stopped; /* Their transports may still be closing. */
} prefill_pairs;

/* The sender to that decode worker, if the pair is ready; else NULL. */
kvx_sender *prefill_pairs_find(prefill_pairs *pairs, uint64_t decode);

/* Takes a WIRE_PAIR or a WIRE_UNPAIR. */
void prefill_pairs_on_message(prefill_pairs *pairs, uint32_t router, const wire_message *message);
void prefill_pairs_on_router_lost(prefill_pairs *pairs, uint32_t router);

/* Once every router is lost. Waits for the transports. */
void prefill_pairs_close(prefill_pairs *pairs);

#endif

/* ring.h: slots of KVX_FRAME_BYTES, for one end of one route.
 *
 * A slot that is lent to the worker may have a copy under way that cannot be stopped. So a ring
 * outlives its route until every such slot is back, and no later route gets its memory. */
#ifndef KVTRANSFER_RING_H
#define KVTRANSFER_RING_H

#include "kvtransfer/kvx.h"

typedef struct kvx_ring {
    kvx_memory memory;
    void *end; /* The sender or the inlet that it serves; NULL once that is done with it. */
    uint8_t *bytes;
    uint32_t slot_count;
    bool on_gpu, is_pinned, is_closed;
    uint64_t taken, lent; /* One bit for each slot. */
} kvx_ring;

status kvx_ring_open(const kvx_memory *memory, uint32_t slot_count, bool on_gpu, void *end,
                     kvx_ring **out);
void kvx_ring_close(kvx_ring *ring); /* NULL is ignored. */

/* Before any slot is lent, but after the carriers, which may replace its pages, have connected. */
status kvx_ring_pin(kvx_ring *ring);

static inline uint64_t kvx_slot_bit(uint32_t slot)
{
    return UINT64_C(1) << slot;
}

static inline size_t kvx_ring_size(const kvx_ring *ring)
{
    return (size_t)ring->slot_count * KVX_FRAME_BYTES;
}

static inline uint8_t *kvx_ring_at(const kvx_ring *ring, uint32_t slot)
{
    return ring->bytes + (size_t)slot * KVX_FRAME_BYTES;
}

/* Takes the first free slot, so that a link that keeps up uses few, which stay in cache. */
bool kvx_ring_take(kvx_ring *ring, uint32_t *slot);

/* Takes the slot that the sender chose. */
status kvx_ring_claim(kvx_ring *ring, uint32_t slot);
void kvx_ring_free(kvx_ring *ring, uint32_t slot);

/* Lends a slot that has been taken. */
kvx_slot kvx_ring_lend(kvx_ring *ring, uint32_t slot);

/* Ends the loan. Returns the ring's `end`, which may be NULL by now. */
void *kvx_ring_recall(kvx_slot lent, uint32_t *slot);

#endif

/* ring.h: slots of KVX_FRAME_BYTES, taken and handed back in order. A slot costs memory only as
 * far as it has been written. */
#ifndef KVTRANSFER_RING_H
#define KVTRANSFER_RING_H

#include <stdint.h>

typedef struct {
    uint8_t *bytes;
    uint32_t slot_count, oldest, taken_count;
} kvx_ring;

/* Like mem_alloc, ends the process when memory runs out. */
kvx_ring kvx_ring_map(uint32_t slot_count);
void kvx_ring_unmap(kvx_ring *ring);

/* The slot that kvx_ring_take would take, or NULL if there is none. */
void *kvx_ring_next(const kvx_ring *ring);
void *kvx_ring_take(kvx_ring *ring);
void kvx_ring_give_back(kvx_ring *ring);

/* Frees every slot, and returns their memory to the system. */
void kvx_ring_clear(kvx_ring *ring);

#endif

#include "kvtransfer/ring.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/mem.h"

const kvx_memory kvx_ordinary_memory = {.slot_count = 8};

status kvx_ring_open(const kvx_memory *memory, uint32_t slot_count, bool on_gpu, void *end,
                     kvx_ring **out)
{
    assert(slot_count <= memory->slot_count && memory->slot_count <= KVX_MAX_SLOTS);
    kvx_ring ring = {.memory = *memory, .end = end, .slot_count = slot_count, .on_gpu = on_gpu};
    void *bytes;
    if (on_gpu)
        TRY(memory->take(memory->user, &bytes));
    else
        bytes = mmap(NULL, kvx_ring_size(&ring), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return FAIL(STATUS_SYSTEM, "cannot map a KV ring of %u MiB: %s", slot_count,
                    strerror(errno));
    if (!on_gpu)
        madvise(bytes, kvx_ring_size(&ring), MADV_HUGEPAGE);
    ring.bytes = bytes;
    *out = mem_copy(&ring, 1, sizeof ring);
    return STATUS_OK;
}

status kvx_ring_pin(kvx_ring *ring)
{
    if (ring->on_gpu || !ring->memory.pin)
        return STATUS_OK;
    TRY(ring->memory.pin(ring->memory.user, ring->bytes, kvx_ring_size(ring)));
    ring->is_pinned = true;
    return STATUS_OK;
}

static void free_if_unused(kvx_ring *ring)
{
    if (!ring->is_closed || ring->lent)
        return;
    if (ring->on_gpu)
        ring->memory.give_back(ring->memory.user, ring->bytes);
    else if (ring->is_pinned)
        ring->memory.unmap(ring->memory.user, ring->bytes, kvx_ring_size(ring));
    else
        munmap(ring->bytes, kvx_ring_size(ring));
    free(ring);
}

void kvx_ring_close(kvx_ring *ring)
{
    if (!ring)
        return;
    ring->is_closed = true;
    free_if_unused(ring);
}

bool kvx_ring_take(kvx_ring *ring, uint32_t *slot)
{
    if ((uint32_t)__builtin_popcountll(ring->taken) == ring->slot_count)
        return false;
    *slot = __builtin_ctzll(~ring->taken);
    ring->taken |= kvx_slot_bit(*slot);
    return true;
}

status kvx_ring_claim(kvx_ring *ring, uint32_t slot)
{
    if (slot >= ring->slot_count || ring->taken & kvx_slot_bit(slot))
        return FAIL(STATUS_INVALID, "a frame came for slot %u, which is not free", slot);
    ring->taken |= kvx_slot_bit(slot);
    return STATUS_OK;
}

void kvx_ring_free(kvx_ring *ring, uint32_t slot)
{
    ring->taken &= ~kvx_slot_bit(slot);
}

kvx_slot kvx_ring_lend(kvx_ring *ring, uint32_t slot)
{
    ring->lent |= kvx_slot_bit(slot);
    return (kvx_slot){kvx_ring_at(ring, slot), ring};
}

void *kvx_ring_recall(kvx_slot lent, uint32_t *slot)
{
    kvx_ring *ring = lent.ring;
    void *end = ring->end;
    *slot = ((uint8_t *)lent.bytes - ring->bytes) / KVX_FRAME_BYTES;
    assert(ring->lent & kvx_slot_bit(*slot));
    ring->lent &= ~kvx_slot_bit(*slot);
    free_if_unused(ring);
    return end;
}

#include "kvtransfer/ring.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "kvtransfer/kvx.h"

static size_t slots_bytes(uint32_t count)
{
    return (size_t)count * KVX_FRAME_BYTES;
}

kvx_ring kvx_ring_map(uint32_t slot_count)
{
    size_t size = slots_bytes(slot_count);
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) {
        log_error("cannot map a KV ring of %zu bytes: %s", size, strerror(errno));
        abort();
    }
    /* With huge pages, a few short frames would cost the whole ring. */
    madvise(bytes, size, MADV_NOHUGEPAGE);
    return (kvx_ring){.bytes = bytes, .slot_count = slot_count};
}

void kvx_ring_unmap(kvx_ring *ring)
{
    munmap(ring->bytes, slots_bytes(ring->slot_count));
}

void *kvx_ring_next(const kvx_ring *ring)
{
    if (ring->taken_count == ring->slot_count)
        return NULL;
    return ring->bytes + slots_bytes((ring->oldest + ring->taken_count) % ring->slot_count);
}

void *kvx_ring_take(kvx_ring *ring)
{
    void *slot = kvx_ring_next(ring);
    assert(slot);
    ring->taken_count++;
    return slot;
}

void kvx_ring_give_back(kvx_ring *ring)
{
    assert(ring->taken_count > 0);
    ring->taken_count--;
    /* An empty ring starts over, so a link that keeps up uses one slot, which stays in cache. */
    ring->oldest = ring->taken_count ? (ring->oldest + 1) % ring->slot_count : 0;
}

void kvx_ring_clear(kvx_ring *ring)
{
    madvise(ring->bytes, slots_bytes(ring->slot_count), MADV_DONTNEED);
    ring->oldest = ring->taken_count = 0;
}

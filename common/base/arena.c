#include "base/arena.h"

#include <assert.h>
#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#include "base/mem.h"

enum { BLOCK_BYTES = 16 << 10 };

struct arena_block {
    struct arena_block *previous;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

void *arena_alloc(arena *a, size_t count, size_t size)
{
    assert(size == 0 || count <= PTRDIFF_MAX / size);
    size_t needed = roundup(count * size, alignof(max_align_t));
    struct arena_block *block = a->block;
    if (!block || block->capacity - block->used < needed) {
        size_t capacity = MAX(needed, BLOCK_BYTES);
        block = mem_alloc(1, sizeof *block + capacity);
        block->previous = a->block;
        block->capacity = capacity;
        a->block = block;
    }
    block->used += needed;
    a->size_bytes += needed;
    return block->bytes + block->used - needed;
}

char *arena_copy(arena *a, const void *bytes, size_t size)
{
    char *copy = arena_alloc(a, size + 1, 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

void arena_free(arena *a)
{
    for (struct arena_block *block = a->block, *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
    *a = (arena){0};
}

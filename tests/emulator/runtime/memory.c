/* memory.c: device memory, which the host cannot touch, and pinned memory.
 *
 * A protection key opens device memory to just the thread that does the card's work. A CPU without
 * such keys opens it to all threads for that time. */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "tests/emulator/runtime/runtime.h"

/* Addresses on both sides of a device block that nothing else can get. */
enum { MARGIN = 4 << 20, PAGE_BYTES = 4096 };

typedef enum { ON_DEVICE, ALLOCATED, REGISTERED } origin;

typedef struct region {
    LIST_ENTRY(region) link;
    char *start;
    size_t size;
    origin origin;
    int ordinal;
} region;

static LIST_HEAD(, region) regions;
static size_t used_bytes[MAX_CARDS];
static int key;

__attribute__((constructor)) static void take_key(void)
{
    key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
}

void memory_expose(bool exposed)
{
    if (key >= 0) {
        pkey_set(key, exposed ? 0 : PKEY_DISABLE_ACCESS);
        return;
    }
    region *block;
    LIST_FOREACH (block, &regions, link)
        if (block->origin == ON_DEVICE)
            mprotect(block->start, block->size, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

memory_kind memory_kind_of(const void *start, size_t size)
{
    const char *first = start;
    const region *block;
    LIST_FOREACH (block, &regions, link) {
        const char *end = block->start + block->size;
        if (first >= block->start && first < end && size <= (size_t)(end - first))
            return block->origin == ON_DEVICE ? MEMORY_DEVICE : MEMORY_PINNED;
        size_t margin = block->origin == ON_DEVICE ? MARGIN : 0;
        if (first >= block->start - margin && first < end + margin)
            return MEMORY_OVERRUN;
    }
    return MEMORY_PAGEABLE;
}

static void add_region(void *start, size_t size, origin from)
{
    region *block = malloc(sizeof *block);
    *block = (region){.start = start, .size = size, .origin = from, .ordinal = runtime_ordinal()};
    LIST_INSERT_HEAD(&regions, block, link);
}

/* Fresh pages, between margins that fault. */
static void *map(size_t size, int protection_key)
{
    char *start = mmap(NULL, size + 2 * MARGIN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        emulated_abort("the host cannot map %zu bytes", size);
    start += MARGIN;
    pkey_mprotect(start, size, PROT_READ | PROT_WRITE, protection_key);
    madvise(start, size, MADV_HUGEPAGE);
    __asan_poison_memory_region(start + size, roundup(size, PAGE_BYTES) - size);
    memory_expose(true);
    memset(start, GARBAGE, size);
    return start;
}

/* Waits for all work, as the real calls do. The addresses are never used again. */
static cudaError_t release(void *start, origin from, cudaError_t unknown)
{
    ENTER();
    TRY(capture_allows_unsafe_call());
    region *block;
    LIST_FOREACH (block, &regions, link)
        if (block->start == start && block->origin == from)
            break;
    if (!block)
        return start || from == REGISTERED ? runtime_fail(unknown) : cudaSuccess;
    TRY(streams_drain());
    if (from != REGISTERED)
        (void)mmap(start, block->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (from == ON_DEVICE)
        used_bytes[block->ordinal] -= block->size;
    LIST_REMOVE(block, link);
    free(block);
    return cudaSuccess;
}

static cudaError_t allocate(void **block, size_t size, origin from)
{
    ENTER();
    TRY(capture_allows_unsafe_call());
    size_t *used = &used_bytes[runtime_ordinal()];
    if (size > (from == ON_DEVICE ? cards_memory_bytes() - *used : (size_t)4 << 30))
        return runtime_fail(cudaErrorMemoryAllocation);
    *block = NULL;
    if (size) {
        *block = map(size, from == ON_DEVICE ? key : -1);
        *used += from == ON_DEVICE ? size : 0;
        add_region(*block, size, from);
        memory_expose(false);
    }
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    ENTER();
    *total_bytes = cards_memory_bytes();
    *free_bytes = *total_bytes - used_bytes[runtime_ordinal()];
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **block, size_t size)
{
    return allocate(block, size, ON_DEVICE);
}

cudaError_t cudaFree(void *block)
{
    return release(block, ON_DEVICE, cudaErrorInvalidValue);
}

/* With one address space for all, the flags change nothing. */
cudaError_t cudaHostAlloc(void **block, size_t size, unsigned flags)
{
    (void)flags;
    return allocate(block, size, ALLOCATED);
}

cudaError_t cudaMallocHost(void **block, size_t size)
{
    return allocate(block, size, ALLOCATED);
}

cudaError_t cudaFreeHost(void *block)
{
    return release(block, ALLOCATED, cudaErrorInvalidValue);
}

cudaError_t cudaHostRegister(void *block, size_t size, unsigned flags)
{
    (void)flags;
    ENTER();
    TRY(block && size ? capture_allows_unsafe_call() : cudaErrorInvalidValue);
    const region *other;
    LIST_FOREACH (other, &regions, link)
        if ((char *)block < other->start + other->size && other->start < (char *)block + size)
            return runtime_fail(cudaErrorHostMemoryAlreadyRegistered);
    add_region(block, size, REGISTERED);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *block)
{
    return release(block, REGISTERED, cudaErrorHostMemoryNotRegistered);
}

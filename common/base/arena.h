/* arena.h: many allocations with one lifetime. A zeroed arena is empty. One thread at a time. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stddef.h>

typedef struct {
    struct arena_block *block;
    size_t size_bytes; /* Handed out so far, for owners that keep a limit. */
} arena;

void *arena_alloc(arena *a, size_t count, size_t size);     /* Zeroed, and aligned for any type. */
char *arena_copy(arena *a, const void *bytes, size_t size); /* Adds a NUL. */
void arena_free(arena *a);

#endif

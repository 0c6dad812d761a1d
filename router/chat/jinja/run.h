/* run.h: one compilation or one rendering, and the bounds on it. Everything that a run allocates
 * lies in its arena, so a failure has nothing to unwind, and jumps straight to jinja_protect. */
#ifndef ROUTER_CHAT_JINJA_RUN_H
#define ROUTER_CHAT_JINJA_RUN_H

#include <setjmp.h>
#include <stdnoreturn.h>

#include "base/arena.h"
#include "base/mem.h"
#include "router/chat/jinja/jinja.h"

typedef struct {
    arena memory;
    buffer scratch; /* For base's writers. Holds nothing across a call. */
    jinja_limits limits;
    uint64_t steps;
    unsigned depth, max_depth;
    unsigned line;
    struct scope *spare_scopes;
    struct binding *spare_bindings;
    jmp_buf failure;
} run;

/* Calls `work`, and returns STATUS_INVALID if that fails. The arena is the caller's to free. */
status jinja_protect(run *r, void (*work)(run *r, void *context), void *context);

/* Ends the run with a message, which gets the current line in front. */
noreturn void jinja_fail(run *r, const char *format, ...) PRINTF_LIKE(2);

void *jinja_alloc(run *r, size_t count, size_t size) NEVER_NULL; /* Zeroed. */

static inline void spend(run *r, uint64_t steps)
{
    r->steps += steps;
    if (r->steps > r->limits.steps)
        jinja_fail(r, "rendering takes more than %ju steps", (uintmax_t)r->limits.steps);
}

static inline void spend_bytes(run *r, size_t size)
{
    spend(r, 1 + size / 64);
}

/* Every recursion passes through this pair, which is what bounds the C stack. */
static inline void descend(run *r)
{
    spend(r, 1);
    if (++r->depth > r->max_depth)
        jinja_fail(r, "nesting is deeper than %u levels", r->max_depth);
}

static inline void ascend(run *r)
{
    r->depth--;
}

#endif

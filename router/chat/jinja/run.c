#include "router/chat/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

status jinja_protect(run *r, void (*work)(run *r, void *context), void *context)
{
    if (setjmp(r->failure)) {
        buffer_free(&r->scratch);
        return STATUS_INVALID;
    }
    work(r, context);
    buffer_free(&r->scratch);
    return STATUS_OK;
}

void jinja_fail(run *r, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    status_set_message("line %u: %s", r->line, message);
    longjmp(r->failure, 1);
}

void *jinja_alloc(run *r, size_t count, size_t size)
{
    size_t bytes, limit = r->limits.memory_bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > limit ||
        r->memory.size_bytes > limit - bytes)
        jinja_fail(r, "rendering needs more than %zu MiB of memory", limit >> 20);
    return arena_alloc(&r->memory, count, size);
}

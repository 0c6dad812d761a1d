#include "base/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

void *buffer_extend(buffer *b, size_t size)
{
    if (!b->data || b->capacity - b->size <= size) {
        b->capacity = MAX(2 * b->capacity, b->size + size + 64);
        b->data = mem_resize(b->data, b->capacity, 1);
    }
    b->size += size;
    b->data[b->size] = '\0';
    return b->data + b->size - size;
}

void buffer_append(buffer *b, const void *bytes, size_t size)
{
    void *end = buffer_extend(b, size);
    if (size)
        memcpy(end, bytes, size);
}

void buffer_puts(buffer *b, const char *text)
{
    buffer_append(b, text, strlen(text));
}

void buffer_putc(buffer *b, char c)
{
    *(char *)buffer_extend(b, 1) = c;
}

static void append_formatted(buffer *b, const char *format, va_list args)
{
    char line[256];
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(line, sizeof line, format, args);
    assert(length >= 0);
    if ((size_t)length < sizeof line)
        buffer_append(b, line, length);
    else
        vsnprintf(buffer_extend(b, length), (size_t)length + 1, format, again);
    va_end(again);
}

void buffer_printf(buffer *b, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_formatted(b, format, args);
    va_end(args);
}

void buffer_add_word(buffer *b, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_formatted(b, format, args);
    va_end(args);
    buffer_putc(b, '\0');
}

void buffer_truncate(buffer *b, size_t size)
{
    assert(size <= b->size);
    b->size = size;
    if (b->data)
        b->data[size] = '\0';
}

void buffer_free(buffer *b)
{
    free(b->data);
    *b = (buffer){0};
}

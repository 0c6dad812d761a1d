/* buffer.h: bytes that grow at the end. A zeroed buffer is empty. Once anything has been
 * appended, a NUL follows the last byte; it is not counted in the size. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stddef.h>

#include "base/status.h"

typedef struct {
    char *data;
    size_t size, capacity;
} buffer;

/* Grows the buffer by so many bytes, and returns them for the caller to fill. */
void *buffer_extend(buffer *b, size_t size);
void buffer_append(buffer *b, const void *bytes, size_t size);
void buffer_puts(buffer *b, const char *text);
void buffer_putc(buffer *b, char c);
void buffer_printf(buffer *b, const char *format, ...) PRINTF_LIKE(2);

/* Appends one word of a command line: the text, and a NUL that is counted. */
void buffer_add_word(buffer *b, const char *format, ...) PRINTF_LIKE(2);

/* Keeps the first so many bytes, and the memory. */
void buffer_truncate(buffer *b, size_t size);
void buffer_free(buffer *b);

static inline const char *buffer_text(const buffer *b)
{
    return b->data ? b->data : "";
}

#endif

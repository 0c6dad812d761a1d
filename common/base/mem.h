/* mem.h: heap allocation that ends the process when memory runs out. Bound any size that comes
 * from outside before it gets here. Release with free(). */
#ifndef BASE_MEM_H
#define BASE_MEM_H

#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN, MAX, howmany, roundup */

#include "base/status.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define NEVER_NULL __attribute__((returns_nonnull))

void *mem_alloc(size_t count, size_t size) NEVER_NULL; /* Zeroed. */
void *mem_resize(void *block, size_t count, size_t size) NEVER_NULL;
void *mem_copy(const void *source, size_t count, size_t size) NEVER_NULL;
char *mem_printf(const char *format, ...) PRINTF_LIKE(1) NEVER_NULL;

#endif

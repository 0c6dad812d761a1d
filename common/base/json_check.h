/* json_check.h: the pass that goes before cJSON. Private to json_read.c. */
#ifndef BASE_JSON_CHECK_H
#define BASE_JSON_CHECK_H

#include <stdbool.h>

#include "base/buffer.h"

#define JSON_NUL "\xc0\x80"     /* U+0000, in a string of a tree. */
#define JSON_NUMBER_MARK "\xff" /* No UTF-8 holds this byte, so no real string starts with it. */

/* Refuses all that is not JSON or is past a limit, and appends a text that cJSON reads without
 * loss: each \u0000 is JSON_NUL, and each number is a string of JSON_NUMBER_MARK and its text. */
status json_check(const char *text, size_t size, size_t max_values, bool allow_nonfinite,
                  buffer *out);

#endif

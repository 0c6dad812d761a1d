/* json.h: JSON in through cJSON, and out through a buffer, without cJSON's silent losses.
 *
 * In a tree from json_parse:
 *  - every string and key is valid UTF-8, but for U+0000, which stands as the bytes C0 80;
 *  - a number node also keeps its source text in valuestring, so 1.0 and 2^53+1 survive;
 *  - of duplicate keys only the last value is left, as in Python.
 * Release it with cJSON_Delete. Walk arrays with cJSON_ArrayForEach: indexing is linear. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum { JSON_MAX_DEPTH = 128 };

/* Strict RFC 8259, after an optional byte order mark. Half a surrogate pair is refused, as is a
 * number beyond the range of a double. A failure names the line and column. */
status json_parse(const char *text, size_t size, size_t max_values, cJSON **root);

/* The same, for JSON that a tree holds as a string. */
status json_parse_string(const char *tree_string, size_t max_values, cJSON **root);

/* Parses FOLDER/NAME, which must hold an object, and may have Python's NaN and Infinity.
 * STATUS_NOT_FOUND: there is no such file. The message names the path. */
status json_load(const char *folder, const char *name, cJSON **root);

/* The same, but with no such file it succeeds and leaves *root alone. */
status json_load_optional(const char *folder, const char *name, cJSON **root);

/* A member by its exact name. NULL if it is absent or null, or if `object` is not an object. */
const cJSON *json_get(const cJSON *object, const char *key);

/* A member that is a string, or else "". */
const char *json_get_text(const cJSON *object, const char *key);

/* Gives the value to the object, in place of any member of that name. */
void json_set(cJSON *object, const char *key, cJSON *value);

/* Copies each member of `changes`, which may be NULL, over the object's member of that name. */
void json_update(cJSON *object, const cJSON *changes);

size_t json_count_values(const cJSON *value); /* Itself included. */

/* True for a whole number that fits, however it is spelled: 3, 3.0, 3e0. */
bool json_to_int64(const cJSON *node, int64_t *value);

/* Appends the real bytes of a string or key from a tree, turning C0 80 back into NUL. */
void json_append_bytes(buffer *out, const char *tree_string);

/* Appends a quoted string, escaped as Python does with ensure_ascii=False. Each maximal run of
 * bytes that begins no character becomes U+FFFD, so the output is always valid. */
void json_write_string(buffer *out, const char *bytes, size_t size);
void json_write_text(buffer *out, const char *text); /* The same, for a C string. */

/* Appends a tree from json_parse, without blanks. Numbers are spelled as they came. */
void json_write_value(buffer *out, const cJSON *value);

/* Append the shortest digits that read back as the same finite value, as Python's repr does. */
void json_write_double(buffer *out, double value);
void json_write_float(buffer *out, float value);

#endif

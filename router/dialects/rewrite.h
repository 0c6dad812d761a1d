/* rewrite.h: the making of a chat's body from another's. Strings stay as a tree has them. */
#ifndef ROUTER_DIALECTS_REWRITE_H
#define ROUTER_DIALECTS_REWRITE_H

#include "router/openai/field.h"

/* Gives `to` a copy of the value, unless that is NULL. */
void dialect_put(cJSON *to, const char *name, const cJSON *value);
void dialect_copy_all(const cJSON *from, const char *const *names, cJSON *to); /* Up to a NULL. */

bool dialect_is(const cJSON *object, const char *type); /* Whether that is its "type". */

/* These, and the readers of a conversation, fail with a message that reads on from the path of the
 * value that they were given: ".name must be a string". */

status dialect_read_string(const cJSON *object, const char *name, const char **out);

/* Appends text parts or a string, with a newline before each unless the buffer is empty. */
status dialect_append_part(const cJSON *part, buffer *text);
status dialect_read_text(const cJSON *object, const char *name, buffer *text);

/* Has `read` take each of an array's items, or of none. There may be as many as a chat has
 * messages. */
typedef status dialect_reader(const cJSON *item, void *user);
status dialect_read_each(const cJSON *array, dialect_reader *read, void *user);

/* Turns such a failure, of the body's field `name`, into a refusal. */
void dialect_blame(status result, const char *name, openai_error *error);

/* Adds to the chat's tools one whose parameters are in the member of that name. */
status dialect_add_tool(cJSON *chat, const cJSON *tool, const char *parameters);
void dialect_choose_tool(cJSON *chat, const char *name);

/* Sets response_format from {"type", "schema", "name"}, which the body has under `path`. */
void dialect_set_format(cJSON *chat, const cJSON *format, const char *path, openai_error *error);

#endif

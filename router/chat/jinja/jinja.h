/* jinja.h: the Jinja that chat templates are written in, set up as transformers sets it up:
 * trim_blocks, lstrip_blocks, loop controls, and no way to change a list or a dict.
 * Once compiled, any number of threads may render one program. */
#ifndef ROUTER_CHAT_JINJA_H
#define ROUTER_CHAT_JINJA_H

#include "base/json.h"

enum { JINJA_MAX_SOURCE_BYTES = 1 << 20 };

typedef struct jinja_program jinja_program;

typedef struct {
    const char *name;
    const cJSON *json; /* From json_parse. NULL stands for none. */
} jinja_variable;

typedef struct {
    uint64_t steps; /* A step is one node evaluated, one item visited or 64 bytes handled. */
    size_t memory_bytes;
    size_t string_bytes; /* Of any one string or list, and so of the output. */
} jinja_limits;

/* A failure names the line, and the construct if it is one that we do not know. */
status jinja_compile(const char *source, size_t size, jinja_program **out);
void jinja_destroy(jinja_program *program);

/* Appends the output; a failure appends nothing. Of two variables with one name, the later holds.
 */
status jinja_render(const jinja_program *program, const jinja_variable *variables, size_t count,
                    const jinja_limits *limits, buffer *out);

/* Appends what `{{ json|tojson }}` prints. */
status jinja_tojson(const cJSON *json, const jinja_limits *limits, buffer *out);

/* Narrows the UTF-8 text in [*begin, *end) as Python's strip() does, the end first. */
void jinja_trim(const char **begin, const char **end);

#endif

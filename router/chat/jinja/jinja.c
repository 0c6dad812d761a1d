#include "router/chat/jinja/jinja.h"

#include "router/chat/jinja/eval.h"

/* A rendering's levels are those of the tree, of macro calls and of values, all together. Their
 * bound lets a recursive macro walk the deepest JSON that a request may hold. */
enum { MAX_SYNTAX_DEPTH = 100, MAX_RENDER_DEPTH = 2000 };

struct jinja_program {
    arena memory;
    const node *body;
};

typedef struct {
    const char *source;
    size_t size;
    const node *body;
} compilation;

typedef struct {
    const node *body;
    const jinja_variable *variables;
    size_t count;
    buffer *out;
} rendering;

static void compile(run *r, void *context)
{
    compilation *job = context;
    job->body = jinja_parse(r, jinja_lex(r, job->source, job->size));
}

status jinja_compile(const char *source, size_t size, jinja_program **out)
{
    if (size > JINJA_MAX_SOURCE_BYTES)
        return FAIL(STATUS_INVALID, "the template has %zu bytes, and the limit is %d", size,
                    JINJA_MAX_SOURCE_BYTES);
    /* The size of the source bounds the time and the memory. */
    run r = {.limits = {UINT64_MAX, SIZE_MAX, SIZE_MAX}, .max_depth = MAX_SYNTAX_DEPTH, .line = 1};
    compilation job = {.source = source, .size = size};
    status s = jinja_protect(&r, compile, &job);
    if (s == STATUS_OK)
        *out = mem_copy(&(jinja_program){r.memory, job.body}, 1, sizeof **out);
    else
        arena_free(&r.memory);
    return s;
}

void jinja_destroy(jinja_program *program)
{
    if (program)
        arena_free(&program->memory);
    free(program);
}

static void render(run *r, void *context)
{
    const rendering *job = context;
    value text = jinja_execute(r, job->body, job->variables, job->count);
    buffer_append(job->out, text.text, text.size);
}

status jinja_render(const jinja_program *program, const jinja_variable *variables, size_t count,
                    const jinja_limits *limits, buffer *out)
{
    run r = {.limits = *limits, .max_depth = MAX_RENDER_DEPTH, .line = 1};
    status s = jinja_protect(&r, render, &(rendering){program->body, variables, count, out});
    arena_free(&r.memory);
    return s;
}

status jinja_tojson(const cJSON *json, const jinja_limits *limits, buffer *out)
{
    static const char source[] = "{{ json|tojson }}";
    jinja_program *program;
    TRY(jinja_compile(source, sizeof source - 1, &program));
    status s = jinja_render(program, &(jinja_variable){"json", json}, 1, limits, out);
    jinja_destroy(program);
    return s;
}

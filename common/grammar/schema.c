#include "grammar/schema.h"

#include <string.h>

#include "base/mem.h"
#include "grammar/schema_parts.h"

enum {
    MAX_DEPTH = 48, /* Past it a value becomes a rule, which is defined once the stack is empty. */
    MAX_SPACES = 40,
    MAX_TABS = 10,
};

/* The language of one set. While it is being made, `node` is a rule if anything has needed it. */
typedef struct schema_job {
    struct schema_job *next;
    const schema **set;
    uint32_t count;
    grammar_node node;
    bool is_done;
} job;

void schema_add(schema_compiler *c, schema_set *set, const schema *s)
{
    if (!s || !schema_spend(c, 1 + set->count / 16))
        return;
    for (uint32_t i = 0; i < set->count; i++)
        if (set->at[i] == s)
            return;

    /* Leaving out the rest makes all references to one schema the same set. */
    if (s->types != SCHEMA_ANY || s->narrowed || s->any.count || s->never) {
        if (set->count == SCHEMA_MAX_SET)
            schema_refuse(c, s->source, "'allOf' and its like join more than %d schemas",
                          SCHEMA_MAX_SET);
        else
            set->at[set->count++] = s;
    }
    for (uint32_t i = 0; i < s->all.count; i++)
        schema_add(c, set, s->all.at[i]);
}

const schema *schema_constant(const schema_set *set)
{
    for (uint32_t i = 0; i < set->count; i++)
        if (set->at[i]->constant)
            return set->at[i];
    return NULL;
}

unsigned schema_types(const schema_set *set)
{
    const schema *constant = schema_constant(set);
    unsigned types = SCHEMA_ANY;
    for (uint32_t i = 0; i < set->count; i++) {
        const schema *s = set->at[i];
        types &= s->constant && s->constant != constant->constant ? 0 : s->types;
    }
    return types;
}

static grammar_node choose(schema_compiler *c, schema_set *set, uint32_t from,
                           schema_visitor *visit, const void *context)
{
    if (!schema_spend(c, 1 + set->count / 2) || !schema_types(set))
        return GRAMMAR_NOTHING;
    while (from < set->count && !set->at[from]->any.count)
        from++;
    if (from == set->count)
        return visit(c, set, context);

    const schema_list *any = &set->at[from]->any;
    uint32_t count = set->count;
    grammar_node cases = GRAMMAR_NOTHING;
    c->depth++;
    for (uint32_t i = 0; i < any->count && !c->refused; i++) {
        set->chosen[from] = i;
        schema_add(c, set, any->at[i]);
        cases = grammar_either(c->b, cases, choose(c, set, from + 1, visit, context));
        set->count = count;
    }
    c->depth--;
    return cases;
}

grammar_node schema_cases(schema_compiler *c, schema_set *set, schema_visitor *visit,
                          const void *context)
{
    uint32_t count = set->count;
    grammar_node cases = choose(c, set, 0, visit, context);
    set->count = count;
    return cases;
}

static grammar_node case_value(schema_compiler *c, schema_set *set, const void *context)
{
    (void)context;
    grammar_node excluded, node = GRAMMAR_NOTHING;
    unsigned types = schema_exclude(c, set, schema_types(set), &excluded);
    if (types & SCHEMA_NULL)
        node = schema_text(c, "null");
    if (types & SCHEMA_FALSE)
        node = grammar_either(c->b, node, schema_text(c, "false"));
    if (types & SCHEMA_TRUE)
        node = grammar_either(c->b, node, schema_text(c, "true"));
    if (types & SCHEMA_NUMBER)
        node = grammar_either(c->b, node, schema_number(c, set, types));
    if (types & SCHEMA_STRING)
        node = grammar_either(c->b, node, schema_quoted(c, schema_string(c, set, excluded)));
    if (types & SCHEMA_ARRAY)
        node = grammar_either(c->b, node, schema_array(c, set));
    if (types & SCHEMA_OBJECT)
        node = grammar_either(c->b, node, schema_object(c, set));
    return node;
}

static void run(schema_compiler *c, job *j)
{
    schema_set set = {.count = j->count};
    memcpy(set.at, j->set, j->count * sizeof *set.at);
    c->depth++;
    grammar_node body = schema_cases(c, &set, case_value, NULL);
    c->depth--;
    const cJSON *source = set.count ? set.at[set.count - 1]->source : NULL;
    if (body == GRAMMAR_NOTHING && !c->first_empty && cJSON_IsObject(source))
        c->first_empty = source;
    if (j->node)
        grammar_define(c->b, j->node, body);
    else
        j->node = body;
    j->is_done = true;
}

grammar_node schema_value(schema_compiler *c, schema_set *set)
{
    if (c->refused)
        return GRAMMAR_NOTHING;
    size_t size = set->count * sizeof *set->at;
    void **known = schema_slot(c, &c->jobs, set->at, size);
    job *j = *known;
    if (!j) {
        j = *known = arena_alloc(&c->memory, 1, sizeof *j);
        j->set = (const schema **)arena_copy(&c->memory, set->at, size);
        j->count = set->count;
        if (c->depth < MAX_DEPTH) {
            run(c, j);
        } else {
            j->next = c->jobs;
            c->jobs = j;
        }
    }
    if (!j->is_done && !j->node)
        j->node = grammar_declare(c->b);
    return j->node;
}

/* Room for compact, spaced and indented JSON, but none for a model to pad without end. */
static void prepare_blanks(schema_compiler *c)
{
    grammar_builder *b = c->b;
    grammar_node space = schema_text(c, " ");
    grammar_node indent = grammar_either(b, grammar_repeat(b, space, 0, MAX_SPACES),
                                         grammar_repeat(b, schema_text(c, "\t"), 1, MAX_TABS));
    grammar_node line = grammar_then(b, schema_text(c, "\n"), indent);
    c->gap = schema_maybe(c, grammar_either(b, space, line));
    c->comma = grammar_then(b, schema_text(c, ","), c->gap);
    c->colon = grammar_then(b, schema_text(c, ":"), schema_maybe(c, space));
}

static status compile(grammar_builder *b, const cJSON *json, unsigned types, grammar_node *out)
{
    schema_compiler c = {.b = b, .root = json};
    prepare_blanks(&c);
    schema_string_prepare(&c);

    schema_set set = {0};
    schema *wanted = schema_create(&c, json);
    wanted->types = types;
    schema_add(&c, &set, wanted);
    schema_add(&c, &set, json ? schema_read(&c) : NULL);
    grammar_node node = schema_value(&c, &set);
    for (job *j; (j = c.jobs) && !c.refused;) {
        c.jobs = j->next;
        run(&c, j);
    }
    if (schema_spend(&c, 0) && node == GRAMMAR_NOTHING)
        schema_refuse(&c, c.first_empty, "no %s fits the schema: loosen what conflicts",
                      types == SCHEMA_ANY ? "value" : "object");

    schema_compiler_free(&c);
    if (c.refused)
        return STATUS_INVALID;
    *out = node;
    return STATUS_OK;
}

status grammar_schema(grammar_builder *b, const cJSON *json, grammar_node *out)
{
    return compile(b, json, SCHEMA_ANY, out);
}

status grammar_schema_object(grammar_builder *b, const cJSON *json, grammar_node *out)
{
    return compile(b, json, SCHEMA_OBJECT, out);
}

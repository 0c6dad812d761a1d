/* Arrays: tuples, lists and sets. */
#include "base/mem.h"
#include "grammar/schema_parts.h"

schema_count schema_item_count_of(const schema_set *set)
{
    schema_count count = {0, GRAMMAR_UNBOUNDED};
    for (uint32_t i = 0; i < set->count; i++)
        count = schema_count_both(count, set->at[i]->item_count);
    return count;
}

static void add_item(schema_compiler *c, schema_set *item, const schema_set *set, uint32_t index)
{
    for (uint32_t i = 0; i < set->count; i++) {
        const schema *s = set->at[i];
        schema_add(c, item, index < s->first_items.count ? s->first_items.at[index] : s->items);
    }
}

static grammar_node item_at(schema_compiler *c, const schema_set *set, uint32_t index)
{
    schema_set item = {0};
    add_item(c, &item, set, index);
    return schema_value(c, &item);
}

static void refuse_unique(schema_compiler *c, const cJSON *keyword)
{
    schema_refuse(c, keyword,
                  "'uniqueItems' is supported only where the items come from an 'enum': remove "
                  "it (in pydantic, use a list for the set), and drop repeats from the reply");
}

typedef struct {
    const cJSON *keyword;
    buffer *members;
} collection;

static void collect_once(schema_compiler *c, const collection *to, const void *identity,
                         grammar_node text)
{
    void **seen = schema_slot(c, to->members, &identity, sizeof identity);
    if (!*seen && text != GRAMMAR_NOTHING) {
        *seen = to->members;
        buffer_append(to->members, &(schema_member){.text = text}, sizeof(schema_member));
    }
}

static grammar_node collect(schema_compiler *c, schema_set *set, const void *context)
{
    static const char *const words[] = {"null", "false", "true"};
    const collection *to = context;
    const schema *constant = schema_constant(set);
    grammar_node excluded;
    unsigned types = schema_exclude(c, set, schema_types(set), &excluded);
    for (unsigned i = 0; i < COUNT_OF(words); i++)
        if (types & SCHEMA_NULL << i)
            collect_once(c, to, words[i], schema_text(c, words[i]));
    if (constant && types & SCHEMA_STRING)
        collect_once(c, to, constant->constant, schema_quoted(c, schema_string(c, set, excluded)));
    else if (constant && types & SCHEMA_NUMBER)
        collect_once(c, to, constant->constant, schema_number(c, set, types));
    else if (types >= SCHEMA_WHOLE)
        refuse_unique(c, to->keyword);
    return GRAMMAR_NOTHING;
}

/* No grammar can remember what was said. But any subset of a list can be written in its order. */
static grammar_node subsets(schema_compiler *c, const schema_set *set, const cJSON *keyword,
                            schema_count count)
{
    schema_set item = {0};
    add_item(c, &item, set, 0);
    buffer *members = arena_alloc(&c->memory, 1, sizeof *members); /* Its address owns slots. */
    schema_cases(c, &item, collect, &(collection){keyword, members});
    grammar_node node =
        schema_members(c, "[]", (const schema_member *)members->data,
                       members->size / sizeof(schema_member), GRAMMAR_NOTHING, count);
    buffer_free(members);
    return node;
}

grammar_node schema_array(schema_compiler *c, const schema_set *set)
{
    schema_count count = schema_item_count_of(set);
    if (count.min > count.max)
        return GRAMMAR_NOTHING;
    if (count.max == 0)
        return schema_text(c, "[]");

    uint32_t first_count = 0;
    const cJSON *unique = NULL;
    for (uint32_t i = 0; i < set->count; i++) {
        first_count = MAX(first_count, set->at[i]->first_items.count);
        if (set->at[i]->unique_items && count.max > 1)
            unique = set->at[i]->unique_items;
    }
    if (unique && first_count)
        refuse_unique(c, unique);
    if (unique)
        return subsets(c, set, unique, count);

    /* The first item has no comma, so it counts among the special ones. */
    first_count = MIN(MAX(first_count, 1), count.max);
    schema_count left = schema_count_after(count, first_count);
    grammar_node rest = GRAMMAR_EMPTY;
    if (left.max)
        rest = grammar_repeat(c->b, grammar_then(c->b, c->comma, item_at(c, set, first_count)),
                              left.min, left.max);
    for (uint32_t i = first_count; i-- > 1 && !c->refused;) {
        rest = schema_join(c, c->comma, item_at(c, set, i), rest);
        if (i >= count.min)
            rest = schema_maybe(c, rest);
    }
    return schema_enclose(c, "[]", grammar_then(c->b, item_at(c, set, 0), rest), count.min == 0);
}

/* `not` and `oneOf` each name schemas that a value must fail. For each type of a case, we prove
 * that all we would write fails such a schema, or that all of it fits and the type must go. A few
 * simple schemas can be subtracted instead. Anything else is refused. */
#include <string.h>

#include "base/mem.h"
#include "grammar/schema_parts.h"

enum { MAX_PROOF_DEPTH = 2 }; /* Properties within properties. */

static bool always_fits(schema_compiler *c, const schema_set *set, unsigned type, const schema *s);
static bool never_fits(schema_compiler *c, const schema_set *set, unsigned type, const schema *s);

static bool are_apart(schema_count x, schema_count y)
{
    schema_count both = schema_count_both(x, y);
    return both.min > both.max;
}

/* Gives a language with a text in it if the case may fit all of the other set. */
static grammar_node overlap(schema_compiler *c, schema_set *set, const void *context)
{
    const schema_set *other = context;
    unsigned types = schema_types(set);
    for (unsigned type = 1; type <= types; type <<= 1) {
        bool fails = !(types & type);
        for (uint32_t i = 0; i < other->count && !fails; i++)
            fails = never_fits(c, set, type, other->at[i]);
        if (!fails)
            return GRAMMAR_EMPTY;
    }
    return GRAMMAR_NOTHING;
}

static bool property_never_fits(schema_compiler *c, const schema_set *set, const schema *s,
                                const char *name)
{
    if (c->proof_depth == MAX_PROOF_DEPTH)
        return false;
    schema_set ours, theirs;
    ours.count = theirs.count = 0;
    for (uint32_t i = 0; i < set->count; i++)
        schema_add_property(c, &ours, set->at[i], name);
    schema_add_property(c, &theirs, s, name);
    c->proof_depth++;
    bool fails = schema_cases(c, &ours, overlap, &theirs) == GRAMMAR_NOTHING;
    c->proof_depth--;
    return fails;
}

static bool object_never_fits(schema_compiler *c, const schema_set *set, const schema *s)
{
    for (uint32_t i = 0; i < set->count; i++)
        for (const schema_property *p = set->at[i]->properties; p; p = p->next)
            if (!schema_spend(c, 1) || (p->is_required && property_never_fits(c, set, s, p->name)))
                return true;
    for (const schema_property *p = s->properties; p; p = p->next)
        if (!schema_spend(c, 1) || (p->is_required && (!schema_may_write(c, set, p->name) ||
                                                       property_never_fits(c, set, s, p->name))))
            return true;
    return false;
}

static bool keywords_never_fit(schema_compiler *c, const schema_set *set, unsigned type,
                               const schema *s)
{
    const schema *constant = schema_constant(set);
    if (constant && s->constant)
        return constant->constant != s->constant;
    switch (type) {
    case SCHEMA_STRING:
        return !schema_spend(c, constant ? strlen(constant->source->valuestring) / 16 : 0) ||
               are_apart(schema_length_of(set), s->length) ||
               (constant && s->has_pattern &&
                !schema_matches(c, s->pattern, constant->source->valuestring));
    case SCHEMA_ARRAY:
        return are_apart(schema_item_count_of(set), s->item_count);
    case SCHEMA_OBJECT:
        return object_never_fits(c, set, s);
    default:
        return schema_range_is_empty(schema_range_both(schema_range_of(set), s->range), type);
    }
}

static bool never_fits(schema_compiler *c, const schema_set *set, unsigned type, const schema *s)
{
    if (!(s->types & type) || !schema_spend(c, 1 + set->count / 4))
        return true;
    if (s->narrowed & type && keywords_never_fit(c, set, type, s))
        return true;
    for (uint32_t i = 0; i < s->all.count; i++)
        if (!schema_spend(c, 1) || never_fits(c, set, type, s->all.at[i]))
            return true;
    for (uint32_t i = 0; i < s->any.count; i++)
        if (schema_spend(c, 1) && !never_fits(c, set, type, s->any.at[i]))
            return false;
    return s->any.count || (s->never && always_fits(c, set, type, s->never));
}

/* Whether the keywords for objects are one `required` and no more. */
static bool only_requires(const schema *s)
{
    return s->properties && !s->properties->value && !s->pattern_properties &&
           !s->other_properties && !s->property_names && !s->property_count.min &&
           s->property_count.max == GRAMMAR_UNBOUNDED;
}

/* The names that s requires and the case does not: their count up to 2, and the last of those. */
static unsigned count_missing(schema_compiler *c, const schema_set *set, const schema *s,
                              const char **name)
{
    unsigned count = 0;
    for (const schema_property *p = s->properties; p && count < 2 && !c->refused; p = p->next) {
        bool is_required = false;
        for (uint32_t i = 0; i < set->count; i++) {
            const schema_property *ours = schema_property_of(c, set->at[i], p->name);
            is_required |= ours && ours->is_required;
        }
        if (!is_required) {
            *name = p->name;
            count++;
        }
    }
    return count;
}

static bool always_fits(schema_compiler *c, const schema_set *set, unsigned type, const schema *s)
{
    if (!schema_spend(c, 1 + set->count / 4) || !(s->types & type))
        return false;
    for (uint32_t i = 0; i < set->count; i++)
        if (set->at[i] == s)
            return true;

    const schema *constant = schema_constant(set);
    if (s->narrowed & type && !(constant && constant->constant == s->constant) &&
        !(type == SCHEMA_OBJECT && only_requires(s) &&
          !count_missing(c, set, s, &(const char *){0})))
        return false;
    for (uint32_t i = 0; i < s->all.count; i++)
        if (!always_fits(c, set, type, s->all.at[i]))
            return false;
    for (uint32_t i = 0; i < s->any.count && !s->only_one; i++)
        if (always_fits(c, set, type, s->any.at[i]))
            return true;
    return !s->any.count && (!s->never || never_fits(c, set, type, s->never));
}

/* Adds the strings that fit s, if it is nothing but a list of them. */
static bool list_strings(schema_compiler *c, const schema *s, grammar_node *strings)
{
    if (!schema_spend(c, 1) || !(s->types & SCHEMA_STRING))
        return true;
    if (s->constant) {
        *strings = grammar_either(c->b, *strings, schema_spell(c, s->source->valuestring));
        return true;
    }
    if (s->narrowed & SCHEMA_STRING || s->only_one || s->all.count > 1)
        return false;
    for (uint32_t i = 0; i < s->any.count; i++)
        if (!list_strings(c, s->any.at[i], strings))
            return false;
    return s->any.count || (s->all.count && list_strings(c, s->all.at[0], strings));
}

/* To fail {"required": ["a"]} is to lack that property. */
static bool forbid_property(schema_compiler *c, schema_set *set, const schema *s)
{
    const char *name = NULL;
    if (!only_requires(s) || s->all.count || count_missing(c, set, s, &name) != 1)
        return false;
    schema *lacks = schema_create(c, s->source), *none = schema_create(c, s->source);
    schema_spend(c, 100); /* For the memory. */
    none->types = 0;
    lacks->narrowed = SCHEMA_OBJECT;
    lacks->properties = arena_alloc(&c->memory, 1, sizeof *lacks->properties);
    *lacks->properties = (schema_property){.name = name, .value = none};
    *schema_slot(c, lacks, name, strlen(name)) = lacks->properties;
    schema_add(c, set, lacks);
    return true;
}

static void refuse(schema_compiler *c, const schema *holder, uint32_t chosen, uint32_t other)
{
    if (holder->never)
        schema_refuse(c, holder->source,
                      "'not' is supported only for types, lists of strings and one required "
                      "property: remove it, and check that in the reply");
    else
        schema_refuse(c, holder->source,
                      "'oneOf' is supported only where no value fits two choices, and one might "
                      "fit %u and %u: use 'anyOf', or give each a required constant",
                      chosen, other);
}

/* Narrows the types so that they fail s. False if that cannot be done. */
static bool exclude(schema_compiler *c, schema_set *set, const schema *s, unsigned *types,
                    grammar_node *strings)
{
    for (unsigned type = 1; type <= *types; type <<= 1) {
        if (!(*types & type) || never_fits(c, set, type, s))
            continue;
        if (always_fits(c, set, type, s))
            *types &= ~type;
        else if (!(type == SCHEMA_STRING && list_strings(c, s, strings)) &&
                 !(type == SCHEMA_OBJECT && forbid_property(c, set, s)))
            return false;
    }
    return true;
}

unsigned schema_exclude(schema_compiler *c, schema_set *set, unsigned types, grammar_node *strings)
{
    *strings = GRAMMAR_NOTHING;
    for (uint32_t i = 0; i < set->count; i++) {
        const schema *s = set->at[i];
        if (s->never && !exclude(c, set, s->never, &types, strings))
            refuse(c, s, 0, 0);
        for (uint32_t k = 0; s->only_one && k < s->any.count && schema_spend(c, 1); k++)
            if (k != set->chosen[i] && !exclude(c, set, s->any.at[k], &types, strings))
                refuse(c, s, set->chosen[i], k);
    }
    return c->refused ? 0 : types;
}

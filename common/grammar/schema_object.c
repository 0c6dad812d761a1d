/* An object's listed properties come in the schema's order, and any others after them. */
#include <string.h>

#include "base/mem.h"
#include "grammar/schema_parts.h"

void schema_add_property(schema_compiler *c, schema_set *set, const schema *s, const char *name)
{
    const schema_property *listed = schema_property_of(c, s, name);
    bool is_other = !listed || !listed->value;
    if (!is_other)
        schema_add(c, set, listed->value);
    for (const schema_property *p = s->pattern_properties; p && !c->refused; p = p->next)
        if (schema_matches(c, p->names, name)) {
            schema_add(c, set, p->value);
            is_other = false;
        }
    if (is_other)
        schema_add(c, set, s->other_properties);
}

static schema_count count_of(const schema_set *set)
{
    schema_count count = {0, GRAMMAR_UNBOUNDED};
    for (uint32_t i = 0; i < set->count; i++)
        count = schema_count_both(count, set->at[i]->property_count);
    return count;
}

/* Whether names that no schema lists are written. Whoever lists properties and says nothing of
 * others does not want a model to invent some, though they would fit. */
static bool is_open(const schema_set *set)
{
    bool lists = false, invites = false;
    for (uint32_t i = 0; i < set->count; i++) {
        const schema *s = set->at[i];
        if (s->other_properties && !s->other_properties->types && !s->pattern_properties)
            return false;
        lists |= s->properties && s->properties->value;
        invites |= s->other_properties || s->pattern_properties || s->property_count.min;
    }
    return invites || !lists;
}

bool schema_may_write(schema_compiler *c, const schema_set *set, const char *name)
{
    for (uint32_t i = 0; i < set->count; i++)
        if (schema_property_of(c, set->at[i], name))
            return true;
    return is_open(set);
}

typedef struct {
    const schema_set *set;
    bool limits_names;
    grammar_node names;  /* What `propertyNames` allows. */
    grammar_node listed; /* The names of `members`, if it is open. */
    buffer members;
    uint32_t required_count;
} object;

static grammar_node entry(schema_compiler *c, grammar_node names, schema_set *value)
{
    if (names == GRAMMAR_NOTHING)
        return GRAMMAR_NOTHING;
    return schema_join(c, schema_quoted(c, names), c->colon, schema_value(c, value));
}

/* A name takes its place from the first schema that describes it, or else that requires it. */
static void list_property(schema_compiler *c, object *o, const schema_property *p)
{
    const schema_property *first = NULL;
    schema_member member = {0};
    for (uint32_t i = 0; i < o->set->count; i++) {
        const schema_property *same = schema_property_of(c, o->set->at[i], p->name);
        if (same && (!first || (same->value && !first->value)))
            first = same;
        member.is_required |= same && same->is_required;
    }
    if (first != p)
        return;

    schema_set value = {0};
    for (uint32_t i = 0; i < o->set->count; i++)
        schema_add_property(c, &value, o->set->at[i], p->name);
    grammar_node name = schema_spell(c, p->name);
    if (!o->limits_names || schema_matches(c, o->names, p->name))
        member.text = entry(c, name, &value);
    if (is_open(o->set))
        o->listed = grammar_either(c->b, o->listed, name);
    o->required_count += member.is_required;
    buffer_append(&o->members, &member, sizeof member);
}

/* Entries whose names match the one pattern, or with NULL none. Names that match two are left out.
 * Validators disagree on what \w or $ match outside printable ASCII, so that is left out too where
 * a name must fail to match. */
static grammar_node other_entries(schema_compiler *c, const object *o, grammar_node names,
                                  const schema_property *matched)
{
    schema_set value = {0};
    grammar_node unmatched = GRAMMAR_NOTHING;
    for (uint32_t i = 0; i < o->set->count; i++) {
        const schema *applies = o->set->at[i]->other_properties;
        for (const schema_property *p = o->set->at[i]->pattern_properties; p; p = p->next)
            if (!schema_spend(c, 2)) {
                return GRAMMAR_NOTHING;
            } else if (matched && p->names == matched->names) {
                schema_add(c, &value, p->value);
                applies = NULL;
            } else {
                unmatched = grammar_either(c->b, unmatched, p->names);
            }
        schema_add(c, &value, applies);
    }
    if (!schema_types(&value))
        return GRAMMAR_NOTHING;
    if (matched)
        names = grammar_both(c->b, names, matched->names);
    if (unmatched != GRAMMAR_NOTHING)
        names = grammar_both(c->b, names, schema_pattern(c, NULL, "^[ -~]*$"));
    return entry(c, schema_string_except(c, names, grammar_either(c->b, unmatched, o->listed)),
                 &value);
}

static grammar_node others(schema_compiler *c, const object *o)
{
    /* Patterns, like a list, are taken for all the names that are wanted. */
    bool has_patterns = false, invites = false;
    for (uint32_t i = 0; i < o->set->count; i++) {
        has_patterns |= o->set->at[i]->pattern_properties != NULL;
        invites |= o->set->at[i]->other_properties != NULL;
    }
    grammar_node node = GRAMMAR_NOTHING;
    if (invites || !has_patterns)
        node = other_entries(c, o, o->names, NULL);
    for (uint32_t i = 0; i < o->set->count; i++)
        for (const schema_property *p = o->set->at[i]->pattern_properties; p; p = p->next)
            node = grammar_either(c->b, node, other_entries(c, o, o->names, p));
    return node;
}

static void refuse_minimum(schema_compiler *c, const schema_set *set, uint32_t min)
{
    for (uint32_t i = 0; i < set->count; i++)
        if (set->at[i]->property_count.min == min)
            schema_refuse(c, json_get(set->at[i]->source, "minProperties"),
                          "'minProperties' can ask for only one property that is not listed, since "
                          "a name might be repeated: lower it, or list the names in 'properties'");
}

grammar_node schema_object(schema_compiler *c, const schema_set *set)
{
    schema_set names = {0};
    for (uint32_t i = 0; i < set->count; i++)
        schema_add(c, &names, set->at[i]->property_names);
    object o = {.set = set, .limits_names = names.count, .names = schema_strings(c, &names)};
    for (uint32_t i = 0; i < set->count; i++)
        for (const schema_property *p = set->at[i]->properties; p && !c->refused; p = p->next)
            list_property(c, &o, p);

    uint32_t member_count = o.members.size / sizeof(schema_member);
    schema_count count = count_of(set);
    grammar_node other = is_open(set) ? others(c, &o) : GRAMMAR_NOTHING;
    if (other != GRAMMAR_NOTHING && count.min > member_count + 1)
        refuse_minimum(c, set, count.min);
    if (count.min <= o.required_count)
        count.min = 0;
    grammar_node node =
        schema_members(c, "{}", (const schema_member *)o.members.data, member_count, other, count);
    buffer_free(&o.members);
    return node;
}

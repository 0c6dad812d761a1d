/* methods.c: the methods of Python's str, list and dict that change nothing, and loop.cycle. */
#include <utf8proc.h>

#include "router/chat/jinja/builtins.h"
#include "router/chat/jinja/eval.h"
#include "router/chat/jinja/print.h"
#include "router/chat/jinja/text.h"

enum { MUST_FIND = 4 }; /* Beside a side. */
enum { DIGIT = 1, LETTER = 2, SPACE = 4 };

static value string_case(run *r, const call *c)
{
    return jinja_change_case(r, c->self, c->variant);
}

static value string_strip(run *r, const call *c)
{
    return jinja_strip(r, c->self, c->arg[0], c->variant);
}

static value string_split(run *r, const call *c)
{
    int64_t count = jinja_need_int(r, argument_or(c->arg[1], of_int(-1)));
    return jinja_split(r, c->self, c->arg[0], count, c->variant);
}

static value string_splitlines(run *r, const call *c)
{
    return jinja_split_lines(r, c->self, jinja_truth(c->arg[0]));
}

static value string_partition(run *r, const call *c)
{
    value parts = jinja_split(r, c->self, jinja_need_string(r, c->arg[0]), 1, c->variant);
    if (parts.size == 2)
        return jinja_tuple(r, (value[]){parts.items[0], c->arg[0], parts.items[1]}, 3);
    value three[] = {EMPTY_STRING, EMPTY_STRING, EMPTY_STRING};
    three[c->variant == LEFT ? 0 : 2] = c->self;
    return jinja_tuple(r, three, 3);
}

static value string_replace(run *r, const call *c)
{
    return jinja_replace(r, c->self, jinja_need_string(r, c->arg[0]),
                         jinja_need_string(r, c->arg[1]),
                         jinja_need_int(r, argument_or(c->arg[2], of_int(-1))));
}

/* The part that a method's `start` and `end` select. */
static value searched(run *r, const call *c)
{
    return jinja_slice(r, c->self, c->arg[1], c->arg[2], NONE);
}

static bool has_affix(run *r, value s, value affix, side end)
{
    spend_bytes(r, jinja_need_string(r, affix).size);
    return affix.size <= s.size &&
           memcmp(s.text + (end == LEFT ? 0 : s.size - affix.size), affix.text, affix.size) == 0;
}

static value string_has_affix(run *r, const call *c)
{
    value s = searched(r, c), choices = c->arg[0];
    if (choices.kind != V_TUPLE)
        return of_bool(has_affix(r, s, choices, c->variant));
    for (size_t i = 0; i < choices.size; i++)
        if (has_affix(r, s, choices.items[i], c->variant))
            return of_bool(true);
    return of_bool(false);
}

static value string_remove_affix(run *r, const call *c)
{
    value s = c->self;
    size_t cut = has_affix(r, s, c->arg[0], c->variant) ? c->arg[0].size : 0;
    return c->variant == LEFT ? substring(s, cut, s.size) : substring(s, 0, s.size - cut);
}

static value string_find(run *r, const call *c)
{
    value part = searched(r, c);
    ptrdiff_t at = jinja_find(r, part, jinja_need_string(r, c->arg[0]), c->variant & BOTH);
    if (at >= 0)
        return of_int(jinja_length(r, substring(c->self, 0, part.text - c->self.text + at)));
    if (c->variant & MUST_FIND)
        jinja_fail(r, "the substring is not in the string");
    return of_int(-1);
}

static value string_count(run *r, const call *c)
{
    value part = searched(r, c);
    if (jinja_need_string(r, c->arg[0]).size == 0)
        return of_int(jinja_length(r, part) + 1);
    return of_int(jinja_split(r, part, c->arg[0], -1, LEFT).size - 1);
}

static value string_join(run *r, const call *c)
{
    value items = jinja_iterate(r, c->arg[0]), out = EMPTY_STRING;
    spend(r, items.size);
    for (size_t i = 0; i < items.size; i++) {
        jinja_append(r, &out, c->self.text, i ? c->self.size : 0);
        out = jinja_concat(r, out, jinja_need_string(r, items.items[i]));
    }
    return out;
}

static value string_format(run *r, const call *c)
{
    return jinja_format_braces(r, c->self, c->positional, &c->keywords);
}

static int character_class(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO)
        return LETTER;
    return category == UTF8PROC_CATEGORY_ND ? DIGIT : jinja_is_space(character) ? SPACE : 0;
}

static value string_is_class(run *r, const call *c)
{
    value s = c->self;
    size_t at = 0;
    while (at < s.size && character_class(jinja_character(s, at)) & c->variant)
        at = next_character(s, at);
    spend(r, at);
    return of_bool(at > 0 && at == s.size);
}

static value array_count(run *r, const call *c)
{
    int64_t count = 0;
    for (size_t i = 0; i < c->self.size; i++)
        count += jinja_equal(r, c->self.items[i], c->arg[0]);
    return of_int(count);
}

static value array_index(run *r, const call *c)
{
    for (uint32_t i = 0; i < c->self.size; i++)
        if (jinja_equal(r, c->self.items[i], c->arg[0]))
            return of_int(i);
    jinja_fail(r, "the value is not in the list");
}

static value dict_get(run *r, const call *c)
{
    const value *found = jinja_dict_find(r, c->self.dict, c->arg[0]);
    return found ? *found : argument_or(c->arg[1], NONE);
}

static value dict_items(run *r, const call *c)
{
    return jinja_dict_items(r, c->self.dict);
}

static value dict_keys(run *r, const call *c)
{
    return jinja_iterate(r, c->self);
}

static value dict_values(run *r, const call *c)
{
    value list = EMPTY_LIST;
    for (size_t i = 0; i < c->self.dict->count; i++)
        jinja_push(r, &list, c->self.dict->pairs[i].item);
    return list;
}

/* What cannot change is its own copy. */
static value copy(run *r, const call *c)
{
    (void)r;
    return c->self;
}

static value loop_cycle(run *r, const call *c)
{
    if (c->positional.size == 0)
        jinja_fail(r, "'cycle' needs at least one value");
    int64_t turn = jinja_loop_attribute(r, c->self.loop, of_text("index0")).integer;
    return c->positional.items[turn % c->positional.size];
}

static const builtin string_methods[] = {
    {"capitalize", string_case, CASE_CAPITALIZE, 0, {0}},
    {"count", string_count, 0, 1, {"sub", "start", "end"}},
    {"endswith", string_has_affix, RIGHT, 1, {"suffix", "start", "end"}},
    {"find", string_find, LEFT, 1, {"sub", "start", "end"}},
    {"format", string_format, 0, VARIADIC, {0}},
    {"index", string_find, LEFT | MUST_FIND, 1, {"sub", "start", "end"}},
    {"isalnum", string_is_class, LETTER | DIGIT, 0, {0}},
    {"isalpha", string_is_class, LETTER, 0, {0}},
    {"isdigit", string_is_class, DIGIT, 0, {0}},
    {"isspace", string_is_class, SPACE, 0, {0}},
    {"join", string_join, 0, 1, {"iterable"}},
    {"lower", string_case, CASE_LOWER, 0, {0}},
    {"lstrip", string_strip, LEFT, 0, {"chars"}},
    {"partition", string_partition, LEFT, 1, {"sep"}},
    {"removeprefix", string_remove_affix, LEFT, 1, {"prefix"}},
    {"removesuffix", string_remove_affix, RIGHT, 1, {"suffix"}},
    {"replace", string_replace, 0, 2, {"old", "new", "count"}},
    {"rfind", string_find, RIGHT, 1, {"sub", "start", "end"}},
    {"rindex", string_find, RIGHT | MUST_FIND, 1, {"sub", "start", "end"}},
    {"rpartition", string_partition, RIGHT, 1, {"sep"}},
    {"rsplit", string_split, RIGHT, 0, {"sep", "maxsplit"}},
    {"rstrip", string_strip, RIGHT, 0, {"chars"}},
    {"split", string_split, LEFT, 0, {"sep", "maxsplit"}},
    {"splitlines", string_splitlines, 0, 0, {"keepends"}},
    {"startswith", string_has_affix, LEFT, 1, {"prefix", "start", "end"}},
    {"strip", string_strip, BOTH, 0, {"chars"}},
    {"title", string_case, CASE_TITLE, 0, {0}},
    {"upper", string_case, CASE_UPPER, 0, {0}},
    {0},
};

static const builtin array_methods[] = {
    {"copy", copy, 0, 0, {0}},
    {"count", array_count, 0, 1, {"value"}},
    {"index", array_index, 0, 1, {"value"}},
    {0},
};

static const builtin dict_methods[] = {
    {"copy", copy, 0, 0, {0}},          {"get", dict_get, 0, 1, {"key", "default"}},
    {"items", dict_items, 0, 0, {0}},   {"keys", dict_keys, 0, 0, {0}},
    {"values", dict_values, 0, 0, {0}}, {0},
};

static const builtin loop_methods[] = {
    {"cycle", loop_cycle, 0, VARIADIC, {0}},
    {0},
};

const builtin *jinja_method(value self, value name)
{
    static const builtin *const tables[V_BUILTIN + 1] = {
        [V_STRING] = string_methods, [V_LIST] = array_methods, [V_TUPLE] = array_methods,
        [V_DICT] = dict_methods,     [V_LOOP] = loop_methods,
    };
    return tables[self.kind] ? jinja_find_builtin(tables[self.kind], name) : NULL;
}

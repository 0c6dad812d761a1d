/* sequence_filters.c: the filters that work on the items of a value. */
#include "router/chat/jinja/builtins.h"
#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/print.h"
#include "router/chat/jinja/text.h"

enum { REJECT = 1, BY_ATTRIBUTE = 2 };

static value path_step(value part)
{
    int64_t index = 0;
    for (size_t i = 0; i < part.size; i++) {
        if (i == 9 || part.text[i] < '0' || part.text[i] > '9')
            return part;
        index = index * 10 + (part.text[i] - '0');
    }
    return part.size ? of_int(index) : part;
}

/* Follows an `attribute` argument, such as "function.name" or 0, if one is given. */
static value follow(run *r, value item, value path)
{
    spend(r, 1);
    if (path.kind != V_STRING)
        return is_given(path) ? jinja_item(r, item, path) : item;
    for (ptrdiff_t dot; (dot = jinja_find(r, path, of_text("."), LEFT)) >= 0;) {
        item = jinja_item(r, item, path_step(substring(path, 0, dot)));
        path = substring(path, dot + 1, path.size);
    }
    return jinja_item(r, item, path_step(path));
}

static value sort_key(run *r, value item, value case_sensitive, value path)
{
    value key = follow(r, item, path);
    bool folded = key.kind == V_STRING && !jinja_truth(case_sensitive);
    return folded ? jinja_change_case(r, key, CASE_LOWER) : key;
}

static value sorted(run *r, value items, value reverse, value case_sensitive, value path)
{
    pair *pairs = jinja_alloc(r, items.size, sizeof *pairs);
    for (size_t i = 0; i < items.size; i++)
        pairs[i] = (pair){sort_key(r, items.items[i], case_sensitive, path), items.items[i]};
    jinja_sort(r, pairs, items.size, jinja_truth(reverse));
    value list = EMPTY_LIST;
    for (size_t i = 0; i < items.size; i++)
        jinja_push(r, &list, pairs[i].item);
    return list;
}

static value filter_sort(run *r, const call *c)
{
    return sorted(r, jinja_iterate(r, c->self), c->arg[0], c->arg[1], c->arg[2]);
}

static value filter_dictsort(run *r, const call *c)
{
    value by = jinja_need_string(r, argument_or(c->arg[1], of_text("key")));
    if (c->self.kind != V_DICT)
        jinja_refuse(r, "'dictsort' needs a dict, not", c->self);
    if (!spells(by, "key") && !spells(by, "value"))
        jinja_fail(r, "'dictsort' sorts by 'key' or by 'value'");
    return sorted(r, jinja_dict_items(r, c->self.dict), c->arg[2], c->arg[0],
                  of_int(spells(by, "value")));
}

static value filter_extreme(run *r, const call *c)
{
    value items = jinja_iterate(r, c->self), best = undefined_named(NONE), best_key = NONE;
    for (size_t i = 0; i < items.size; i++) {
        value key = sort_key(r, items.items[i], c->arg[0], c->arg[1]);
        if (i == 0 || jinja_compare(r, c->variant, key, best_key)) {
            best = items.items[i];
            best_key = key;
        }
    }
    return best;
}

static value filter_unique(run *r, const call *c)
{
    value items = jinja_iterate(r, c->self), out = EMPTY_LIST;
    dict seen = {0};
    for (size_t i = 0; i < items.size; i++) {
        jinja_dict_set(r, &seen, sort_key(r, items.items[i], c->arg[0], c->arg[1]), NONE);
        if (seen.count > out.size)
            jinja_push(r, &out, items.items[i]);
    }
    return with_kind(out, V_GENERATOR);
}

static value filter_length(run *r, const call *c)
{
    value v = c->self;
    if (v.kind == V_STRING)
        return of_int(jinja_length(r, v));
    if (v.kind == V_DICT)
        return of_int(v.dict->count);
    if (!is_array(v) && v.kind != V_UNDEFINED)
        jinja_refuse(r, "there is no length to", v);
    return of_int(is_array(v) ? v.size : 0);
}

static value filter_list(run *r, const call *c)
{
    return jinja_iterate(r, c->self);
}

static value filter_end(run *r, const call *c)
{
    value items = c->self.kind == V_STRING ? c->self : jinja_iterate(r, c->self);
    return jinja_item(r, items, of_int(c->variant));
}

static value filter_reverse(run *r, const call *c)
{
    if (c->self.kind == V_STRING)
        return jinja_slice(r, c->self, NONE, NONE, of_int(-1));
    value list = jinja_slice(r, jinja_iterate(r, c->self), NONE, NONE, of_int(-1));
    return c->self.kind == V_GENERATOR ? list : with_kind(list, V_GENERATOR);
}

static value filter_items(run *r, const call *c)
{
    if (c->self.kind == V_UNDEFINED)
        return with_kind(EMPTY_LIST, V_GENERATOR);
    if (c->self.kind != V_DICT)
        jinja_refuse(r, "'items' needs a dict, not", c->self);
    return with_kind(jinja_dict_items(r, c->self.dict), V_GENERATOR);
}

static value filter_join(run *r, const call *c)
{
    value items = jinja_iterate(r, c->self), out = EMPTY_STRING;
    value separator = jinja_str(r, argument_or(c->arg[0], EMPTY_STRING));
    for (size_t i = 0; i < items.size; i++) {
        jinja_append(r, &out, separator.text, i ? separator.size : 0);
        out = jinja_concat(r, out, jinja_str(r, follow(r, items.items[i], c->arg[1])));
    }
    return out;
}

static value filter_sum(run *r, const call *c)
{
    value items = jinja_iterate(r, c->self), sum = argument_or(c->arg[1], of_int(0));
    for (size_t i = 0; i < items.size; i++)
        sum = jinja_operate(r, OP_ADD, sum, follow(r, items.items[i], c->arg[0]));
    return sum;
}

/* Applies the filter or test that one argument names to an item, with the arguments after it. */
static value apply(run *r, const builtin *b, value item, const call *c, size_t name_index)
{
    call inner = {.self = item, .positional = c->positional, .keywords = c->keywords};
    inner.positional.items += name_index + 1;
    inner.positional.size -= name_index + 1;
    return jinja_invoke(r, b, &inner);
}

/* To map and select, none and anything else that is false has no items. */
static value items_if_true(run *r, value v)
{
    return jinja_truth(v) ? jinja_iterate(r, v) : EMPTY_LIST;
}

static value filter_map(run *r, const call *c)
{
    const value *path = jinja_dict_find(r, &c->keywords, of_text("attribute"));
    const value *fallback = jinja_dict_find(r, &c->keywords, of_text("default"));
    const builtin *filter = c->positional.size ? jinja_filter(r, c->positional.items[0]) : NULL;
    if (!filter && (!path || c->keywords.count > (fallback ? 2U : 1U)))
        jinja_fail(r, "'map' takes a filter's name, or 'attribute' and 'default'");
    value items = items_if_true(r, c->self), out = EMPTY_LIST;
    for (size_t i = 0; i < items.size; i++) {
        value v =
            filter ? apply(r, filter, items.items[i], c, 0) : follow(r, items.items[i], *path);
        if (!filter && v.kind == V_UNDEFINED && fallback && is_given(*fallback))
            v = *fallback;
        jinja_push(r, &out, v);
    }
    return with_kind(out, V_GENERATOR);
}

static value filter_select(run *r, const call *c)
{
    size_t name_index = c->variant & BY_ATTRIBUTE ? 1 : 0;
    if (c->positional.size < name_index)
        jinja_fail(r, "'selectattr' and 'rejectattr' need an attribute's name");
    value path = name_index ? c->positional.items[0] : NONE;
    const builtin *test =
        c->positional.size > name_index ? jinja_test(r, c->positional.items[name_index]) : NULL;
    value items = items_if_true(r, c->self), out = EMPTY_LIST;
    for (size_t i = 0; i < items.size; i++) {
        value v = follow(r, items.items[i], path);
        if (jinja_truth(test ? apply(r, test, v, c, name_index) : v) == !(c->variant & REJECT))
            jinja_push(r, &out, items.items[i]);
    }
    return with_kind(out, V_GENERATOR);
}

const builtin jinja_sequence_filters[] = {
    {"count", filter_length, 0, 0, {0}},
    {"dictsort", filter_dictsort, 0, 0, {"case_sensitive", "by", "reverse"}},
    {"first", filter_end, 0, 0, {0}},
    {"items", filter_items, 0, 0, {0}},
    {"join", filter_join, 0, 0, {"d", "attribute"}},
    {"last", filter_end, -1, 0, {0}},
    {"length", filter_length, 0, 0, {0}},
    {"list", filter_list, 0, 0, {0}},
    {"map", filter_map, 0, VARIADIC, {0}},
    {"max", filter_extreme, OP_GREATER, 0, {"case_sensitive", "attribute"}},
    {"min", filter_extreme, OP_LESS, 0, {"case_sensitive", "attribute"}},
    {"reject", filter_select, REJECT, VARIADIC, {0}},
    {"rejectattr", filter_select, REJECT | BY_ATTRIBUTE, VARIADIC, {0}},
    {"reverse", filter_reverse, 0, 0, {0}},
    {"select", filter_select, 0, VARIADIC, {0}},
    {"selectattr", filter_select, BY_ATTRIBUTE, VARIADIC, {0}},
    {"sort", filter_sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
    {"sum", filter_sum, 0, 0, {"attribute", "start"}},
    {"unique", filter_unique, 0, 0, {"case_sensitive", "attribute"}},
    {0},
};

/* builtins.c: how a built-in is found and called, and the global functions. */
#include "router/chat/jinja/builtins.h"

#include <time.h>

#include "router/chat/jinja/print.h"

enum { MAX_RANGE = 100000 }; /* As in Jinja's sandbox. */

const builtin *jinja_find_builtin(const builtin *table, value name)
{
    for (; name.size > 0 && table->name; table++)
        if (table->name[0] == name.text[0] && spells(name, table->name))
            return table;
    return NULL;
}

static void match_parameters(run *r, const builtin *b, call *c)
{
    size_t count = 0, named = 0;
    for (; count < MAX_PARAMETERS && b->parameters[count]; count++) {
        const value *given = jinja_dict_find(r, &c->keywords, of_text(b->parameters[count]));
        if (count < c->positional.size)
            given = &c->positional.items[count];
        else
            named += given != NULL;
        if (!given && (int)count < b->required)
            jinja_fail(r, "'%s' needs the argument '%s'", b->name, b->parameters[count]);
        c->arg[count] = given ? *given : (value){0};
    }
    if (c->positional.size > count || named < c->keywords.count)
        jinja_fail(r, "'%s' was given an argument that it does not take", b->name);
}

value jinja_invoke(run *r, const builtin *b, call *c)
{
    descend(r);
    if (b->required != VARIADIC)
        match_parameters(r, b, c);
    c->variant = b->variant;
    value result = b->function(r, c);
    ascend(r);
    return result;
}

static value function_dict(run *r, const call *c)
{
    value d = jinja_dict(r);
    if (c->positional.size > 1)
        jinja_fail(r, "a dict or a namespace is made from at most one argument without a name");
    value from = c->positional.size ? c->positional.items[0] : EMPTY_LIST;
    from = from.kind == V_DICT ? jinja_dict_items(r, from.dict) : jinja_iterate(r, from);
    for (size_t i = 0; i < from.size; i++) {
        value entry = from.items[i];
        if (!is_array(entry) || entry.size != 2)
            jinja_refuse(r, "expected a key and a value, not", entry);
        jinja_dict_set(r, d.dict, entry.items[0], entry.items[1]);
    }
    for (size_t i = 0; i < c->keywords.count; i++)
        jinja_dict_set(r, d.dict, c->keywords.pairs[i].key, c->keywords.pairs[i].item);
    return with_kind(d, c->variant);
}

static value function_range(run *r, const call *c)
{
    bool has_start = c->arg[1].kind != V_ABSENT;
    int64_t i = has_start ? jinja_need_int(r, c->arg[0]) : 0;
    int64_t stop = jinja_need_int(r, c->arg[has_start]);
    int64_t step = jinja_need_int(r, argument_or(c->arg[2], of_int(1)));
    if (step == 0)
        jinja_fail(r, "a range's step cannot be zero");
    value list = EMPTY_LIST;
    while (step > 0 ? i < stop : i > stop) {
        if (list.size == MAX_RANGE)
            jinja_fail(r, "a range has more than %d items", MAX_RANGE);
        jinja_push(r, &list, of_int(i));
        if (__builtin_add_overflow(i, step, &i))
            break;
    }
    return list;
}

static value function_raise_exception(run *r, const call *c)
{
    value message = jinja_str(r, c->arg[0]);
    jinja_fail(r, "%.*s", SHOWN(message));
}

static value function_strftime_now(run *r, const call *c)
{
    value format = jinja_need_string(r, c->arg[0]), out = EMPTY_STRING;
    buffer_truncate(&r->scratch, 0);
    buffer_append(&r->scratch, format.text, format.size);
    buffer_putc(&r->scratch, '.'); /* So that only an overflow gives no bytes. */
    char text[256];
    struct tm local;
    size_t size =
        strftime(text, sizeof text, r->scratch.data, localtime_r(&(time_t){time(NULL)}, &local));
    if (size == 0)
        jinja_fail(r, "strftime_now gives more than %zu bytes", sizeof text - 2);
    spend(r, 64 + format.size);
    jinja_append(r, &out, text, size - 1);
    return out;
}

const builtin *jinja_function(value name)
{
    static const builtin functions[] = {
        {"dict", function_dict, V_DICT, VARIADIC, {0}},
        {"namespace", function_dict, V_NAMESPACE, VARIADIC, {0}},
        {"raise_exception", function_raise_exception, 0, 1, {"message"}},
        {"range", function_range, 0, 1, {"start", "stop", "step"}},
        {"strftime_now", function_strftime_now, 0, 1, {"format"}},
        {0},
    };
    return jinja_find_builtin(functions, name);
}

/* tests.c: what may follow `is`. */
#include "router/chat/jinja/builtins.h"
#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/print.h"
#include "router/chat/jinja/text.h"

#define KIND(name) (1 << V_##name)

/* Jinja's undefined value has a length and items, and can be called, if only to fail. */
enum {
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN),
};

static value test_kind(run *r, const call *c)
{
    (void)r;
    return of_bool(c->variant & (1 << c->self.kind));
}

static value test_bool(run *r, const call *c)
{
    (void)r;
    return of_bool(c->self.kind == V_BOOL && c->self.integer == c->variant);
}

static value test_remainder(run *r, const call *c)
{
    value rest = jinja_operate(r, OP_MODULO, c->self, argument_or(c->arg[0], of_int(2)));
    return of_bool(jinja_equal(r, rest, of_int(c->variant)));
}

static value test_comparison(run *r, const call *c)
{
    return of_bool(jinja_compare(r, c->variant, c->self, c->arg[0]));
}

static value test_sameas(run *r, const call *c)
{
    value a = c->self, b = c->arg[0];
    if (a.kind != b.kind)
        return of_bool(false);
    if (is_array(a))
        return of_bool(a.items == b.items && a.size == b.size);
    return of_bool(a.kind == V_DICT ? a.dict == b.dict : jinja_equal(r, a, b));
}

static value test_case(run *r, const call *c)
{
    value s = jinja_str(r, c->self);
    letter_case other = c->variant == CASE_LOWER ? CASE_UPPER : CASE_LOWER;
    return of_bool(same_text(s, jinja_change_case(r, s, c->variant)) &&
                   !same_text(s, jinja_change_case(r, s, other)));
}

static const builtin tests[] = {
    {"defined", test_kind, ~KIND(UNDEFINED), 0, {0}},
    {"undefined", test_kind, KIND(UNDEFINED), 0, {0}},
    {"none", test_kind, KIND(NONE), 0, {0}},
    {"boolean", test_kind, KIND(BOOL), 0, {0}},
    {"integer", test_kind, KIND(INT), 0, {0}},
    {"float", test_kind, KIND(FLOAT), 0, {0}},
    {"number", test_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT), 0, {0}},
    {"string", test_kind, KIND(STRING), 0, {0}},
    {"mapping", test_kind, KIND(DICT), 0, {0}},
    {"sequence", test_kind, SEQUENCES, 0, {0}},
    {"iterable", test_kind, SEQUENCES | KIND(GENERATOR) | KIND(LOOP), 0, {0}},
    {"callable", test_kind, CALLABLES, 0, {0}},
    {"true", test_bool, true, 0, {0}},
    {"false", test_bool, false, 0, {0}},
    {"even", test_remainder, 0, 0, {0}},
    {"odd", test_remainder, 1, 0, {0}},
    {"divisibleby", test_remainder, 0, 1, {"num"}},
    {"lower", test_case, CASE_LOWER, 0, {0}},
    {"upper", test_case, CASE_UPPER, 0, {0}},
    {"sameas", test_sameas, 0, 1, {"other"}},
    {"in", test_comparison, OP_IN, 1, {"seq"}},
    {"==", test_comparison, OP_EQUAL, 1, {"other"}},
    {"eq", test_comparison, OP_EQUAL, 1, {"other"}},
    {"equalto", test_comparison, OP_EQUAL, 1, {"other"}},
    {"!=", test_comparison, OP_UNEQUAL, 1, {"other"}},
    {"ne", test_comparison, OP_UNEQUAL, 1, {"other"}},
    {"<", test_comparison, OP_LESS, 1, {"other"}},
    {"lt", test_comparison, OP_LESS, 1, {"other"}},
    {"lessthan", test_comparison, OP_LESS, 1, {"other"}},
    {"<=", test_comparison, OP_AT_MOST, 1, {"other"}},
    {"le", test_comparison, OP_AT_MOST, 1, {"other"}},
    {">", test_comparison, OP_GREATER, 1, {"other"}},
    {"gt", test_comparison, OP_GREATER, 1, {"other"}},
    {"greaterthan", test_comparison, OP_GREATER, 1, {"other"}},
    {">=", test_comparison, OP_AT_LEAST, 1, {"other"}},
    {"ge", test_comparison, OP_AT_LEAST, 1, {"other"}},
    {0},
};

const builtin *jinja_test(run *r, value name)
{
    const builtin *test = jinja_find_builtin(tests, jinja_need_string(r, name));
    if (!test)
        jinja_fail(r, "unknown test '%.*s'", SHOWN(name));
    return test;
}

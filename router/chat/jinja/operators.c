#include "router/chat/jinja/operators.h"

#include <math.h>

#include "router/chat/jinja/builtins.h"
#include "router/chat/jinja/eval.h"
#include "router/chat/jinja/print.h"
#include "router/chat/jinja/text.h"

const char *const jinja_symbols[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                     "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};

static noreturn void mismatch(run *r, operation op, value a, value b)
{
    if (a.kind == V_UNDEFINED || b.kind == V_UNDEFINED)
        jinja_refuse(r, "", a.kind == V_UNDEFINED ? a : b);
    jinja_fail(r, "cannot apply '%s' to %s and %s", jinja_symbols[op], jinja_kind_name(a),
               jinja_kind_name(b));
}

static value operate_on_floats(operation op, double a, double b)
{
    switch (op) {
    case OP_ADD:
        return of_float(a + b);
    case OP_SUBTRACT:
        return of_float(a - b);
    case OP_MULTIPLY:
        return of_float(a * b);
    case OP_DIVIDE:
        return of_float(a / b);
    case OP_POWER:
        return of_float(pow(a, b));
    default:
        break;
    }
    double rest = fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0))
        rest += b;
    return of_float(op == OP_MODULO ? copysign(rest, b) : copysign(round((a - rest) / b), a / b));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool operation_overflows(operation op, int64_t a, int64_t b, int64_t *result)
{
    switch (op) {
    case OP_ADD:
        return __builtin_add_overflow(a, b, result);
    case OP_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OP_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OP_POWER:
        return power_overflows(a, b, result);
    default:
        break;
    }
    if (b == -1) /* INT64_MIN / -1 would trap. */
        return __builtin_mul_overflow(a, op == OP_MODULO ? 0 : -1, result);
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == OP_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static value operate_on_numbers(run *r, operation op, value a, value b)
{
    if ((op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_MODULO) && !jinja_truth(b))
        jinja_fail(r, "division by zero");
    if (!is_integral(a) || !is_integral(b) || op == OP_DIVIDE || (op == OP_POWER && b.integer < 0))
        return operate_on_floats(op, real_of(a), real_of(b));
    int64_t result;
    if (operation_overflows(op, a.integer, b.integer, &result))
        jinja_fail(r, "the result of '%s' does not fit in 64 bits", jinja_symbols[op]);
    return of_int(result);
}

static bool is_sequence(value v)
{
    return v.kind == V_STRING || is_array(v);
}

static value repeat(run *r, value sequence, int64_t times)
{
    value out = with_kind(EMPTY_STRING, sequence.kind);
    for (; times > 0; times /= 2) {
        if (times % 2)
            out = jinja_concat(r, out, sequence);
        if (times > 1)
            sequence = jinja_concat(r, sequence, sequence);
    }
    return out;
}

value jinja_operate(run *r, operation op, value a, value b)
{
    if (op == OP_JOIN) {
        a = jinja_str(r, a);
        return jinja_concat(r, a, jinja_str(r, b));
    }
    if (is_number(a) && is_number(b))
        return operate_on_numbers(r, op, a, b);
    if (op == OP_ADD && a.kind == b.kind && (a.is_markup || b.is_markup))
        return as_markup(jinja_concat(r, jinja_escape(r, a), jinja_escape(r, b)));
    if (op == OP_ADD && is_sequence(a) && a.kind == b.kind)
        return jinja_concat(r, a, b);
    if (op == OP_MULTIPLY && is_sequence(a) && is_integral(b))
        return repeat(r, a, b.integer);
    if (op == OP_MULTIPLY && is_integral(a) && is_sequence(b))
        return repeat(r, b, a.integer);
    if (op == OP_MODULO && a.kind == V_STRING)
        return jinja_format_percent(r, a, b.kind == V_TUPLE ? b : jinja_tuple(r, &b, 1));
    mismatch(r, op, a, b);
}

/* A long double holds every int64_t and every double exactly. */
static long double exact(value number)
{
    return number.kind == V_FLOAT ? (long double)number.real : (long double)number.integer;
}

/* The index at which two arrays first differ, or the size of the shorter. */
static size_t common_prefix(run *r, value a, value b)
{
    size_t i = 0;
    descend(r);
    while (i < MIN(a.size, b.size) && jinja_equal(r, a.items[i], b.items[i]))
        i++;
    ascend(r);
    return i;
}

static bool equal_dicts(run *r, const dict *a, const dict *b)
{
    bool equal = a->count == b->count;
    descend(r);
    for (uint32_t i = 0; equal && i < a->count; i++) {
        const value *other = jinja_dict_find(r, b, a->pairs[i].key);
        equal = other && jinja_equal(r, a->pairs[i].item, *other);
    }
    ascend(r);
    return equal;
}

bool jinja_equal(run *r, value a, value b)
{
    spend(r, 1);
    if (a.kind != b.kind || is_number(a))
        return is_number(a) && is_number(b) && exact(a) == exact(b);
    switch (a.kind) {
    case V_UNDEFINED:
    case V_NONE:
        return true;
    case V_STRING:
        if (a.size == b.size)
            spend_bytes(r, a.size);
        return same_text(a, b);
    case V_LIST:
    case V_TUPLE:
        return a.size == b.size && common_prefix(r, a, b) == a.size;
    case V_DICT:
        return a.dict == b.dict || equal_dicts(r, a.dict, b.dict);
    default:
        return a.dict == b.dict; /* The others are equal only to themselves. */
    }
}

static bool holds(operation op, long double a, long double b)
{
    return op == OP_LESS ? a < b : op == OP_AT_MOST ? a <= b : op == OP_GREATER ? a > b : a >= b;
}

static bool ordered(run *r, operation op, value a, value b)
{
    spend(r, 1);
    while (is_array(a) && a.kind == b.kind) {
        size_t i = common_prefix(r, a, b);
        if (i == MIN(a.size, b.size))
            return holds(op, a.size, b.size);
        a = a.items[i];
        b = b.items[i];
    }
    if (is_number(a) && is_number(b))
        return holds(op, exact(a), exact(b));
    if (a.kind != V_STRING || b.kind != V_STRING)
        mismatch(r, op, a, b);
    spend_bytes(r, MIN(a.size, b.size));
    int order = memcmp(a.text, b.text, MIN(a.size, b.size)); /* UTF-8 sorts by code point. */
    return order ? holds(op, order, 0) : holds(op, a.size, b.size);
}

static bool contains(run *r, value whole, value part)
{
    if (whole.kind == V_STRING)
        return jinja_find(r, whole, jinja_need_string(r, part), LEFT) >= 0;
    if (whole.kind == V_DICT)
        return jinja_dict_find(r, whole.dict, part);
    if (whole.kind == V_NONE || is_number(whole))
        mismatch(r, OP_IN, part, whole);
    whole = jinja_iterate(r, whole);
    for (size_t i = 0; i < whole.size; i++)
        if (jinja_equal(r, whole.items[i], part))
            return true;
    return false;
}

bool jinja_compare(run *r, operation op, value a, value b)
{
    if (op == OP_EQUAL || op == OP_UNEQUAL)
        return jinja_equal(r, a, b) == (op == OP_EQUAL);
    if (op == OP_IN || op == OP_NOT_IN)
        return contains(r, b, a) == (op == OP_IN);
    return ordered(r, op, a, b);
}

static value member(run *r, value v, value key)
{
    if (v.kind == V_UNDEFINED)
        jinja_refuse(r, "", v);
    if (v.kind == V_LOOP && key.kind == V_STRING)
        return jinja_loop_attribute(r, v.loop, key);
    const value *found =
        v.kind == V_DICT || v.kind == V_NAMESPACE ? jinja_dict_find(r, v.dict, key) : NULL;
    return found ? *found : undefined_named(key);
}

static value bind_method(run *r, const builtin *method, value self)
{
    return (value){.kind = V_BUILTIN, .builtin = method, .self = jinja_tuple(r, &self, 1).items};
}

value jinja_attribute(run *r, value v, value name)
{
    const builtin *method = jinja_method(v, name);
    return method ? bind_method(r, method, v) : member(r, v, name);
}

value jinja_item(run *r, value v, value key)
{
    if (is_sequence(v) && is_integral(key)) {
        int64_t i = key.integer;
        if (i >= v.size || i < -(int64_t)v.size)
            return undefined_named(key);
        if (is_array(v))
            return v.items[i < 0 ? i + v.size : i];
        size_t from = jinja_offset(r, v, i), to = i == -1 ? v.size : jinja_offset(r, v, i + 1);
        return from < to ? substring(v, from, to) : undefined_named(key);
    }
    value found = member(r, v, key);
    const builtin *method =
        found.kind == V_UNDEFINED && key.kind == V_STRING ? jinja_method(v, key) : NULL;
    return method ? bind_method(r, method, v) : found;
}

static int64_t slice_bound(run *r, value bound, int64_t size, int64_t step, int64_t fallback)
{
    if (!is_given(bound))
        return fallback;
    int64_t i = jinja_need_int(r, bound);
    return i < 0 ? MAX(i + size, -(step < 0)) : MIN(i, size - (step < 0));
}

value jinja_slice(run *r, value v, value start, value stop, value step)
{
    if (!is_sequence(v))
        jinja_refuse(r, "cannot slice", v);
    int64_t stride = is_given(step) ? jinja_need_int(r, step) : 1;
    if (stride == 0)
        jinja_fail(r, "a slice's step cannot be zero");
    stride = MAX(-(int64_t)UINT32_MAX, MIN(stride, (int64_t)UINT32_MAX));
    if (v.kind == V_STRING && stride == 1) {
        size_t from = is_given(start) ? jinja_offset(r, v, jinja_need_int(r, start)) : 0;
        size_t to = is_given(stop) ? jinja_offset(r, v, jinja_need_int(r, stop)) : v.size;
        return substring(v, from, MAX(from, to));
    }

    value all = jinja_iterate(r, v), out = with_kind(EMPTY_STRING, v.kind);
    int64_t size = all.size;
    int64_t i = slice_bound(r, start, size, stride, stride < 0 ? size - 1 : 0);
    int64_t end = slice_bound(r, stop, size, stride, stride < 0 ? -1 : size);
    if (stride == 1 && i < end) {
        v.items += i;
        v.size = end - i;
        return v;
    }
    for (; stride < 0 ? i > end : i < end; i += stride) {
        if (v.kind == V_STRING)
            jinja_append(r, &out, all.items[i].text, all.items[i].size);
        else
            jinja_push(r, &out, all.items[i]);
    }
    return out;
}

/* qsort would leak its own memory when a comparison fails and jumps out. */
void jinja_sort(run *r, pair *pairs, size_t count, bool reverse)
{
    pair *merged = jinja_alloc(r, count, sizeof *merged);
    operation precedes = reverse ? OP_GREATER : OP_LESS;
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t k = 0; k < count;) {
            size_t middle = MIN(k + width, count), end = MIN(middle + width, count);
            for (size_t i = k, j = middle; k < end; k++) {
                bool right =
                    i == middle || (j < end && ordered(r, precedes, pairs[j].key, pairs[i].key));
                merged[k] = pairs[right ? j++ : i++];
            }
        }
        memcpy(pairs, merged, count * sizeof *pairs);
    }
}

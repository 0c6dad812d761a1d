/* filters.c: the filters that work on one string, number or value. */
#include <errno.h>
#include <math.h>

#include "router/chat/jinja/builtins.h"
#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/print.h"
#include "router/chat/jinja/text.h"

static value filter_default(run *r, const call *c)
{
    (void)r;
    bool missing = jinja_truth(c->arg[1]) ? !jinja_truth(c->self) : c->self.kind == V_UNDEFINED;
    return missing ? argument_or(c->arg[0], EMPTY_STRING) : c->self;
}

static value filter_string(run *r, const call *c)
{
    return jinja_str(r, c->self);
}

static value filter_case(run *r, const call *c)
{
    return jinja_change_case(r, jinja_str(r, c->self), c->variant);
}

static value filter_trim(run *r, const call *c)
{
    return jinja_strip(r, jinja_str(r, c->self), c->arg[0], BOTH);
}

static value filter_replace(run *r, const call *c)
{
    return jinja_replace(r, jinja_str(r, c->self), jinja_str(r, c->arg[0]), jinja_str(r, c->arg[1]),
                         is_given(c->arg[2]) ? jinja_need_int(r, c->arg[2]) : -1);
}

static value filter_escape(run *r, const call *c)
{
    return jinja_escape(r, jinja_str(r, c->self));
}

static value filter_safe(run *r, const call *c)
{
    return as_markup(jinja_str(r, c->self));
}

static value filter_format(run *r, const call *c)
{
    if (c->keywords.count > 0)
        jinja_fail(r, "'format' was given an argument that it does not take");
    return jinja_format_percent(r, jinja_str(r, c->self), c->positional);
}

/* A string stands for itself, and a number for so many spaces. */
static value indentation(run *r, value width)
{
    return width.kind == V_STRING ? width : jinja_operate(r, OP_MULTIPLY, of_text(" "), width);
}

static value filter_indent(run *r, const call *c)
{
    value margin = indentation(r, argument_or(c->arg[0], of_int(4))), out = EMPTY_STRING;
    value text = jinja_concat(r, jinja_need_string(r, c->self), of_text("\n"));
    value lines = jinja_split_lines(r, text, false);
    for (size_t i = 0; i < lines.size; i++) {
        value line = lines.items[i];
        jinja_puts(r, &out, i ? "\n" : "");
        if (i == 0 ? jinja_truth(c->arg[1]) : line.size > 0 || jinja_truth(c->arg[2]))
            jinja_append(r, &out, margin.text, margin.size);
        jinja_append(r, &out, line.text, line.size);
    }
    return out;
}

static value filter_tojson(run *r, const call *c)
{
    bool indented = is_given(c->arg[1]);
    json_style style = {
        .ensure_ascii = jinja_truth(c->arg[0]),
        .indent = indented ? indentation(r, c->arg[1]) : NONE,
        .comma = of_text(indented ? "," : ", "),
        .colon = of_text(": "),
        .sort_keys = jinja_truth(c->arg[3]),
    };
    if (is_given(c->arg[2])) {
        value separators = jinja_iterate(r, c->arg[2]);
        if (separators.size != 2)
            jinja_fail(r, "'tojson' needs two separators");
        style.comma = jinja_need_string(r, separators.items[0]);
        style.colon = jinja_need_string(r, separators.items[1]);
    }
    return jinja_json(r, c->self, &style);
}

/* The number that a value is or spells, or none. */
static value as_number(run *r, value v)
{
    if (v.kind == V_UNDEFINED)
        jinja_refuse(r, "", v);
    if (v.kind != V_STRING)
        return is_number(v) ? v : NONE;
    v = jinja_strip(r, v, NONE, BOTH);
    spend(r, v.size);
    buffer_truncate(&r->scratch, 0);
    buffer_append(&r->scratch, v.text, v.size);
    const char *text = buffer_text(&r->scratch);
    if (v.size == 0 || strpbrk(text, "xX(")) /* strtod knows more spellings than Python. */
        return NONE;
    char *end;
    errno = 0;
    value number = of_int(strtoll(text, &end, 10));
    if (end != text + v.size || errno == ERANGE)
        number = of_float(strtod(text, &end));
    return end == text + v.size ? number : NONE;
}

static value filter_int(run *r, const call *c)
{
    value number = as_number(r, c->self);
    if (is_integral(number))
        return of_int(number.integer);
    if (number.kind == V_NONE || !isfinite(number.real))
        return argument_or(c->arg[0], of_int(0));
    if (fabs(number.real) >= 0x1p63)
        jinja_fail(r, "the result of 'int' does not fit in 64 bits");
    return of_int((int64_t)number.real);
}

static value filter_float(run *r, const call *c)
{
    value number = as_number(r, c->self);
    return is_number(number) ? of_float(real_of(number)) : argument_or(c->arg[0], of_float(0));
}

static value filter_abs(run *r, const call *c)
{
    if (!is_number(c->self))
        jinja_refuse(r, "'abs' needs a number, not", c->self);
    return jinja_operate(r, OP_MULTIPLY, c->self, of_int(signbit(real_of(c->self)) ? -1 : 1));
}

static value filter_round(run *r, const call *c)
{
    if (!is_number(c->self))
        jinja_refuse(r, "'round' needs a number, not", c->self);
    int64_t digits = jinja_need_int(r, argument_or(c->arg[0], of_int(0)));
    value method = jinja_need_string(r, argument_or(c->arg[1], of_text("common")));
    if (digits < 0 || digits > 20)
        jinja_fail(r, "'round' takes a precision from 0 to 20");
    double x = real_of(c->self), scale = pow(10, (double)digits);
    if (spells(method, "ceil") || spells(method, "floor")) /* Adding zero turns -0.0 into 0.0. */
        return of_float(((spells(method, "ceil") ? ceil : floor)(x * scale) + 0.0) / scale);
    if (!spells(method, "common"))
        jinja_fail(r, "unknown rounding method '%.*s'", SHOWN(method));
    if (is_integral(c->self))
        return of_int(c->self.integer);
    spend(r, 256);
    buffer_truncate(&r->scratch, 0);
    buffer_printf(&r->scratch, "%.*f", (int)digits, x);
    return of_float(strtod(r->scratch.data, NULL));
}

static const builtin filters[] = {
    {"abs", filter_abs, 0, 0, {0}},
    {"capitalize", filter_case, CASE_CAPITALIZE, 0, {0}},
    {"d", filter_default, 0, 0, {"default_value", "boolean"}},
    {"default", filter_default, 0, 0, {"default_value", "boolean"}},
    {"e", filter_escape, 0, 0, {0}},
    {"escape", filter_escape, 0, 0, {0}},
    {"float", filter_float, 0, 0, {"default"}},
    {"format", filter_format, 0, VARIADIC, {0}},
    {"indent", filter_indent, 0, 0, {"width", "first", "blank"}},
    {"int", filter_int, 0, 0, {"default"}},
    {"lower", filter_case, CASE_LOWER, 0, {0}},
    {"replace", filter_replace, 0, 2, {"old", "new", "count"}},
    {"round", filter_round, 0, 0, {"precision", "method"}},
    {"safe", filter_safe, 0, 0, {0}},
    {"string", filter_string, 0, 0, {0}},
    {"title", filter_case, CASE_TITLE_WORDS, 0, {0}},
    {"tojson", filter_tojson, 0, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", filter_trim, 0, 0, {"chars"}},
    {"upper", filter_case, CASE_UPPER, 0, {0}},
    {0},
};

const builtin *jinja_filter(run *r, value name)
{
    const builtin *filter = jinja_find_builtin(filters, jinja_need_string(r, name));
    if (!filter)
        filter = jinja_find_builtin(jinja_sequence_filters, name);
    if (!filter)
        jinja_fail(r, "unknown filter '%.*s'", SHOWN(name));
    return filter;
}

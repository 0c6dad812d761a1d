/* format.c: the plain forms of Python's two kinds of format string. */
#include <ctype.h>

#include "router/chat/jinja/print.h"
#include "router/chat/jinja/text.h"

static value take_argument(run *r, value arguments, size_t index)
{
    if (index >= arguments.size)
        jinja_fail(r, "the format string has more fields than arguments");
    return arguments.items[index];
}

value jinja_format_percent(run *r, value pattern, value arguments)
{
    value out = EMPTY_STRING;
    size_t used = 0;
    for (ptrdiff_t at; (at = jinja_find(r, pattern, of_text("%"), LEFT)) >= 0;) {
        jinja_append(r, &out, pattern.text, at);
        size_t end = at + 1 < pattern.size ? next_character(pattern, at + 1) : pattern.size;
        value field = substring(pattern, at, end), text;
        if (spells(field, "%%"))
            text = of_text("%");
        else if (spells(field, "%s"))
            text = jinja_str(r, take_argument(r, arguments, used++));
        else if (spells(field, "%r"))
            text = jinja_repr(r, take_argument(r, arguments, used++));
        else if (spells(field, "%d"))
            text = jinja_str(r, of_int(jinja_need_int(r, take_argument(r, arguments, used++))));
        else
            jinja_fail(r, "unknown format '%.*s'; baton knows %%s, %%r and %%d", SHOWN(field));
        out = jinja_concat(r, out, text);
        pattern = substring(pattern, end, pattern.size);
    }
    if (used < arguments.size)
        jinja_fail(r, "the format string has fewer fields than arguments");
    return jinja_concat(r, out, pattern);
}

value jinja_format_braces(run *r, value pattern, value arguments, const dict *keywords)
{
    value out = EMPTY_STRING;
    size_t used = 0;
    for (size_t at = 0; at < pattern.size; at++) {
        char c = pattern.text[at];
        bool is_brace = c == '{' || c == '}';
        if (!is_brace || (at + 1 < pattern.size && pattern.text[at + 1] == c)) {
            jinja_append(r, &out, &c, 1);
            at += is_brace;
            continue;
        }
        ptrdiff_t size = jinja_find(r, substring(pattern, at, pattern.size), of_text("}"), LEFT);
        if (size <= 0)
            jinja_fail(r, "the format string has a lone '%c'", c);
        value name = substring(pattern, at + 1, at + size), argument;
        const value *named = jinja_dict_find(r, keywords, name);
        if (named)
            argument = *named;
        else if (name.size == 0)
            argument = take_argument(r, arguments, used++);
        else if (name.size == 1 && isdigit((unsigned char)name.text[0]))
            argument = take_argument(r, arguments, name.text[0] - '0');
        else
            jinja_fail(r, "unknown format '{%.*s}'; baton knows {}, {0} and {name}", SHOWN(name));
        out = jinja_concat(r, out, jinja_str(r, argument));
        at += size;
    }
    return out;
}

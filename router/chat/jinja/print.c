#include "router/chat/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/text.h"

static void put(run *r, value *out, value string)
{
    jinja_append(r, out, string.text, string.size);
}

static void put_escape(run *r, value *out, char letter, int digits, int32_t code)
{
    char escape[16];
    snprintf(escape, sizeof escape, "\\%c%0*x", letter, digits, (unsigned)code);
    jinja_puts(r, out, escape);
}

static void put_number(run *r, value *out, value v, const char *infinity, const char *nan)
{
    buffer_truncate(&r->scratch, 0);
    if (v.kind == V_INT)
        buffer_printf(&r->scratch, "%" PRId64, v.integer);
    else if (v.digits)
        buffer_puts(&r->scratch, v.digits);
    else if (isfinite(v.real))
        json_write_double(&r->scratch, v.real);
    else
        buffer_printf(&r->scratch, "%s%s", v.real < 0 ? "-" : "", isnan(v.real) ? nan : infinity);
    spend(r, v.kind == V_INT ? 8 : 256);
    jinja_append(r, out, r->scratch.data, r->scratch.size);
}

static bool is_printable(int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    return c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void repr_string(run *r, value *out, value s)
{
    static const char named[] = "\n\r\t\\", letters[] = "nrt\\";
    char quote = memchr(s.text, '\'', s.size) && !memchr(s.text, '"', s.size) ? '"' : '\'';
    jinja_append(r, out, &quote, 1);
    for (size_t at = 0; at < s.size; at = next_character(s, at)) {
        int32_t c = jinja_character(s, at);
        const char *special = memchr(named, s.text[at], sizeof named - 1);
        if (special || c == quote)
            jinja_append(r, out, (char[]){'\\', special ? letters[special - named] : quote}, 2);
        else if (is_printable(c))
            jinja_append_character(r, out, c);
        else if (c <= 0xFF)
            put_escape(r, out, 'x', 2, c);
        else
            put_escape(r, out, c <= 0xFFFF ? 'u' : 'U', c <= 0xFFFF ? 4 : 8, c);
    }
    jinja_append(r, out, &quote, 1);
}

static void repr(run *r, value *out, value v);

static void repr_array(run *r, value *out, value v)
{
    jinja_puts(r, out, v.kind == V_LIST ? "[" : "(");
    for (size_t i = 0; i < v.size; i++) {
        jinja_puts(r, out, i ? ", " : "");
        repr(r, out, v.items[i]);
    }
    jinja_puts(r, out, v.kind == V_LIST ? "]" : v.size == 1 ? ",)" : ")");
}

static void repr_dict(run *r, value *out, value v)
{
    jinja_puts(r, out, v.kind == V_DICT ? "{" : "<Namespace {");
    for (size_t i = 0; i < v.dict->count; i++) {
        jinja_puts(r, out, i ? ", " : "");
        repr(r, out, v.dict->pairs[i].key);
        jinja_puts(r, out, ": ");
        repr(r, out, v.dict->pairs[i].item);
    }
    jinja_puts(r, out, v.kind == V_DICT ? "}" : "}>");
}

static void repr(run *r, value *out, value v)
{
    descend(r);
    if (v.kind == V_UNDEFINED || v.kind == V_NONE)
        jinja_puts(r, out, v.kind == V_NONE ? "None" : "Undefined");
    else if (v.kind == V_BOOL)
        jinja_puts(r, out, v.integer ? "True" : "False");
    else if (is_number(v))
        put_number(r, out, v, "inf", "nan");
    else if (v.kind == V_STRING)
        repr_string(r, out, v);
    else if (is_array(v))
        repr_array(r, out, v);
    else if (v.kind == V_DICT || v.kind == V_NAMESPACE)
        repr_dict(r, out, v);
    else
        jinja_refuse(r, "cannot print", v); /* Python would print an address. */
    ascend(r);
}

value jinja_repr(run *r, value v)
{
    value out = EMPTY_STRING;
    repr(r, &out, v);
    return out;
}

value jinja_str(run *r, value v)
{
    return v.kind == V_STRING ? v : v.kind == V_UNDEFINED ? EMPTY_STRING : jinja_repr(r, v);
}

typedef struct {
    const json_style *style;
    value out;
    unsigned level;
} json_writer;

static void dump_string(run *r, json_writer *w, value s)
{
    spend(r, s.size / 8);
    buffer_truncate(&r->scratch, 0);
    json_write_string(&r->scratch, s.text, s.size);
    value quoted = of_bytes(r->scratch.data, r->scratch.size);
    if (!w->style->ensure_ascii) {
        put(r, &w->out, quoted);
        return;
    }
    for (size_t at = 0; at < quoted.size; at = next_character(quoted, at)) {
        int32_t c = jinja_character(quoted, at);
        if (c > 0xFFFF) {
            put_escape(r, &w->out, 'u', 4, 0xD800 + ((c - 0x10000) >> 10));
            c = 0xDC00 + (c & 0x3FF);
        }
        if (c > '~')
            put_escape(r, &w->out, 'u', 4, c);
        else
            jinja_append_character(r, &w->out, c);
    }
}

static void new_line(run *r, json_writer *w)
{
    if (w->style->indent.kind != V_STRING)
        return;
    jinja_puts(r, &w->out, "\n");
    spend(r, w->level);
    for (unsigned i = 0; i < w->level; i++)
        put(r, &w->out, w->style->indent);
}

static void dump(run *r, json_writer *w, value v);

static void dump_member(run *r, json_writer *w, pair member)
{
    if (member.key.kind == V_TUPLE)
        jinja_refuse(r, "a JSON key cannot be", member.key);
    dump_string(r, w,
                member.key.kind == V_STRING ? member.key : jinja_json(r, member.key, w->style));
    put(r, &w->out, w->style->colon);
    dump(r, w, member.item);
}

static void dump_container(run *r, json_writer *w, value v)
{
    bool is_object = v.kind == V_DICT;
    size_t count = is_object ? v.dict->count : v.size;
    pair *members = is_object ? v.dict->pairs : NULL;
    if (members && w->style->sort_keys) {
        members = memcpy(jinja_alloc(r, count, sizeof(pair)), members, count * sizeof(pair));
        jinja_sort(r, members, count, false);
    }
    jinja_puts(r, &w->out, is_object ? "{" : "[");
    w->level++;
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            put(r, &w->out, w->style->comma);
        new_line(r, w);
        if (members)
            dump_member(r, w, members[i]);
        else
            dump(r, w, v.items[i]);
    }
    w->level--;
    if (count > 0)
        new_line(r, w);
    jinja_puts(r, &w->out, is_object ? "}" : "]");
}

static void dump(run *r, json_writer *w, value v)
{
    descend(r);
    if (v.kind == V_NONE)
        jinja_puts(r, &w->out, "null");
    else if (v.kind == V_BOOL)
        jinja_puts(r, &w->out, v.integer ? "true" : "false");
    else if (is_number(v))
        put_number(r, &w->out, v, "Infinity", "NaN");
    else if (v.kind == V_STRING)
        dump_string(r, w, v);
    else if (is_array(v) || v.kind == V_DICT)
        dump_container(r, w, v);
    else
        jinja_refuse(r, "JSON cannot hold", v);
    ascend(r);
}

value jinja_json(run *r, value v, const json_style *style)
{
    json_writer w = {.style = style, .out = EMPTY_STRING};
    dump(r, &w, v);
    return w.out;
}

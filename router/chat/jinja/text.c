#include "router/chat/jinja/text.h"

#include <utf8proc.h>

#include "router/chat/jinja/operators.h"

int32_t jinja_character(value s, size_t at)
{
    int32_t character;
    utf8proc_iterate((const uint8_t *)s.text + at, s.size - at, &character);
    return character;
}

void jinja_append_character(run *r, value *s, int32_t character)
{
    uint8_t bytes[4];
    jinja_append(r, s, (const char *)bytes, utf8proc_encode_char(character, bytes));
}

static bool is_line_break(int32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

bool jinja_is_space(int32_t c)
{
    return c == '\t' || c == 0x1F || is_line_break(c) ||
           utf8proc_category(c) == UTF8PROC_CATEGORY_ZS;
}

/* Walking by character is slower than copying. */
static void spend_characters(run *r, size_t size)
{
    spend(r, 1 + size / 8);
}

size_t jinja_length(run *r, value s)
{
    spend_characters(r, s.size);
    return utf8_count_characters(s.text, s.size);
}

size_t jinja_offset(run *r, value s, int64_t index)
{
    size_t start = index < 0 ? s.size : 0, at = start;
    for (; index < 0 && at > 0; index++)
        at = previous_character(s, at);
    for (; index > 0 && at < s.size; index--)
        at = next_character(s, at);
    spend_characters(r, start ? start - at : at);
    return at;
}

ptrdiff_t jinja_find(run *r, value s, value needle, side from)
{
    if (from == LEFT) {
        const char *found = memmem(s.text, s.size, needle.text, needle.size);
        spend_bytes(r, needle.size + (found ? (size_t)(found - s.text) : s.size));
        return found ? found - s.text : -1;
    }
    for (ptrdiff_t at = (ptrdiff_t)s.size - needle.size; at >= 0; at--) {
        spend_bytes(r, needle.size);
        if (memcmp(s.text + at, needle.text, needle.size) == 0)
            return at;
    }
    return -1;
}

/* Drops spaces, or else all but spaces, from one end. */
static value skip(value s, side end, bool spaces)
{
    while (s.size > 0) {
        size_t at = end == LEFT ? 0 : previous_character(s, s.size);
        if (jinja_is_space(jinja_character(s, at)) != spaces)
            break;
        s = end == LEFT ? substring(s, next_character(s, 0), s.size) : substring(s, 0, at);
    }
    return s;
}

value jinja_strip_space(value s, side sides)
{
    if (sides & LEFT)
        s = skip(s, LEFT, true);
    return sides & RIGHT ? skip(s, RIGHT, true) : s;
}

void jinja_trim(const char **begin, const char **end)
{
    value s = skip(skip(of_bytes(*begin, *end - *begin), RIGHT, true), LEFT, true);
    *begin = s.text;
    *end = s.text + s.size;
}

value jinja_strip(run *r, value s, value characters, side sides)
{
    if (!is_given(characters)) {
        value stripped = jinja_strip_space(s, sides);
        spend(r, s.size - stripped.size);
        return stripped;
    }
    jinja_need_string(r, characters);
    size_t from = 0, to = s.size;
    for (size_t next; sides & LEFT && from < to; from = next) {
        next = next_character(s, from);
        if (jinja_find(r, characters, substring(s, from, next), LEFT) < 0)
            break;
    }
    for (size_t previous; sides & RIGHT && from < to; to = previous) {
        previous = previous_character(s, to);
        if (jinja_find(r, characters, substring(s, previous, to), LEFT) < 0)
            break;
    }
    return substring(s, from, to);
}

static value split_words(run *r, value s, int64_t count, side from)
{
    value parts = EMPTY_LIST;
    spend(r, s.size);
    for (s = skip(s, from, true); s.size > 0; count -= count > 0) {
        size_t rest = count == 0 ? 0 : skip(s, from, false).size, word = s.size - rest;
        jinja_push(r, &parts, from == LEFT ? substring(s, 0, word) : substring(s, rest, s.size));
        s = skip(from == LEFT ? substring(s, word, s.size) : substring(s, 0, rest), from, true);
    }
    return parts;
}

static value split_at(run *r, value s, value separator, int64_t count, side from)
{
    value parts = EMPTY_LIST;
    if (separator.size == 0)
        jinja_fail(r, "the separator is empty");
    for (ptrdiff_t at; count != 0 && (at = jinja_find(r, s, separator, from)) >= 0;
         count -= count > 0) {
        value before = substring(s, 0, at), after = substring(s, at + separator.size, s.size);
        jinja_push(r, &parts, from == LEFT ? before : after);
        s = from == LEFT ? after : before;
    }
    jinja_push(r, &parts, s);
    return parts;
}

value jinja_split(run *r, value s, value separator, int64_t count, side from)
{
    value parts = is_given(separator) ? split_at(r, s, jinja_need_string(r, separator), count, from)
                                      : split_words(r, s, count, from);
    return from == LEFT ? parts : jinja_slice(r, parts, NONE, NONE, of_int(-1));
}

value jinja_split_lines(run *r, value s, bool keep_ends)
{
    value lines = EMPTY_LIST;
    size_t start = 0;
    spend(r, s.size);
    for (size_t at = 0, next; at < s.size; at = next) {
        next = next_character(s, at);
        if (!is_line_break(jinja_character(s, at)))
            continue;
        next += s.text[at] == '\r' && next < s.size && s.text[next] == '\n';
        jinja_push(r, &lines, substring(s, start, keep_ends ? next : at));
        start = next;
    }
    if (start < s.size)
        jinja_push(r, &lines, substring(s, start, s.size));
    return lines;
}

value jinja_replace(run *r, value s, value old, value replacement, int64_t count)
{
    value out = EMPTY_STRING;
    for (ptrdiff_t at; count != 0 && (at = jinja_find(r, s, old, LEFT)) >= 0; count -= count > 0) {
        jinja_append(r, &out, s.text, at);
        jinja_append(r, &out, replacement.text, replacement.size);
        s = substring(s, at + old.size, s.size);
        if (old.size > 0)
            continue;
        /* The empty string occurs before each character, and at the end. */
        if (s.size == 0)
            break;
        size_t next = next_character(s, 0);
        jinja_append(r, &out, s.text, next);
        s = substring(s, next, s.size);
    }
    return jinja_concat(r, out, s);
}

value jinja_escape(run *r, value s)
{
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    for (size_t i = 0; !s.is_markup && i < COUNT_OF(entities); i++)
        s = jinja_replace(r, s, of_text(entities[i][0]), of_text(entities[i][1]), -1);
    return as_markup(s);
}

static bool is_cased(int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

/* utf8proc maps case one to one, but its folding knows that a sharp s or a ligature is several
 * letters. In title case only the first of them is a capital. */
static void append_capital(run *r, value *out, int32_t c, bool title)
{
    int32_t letters[4] = {c};
    ptrdiff_t count = 1;
    if (utf8proc_category(c) == UTF8PROC_CATEGORY_LL)
        count = utf8proc_decompose_char(c, letters, COUNT_OF(letters), UTF8PROC_CASEFOLD, NULL);
    jinja_append_character(r, out, (title ? utf8proc_totitle : utf8proc_toupper)(letters[0]));
    for (ptrdiff_t i = 1; i < count; i++)
        jinja_append_character(r, out, title ? letters[i] : utf8proc_toupper(letters[i]));
}

static void append_small(run *r, value *out, int32_t c, bool ends_word)
{
    enum { CAPITAL_DOTTED_I = 0x130, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };
    if (c == CAPITAL_DOTTED_I)
        jinja_puts(r, out, "i\u0307");
    else
        jinja_append_character(r, out,
                               c == CAPITAL_SIGMA && ends_word ? FINAL_SIGMA : utf8proc_tolower(c));
}

value jinja_change_case(run *r, value s, letter_case wanted)
{
    value out = EMPTY_STRING;
    int32_t before = ' ';
    for (size_t at = 0, next; at < s.size; at = next) {
        int32_t c = jinja_character(s, at);
        next = next_character(s, at);
        bool starts_word =
            jinja_is_space(before) || (before > 0 && before < 0x80 && strchr("-({[<", before));
        if (wanted == CASE_UPPER || (wanted == CASE_TITLE_WORDS && starts_word))
            append_capital(r, &out, c, false);
        else if (wanted == CASE_TITLE ? !is_cased(before) : wanted == CASE_CAPITALIZE && at == 0)
            append_capital(r, &out, c, true);
        else
            append_small(r, &out, c,
                         is_cased(before) &&
                             (next == s.size || !is_cased(jinja_character(s, next))));
        before = c;
    }
    return out;
}

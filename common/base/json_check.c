#include "base/json_check.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/utf8.h"

typedef struct {
    const char *at, *end;
    const char *copied; /* All before this is in `out`. */
    buffer *out;
    size_t value_count, max_values;
    bool allow_nonfinite;
} checker;

static status check_value(checker *c, unsigned depth);

static int peek(const checker *c)
{
    return c->at < c->end ? (unsigned char)*c->at : -1;
}

static bool take(checker *c, char wanted)
{
    bool found = peek(c) == wanted;
    c->at += found;
    return found;
}

static bool take_word(checker *c, const char *word)
{
    size_t size = strlen(word);
    bool found = (size_t)(c->end - c->at) >= size && memcmp(c->at, word, size) == 0;
    c->at += found ? size : 0;
    return found;
}

static bool take_digits(checker *c)
{
    const char *start = c->at;
    while (peek(c) >= '0' && peek(c) <= '9')
        c->at++;
    return c->at > start;
}

static void skip_space(checker *c)
{
    while (peek(c) == ' ' || peek(c) == '\n' || peek(c) == '\r' || peek(c) == '\t')
        c->at++;
}

static status expected(const checker *c, const char *what)
{
    int found = peek(c);
    if (found < 0)
        return FAIL(STATUS_INVALID, "expected %s, but the text ends", what);
    if (!isprint(found))
        return FAIL(STATUS_INVALID, "expected %s, but found the byte 0x%02x", what, found);
    return FAIL(STATUS_INVALID, "expected %s, but found `%c`", what, found);
}

/* Puts `text` in the place of the input from `start` to the cursor. */
static void substitute(checker *c, const char *start, const char *text)
{
    buffer_append(c->out, c->copied, start - c->copied);
    buffer_puts(c->out, text);
    c->copied = c->at;
}

static status take_code_unit(checker *c, unsigned long *unit)
{
    char digits[5] = {0};
    for (int i = 0; i < 4; i++) {
        if (!isxdigit(peek(c)))
            return expected(c, "four hexadecimal digits after \\u");
        digits[i] = *c->at++;
    }
    *unit = strtoul(digits, NULL, 16);
    return STATUS_OK;
}

static status check_escape(checker *c)
{
    const char *start = c->at++;
    if (peek(c) > 0 && strchr("\"\\/bfnrt", peek(c))) {
        c->at++;
        return STATUS_OK;
    }
    if (!take(c, 'u'))
        return expected(c, "an escape (a backslash itself is written \\\\)");

    unsigned long unit, low = 0;
    TRY(take_code_unit(c, &unit));
    if (unit == 0)
        substitute(c, start, JSON_NUL);
    if (unit < 0xd800 || unit > 0xdfff)
        return STATUS_OK;
    if (unit < 0xdc00 && take_word(c, "\\u"))
        TRY(take_code_unit(c, &low));
    if (low >= 0xdc00 && low <= 0xdfff)
        return STATUS_OK;
    c->at = start;
    return FAIL(STATUS_INVALID, "\\u%04lx is half of a surrogate pair; send whole characters",
                unit);
}

/* Most of any text is such bytes, and this loop keeps its cursor in a register. */
static void skip_plain(checker *c)
{
    const char *at = c->at;
    while (at < c->end && (signed char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    c->at = at;
}

/* The cursor is past the opening quote. */
static status check_string(checker *c)
{
    for (skip_plain(c); !take(c, '"'); skip_plain(c)) {
        int byte = peek(c);
        size_t length;
        if (byte < 0)
            return expected(c, "a closing quote");
        if (byte < ' ')
            return FAIL(STATUS_INVALID, "a string holds a raw %s; write it as \\u%04x",
                        byte == '\n' || byte == '\r' ? "line break" : "control character", byte);
        if (byte == '\\')
            TRY(check_escape(c));
        else if (utf8_measure(c->at, c->end - c->at, &length))
            c->at += length;
        else
            return FAIL(STATUS_INVALID, "the byte 0x%02x is not UTF-8; encode the text as UTF-8",
                        byte);
    }
    return STATUS_OK;
}

static status take_finite(checker *c, bool *has_exponent)
{
    bool negative = take(c, '-');
    if (take(c, '0')) {
        if (isdigit(peek(c)))
            return FAIL(STATUS_INVALID, "a number may not have a leading zero");
    } else if (!take_digits(c)) {
        return expected(c, negative ? "a digit" : "a value");
    }
    if (take(c, '.') && !take_digits(c))
        return expected(c, "a digit");
    *has_exponent = take(c, 'e') || take(c, 'E');
    if (!*has_exponent)
        return STATUS_OK;
    if (!take(c, '+'))
        take(c, '-');
    return take_digits(c) ? STATUS_OK : expected(c, "a digit");
}

static status check_number(checker *c)
{
    const char *start = c->at;
    bool has_exponent = false;
    if (!c->allow_nonfinite ||
        !(take_word(c, "NaN") || take_word(c, "Infinity") || take_word(c, "-Infinity")))
        TRY(take_finite(c, &has_exponent));

    size_t size = c->at - start;
    substitute(c, start, "\"" JSON_NUMBER_MARK);
    buffer_append(c->out, start, size);
    if (!c->allow_nonfinite && (has_exponent || size > DBL_MAX_10_EXP) &&
        isinf(strtod(c->out->data + c->out->size - size, NULL))) {
        c->at = start;
        return FAIL(STATUS_INVALID, "a number is beyond %g", DBL_MAX);
    }
    buffer_putc(c->out, '"');
    return STATUS_OK;
}

static status check_key(checker *c)
{
    skip_space(c);
    if (!take(c, '"'))
        return expected(c, "a key in double quotes");
    TRY(check_string(c));
    skip_space(c);
    return take(c, ':') ? STATUS_OK : expected(c, "`:`");
}

/* The cursor is past the opening bracket of an array or an object. */
static status check_members(checker *c, char closer, unsigned depth)
{
    if (depth > JSON_MAX_DEPTH)
        return FAIL(STATUS_INVALID, "nesting is deeper than the limit of %d", JSON_MAX_DEPTH);
    skip_space(c);
    if (take(c, closer))
        return STATUS_OK;
    do {
        if (closer == '}')
            TRY(check_key(c));
        TRY(check_value(c, depth));
        skip_space(c);
    } while (take(c, ','));
    return take(c, closer) ? STATUS_OK : expected(c, closer == '}' ? "`,` or `}`" : "`,` or `]`");
}

static status check_value(checker *c, unsigned depth)
{
    skip_space(c);
    if (++c->value_count > c->max_values)
        return FAIL(STATUS_INVALID, "there are more values than the limit of %zu", c->max_values);
    if (take(c, '"'))
        return check_string(c);
    if (take(c, '['))
        return check_members(c, ']', depth + 1);
    if (take(c, '{'))
        return check_members(c, '}', depth + 1);
    if (take_word(c, "true") || take_word(c, "false") || take_word(c, "null"))
        return STATUS_OK;
    return check_number(c);
}

static status check_document(checker *c)
{
    if (take_word(c, "\xff\xfe") || take_word(c, "\xfe\xff")) {
        c->at = c->copied;
        return FAIL(STATUS_INVALID, "the text is UTF-16; encode it as UTF-8");
    }
    TRY(check_value(c, 0));
    skip_space(c);
    if (c->at < c->end)
        return expected(c, "the end of the text");
    substitute(c, c->end, "");
    return STATUS_OK;
}

status json_check(const char *text, size_t size, size_t max_values, bool allow_nonfinite,
                  buffer *out)
{
    const char *start = text + utf8_mark_size(text, size);
    checker c = {start, text + size, start, out, 0, max_values, allow_nonfinite};
    if (check_document(&c) == STATUS_OK)
        return STATUS_OK;

    size_t line = 1, column = 1;
    for (const char *at = start; at < c.at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + !utf8_continues(*at);
    }
    return FAIL(STATUS_INVALID, "line %zu, column %zu: %s", line, column, status_message());
}

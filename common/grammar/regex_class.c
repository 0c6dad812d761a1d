#include "grammar/regex_class.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "grammar/charset.h"

/* What an escape such as \d gives in place of a character. */
#define WHOLE_CLASS UINT32_MAX

enum { RANGE_WORK = 16 }; /* To sort one. */

status regex_refuse(const regex_reader *r, const char *fault, const char *remedy)
{
    size_t place = 1 + utf8_count_characters(r->start, r->at - r->start);
    return FAIL(STATUS_INVALID, "the pattern has %s at character %zu: %s", fault, place, remedy);
}

static uint32_t take_character(regex_reader *r)
{
    int32_t c;
    r->at += utf8proc_iterate((const uint8_t *)r->at, r->end - r->at, &c);
    return (uint32_t)c;
}

static bool take_hex(regex_reader *r, int min_digits, int max_digits, uint32_t *value)
{
    int count = 0;
    for (*value = 0; count < max_digits && r->at < r->end && isxdigit((uint8_t)*r->at); count++) {
        int digit = tolower(*r->at++);
        *value = 16 * *value + (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    return count >= min_digits && *value <= CHARSET_LAST;
}

static status read_code(regex_reader *r, int digit_count, uint32_t *c)
{
    if (regex_takes(r, "{") ? !take_hex(r, 1, 6, c) || !regex_takes(r, "}")
                            : !take_hex(r, digit_count, digit_count, c))
        return regex_refuse(r, "a malformed character code", "write \\xHH, \\uHHHH or \\u{H...}");

    /* JavaScript spells a character past U+FFFF as two surrogates. */
    regex_reader ahead = *r;
    uint32_t low;
    if (*c >> 10 == 0xd800 >> 10 && regex_takes(&ahead, "\\u") && take_hex(&ahead, 4, 4, &low) &&
        low >> 10 == 0xdc00 >> 10) {
        *c = 0x10000 + ((*c & 0x3ff) << 10 | (low & 0x3ff));
        *r = ahead;
    }
    return STATUS_OK;
}

static status read_category(regex_reader *r, bool negated, charset *set)
{
    bool braced = regex_takes(r, "{");
    const char *close = braced ? memchr(r->at, '}', r->end - r->at) : NULL;
    size_t size = close ? (size_t)(close - r->at) : !braced && r->at < r->end;
    if (!charset_add_category(set, r->at, size, negated))
        return regex_refuse(r, "a Unicode property that is not supported",
                            "use a general category such as \\p{L} or \\p{Nd}, or a range");
    r->at += size + braced;
    return STATUS_OK;
}

/* After the backslash. Gives one character, or adds a class to the set. */
static status read_escape(regex_reader *r, bool in_brackets, charset *set, uint32_t *c)
{
    static const char letters[] = "abfnrtv", controls[] = "\a\b\f\n\r\t\v";
    regex_reader escape = *r;
    escape.at--;
    if (r->at == r->end)
        return regex_refuse(&escape, "a backslash with nothing after it", "write \\\\");
    *c = take_character(r);
    if (*c >= 0x80 || !isalnum((int)*c))
        return STATUS_OK;

    char letter = (char)*c;
    uint8_t next = r->at < r->end ? *r->at : 0;
    *c = WHOLE_CLASS;
    if (tolower(letter) == 'b' && !in_brackets)
        return regex_refuse(&escape, "a word boundary, which is not supported,",
                            "spell out what stands beside the word");
    if (letter == 'k' || (isdigit(letter) && letter != '0'))
        return regex_refuse(&escape, "a back-reference, which is not supported,",
                            "spell out the alternatives");
    if (tolower(letter) == 'p')
        return read_category(r, letter == 'P', set);
    if (strchr("xuU", letter))
        return read_code(r, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, c);

    if (strchr("dDsSwW", letter))
        charset_add_class(set, letter);
    else if (strchr(letters, letter))
        *c = (uint8_t)controls[strchr(letters, letter) - letters];
    else if (letter == '0' && !isdigit(next))
        *c = 0;
    else if (letter == 'c' && isalpha(next))
        *c = take_character(r) % 32;
    else
        return regex_refuse(&escape, "an unknown escape", "drop the backslash, or write \\xHH");
    return STATUS_OK;
}

static status read_member(regex_reader *r, bool in_brackets, charset *set, uint32_t *c)
{
    size_t count = set->count;
    if (regex_takes(r, "\\"))
        TRY(read_escape(r, in_brackets, set, c));
    else
        *c = take_character(r);
    grammar_builder_spend(r->builder, RANGE_WORK * (1 + set->count - count));
    return STATUS_OK;
}

static void add_range(regex_reader *r, charset *set, uint32_t first, uint32_t last)
{
    if (first == WHOLE_CLASS)
        return;
    charset_add(set, first, last);
    size_t count = set->count,
           work = r->flags.ignore_case ? charset_add_cases(set, first, last) : 0;
    grammar_builder_spend(r->builder, work + RANGE_WORK * (set->count - count));
}

static bool sees_posix_class(regex_reader r)
{
    if (!regex_takes(&r, "[:"))
        return false;
    while (r.at < r.end && islower((uint8_t)*r.at))
        r.at++;
    return regex_sees(&r, ":]");
}

static status read_range(regex_reader *r, charset *set)
{
    uint32_t first, last;
    if (sees_posix_class(*r))
        return regex_refuse(r, "a POSIX class, which is not supported,", "write ranges, as in a-z");
    TRY(read_member(r, true, set, &first));
    if (r->end - r->at < 2 || regex_sees(r, "-]") || !regex_takes(r, "-")) {
        add_range(r, set, first, first);
        return STATUS_OK;
    }
    TRY(read_member(r, true, set, &last));
    if (first == WHOLE_CLASS || last == WHOLE_CLASS) { /* As in [\w-.], where a dash is a dash. */
        add_range(r, set, first, first);
        add_range(r, set, '-', '-');
        first = last;
    }
    if (first > last)
        return regex_refuse(r, "a range that runs backwards", "swap its ends, or write \\-");
    add_range(r, set, first, last);
    return STATUS_OK;
}

static status read_brackets(regex_reader *r, charset *set)
{
    regex_reader open = *r;
    r->at++;
    bool negated = regex_takes(r, "^");
    do {
        if (r->at == r->end)
            return regex_refuse(&open, "a [ that is never closed", "add a ], or write \\[");
        TRY(read_range(r, set));
    } while (!regex_takes(r, "]") && !grammar_builder_is_spoiled(r->builder));
    if (negated)
        charset_negate(set);
    return STATUS_OK;
}

static status read_set(regex_reader *r, charset *set)
{
    if (regex_sees(r, "["))
        return read_brackets(r, set);
    if (regex_takes(r, ".")) {
        if (!r->flags.dot_matches_all) {
            charset_add(set, '\n', '\n');
            charset_add(set, '\r', '\r');
            charset_add(set, 0x2028, 0x2029);
        }
        charset_negate(set);
        return STATUS_OK;
    }
    uint32_t c = WHOLE_CLASS;
    TRY(read_member(r, false, set, &c));
    add_range(r, set, c, c);
    return STATUS_OK;
}

status regex_read_class(regex_reader *r, grammar_node *out)
{
    charset set = {0};
    status result = read_set(r, &set);
    if (result == STATUS_OK)
        *out = charset_spell(r->builder, &set, r->use);
    free(set.ranges);
    return result;
}

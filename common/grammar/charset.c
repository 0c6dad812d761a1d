#include "grammar/charset.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <utf8proc.h>

#include "base/json.h"
#include "base/mem.h"

enum { LAST_CASED = 0x1e943, CATEGORY_COUNT = UTF8PROC_CATEGORY_CO + 1 };

void charset_add(charset *set, uint32_t first, uint32_t last)
{
    if (set->count && set->ranges[set->count - 1].last + 1 == first) {
        set->ranges[set->count - 1].last = last;
        return;
    }
    if (set->count == set->capacity) {
        set->capacity = MAX(2 * set->capacity, 16);
        set->ranges = mem_resize(set->ranges, set->capacity, sizeof *set->ranges);
    }
    set->ranges[set->count++] = (char_range){first, last};
}

static int by_first(const void *a, const void *b)
{
    return (int)((const char_range *)a)->first - (int)((const char_range *)b)->first;
}

/* Sorts the ranges, and joins those that touch. */
static void tidy(charset *set)
{
    if (set->count < 2)
        return;
    qsort(set->ranges, set->count, sizeof *set->ranges, by_first);
    char_range *kept = set->ranges;
    for (const char_range *r = kept + 1; r < set->ranges + set->count; r++) {
        if (r->first > kept->last + 1)
            *++kept = *r;
        else
            kept->last = MAX(kept->last, r->last);
    }
    set->count = kept + 1 - set->ranges;
}

/* The ranges are in order, and apart. */
static void add_ranges(charset *set, const char_range *ranges, size_t count, bool negated)
{
    uint32_t next = 0;
    for (size_t i = 0; i < count; next = ranges[i++].last + 1) {
        if (!negated)
            charset_add(set, ranges[i].first, ranges[i].last);
        else if (next < ranges[i].first)
            charset_add(set, next, ranges[i].first - 1);
    }
    if (negated && next <= CHARSET_LAST)
        charset_add(set, next, CHARSET_LAST);
}

void charset_negate(charset *set)
{
    charset others = {0};
    tidy(set);
    add_ranges(&others, set->ranges, set->count, true);
    free(set->ranges);
    *set = others;
}

size_t charset_add_cases(charset *set, uint32_t first, uint32_t last)
{
    int32_t c = (int32_t)first;
    for (; c <= (int32_t)MIN(last, LAST_CASED); c++) {
        /* Only pairs that lead back: engines disagree on the likes of the dotless i. */
        int32_t lower = utf8proc_tolower(c), upper = utf8proc_toupper(c);
        if (lower != c && utf8proc_toupper(lower) == c)
            charset_add(set, lower, lower);
        if (upper != c && utf8proc_tolower(upper) == c)
            charset_add(set, upper, upper);
    }
    return 2 * (size_t)(c - (int32_t)first);
}

void charset_add_class(charset *set, char letter)
{
    static const char_range digits[] = {{'0', '9'}};
    static const char_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const char_range spaces[] = {
        {'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
        {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff},
    };
    if (tolower(letter) == 'd')
        add_ranges(set, digits, COUNT_OF(digits), isupper(letter));
    else if (tolower(letter) == 'w')
        add_ranges(set, word, COUNT_OF(word), isupper(letter));
    else
        add_ranges(set, spaces, COUNT_OF(spaces), isupper(letter));
}

/* Made once, since it takes a look at every character. */
static charset categories[CATEGORY_COUNT];

static void list_categories(void)
{
    for (int32_t c = 0; c <= CHARSET_LAST; c++)
        charset_add(&categories[utf8proc_category(c)], c, c);
}

bool charset_add_category(charset *set, const char *name, size_t size, bool negated)
{
    static const char *const long_names[][2] = {
        {"Letter", "L"},
        {"Lowercase_Letter", "Ll"},
        {"Uppercase_Letter", "Lu"},
        {"Mark", "M"},
        {"Number", "N"},
        {"Decimal_Number", "Nd"},
        {"digit", "Nd"},
        {"Symbol", "S"},
        {"Other", "C"},
        {"Punctuation", "P"},
        {"Separator", "Z"},
    };
    for (size_t i = 0; i < COUNT_OF(long_names); i++) {
        if (strlen(long_names[i][0]) == size && memcmp(long_names[i][0], name, size) == 0) {
            name = long_names[i][1];
            size = strlen(name);
        }
    }
    if (size < 1 || size > 2)
        return false;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_categories);
    bool known = false;
    for (const charset *c = categories; c < categories + CATEGORY_COUNT; c++) {
        bool named = memcmp(utf8proc_category_string((int32_t)c->ranges->first), name, size) == 0;
        known |= named;
        if (named != negated)
            add_ranges(set, c->ranges, c->count, false);
    }
    return known;
}

/* Goes through a tidy set once, in order, and sees only the characters within its bounds. */
typedef struct {
    grammar_builder *builder;
    const char_range *at, *end;
    char_range bounds;
} speller;

/* The first character of the set from c on, and the last of its range; or two past all. */
static char_range next_run(speller *s, uint32_t c)
{
    c = MAX(c, s->bounds.first);
    while (s->at < s->end && s->at->last < c)
        s->at++;
    if (s->at == s->end || MAX(c, s->at->first) > s->bounds.last)
        return (char_range){UINT32_MAX, UINT32_MAX};
    return (char_range){MAX(c, s->at->first), MIN(s->at->last, s->bounds.last)};
}

/* Spells the characters from `base` on that begin with one of byte_count bytes from first_byte on,
 * and have tail_count continuation bytes after that. */
static grammar_node spell(speller *s, uint32_t base, uint32_t first_byte, uint32_t byte_count,
                          uint32_t tail_count)
{
    grammar_builder *b = s->builder;
    grammar_node all = GRAMMAR_NOTHING;
    uint32_t shift = 6 * tail_count, end = base + (byte_count << shift);
    for (char_range run = next_run(s, base); run.first < end;) {
        uint32_t first = (run.first - base) >> shift, last = first, start = base + (first << shift);
        uint32_t whole_count = (MIN(run.last + 1, end) - start) >> shift;
        grammar_node tail = GRAMMAR_EMPTY;
        if (tail_count == 0 || (run.first == start && whole_count)) {
            last += whole_count - 1;
            for (uint32_t i = 0; i < tail_count; i++)
                tail = grammar_then(b, grammar_byte_range(b, 0x80, 0xbf), tail);
        } else {
            tail = spell(s, start, 0x80, 64, tail_count - 1);
        }
        grammar_node lead = grammar_byte_range(b, first_byte + first, first_byte + last);
        all = grammar_either(b, all, grammar_then(b, lead, tail));
        run = next_run(s, base + ((last + 1) << shift));
    }
    return all;
}

static grammar_node spell_escapes(speller *s)
{
    grammar_node all = GRAMMAR_NOTHING;
    buffer quoted = {0};
    for (uint32_t c = 0; (c = next_run(s, c).first) <= '\\'; c++) {
        if (c >= ' ' && c != '"' && c != '\\')
            continue;
        buffer_truncate(&quoted, 0);
        json_write_string(&quoted, &(char){(char)c}, 1);
        grammar_node escape = grammar_literal(s->builder, quoted.data + 1, quoted.size - 2);
        all = grammar_either(s->builder, all, escape);
    }
    buffer_free(&quoted);
    return all;
}

grammar_node charset_spell(grammar_builder *b, charset *set, grammar_regex_use use)
{
    static const struct {
        char_range bounds;
        uint8_t first_byte, byte_count, tail_count;
        bool only_raw, only_json;
    } forms[] = {
        {{0, 0x7f}, 0, 128, 0, .only_raw = true},
        {{' ', '"' - 1}, 0, 128, 0, .only_json = true},
        {{'"' + 1, '\\' - 1}, 0, 128, 0, .only_json = true},
        {{'\\' + 1, 0x7f}, 0, 128, 0, .only_json = true},
        {{0x80, 0x7ff}, 0xc0, 32, .tail_count = 1},
        {{0x800, 0xd7ff}, 0xe0, 16, .tail_count = 2},
        {{0xe000, 0xffff}, 0xe0, 16, .tail_count = 2},
        {{0x10000, CHARSET_LAST}, 0xf0, 8, .tail_count = 3},
    };
    if (set->count == 0)
        return GRAMMAR_NOTHING;
    tidy(set);
    bool json = use == GRAMMAR_REGEX_JSON;
    speller s = {b, set->ranges, set->ranges + set->count, {0, 0x7f}};
    grammar_node all = json ? spell_escapes(&s) : GRAMMAR_NOTHING;
    s.at = set->ranges;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (json ? forms[i].only_raw : forms[i].only_json)
            continue;
        s.bounds = forms[i].bounds;
        all = grammar_either(
            b, all, spell(&s, 0, forms[i].first_byte, forms[i].byte_count, forms[i].tail_count));
    }
    return all;
}

/* Numbers have three spellings: 12, 12.5 and 1.25e1. Each has a limit on its digits, so that a
 * model cannot go on for ever and a reader cannot overflow. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "grammar/schema_parts.h"

enum {
    WHOLE_DIGITS = 19, /* Holds any int64_t, and fits a uint64_t. */
    BEFORE_POINT = 15, /* Below 2^53, so that a double keeps this part. */
    AFTER_POINT = 20,  /* Python writes up to 0.00012345678901234567. */
    MAX_EXPONENT = 299,
    MAX_MODULUS = 1024, /* A multiple's automaton has a state for each remainder and place. */
    MAX_PLACES = 9,
};

typedef unsigned __int128 wide;

static char RANGES; /* Owns slots. */

static wide ten_to(int power)
{
    wide value = 1;
    while (power-- > 0)
        value *= 10;
    return value;
}

long double schema_exact(const cJSON *number)
{
    if (fabs(number->valuedouble) < 0x1p53 || strpbrk(number->valuestring, ".eE"))
        return number->valuedouble;
    return strtold(number->valuestring, NULL);
}

unsigned schema_number_type(const cJSON *number)
{
    return number->valuedouble == floor(number->valuedouble) ? SCHEMA_WHOLE : SCHEMA_FRACTION;
}

static schema_range mirror(schema_range range)
{
    return (schema_range){-range.max_whole, -range.min_whole, -range.max_real, -range.min_real};
}

/* 0.99999999999999999 is below 1 but reads as 1, so an exclusive bound moves to the next double. */
void schema_range_raise(schema_range *range, long double min, bool exclusive)
{
    double real = (double)min;
    if (real < min || (exclusive && real == min))
        real = nextafter(real, INFINITY);
    range->min_real = fmax(range->min_real, real);
    range->min_whole = fmaxl(range->min_whole, !exclusive            ? ceill(min)
                                               : fabsl(min) < 0x1p63 ? floorl(min) + 1
                                                                     : nextafterl(min, INFINITY));
}

void schema_range_lower(schema_range *range, long double max, bool exclusive)
{
    *range = mirror(*range);
    schema_range_raise(range, -max, exclusive);
    *range = mirror(*range);
}

schema_range schema_range_both(schema_range x, schema_range y)
{
    return (schema_range){MAX(x.min_whole, y.min_whole), MIN(x.max_whole, y.max_whole),
                          MAX(x.min_real, y.min_real), MIN(x.max_real, y.max_real)};
}

schema_range schema_range_of(const schema_set *set)
{
    schema_range range = {-INFINITY, INFINITY, -INFINITY, INFINITY};
    for (uint32_t i = 0; i < set->count; i++)
        range = schema_range_both(range, set->at[i]->range);
    return range;
}

bool schema_range_is_empty(schema_range range, unsigned type)
{
    return type == SCHEMA_WHOLE ? range.min_whole > range.max_whole
                                : range.min_real > range.max_real;
}

static grammar_node digit(schema_compiler *c, int first, int last)
{
    return first > last ? GRAMMAR_NOTHING : grammar_byte_range(c->b, '0' + first, '0' + last);
}

/* Runs of `least` to `most` digits that, filled up to `most` with zeros, lie from low to high. */
static grammar_node digits(schema_compiler *c, wide low, wide high, int least, int most)
{
    if (low > high || !schema_spend(c, 10))
        return GRAMMAR_NOTHING;
    if (most == 0)
        return GRAMMAR_EMPTY;
    wide unit = ten_to(most - 1);
    if (low == 0 && high == 10 * unit - 1)
        return grammar_repeat(c->b, digit(c, 0, 9), MAX(least, 0), most);
    if (high == 0)
        return grammar_repeat(c->b, digit(c, 0, 0), MAX(least, 0), most);

    grammar_node node = least <= 0 && low == 0 ? GRAMMAR_EMPTY : GRAMMAR_NOTHING;
    for (int first = low / unit, last; first <= (int)(high / unit); first = last + 1) {
        wide from = low > first * unit ? low % unit : 0, to = MIN(high - first * unit, unit - 1);
        last = from == 0 && to == unit - 1 ? (int)((high + 1) / unit) - 1 : first;
        grammar_node rest = digits(c, from, to, least - 1, most - 1);
        node = grammar_either(c->b, node, grammar_then(c->b, digit(c, first, last), rest));
    }
    return node;
}

static grammar_node naturals(schema_compiler *c, wide low, wide high)
{
    grammar_builder *b = c->b;
    grammar_node node = low == 0 ? digit(c, 0, 0) : GRAMMAR_NOTHING;
    for (int size = 1, last; ten_to(size - 1) <= high; size = last + 1) {
        /* All the sizes that are there in full make one repeat. */
        wide from = MAX(low, ten_to(size - 1)), to = MIN(high, ten_to(size) - 1);
        last = size;
        while (from == ten_to(size - 1) && ten_to(last + 1) - 1 <= high)
            last++;
        grammar_node rest = grammar_repeat(b, digit(c, 0, 9), size - 1, last - 1);
        node = grammar_either(b, node,
                              last > size ? grammar_then(b, digit(c, 1, 9), rest)
                                          : digits(c, from, to, size, size));
    }
    return node;
}

static grammar_node wholes(schema_compiler *c, long double min, long double max)
{
    max = fminl(max, ten_to(WHOLE_DIGITS) - 1);
    return min > max ? GRAMMAR_NOTHING : naturals(c, min, max);
}

/* In units of the last place, the shortest decimal that reads as the value. If that has too many
 * places, the one next to it on the given side. */
static wide decimal(double value, int side)
{
    char text[BEFORE_POINT + AFTER_POINT + 8];
    int places = -1;
    do
        snprintf(text, sizeof text, "%.*f", ++places, value);
    while (places < AFTER_POINT && strtod(text, NULL) != value);

    wide units = 0;
    for (const char *at = text; *at; at++)
        if (*at >= '0')
            units = 10 * units + (*at - '0');
    units *= ten_to(AFTER_POINT - places);
    return (strtod(text, NULL) - value) * side < 0 ? units + side : units;
}

static grammar_node decimals(schema_compiler *c, double min, double max)
{
    double limit = ten_to(BEFORE_POINT);
    if (min > max || min >= limit || max < 0 || !schema_spend(c, 200))
        return GRAMMAR_NOTHING;
    wide one = ten_to(AFTER_POINT), low = min > 0 ? decimal(min, 1) : 0;
    wide high = max < limit ? decimal(max, -1) : ten_to(BEFORE_POINT + AFTER_POINT) - 1;

    grammar_node node = GRAMMAR_NOTHING;
    while (low <= high) {
        wide first = low / one, to = MIN(high - first * one, one - 1);
        wide last = low % one == 0 && to == one - 1 ? (high + 1) / one - 1 : first;
        node = grammar_either(c->b, node,
                              schema_join(c, naturals(c, first, last), schema_text(c, "."),
                                          digits(c, low % one, to, 1, AFTER_POINT)));
        low = (last + 1) * one;
    }
    return node;
}

static double read_power(int exponent)
{
    char text[16];
    snprintf(text, sizeof text, "1e%d", exponent);
    return strtod(text, NULL);
}

static grammar_node exponents(schema_compiler *c, grammar_node sign, int low, int high)
{
    if (low > high)
        return GRAMMAR_NOTHING;
    grammar_node padded = digits(c, low, MIN(high, 9), 2, 2); /* Python writes 1e-05. */
    return grammar_then(c->b, sign, grammar_either(c->b, padded, naturals(c, low, high)));
}

/* For each power of ten that lies in the range together with the next. */
static grammar_node scientific(schema_compiler *c, double min, double max)
{
    if (min > max || max <= 0 || !schema_spend(c, 100))
        return GRAMMAR_NOTHING;
    int low = min > 0 ? fmax(-MAX_EXPONENT, fmin(floor(log10(min)), 400)) : -MAX_EXPONENT;
    int high = fmin(MAX_EXPONENT, floor(log10(max)));
    while (low <= high && read_power(low) < min)
        low++;
    while (low <= high && read_power(high + 1) > max)
        high--;

    grammar_builder *b = c->b;
    grammar_node places = grammar_repeat(b, digit(c, 0, 9), 1, AFTER_POINT);
    grammar_node fraction = schema_maybe(c, grammar_then(b, schema_text(c, "."), places));
    grammar_node up = exponents(c, schema_maybe(c, schema_text(c, "+")), MAX(low, 0), high);
    grammar_node down = exponents(c, schema_text(c, "-"), MAX(-high, 1), -low);
    return schema_join(c, grammar_then(b, digit(c, 1, 9), fraction),
                       grammar_either(b, schema_text(c, "e"), schema_text(c, "E")),
                       grammar_either(b, up, down));
}

/* One more digit before each of the languages in `rest`, which are by remainder so far. */
static void prepend_digit(schema_compiler *c, uint32_t modulus, const grammar_node *rest,
                          grammar_node *out)
{
    for (uint32_t r = 0; r < modulus && schema_spend(c, 30); r++) {
        out[r] = GRAMMAR_NOTHING;
        for (int d = 0; d < 10; d++)
            out[r] = grammar_either(
                c->b, out[r], grammar_then(c->b, digit(c, d, d), rest[(10 * r + d) % modulus]));
    }
}

/* Unsigned multiples of modulus / 10^places, with up to so many digits before the point. */
static grammar_node multiples(schema_compiler *c, uint32_t modulus, int places, int size)
{
    grammar_node *rest = mem_alloc(3 * (size_t)modulus, sizeof *rest);
    grammar_node *longer = rest + modulus, *ends = longer + modulus;
    rest[0] = grammar_repeat(c->b, digit(c, 0, 0), 0, AFTER_POINT);
    for (int left = 1; left <= places; left++) {
        prepend_digit(c, modulus, rest, longer);
        for (uint32_t r = 0; r < modulus; r++)
            rest[r] = r * ten_to(left) % modulus ? longer[r] : schema_maybe(c, longer[r]);
    }
    for (uint32_t r = 0; r < modulus; r++) {
        ends[r] = grammar_then(c->b, schema_text(c, "."), rest[r]);
        rest[r] = ends[r] = r * ten_to(places) % modulus ? ends[r] : schema_maybe(c, ends[r]);
    }
    while (size-- > 0) {
        prepend_digit(c, modulus, rest, longer);
        for (uint32_t r = 0; r < modulus; r++)
            rest[r] = grammar_either(c->b, ends[r], longer[r]);
    }
    grammar_node node = rest[0];
    free(rest);
    return grammar_then(c->b, schema_maybe(c, schema_text(c, "-")), node);
}

static grammar_node multiples_of(schema_compiler *c, const cJSON *step, schema_range range)
{
    int size = 1;
    while (size < BEFORE_POINT && ten_to(size) <= fmax(-range.min_real, range.max_real))
        size++;
    for (int places = 0; places <= MAX_PLACES; places++) {
        double unit = ten_to(places), modulus = round(step->valuedouble * unit);
        if (modulus <= MAX_MODULUS && modulus / unit == step->valuedouble)
            return multiples(c, modulus, places, size);
    }
    schema_refuse(c, step,
                  "'multipleOf' is supported only where its digits make at most %d, with up to %d "
                  "places: remove it, and check that in the reply",
                  MAX_MODULUS, MAX_PLACES);
    return GRAMMAR_NOTHING;
}

static grammar_node unsigned_numbers(schema_compiler *c, schema_range range, unsigned types)
{
    grammar_builder *b = c->b;
    grammar_node node =
        types & SCHEMA_WHOLE ? wholes(c, range.min_whole, range.max_whole) : GRAMMAR_NOTHING;
    if (!(types & SCHEMA_FRACTION))
        return node;
    grammar_node pointed = decimals(c, range.min_real, range.max_real);
    if (types & SCHEMA_WHOLE)
        return grammar_either(b, grammar_either(b, node, pointed),
                              scientific(c, range.min_real, range.max_real));

    /* None of these is so near to a whole number that it reads as one. */
    return grammar_both(b, pointed, schema_pattern(c, NULL, "^[0-9]{1,7}\\.[0-9]{0,7}[1-9]$"));
}

/* A schema often has one range many times, and most ranges have a half in common. */
static grammar_node half(schema_compiler *c, schema_range range, unsigned types)
{
    char key[160];
    int size = snprintf(key, sizeof key, "%u %La %La %a %a", types & SCHEMA_NUMBER, range.min_whole,
                        range.max_whole, range.min_real, range.max_real);
    void **known = schema_slot(c, &RANGES, key, size);
    if (!*known) {
        grammar_node *node = *known = arena_alloc(&c->memory, 1, sizeof *node);
        *node = unsigned_numbers(c, range, types);
    }
    return *(grammar_node *)*known;
}

static grammar_node numbers(schema_compiler *c, schema_range range, unsigned types)
{
    schema_range below = mirror(range);
    schema_range_raise(&below, 0, true);
    schema_range_raise(&range, 0, false);
    return grammar_either(c->b, half(c, range, types),
                          grammar_then(c->b, schema_text(c, "-"), half(c, below, types)));
}

grammar_node schema_number(schema_compiler *c, const schema_set *set, unsigned types)
{
    schema_range range = schema_range_of(set);
    const schema *constant = schema_constant(set);
    grammar_node node = GRAMMAR_NOTHING;
    if (!constant)
        node = numbers(c, range, types);
    else if (!schema_range_is_empty(range, constant->types))
        node = schema_text(c, constant->source->valuestring);
    for (uint32_t i = 0; i < set->count && node != GRAMMAR_NOTHING; i++)
        if (set->at[i]->multiple_of)
            node = grammar_both(c->b, node, multiples_of(c, set->at[i]->multiple_of, range));
    return node;
}

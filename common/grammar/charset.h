/* charset.h: sets of Unicode characters, and the bytes that spell them. */
#ifndef GRAMMAR_CHARSET_H
#define GRAMMAR_CHARSET_H

#include "grammar/regex.h"

enum { CHARSET_LAST = 0x10ffff };

typedef struct {
    uint32_t first, last;
} char_range;

/* A zeroed set is empty. The owner frees the ranges, which may overlap and are in no order. */
typedef struct {
    char_range *ranges;
    size_t count, capacity;
} charset;

void charset_add(charset *set, uint32_t first, uint32_t last);

/* Adds the other case of each letter in the range. Returns the work that it took. */
size_t charset_add_cases(charset *set, uint32_t first, uint32_t last);

/* Adds a class by the letter of its escape, one of dDsSwW. */
void charset_add_class(charset *set, char letter);

/* Adds a general category such as L, Lu or Letter, or all but it. False: there is none such. */
bool charset_add_category(charset *set, const char *name, size_t size, bool negated);

void charset_negate(charset *set);

/* Any one of its characters. Surrogates have no spelling. */
grammar_node charset_spell(grammar_builder *b, charset *set, grammar_regex_use use);

#endif

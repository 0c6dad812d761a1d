/* regex_class.h: reads the parts of a pattern that stand for one character. */
#ifndef GRAMMAR_REGEX_CLASS_H
#define GRAMMAR_REGEX_CLASS_H

#include <string.h>

#include "grammar/regex.h"

typedef struct {
    bool ignore_case, dot_matches_all;
} regex_flags;

typedef struct {
    grammar_builder *builder;
    grammar_regex_use use;
    const char *start, *at, *end; /* Valid UTF-8. */
    regex_flags flags;
    uint32_t depth;
} regex_reader;

static inline bool regex_sees(const regex_reader *r, const char *text)
{
    size_t size = strlen(text);
    return size <= (size_t)(r->end - r->at) && memcmp(r->at, text, size) == 0;
}

static inline bool regex_takes(regex_reader *r, const char *text)
{
    bool seen = regex_sees(r, text);
    r->at += seen ? strlen(text) : 0;
    return seen;
}

/* STATUS_INVALID, with a message of the form "the pattern has FAULT at character N: REMEDY". */
status regex_refuse(const regex_reader *r, const char *fault, const char *remedy);

/* Reads a character, a dot, an escape or a class in brackets. There is at least one byte. */
status regex_read_class(regex_reader *r, grammar_node *out);

#endif

/* text.h: Python's str over UTF-8. `at`, `from` and `to` are offsets in bytes. */
#ifndef ROUTER_CHAT_JINJA_TEXT_H
#define ROUTER_CHAT_JINJA_TEXT_H

#include "base/utf8.h"
#include "router/chat/jinja/value.h"

typedef enum { LEFT = 1, RIGHT = 2, BOTH = LEFT | RIGHT } side;

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* str.title(): a word is a run of cased letters. */
    CASE_TITLE_WORDS, /* The title filter: a word follows a space, a hyphen or a bracket. */
} letter_case;

static inline size_t next_character(value s, size_t at)
{
    do
        at++;
    while (at < s.size && utf8_continues(s.text[at]));
    return at;
}

static inline size_t previous_character(value s, size_t at)
{
    do
        at--;
    while (at > 0 && utf8_continues(s.text[at]));
    return at;
}

static inline value substring(value s, size_t from, size_t to)
{
    s.text += from;
    s.size = to - from;
    return s;
}

int32_t jinja_character(value s, size_t at);
void jinja_append_character(run *r, value *s, int32_t character);
bool jinja_is_space(int32_t character);
size_t jinja_length(run *r, value s);

/* Where the character with this index starts. A negative index counts from the end, and one out
 * of range gives the nearer end. */
size_t jinja_offset(run *r, value s, int64_t index);

/* The offset of the first or last occurrence, or -1. */
ptrdiff_t jinja_find(run *r, value s, value needle, side from);

value jinja_strip_space(value s, side sides);
value jinja_strip(run *r, value s, value characters, side sides); /* Spaces, if none are given. */

/* A negative count means all. Without a separator, runs of spaces separate. */
value jinja_split(run *r, value s, value separator, int64_t count, side from);
value jinja_split_lines(run *r, value s, bool keep_ends);
value jinja_replace(run *r, value s, value old, value replacement, int64_t count);
value jinja_escape(run *r, value s); /* For HTML, unless it is markup already. */
value jinja_change_case(run *r, value s, letter_case wanted);

#endif

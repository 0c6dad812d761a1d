/* regex.h: regular expressions over Unicode, as Python, JavaScript and Rust agree on them. Where
 * they differ, `.`, `$`, \d, \s and \w are JavaScript's. */
#ifndef GRAMMAR_REGEX_H
#define GRAMMAR_REGEX_H

#include "grammar/builder.h"

typedef enum {
    GRAMMAR_REGEX_WHOLE, /* The UTF-8 texts that it matches from end to end. */
    /* JSON Schema's `pattern`: what may stand between the quotes of a string in which it finds a
     * match. Quotes, backslashes and control characters are escaped there, and nothing else is:
     * each character has the one spelling that json_write_string gives it. */
    GRAMMAR_REGEX_JSON,
} grammar_regex_use;

/* STATUS_INVALID: it is malformed, or has a construct such as a back-reference, which is named. A
 * look-ahead is one of those, unless it directly follows the `^` that starts the pattern. */
status grammar_regex(grammar_builder *b, const char *pattern, size_t size, grammar_regex_use use,
                     grammar_node *out);

#endif

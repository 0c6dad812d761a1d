/* says.h: checks a text, or the message of the last failure. Include it after cmocka.h. */
#ifndef TESTS_SUPPORT_SAYS_H
#define TESTS_SUPPORT_SAYS_H

#include <string.h>

#include "base/status.h"

static inline void assert_has(const char *text, const char *words)
{
    if (!strstr(text, words))
        fail_msg("\"%s\" lacks \"%s\"", text, words);
}

static inline void assert_says(const char *words)
{
    assert_has(status_message(), words);
}

#endif

/* says.h: checks the message of the last failure. Include it after cmocka.h. */
#ifndef SUPPORT_SAYS_H
#define SUPPORT_SAYS_H

#include <string.h>

#include "base/status.h"

static inline void assert_says(const char *words)
{
    if (!strstr(status_message(), words))
        fail_msg("\"%s\" lacks \"%s\"", status_message(), words);
}

#endif

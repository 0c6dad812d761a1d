#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[1024];

void status_set_message(const char *format, ...)
{
    char next[sizeof message];
    va_list args;
    va_start(args, format);
    vsnprintf(next, sizeof next, format, args);
    va_end(args);
    memcpy(message, next, strlen(next) + 1);
}

const char *status_message(void)
{
    return message;
}

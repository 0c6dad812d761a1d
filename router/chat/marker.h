/* marker.h: the fixed strings with which a model sets the parts of its reply apart. */
#ifndef ROUTER_CHAT_MARKER_H
#define ROUTER_CHAT_MARKER_H

#include <stdbool.h>
#include <string.h>

enum { CHAT_MAX_BLANKS = 256 }; /* Held back in case a marker follows them. */

#define CHAT_BLANKS " \n\r\t"

static inline bool chat_is_blank(char byte)
{
    return byte && strchr(CHAT_BLANKS, byte);
}

/* In these three, a NULL marker matches nothing. */
static inline bool chat_marker_starts_with(const char *marker, const char *text, size_t size)
{
    return marker && size <= strlen(marker) && memcmp(marker, text, size) == 0;
}

static inline bool chat_marker_is(const char *marker, const char *text, size_t size)
{
    return chat_marker_starts_with(marker, text, size) && !marker[size];
}

static inline bool chat_marker_ends(const char *marker, const char *text, size_t size)
{
    size_t length = marker ? strlen(marker) : 0;
    return marker && size >= length && memcmp(marker, text + size - length, length) == 0;
}

#endif

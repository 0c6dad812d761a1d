/* utf8.h: finds characters, and tells them from damage. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd"
#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* True of each byte of a character but the first. */
static inline bool utf8_continues(unsigned char byte)
{
    return (byte & 0xc0) == 0x80;
}

static inline size_t utf8_count_characters(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += !utf8_continues(text[i]);
    return count;
}

/* True if the bytes, of which there is at least one, start with a character; *length is then its
 * size. Otherwise *length is how many of them one U+FFFD stands for, by Unicode's practice. */
static inline bool utf8_measure(const char *bytes, size_t size, size_t *length)
{
    const unsigned char *at = (const unsigned char *)bytes;
    *length = 1;
    if (at[0] < 0xc2 || at[0] > 0xf4)
        return at[0] < 0x80;

    /* The second byte's range rules out overlong forms, surrogates and all past U+10FFFF. */
    unsigned low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    for (size_t whole = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4; *length < whole; ++*length) {
        if (*length == size || at[*length] < low || at[*length] > high)
            return false;
        low = 0x80;
        high = 0xbf;
    }
    return true;
}

/* The size of the byte order mark that the text starts with, or 0. */
static inline size_t utf8_mark_size(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, UTF8_BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
}

#endif

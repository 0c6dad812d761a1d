#include "tokenizer/nfc.h"

#include <stdbool.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "tokenizer/scan.h"

/* utf8proc deletes it after a syllable. Nothing composes with it. */
enum { HANGUL_O_YAE = 0x11A7 };

/* Characters below U+0300, all of whose bytes are below 0xCC, are in normal form, and join nothing
 * that comes before them. */
static bool is_stable(char first_byte)
{
    return (uint8_t)first_byte < 0xCC;
}

static bool is_mark(utf8proc_int32_t c)
{
    /* These three Tibetan vowels have class 0, but decompose into marks. */
    return utf8proc_get_property(c)->combining_class || c == 0xF73 || c == 0xF75 || c == 0xF81;
}

static status compose(buffer *out, const char *text, size_t size)
{
    utf8proc_uint8_t *composed;
    utf8proc_ssize_t composed_size = utf8proc_map((const utf8proc_uint8_t *)text, size, &composed,
                                                  UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (composed_size < 0)
        return FAIL(STATUS_SYSTEM, "cannot normalize the text: %s", utf8proc_errmsg(composed_size));
    buffer_append(out, composed, composed_size);
    free(composed);
    return STATUS_OK;
}

/* Normalizes from a character to the next stable one, or to the text's end, and says where that is.
 */
static status append_run(buffer *out, const char *text, size_t size, size_t start, size_t *end)
{
    size_t at = start, mark_count = 0;
    for (size_t step; at < size && (at == start || !is_stable(text[at])); at += step) {
        utf8proc_int32_t c;
        step = utf8proc_iterate((const utf8proc_uint8_t *)text + at, size - at, &c);
        mark_count = is_mark(c) ? mark_count + 1 : 0;
        if (mark_count > NFC_MAX_MARKS)
            return FAIL(STATUS_INVALID,
                        "the text has more than %d combining marks in a row; remove some",
                        NFC_MAX_MARKS);
        if (c == HANGUL_O_YAE) {
            TRY(compose(out, text + start, at - start));
            start = at;
        }
    }
    *end = at;
    return compose(out, text + start, at - start);
}

/* utf8proc takes longer than all the rest of encoding, so it sees only what might change. */
status nfc_append(buffer *out, const char *text, size_t size)
{
    size_t done = 0;
    for (size_t at = 0; (at += scan_ascii(text + at, size - at)) < size;) {
        if (is_stable(text[at])) {
            at++;
            continue;
        }
        /* A mark may join the character before it. */
        while (at > done && utf8_continues(text[--at]))
            continue;
        buffer_append(out, text + done, at - done);
        TRY(append_run(out, text, size, at, &done));
        at = done;
    }
    buffer_append(out, text + done, size - done);
    return STATUS_OK;
}

#include "tokenizer/nfc.h"

#include <stdbool.h>
#include <stdlib.h>
#include <utf8proc.h>

enum {
    FIRST_UNSTABLE = 0x300, /* Text made of lower characters is in normal form already. */
    HANGUL_O_YAE = 0x11A7,  /* utf8proc deletes it after a syllable. Nothing composes with it. */
};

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

status nfc_append(buffer *out, const char *text, size_t size)
{
    size_t start = 0, mark_count = 0;
    bool stable = true;
    for (size_t at = 0, step; at < size; at += step) {
        utf8proc_int32_t c;
        step = utf8proc_iterate((const utf8proc_uint8_t *)text + at, size - at, &c);
        if (c < FIRST_UNSTABLE) {
            mark_count = 0;
            continue;
        }
        stable = false;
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
    if (!stable)
        return compose(out, text + start, size - start);
    buffer_append(out, text, size);
    return STATUS_OK;
}

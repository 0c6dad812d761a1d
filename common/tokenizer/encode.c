/* From text to ids. */
#include "base/mem.h"
#include "base/utf8.h"
#include "tokenizer/nfc.h"
#include "tokenizer/parts.h"
#include "tokenizer/words.h"

/* NFC can triple a text, and BPE keeps positions in 31 bits. */
enum { MAX_TEXT_BYTES = 256 << 20 };

typedef struct {
    const tokenizer *tokenizer;
    token_list *out;
    buffer normalized;
    word_encoder words;
} encoder;

typedef status encode_stage(encoder *e, const char *text, size_t size);

static void append_all(token_list *list, const token_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        token_list_append(list, more->ids[i]);
}

static status encode_words(encoder *e, const char *text, size_t size)
{
    e->words.readable_end = text + size;
    return split_text(&e->tokenizer->split, text, size, words_encode, &e->words);
}

/* Encodes the tokens of a set, and leaves the text round them to the next stage. */
static status encode_added(encoder *e, const added_set *set, const char *text, size_t size,
                           encode_stage *next)
{
    size_t done = 0;
    for (added_match match; added_find(set, text, size, done, &match); done = match.end) {
        TRY(next(e, text + done, match.start - done));
        token_list_append(e->out, match.id);
    }
    return next(e, text + done, size - done);
}

static status encode_normalized(encoder *e, const char *text, size_t size)
{
    if (e->tokenizer->nfc && scan_ascii(text, size) < size) {
        buffer_truncate(&e->normalized, 0);
        TRY(nfc_append(&e->normalized, text, size));
        text = e->normalized.data;
        size = e->normalized.size;
    }
    return encode_added(e, &e->tokenizer->normalized_added, text, size, encode_words);
}

/* Every later stage relies on this. */
static status check_text(const char *text, size_t size)
{
    if (size > MAX_TEXT_BYTES)
        return FAIL(STATUS_INVALID, "the text has %zu bytes, and the limit is %d; send less", size,
                    MAX_TEXT_BYTES);
    for (size_t at = 0, length; (at += scan_ascii(text + at, size - at)) < size; at += length)
        if (!utf8_measure(text + at, size - at, &length))
            return FAIL(STATUS_INVALID, "the text is not UTF-8 at byte %zu", at);
    return STATUS_OK;
}

status tokenizer_encode(const tokenizer *t, const char *text, size_t size, bool add_special,
                        token_list *out)
{
    TRY(check_text(text, size));
    size_t first = out->count;
    encoder e = {.tokenizer = t, .out = out};
    word_encoder_init(&e.words, &t->words, size, out);
    if (add_special)
        append_all(out, &t->before);
    status s = size ? encode_added(&e, &t->raw_added, text, size, encode_normalized) : STATUS_OK;
    if (add_special)
        append_all(out, &t->after);
    if (s != STATUS_OK)
        out->count = first;
    buffer_free(&e.normalized);
    word_encoder_free(&e.words);
    return s;
}

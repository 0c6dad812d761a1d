/* From text to ids. */
#include "base/mem.h"
#include "base/utf8.h"
#include "tokenizer/nfc.h"
#include "tokenizer/parts.h"

/* NFC can triple a text, and BPE keeps positions in 31 bits. */
enum { MAX_TEXT_BYTES = 256 << 20 };

typedef struct {
    const tokenizer *tokenizer;
    token_list *out;
    buffer normalized;
    bpe_scratch scratch;
} encoder;

typedef status encode_stage(encoder *e, const char *text, size_t size);

void token_list_append(token_list *list, uint32_t id)
{
    if (list->count == list->capacity) {
        list->capacity = MAX(64, 2 * list->capacity);
        list->ids = mem_resize(list->ids, list->capacity, sizeof *list->ids);
    }
    list->ids[list->count++] = id;
}

static void append_all(token_list *list, const token_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        token_list_append(list, more->ids[i]);
}

static void encode_word(void *context, const char *word, size_t size)
{
    encoder *e = context;
    bpe_encode(&e->tokenizer->bpe, word, size, &e->scratch, e->out);
}

static status encode_words(encoder *e, const char *text, size_t size)
{
    return split_text(&e->tokenizer->split, text, size, encode_word, e);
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
    if (e->tokenizer->nfc) {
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
    for (size_t at = 0, length; at < size; at += length)
        if (!utf8_measure(text + at, size - at, &length))
            return FAIL(STATUS_INVALID, "the text is not UTF-8 at byte %zu", at);
    return STATUS_OK;
}

status tokenizer_encode(const tokenizer *t, const char *text, size_t size, bool add_special,
                        token_list *out)
{
    TRY(check_text(text, size));
    size_t count = out->count;
    encoder e = {.tokenizer = t, .out = out};
    if (add_special)
        append_all(out, &t->before);
    status s = size ? encode_added(&e, &t->raw_added, text, size, encode_normalized) : STATUS_OK;
    if (add_special)
        append_all(out, &t->after);
    if (s != STATUS_OK)
        out->count = count;
    buffer_free(&e.normalized);
    bpe_scratch_free(&e.scratch);
    return s;
}

/* From text to ids. */
#include <xxhash.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "tokenizer/nfc.h"
#include "tokenizer/parts.h"

/* NFC can triple a text, and BPE keeps positions in 31 bits. */
enum { MAX_TEXT_BYTES = 256 << 20 };

/* Most words of a text have come before, and their ids are in the list already. Nothing is kept
 * between texts, so threads share nothing, and no request's time tells of another's words. */
enum { TEXT_BYTES_PER_RECENT = 16, MAX_RECENT = 1 << 15 };

typedef struct {
    uint32_t first; /* Of its ids, counted from the text's first. */
    uint8_t id_count, size;
    char bytes[26];
} recent_word;

typedef struct {
    const tokenizer *tokenizer;
    token_list *out;
    size_t first;        /* Where this text's ids start. */
    recent_word *recent; /* By hash; a word takes the place of whichever was there. */
    size_t recent_count;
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
    token_list *out = e->out;
    recent_word *recent = &e->recent[XXH3_64bits(word, size) & (e->recent_count - 1)];
    if (recent->size == size && memcmp(recent->bytes, word, size) == 0) {
        for (size_t i = 0; i < recent->id_count; i++)
            token_list_append(out, out->ids[e->first + recent->first + i]);
        return;
    }
    size_t first = out->count;
    bpe_encode(&e->tokenizer->bpe, word, size, &e->scratch, out);
    if (size <= sizeof recent->bytes) {
        *recent =
            (recent_word){.first = first - e->first, .id_count = out->count - first, .size = size};
        memcpy(recent->bytes, word, size);
    }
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
    encoder e = {.tokenizer = t, .out = out, .first = out->count, .recent_count = 1};
    while (e.recent_count < MIN(size / TEXT_BYTES_PER_RECENT, MAX_RECENT))
        e.recent_count *= 2;
    e.recent = mem_alloc(e.recent_count, sizeof *e.recent);
    if (add_special)
        append_all(out, &t->before);
    status s = size ? encode_added(&e, &t->raw_added, text, size, encode_normalized) : STATUS_OK;
    if (add_special)
        append_all(out, &t->after);
    if (s != STATUS_OK)
        out->count = e.first;
    free(e.recent);
    buffer_free(&e.normalized);
    bpe_scratch_free(&e.scratch);
    return s;
}

#include "tokenizer/words.h"

#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "base/mem.h"
#include "tokenizer/scan.h"

enum { MAX_KEY_BYTES = 11, TEXT_BYTES_PER_RECENT = 32, MAX_RECENT = 1 << 16 };

typedef struct {
    uint64_t head; /* The first eight bytes, filled up with zeros. */
    uint32_t tail; /* Three more, and the size. 0 marks an empty place. */
    uint32_t id;
} short_word;

typedef struct word_bucket {
    short_word words[2];
} word_bucket;

typedef struct recent_word {
    uint32_t offset; /* In recent_bytes. */
    uint32_t first;  /* Of its ids, counted from the text's first. */
    uint8_t size, id_count;
} recent_word;

inline void token_list_append(token_list *list, uint32_t id)
{
    if (list->count == list->capacity) {
        list->capacity = MAX(64, 2 * list->capacity);
        list->ids = mem_resize(list->ids, list->capacity, sizeof *list->ids);
    }
    list->ids[list->count++] = id;
}

/* Reads past the word where it may, so that nothing branches on the size. A word that is too long
 * gets a size that none in the table has. */
static inline short_word make_key(const char *word, size_t size, const char *readable_end)
{
    static const uint8_t ONES_THEN_ZEROS[2 * sizeof(short_word)] = {255, 255, 255, 255, 255, 255,
                                                                    255, 255, 255, 255, 255, 255};
    size = MIN(size, MAX_KEY_BYTES + 1);
    char padded[sizeof(short_word)];
    if (readable_end - word < (ptrdiff_t)sizeof padded)
        word = memcpy(memset(padded, 0, sizeof padded), word, size);
    short_word key, mask;
    memcpy(&key, word, sizeof key);
    memcpy(&mask, ONES_THEN_ZEROS + MAX_KEY_BYTES + 1 - size, sizeof mask);
    return (short_word){key.head & mask.head, le32toh(key.tail & mask.tail) << 8 | size, 0};
}

static inline short_word *find_bucket(const word_table *table, short_word key)
{
    uint64_t hash =
        key.head * UINT64_C(0x9E3779B97F4A7C15) + key.tail * UINT64_C(0xC2B2AE3D27D4EB4F);
    return table->buckets[hash >> (64 - table->bits)].words;
}

static inline bool same_word(const short_word *a, const short_word *b)
{
    return ((a->head ^ b->head) | (a->tail ^ b->tail)) == 0;
}

/* The merges need not arrive at a token from its own bytes, so each is tried. Low ids are the
 * common ones, and get their places first. */
void word_table_init(word_table *table, const bpe *b)
{
    const vocabulary *v = b->vocabulary;
    *table = (word_table){.bpe = b, .bits = 1};
    while ((size_t)2 << table->bits < v->count)
        table->bits++;
    table->buckets = mem_alloc((size_t)1 << table->bits, sizeof *table->buckets);

    bpe_scratch scratch = {0};
    token_list ids = {0};
    for (const vocabulary_token *token = v->tokens; token < v->tokens + v->count; token++) {
        const char *word = v->bytes.data + token->offset;
        short_word key = make_key(word, token->size, word + token->size);
        short_word *place = find_bucket(table, key);
        place += place->tail != 0;
        if (token->size > MAX_KEY_BYTES || place->tail)
            continue;
        ids.count = 0;
        bpe_encode(b, word, token->size, &scratch, &ids);
        if (ids.count == 1)
            *place = (short_word){key.head, key.tail, ids.ids[0]};
    }
    free(ids.ids);
    bpe_scratch_free(&scratch);
}

void word_table_free(word_table *table)
{
    free(table->buckets);
}

void word_encoder_init(word_encoder *w, const word_table *table, size_t text_bytes, token_list *out)
{
    *w = (word_encoder){.table = table, .out = out, .first = out->count, .recent_count = 1};
    while (w->recent_count < MIN(text_bytes / TEXT_BYTES_PER_RECENT, MAX_RECENT))
        w->recent_count *= 2;
    w->recent = mem_alloc(w->recent_count, sizeof *w->recent);
}

void word_encoder_free(word_encoder *w)
{
    free(w->recent);
    buffer_free(&w->recent_bytes);
    bpe_scratch_free(&w->scratch);
}

static void encode_other(word_encoder *w, const char *word, size_t size)
{
    token_list *out = w->out;
    recent_word *recent = &w->recent[XXH3_64bits(word, size) & (w->recent_count - 1)];
    if (recent->size == size && memcmp(w->recent_bytes.data + recent->offset, word, size) == 0) {
        for (size_t i = 0; i < recent->id_count; i++)
            token_list_append(out, out->ids[w->first + recent->first + i]);
        return;
    }
    size_t first = out->count;
    bpe_encode(w->table->bpe, word, size, &w->scratch, out);
    if (size <= UINT8_MAX) {
        *recent = (recent_word){w->recent_bytes.size, first - w->first, size, out->count - first};
        buffer_append(&w->recent_bytes, word, size);
    }
}

/* The table is larger than the cache, so all the buckets are asked for before any is read. */
void words_encode(void *context, const char *text, const uint32_t *ends, size_t count)
{
    word_encoder *w = context;
    short_word keys[SCAN_MAX_PIECES];
    const short_word *buckets[SCAN_MAX_PIECES];
    for (size_t i = 0, start = 0; i < count; start = ends[i++]) {
        keys[i] = make_key(text + start, ends[i] - start, w->readable_end);
        buckets[i] = find_bucket(w->table, keys[i]);
        __builtin_prefetch(buckets[i]);
        __builtin_prefetch(&buckets[i][1].id);
    }
    for (size_t i = 0, start = 0; i < count; start = ends[i++]) {
        const short_word *found = buckets[i] + same_word(&buckets[i][1], &keys[i]);
        if (same_word(found, &keys[i]))
            token_list_append(w->out, found->id);
        else
            encode_other(w, text + start, ends[i] - start);
    }
}

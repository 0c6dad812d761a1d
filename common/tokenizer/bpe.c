#include "tokenizer/bpe.h"

#include "base/mem.h"
#include "tokenizer/fields.h"

/* A window's symbols and heap stay in the cache. The margin spans several of the longest tokens. */
enum { WINDOW_BYTES = 4096, MARGIN_BYTES = 512 };

/* Up to here, a search of all pairs for the first merge is faster than a heap. */
enum { SHORT_WORD_BYTES = 32 };

#define NO_MERGE UINT64_MAX

typedef struct bpe_merge {
    uint32_t left, right, result;
    uint32_t rank; /* From 1; 0 marks an empty slot. */
} bpe_merge;

/* The word is a linked list laid over its bytes. A merged pair lives on in its left symbol. */
typedef struct bpe_symbol {
    uint32_t id; /* TOKENIZER_NONE once it has been merged away. */
    int32_t previous, next;
    uint32_t offset; /* Of its first byte. */
} bpe_symbol;

/* A merge that was possible when it was queued. */
typedef struct bpe_candidate {
    uint32_t rank;
    int32_t position;
    uint32_t result;
} bpe_candidate;

/* Its last three bits choose a bit of maybe_merges, and the rest that byte and a slot. */
static size_t hash_pair(const bpe *b, uint32_t left, uint32_t right)
{
    return ((uint64_t)left << 32 | right) * UINT64_C(0x9E3779B97F4A7C15) >> (61 - b->merge_bits);
}

/* The slot that holds this pair's merge, or the empty one that would. */
static bpe_merge *find_merge(const bpe *b, uint32_t left, uint32_t right)
{
    size_t mask = ((size_t)1 << b->merge_bits) - 1;
    size_t i = hash_pair(b, left, right) / 8;
    while (b->merges[i].rank && (b->merges[i].left != left || b->merges[i].right != right))
        i = (i + 1) & mask;
    return &b->merges[i];
}

/* A merge's rank above its result, so that the lightest pair goes first; or NO_MERGE. */
static inline uint64_t weigh_pair(const bpe *b, uint32_t left, uint32_t right)
{
    size_t hash = hash_pair(b, left, right);
    if (!isset(b->maybe_merges, hash))
        return NO_MERGE;
    const bpe_merge *merge = find_merge(b, left, right);
    return merge->rank ? (uint64_t)merge->rank << 32 | merge->result : NO_MERGE;
}

/* Joins the two names of a merge, written "a b" or ["a", "b"]. Returns the size of the first, or 0
 * if the entry has neither form. */
static size_t join_pair(const cJSON *entry, buffer *joined)
{
    buffer_truncate(joined, 0);
    if (cJSON_IsString(entry)) {
        const char *space = strchr(entry->valuestring, ' ');
        if (!space)
            return 0;
        buffer_append(joined, entry->valuestring, space - entry->valuestring);
        buffer_puts(joined, space + 1);
        return space - entry->valuestring;
    }
    if (!cJSON_IsArray(entry) || cJSON_GetArraySize(entry) != 2 || !cJSON_IsString(entry->child) ||
        !cJSON_IsString(entry->child->next))
        return 0;
    buffer_puts(joined, entry->child->valuestring);
    buffer_puts(joined, entry->child->next->valuestring);
    return strlen(entry->child->valuestring);
}

static status load_merge(bpe *b, const cJSON *entry, uint32_t rank, buffer *joined)
{
    size_t cut = join_pair(entry, joined);
    if (cut == 0)
        return FAIL(STATUS_INVALID, "entry %u of model.merges is not a pair of tokens", rank);
    const char *name = joined->data;
    bpe_merge merge = {vocabulary_find_name(b->vocabulary, name, cut),
                       vocabulary_find_name(b->vocabulary, name + cut, joined->size - cut),
                       vocabulary_find_name(b->vocabulary, name, joined->size), rank};
    if (merge.left == TOKENIZER_NONE || merge.right == TOKENIZER_NONE ||
        merge.result == TOKENIZER_NONE)
        return FAIL(STATUS_INVALID,
                    "entry %u of model.merges, for \"%.80s\", needs a token that model.vocab lacks",
                    rank, name);
    *find_merge(b, merge.left, merge.right) = merge;
    size_t hash = hash_pair(b, merge.left, merge.right);
    setbit(b->maybe_merges, hash);
    return STATUS_OK;
}

static status load_merges(bpe *b, const cJSON *merges)
{
    if (!merges || !cJSON_IsArray(merges))
        return FAIL(STATUS_INVALID, "model.merges must be a list");
    size_t count = cJSON_GetArraySize(merges);
    b->merge_bits = 4;
    while ((size_t)1 << b->merge_bits < count + count / 2)
        b->merge_bits++;
    b->merges = mem_alloc((size_t)1 << b->merge_bits, sizeof *b->merges);
    b->maybe_merges = mem_alloc((size_t)1 << b->merge_bits, 1);

    buffer joined = {0};
    status s = STATUS_OK;
    uint32_t rank = 0;
    for (const cJSON *entry = merges->child; entry && s == STATUS_OK; entry = entry->next)
        s = load_merge(b, entry, ++rank, &joined);
    buffer_free(&joined);
    return s;
}

static void weigh_byte_pairs(bpe *b)
{
    uint32_t ids[256];
    for (int byte = 0; byte < 256; byte++)
        ids[byte] = b->byte_ids[byte] != TOKENIZER_NONE ? b->byte_ids[byte] : b->unknown_id;
    b->byte_pairs = mem_alloc(256, sizeof *b->byte_pairs);
    for (int left = 0; left < 256; left++)
        for (int right = 0; right < 256; right++)
            b->byte_pairs[left][right] = weigh_pair(b, ids[left], ids[right]);
}

status bpe_load(bpe *b, const cJSON *model, const vocabulary *v)
{
    static const char *const unsupported[] = {"dropout", "byte_fallback",
                                              "continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const cJSON *value = json_get(model, unsupported[i]);
        if (cJSON_IsTrue(value) || cJSON_GetNumberValue(value) > 0 ||
            *json_get_text(model, unsupported[i]))
            return FAIL(STATUS_UNSUPPORTED,
                        "model.%s is not supported; baton reads byte-level BPE tokenizers",
                        unsupported[i]);
    }

    b->vocabulary = v;
    b->ignore_merges = field_flag(model, "ignore_merges", false);
    b->fuse_unknown = field_flag(model, "fuse_unk", false);
    const char *unknown = json_get_text(model, "unk_token");
    b->unknown_id = vocabulary_find_name(v, unknown, strlen(unknown));
    for (int byte = 0; byte < 256; byte++)
        b->byte_ids[byte] = vocabulary_find_bytes(v, &(char){(char)byte}, 1);
    TRY(load_merges(b, json_get(model, "merges")));
    weigh_byte_pairs(b);
    return STATUS_OK;
}

void bpe_free(bpe *b)
{
    free(b->merges);
    free(b->maybe_merges);
    free(b->byte_pairs);
}

static bool goes_first(bpe_candidate a, bpe_candidate b)
{
    return a.rank != b.rank ? a.rank < b.rank : a.position < b.position;
}

/* Queues the merge of a symbol with the next one, if there is such a merge. */
static void offer(const bpe *b, bpe_scratch *w, int32_t position)
{
    if (position < 0 || w->symbols[position].next < 0)
        return;
    const bpe_symbol *left = &w->symbols[position];
    uint64_t weight = weigh_pair(b, left->id, w->symbols[left->next].id);
    if (weight == NO_MERGE)
        return;
    bpe_candidate candidate = {weight >> 32, position, (uint32_t)weight};
    size_t i = w->heap_count++;
    for (; i > 0 && goes_first(candidate, w->heap[(i - 1) / 2]); i = (i - 1) / 2)
        w->heap[i] = w->heap[(i - 1) / 2];
    w->heap[i] = candidate;
}

static bpe_candidate take_first(bpe_scratch *w)
{
    bpe_candidate first = w->heap[0], last = w->heap[--w->heap_count];
    size_t i = 0;
    for (size_t child = 1; child < w->heap_count; i = child, child = 2 * i + 1) {
        if (child + 1 < w->heap_count && goes_first(w->heap[child + 1], w->heap[child]))
            child++;
        if (!goes_first(w->heap[child], last))
            break;
        w->heap[i] = w->heap[child];
    }
    w->heap[i] = last;
    return first;
}

/* Makes one symbol of each byte, and returns how many there are. */
static int32_t lay_out(const bpe *b, const char *word, size_t size, bpe_scratch *w)
{
    if (w->capacity < size) {
        w->capacity = MAX(size, 2 * w->capacity);
        w->symbols = mem_resize(w->symbols, w->capacity, sizeof *w->symbols);
        /* It starts with under n candidates; each of under n merges takes one and adds two. */
        w->heap = mem_resize(w->heap, 2 * w->capacity, sizeof *w->heap);
    }
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t i = 0; i < size; i++) {
        uint32_t id = b->byte_ids[(uint8_t)word[i]];
        bool unknown = id == TOKENIZER_NONE;
        if (unknown && !(after_unknown && b->fuse_unknown))
            id = b->unknown_id;
        after_unknown = unknown;
        if (id != TOKENIZER_NONE) {
            w->symbols[count] = (bpe_symbol){id, count - 1, count + 1, i};
            count++;
        }
    }
    if (count > 0)
        w->symbols[count - 1].next = -1;
    return count;
}

/* Makes every merge, the lowest rank first. Returns the first symbol, or -1 if there is none. */
static int32_t merge_all(const bpe *b, const char *word, size_t size, bpe_scratch *scratch)
{
    int32_t count = lay_out(b, word, size, scratch);
    bpe_symbol *symbols = scratch->symbols;
    for (int32_t i = 0; i < count; i++)
        offer(b, scratch, i);
    while (scratch->heap_count > 0) {
        bpe_candidate candidate = take_first(scratch);
        bpe_symbol *left = &symbols[candidate.position];
        if (left->id == TOKENIZER_NONE || left->next < 0)
            continue;
        bpe_symbol *right = &symbols[left->next];
        const bpe_merge *merge = find_merge(b, left->id, right->id);
        if (!merge->rank || merge->result != candidate.result)
            continue; /* One of the two has changed since. */
        left->id = candidate.result;
        left->next = right->next;
        right->id = TOKENIZER_NONE;
        if (left->next >= 0)
            symbols[left->next].previous = candidate.position;
        offer(b, scratch, left->previous);
        offer(b, scratch, candidate.position);
    }
    return count > 0 ? 0 : -1;
}

/* Tokens are a word's encoding if each two neighbours are the encoding of their own bytes: the
 * first merge across a border would happen in that pair too. So windows may be joined at a token
 * that both have. False if two windows disagree, as what follows has changed a whole margin. */
static bool encode_windows(const bpe *b, const char *word, size_t size, size_t window_bytes,
                           bpe_scratch *scratch, token_list *out)
{
    for (uint32_t joint = TOKENIZER_NONE;;) {
        int32_t i = merge_all(b, word, MIN(size, window_bytes), scratch);
        const bpe_symbol *symbols = scratch->symbols;
        if (joint != TOKENIZER_NONE && symbols[0].id != joint)
            return false;
        if (size <= window_bytes) {
            for (; i >= 0; i = symbols[i].next)
                token_list_append(out, symbols[i].id);
            return true;
        }
        for (; i >= 0 && symbols[i].next >= 0 &&
               symbols[symbols[i].next].offset <= window_bytes - MARGIN_BYTES;
             i = symbols[i].next)
            token_list_append(out, symbols[i].id);
        if (i <= 0)
            return false;
        joint = symbols[i].id;
        word += symbols[i].offset;
        size -= symbols[i].offset;
    }
}

static void merge_short(const bpe *b, const char *word, size_t size, bpe_scratch *scratch,
                        token_list *out)
{
    int32_t count = lay_out(b, word, size, scratch);
    bpe_symbol *symbols = scratch->symbols;
    uint64_t pairs[SHORT_WORD_BYTES]; /* Of each symbol with the next. */
    for (int32_t i = 0; i + 1 < count; i++)
        pairs[i] =
            b->byte_pairs[(uint8_t)word[symbols[i].offset]][(uint8_t)word[symbols[i + 1].offset]];
    for (;;) {
        uint64_t least = NO_MERGE;
        int32_t at = 0;
        for (int32_t i = 0; i + 1 < count; i++) {
            at = pairs[i] < least ? i : at;
            least = MIN(pairs[i], least);
        }
        if (least == NO_MERGE)
            break;
        bpe_symbol *left = &symbols[at];
        pairs[left->next] = pairs[at] = NO_MERGE;
        left->id = (uint32_t)least;
        left->next = symbols[left->next].next;
        if (left->next >= 0) {
            symbols[left->next].previous = at;
            pairs[at] = weigh_pair(b, left->id, symbols[left->next].id);
        }
        if (left->previous >= 0)
            pairs[left->previous] = weigh_pair(b, symbols[left->previous].id, left->id);
    }
    for (int32_t i = count > 0 ? 0 : -1; i >= 0; i = symbols[i].next)
        token_list_append(out, symbols[i].id);
}

void bpe_encode(const bpe *b, const char *word, size_t size, bpe_scratch *scratch, token_list *out)
{
    uint32_t whole =
        b->ignore_merges ? vocabulary_find_bytes(b->vocabulary, word, size) : TOKENIZER_NONE;
    if (whole != TOKENIZER_NONE) {
        token_list_append(out, whole);
        return;
    }

    size_t count = out->count;
    if (size <= SHORT_WORD_BYTES) {
        merge_short(b, word, size, scratch, out);
    } else if (!encode_windows(b, word, size, WINDOW_BYTES, scratch, out)) {
        out->count = count;
        encode_windows(b, word, size, size, scratch, out);
    }
}

void bpe_scratch_free(bpe_scratch *scratch)
{
    free(scratch->symbols);
    free(scratch->heap);
}

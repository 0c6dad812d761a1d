/* bpe.h: byte-pair encoding of one word, which may be a megabyte of spaces. That takes linear time
 * and little memory, or O(n log n) for a word in which one merge decides another far away. */
#ifndef TOKENIZER_BPE_H
#define TOKENIZER_BPE_H

#include "tokenizer/vocabulary.h"

typedef struct {
    const vocabulary *vocabulary;
    struct bpe_merge *merges; /* Hashed by the pair of ids. */
    unsigned merge_bits;
    uint8_t *maybe_merges; /* A bit by the same hash. Most pairs have no merge, and end here. */
    uint64_t (*byte_pairs)[256]; /* The weights that a word starts with. */
    uint32_t byte_ids[256];      /* TOKENIZER_NONE for a byte that the vocabulary lacks. */
    uint32_t unknown_id;         /* Stands for such a byte. If it is none, the byte is dropped. */
    bool fuse_unknown;
    bool ignore_merges; /* A word that is a token is not taken apart. */
} bpe;

/* Memory that one thread keeps from word to word. It starts zeroed. */
typedef struct {
    struct bpe_symbol *symbols;
    struct bpe_candidate *heap;
    size_t capacity, heap_count;
} bpe_scratch;

/* Fills a zeroed bpe from "model". The vocabulary must outlive it. Free it after a failure too. */
status bpe_load(bpe *b, const cJSON *model, const vocabulary *v);
void bpe_free(bpe *b);

/* Appends the ids of a word of 1 to INT32_MAX bytes. */
void bpe_encode(const bpe *b, const char *word, size_t size, bpe_scratch *scratch, token_list *out);
void bpe_scratch_free(bpe_scratch *scratch);

#endif

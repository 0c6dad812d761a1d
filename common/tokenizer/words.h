/* words.h: spares most words the merges. A short word that is one token is in a table made at the
 * start, and any other is remembered until its text ends. Nothing is kept between texts, so threads
 * share nothing that changes, and no request's time tells of another's words. */
#ifndef TOKENIZER_WORDS_H
#define TOKENIZER_WORDS_H

#include "tokenizer/bpe.h"

typedef struct {
    const bpe *bpe;
    struct word_bucket *buckets; /* By hash. A word whose bucket was full is left out. */
    unsigned bits;
} word_table;

typedef struct {
    const word_table *table;
    token_list *out;
    size_t first;               /* Where this text's ids start. */
    const char *readable_end;   /* The caller sets it to the end of the text round the words. */
    struct recent_word *recent; /* By hash; a word takes the place of whichever was there. */
    size_t recent_count;
    buffer recent_bytes;
    bpe_scratch scratch;
} word_encoder;

/* The bpe must outlive the table. */
void word_table_init(word_table *table, const bpe *b);
void word_table_free(word_table *table);

void word_encoder_init(word_encoder *w, const word_table *table, size_t text_bytes,
                       token_list *out);
void word_encoder_free(word_encoder *w);

/* A split_callback, whose context is the word_encoder. It appends the words' ids. */
void words_encode(void *context, const char *text, const uint32_t *ends, size_t count);

#endif

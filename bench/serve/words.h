/* words.h: what prompts are made of. Each word is one token, whatever stands beside it, so a
 * prompt of any exact length is made without running the tokenizer. */
#ifndef BENCH_SERVE_WORDS_H
#define BENCH_SERVE_WORDS_H

#include "tokenizer/tokenizer.h"

/* As it stands in a request; neither form needs escaping. */
typedef struct {
    char text[16];
    char id[14]; /* With a comma after it. */
    uint8_t text_size, id_size;
} load_word;

typedef struct {
    tokenizer *tokenizer; /* Or NULL; then the words have no ids, and lengths are approximate. */
    load_word *words;
    uint32_t count;
    uint32_t added_count; /* Tokens that the tokenizer puts round a text, such as BOS. */
} load_words;

/* MODEL is a folder or a Hugging Face name, whose tokenizer may be downloaded. */
status load_tokenizer_of_model(const char *model, tokenizer **out);
status load_words_of_model(const char *model, load_words *out);

/* Short English words, which the common tokenizers each take as one token. */
load_words load_words_plain(void);

void load_words_free(load_words *words);

#endif

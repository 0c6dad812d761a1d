/* split.h: the pre-tokenizer, which cuts text into the words that are encoded one by one. It is a
 * chain of patterns; each cuts the pieces of the one before at both ends of every match. */
#ifndef TOKENIZER_SPLIT_H
#define TOKENIZER_SPLIT_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/json.h"

enum { SPLIT_MAX_PATTERNS = 16 };

typedef struct {
    pcre2_code *patterns[SPLIT_MAX_PATTERNS];
    size_t count;
    bool byte_level; /* The ByteLevel step, which must be the last, has been read. */
} split_chain;

/* Receives a word, which is never empty. */
typedef void split_callback(void *context, const char *word, size_t size);

/* Fills a zeroed chain from "pre_tokenizer". Free it after a failure too. */
status split_load(split_chain *chain, const cJSON *pre_tokenizer);
void split_free(split_chain *chain);

/* Passes on the words of valid UTF-8, in order. */
status split_text(const split_chain *chain, const char *text, size_t size, split_callback *on_word,
                  void *context);

#endif

/* split.h: the pre-tokenizer, which cuts text into the words that are encoded one by one. It is a
 * chain of patterns; each cuts the pieces of the one before at both ends of every match. */
#ifndef TOKENIZER_SPLIT_H
#define TOKENIZER_SPLIT_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/json.h"
#include "tokenizer/scan.h"

enum { SPLIT_MAX_PATTERNS = 16 };

typedef struct {
    pcre2_code *patterns[SPLIT_MAX_PATTERNS];
    scan_kind kinds[SPLIT_MAX_PATTERNS];
    size_t count;
    bool byte_level; /* The ByteLevel step, which must be the last, has been read. */
} split_chain;

/* Receives up to SCAN_MAX_PIECES words that lie end to end from `text`, by where each ends. None is
 * empty. */
typedef void split_callback(void *context, const char *text, const uint32_t *ends, size_t count);

/* Fills a zeroed chain from "pre_tokenizer". Free it after a failure too. */
status split_load(split_chain *chain, const cJSON *pre_tokenizer);
void split_free(split_chain *chain);

/* Passes on the words of valid UTF-8, of under 4 GiB, in order. */
status split_text(const split_chain *chain, const char *text, size_t size, split_callback *on_words,
                  void *context);

#endif

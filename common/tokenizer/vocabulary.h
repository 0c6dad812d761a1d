/* vocabulary.h: tokens by id and by text.
 *
 * tokenizer.json spells each byte as a printable character, such as Ġ for a space. Tokens are kept
 * as the bytes that they stand for. One that is not spelled so, like <｜end▁of▁sentence｜>, or that
 * was added later, is literal: it stands for its own text, and merging never arrives at it. */
#ifndef TOKENIZER_VOCABULARY_H
#define TOKENIZER_VOCABULARY_H

#include "base/json.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    uint32_t offset;
    uint16_t size;
    bool literal, special;
} vocabulary_token;

typedef struct {
    buffer bytes; /* Of all the tokens, end to end. */
    vocabulary_token *tokens;
    uint32_t count, capacity;
    uint32_t *slots; /* Ids by the hash of their bytes; twice the capacity, a power of two. */
} vocabulary;

enum { VOCABULARY_MAX_NAME_BYTES = 4096 };

/* Fills a zeroed vocabulary from model.vocab. Free it after a failure too. */
status vocabulary_load(vocabulary *v, const cJSON *names);
void vocabulary_free(vocabulary *v);

/* The id of a token as the files write it, or TOKENIZER_NONE. */
uint32_t vocabulary_find_name(const vocabulary *v, const char *name, size_t size);

/* The id of the token, not a literal one, that stands for these bytes, or TOKENIZER_NONE. */
uint32_t vocabulary_find_bytes(const vocabulary *v, const char *bytes, size_t size);

/* Gives the next id to a literal token, of at most VOCABULARY_MAX_NAME_BYTES. */
uint32_t vocabulary_add(vocabulary *v, const char *text, size_t size);

#endif

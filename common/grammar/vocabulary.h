/* vocabulary.h: how tokens are arranged for making masks.
 *
 * Walking a trie of 150,000 tokens takes over a millisecond, and inside a string nearly all of them
 * fit. So tokens are sorted into slices by their shape, each with a trie of its own. A state that
 * takes every text of a shape takes that slice whole, without a walk. */
#ifndef GRAMMAR_VOCABULARY_H
#define GRAMMAR_VOCABULARY_H

#include "grammar/grammar.h"
#include "grammar/terms.h"

enum {
    SLICE_PLAIN = 8, /* Its shape holds those of the slices before it. */
    SLICE_REST,      /* Has no shape, and is always walked. */
    SLICE_COUNT,
    SLICE_MAX_CHARACTERS = 32, /* Longer tokens are in the rest. */
};

/* Nodes lie level by level, so one's children end where the next one's begin. They are in the order
 * of their bytes. Tokens that are spelled alike are siblings. */
typedef struct {
    uint32_t first_child, token;
    uint8_t byte;
    bool is_token;
} trie_node;

struct grammar_vocabulary {
    uint32_t token_count, word_count;
    buffer bytes;
    uint32_t *starts; /* Of each token's bytes, and one more. */
    trie_node *nodes; /* The first are the slices' roots. */

    term_store shape_store; /* All of its edges are computed. */
    grammar_node shapes[SLICE_REST];

    /* Masks: the tokens of each slice, and those of any shape that begin at most n characters. */
    uint32_t *members[SLICE_REST], *no_longer_than[SLICE_MAX_CHARACTERS + 1];
};

#endif

/* mask.h: the tokens that may follow a state. */
#ifndef GRAMMAR_MASK_H
#define GRAMMAR_MASK_H

#include "grammar/vocabulary.h"

/* Writes every word, which means nothing if the store has failed. Returns how many nodes of the
 * tries it looked at. */
size_t mask_compute(const grammar_vocabulary *v, term_store *s, grammar_node state, uint32_t *mask);

#endif

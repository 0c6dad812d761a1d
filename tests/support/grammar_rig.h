/* grammar_rig.h: a vocabulary made to trouble masks, and a slow way to check them. */
#ifndef TESTS_SUPPORT_GRAMMAR_RIG_H
#define TESTS_SUPPORT_GRAMMAR_RIG_H

#include "grammar/grammar.h"

/* Tokens 0 to 255 are the bytes. Then come words of every slice's shape and of none, some long and
 * some cut inside a character; a second token spelled " a"; a special one; and padding. */
enum { RIG_TWIN = 1500, RIG_SPECIAL, RIG_VOCAB_SIZE = 1530, RIG_MASK_WORDS = 48 };

/* Made on first use, and never freed. */
const tokenizer *rig_tokenizer(void);
const grammar_vocabulary *rig_vocabulary(void);

/* Draws up to so many tokens from the program's masks, and returns the first fault or NULL. Each
 * mask must hold just the tokens whose bytes can be taken one by one, and must not be empty unless
 * the text is complete. A limit that is passed is a fault, and its message is returned. */
const char *rig_wander(const void *program, size_t size, uint64_t seed, uint32_t token_count,
                       buffer *text, bool *complete);

#endif

/* lexicon.h: a worker's vocabulary for grammars. Most workers never need it, so it is built from
 * the tokenizer at its first use. Any thread may ask for it. */
#ifndef WORKER_LEXICON_H
#define WORKER_LEXICON_H

#include "grammar/grammar.h"

typedef struct worker_lexicon worker_lexicon;

/* The folder's name must outlive it. */
worker_lexicon *worker_lexicon_create(const char *folder, uint32_t vocab_size);
void worker_lexicon_destroy(worker_lexicon *lexicon);

/* Fails unless the tokenizer has that grammar_digest. One that could not be read is tried again. */
status worker_lexicon_get(worker_lexicon *lexicon, uint64_t digest, const grammar_vocabulary **out);

#endif

/* grammar.h: holds a model's output to a schema, a pattern or a list, one token at a time.
 *
 * A router compiles what the client sent into a program, which is plain bytes and travels with the
 * request. A decode worker runs it in a matcher, and asks that which tokens may come next. */
#ifndef GRAMMAR_GRAMMAR_H
#define GRAMMAR_GRAMMAR_H

#include "tokenizer/tokenizer.h"

enum { GRAMMAR_MAX_PROGRAM_BYTES = 4 << 20 };

/* A tokenizer's tokens, arranged for making masks. Special and empty tokens match nothing. It is
 * read-only, keeps nothing of the tokenizer, and may be shared by threads. */
typedef struct grammar_vocabulary grammar_vocabulary;

/* Masks have a bit for each of vocab_size tokens, which may be more or fewer than it knows. */
grammar_vocabulary *grammar_vocabulary_create(const tokenizer *t, uint32_t vocab_size);
void grammar_vocabulary_destroy(grammar_vocabulary *v);

/* Equal for tokenizers that would give the same masks. */
uint64_t grammar_digest(const tokenizer *t);

/* A place in a program's language. One thread at a time. Its time for a call and its memory are
 * bounded, whatever the program: past those bounds a call gives STATUS_INVALID, and says why. */
typedef struct grammar_matcher grammar_matcher;

/* Copies the program, and trusts nothing in it. The vocabulary must outlive the matcher; with
 * none, it takes only bytes. */
status grammar_matcher_create(const grammar_vocabulary *v, const void *program, size_t size,
                              grammar_matcher **out);
void grammar_matcher_destroy(grammar_matcher *m);

/* STATUS_INVALID: no text of the language goes on so. The matcher is then of no more use. */
status grammar_matcher_take_bytes(grammar_matcher *m, const void *bytes, size_t size);
status grammar_matcher_take_token(grammar_matcher *m, uint32_t token);

/* Whether the text so far is one of the language, so that a stop token may come. */
bool grammar_matcher_is_complete(const grammar_matcher *m);

/* Writes every word of the mask. Bit `token % 32` of word `token / 32` is set if the text can still
 * be completed after that token. The result depends on nothing but the program and the text. */
status grammar_matcher_fill_mask(grammar_matcher *m, uint32_t *mask);

#endif

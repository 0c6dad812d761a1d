/* unite.h: one term for a set of alternatives. */
#ifndef GRAMMAR_UNITE_H
#define GRAMMAR_UNITE_H

#include "grammar/terms.h"

/* Empties s->pending into one term. Equal sets give the same term, whatever their order and
 * grouping, and that keeps a regular language's states finite. */
grammar_node unite_pending(term_store *s);

#endif

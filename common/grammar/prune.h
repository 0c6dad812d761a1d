/* prune.h: finds out whether an intersection or a difference has any text, which its form does not
 * show: a pattern may need three more characters where a length bound leaves two. */
#ifndef GRAMMAR_PRUNE_H
#define GRAMMAR_PRUNE_H

#include "grammar/terms.h"

/* The term itself, or GRAMMAR_NOTHING for such a term with no text. */
grammar_node prune_dead(term_store *s, grammar_node n);

#endif

/* edges.h: where each byte leads from a term. These are Brzozowski's derivatives, taken for all
 * bytes at once and only when asked for, so the automaton grows as far as a text explores it.
 *
 * If every term but GRAMMAR_NOTHING has a text, as in a loaded program, then so has every other
 * target of an edge. That is why a mask never leads into a dead end. */
#ifndef GRAMMAR_EDGES_H
#define GRAMMAR_EDGES_H

#include "grammar/terms.h"

enum { BYTE_COUNT = 256 };

uint32_t edges_compute(term_store *s, grammar_node n);

/* The index of the term's first edge. The store's terms and edges may move. */
static inline uint32_t edges_row(term_store *s, grammar_node n)
{
    uint32_t row = s->terms[n].row;
    return row ? row : edges_compute(s, n);
}

static inline grammar_node edges_follow(const term_edge *row, uint8_t byte)
{
    while (row->last < byte)
        row++;
    return row->target;
}

/* The edges of an intersection or a difference, dead ends and all. Returns how many. */
uint32_t edges_pair(term_store *s, grammar_node n, term_edge pairs[BYTE_COUNT]);

#endif

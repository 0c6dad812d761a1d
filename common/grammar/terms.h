/* terms.h: a store of languages, in which equal terms have one number. A builder keeps its nodes
 * in one. A matcher keeps its program in another, and with it every state that it has met: a state
 * is the term for what may follow.
 *
 * The store also counts work. Once that or its room runs out it has failed for good: new terms are
 * then GRAMMAR_NOTHING, and results mean nothing. */
#ifndef GRAMMAR_TERMS_H
#define GRAMMAR_TERMS_H

#include "base/mem.h"
#include "grammar/builder.h"

enum {
    TERMS_MAX = 1 << 20,
    TERMS_FULL_CREDIT = 16 << 20, /* A unit of work is one visit to a term or an edge. */
};

/* Programs hold these numbers. */
typedef enum {
    TERM_NOTHING,
    TERM_EMPTY,
    TERM_RANGE, /* One byte from x to y. */
    TERM_THEN,
    TERM_EITHER,
    TERM_BOTH,
    TERM_EXCEPT,
    TERM_REPEAT, /* x, from y to z times. */
    TERM_RULE,   /* Its body is x: the only operand that may have a higher number than its term. */
} term_kind;

/* Whether an intersection or a difference has any text. */
typedef enum { FATE_UNKNOWN, FATE_LIVE, FATE_DEAD } term_fate;

typedef struct {
    uint32_t x, y, z;
    uint8_t kind, fate;
    bool has_rule;
    bool nullable;     /* It has the empty text. */
    uint32_t shortest; /* No text of it is shorter. This steers searches. */
    uint32_t outline;  /* A hash of it that leaves out the counts of repeats. */
    uint32_t row;      /* The first of its edges, or 0 until they are needed. */
    uint32_t mark;     /* The last traversal that came by. */
} term;

/* The bytes after the previous edge's, up to `last`, lead to the target. A row ends at 255. */
typedef struct {
    uint32_t last : 8, target : 24;
} term_edge;

/* A zeroed list is empty. The owner frees the items. */
typedef struct {
    uint32_t *items;
    uint32_t count, capacity;
} term_list;

typedef struct {
    term *terms; /* These and the edges move as they grow. */
    uint32_t count, capacity;
    uint32_t *slots; /* A hash table of twice that capacity. */
    term_edge *edges;
    uint32_t edge_count, edge_capacity;
    int64_t credit;
    const char *failure;

    /* Room for edges.c and unite.c to work in. */
    term_list pending, members, parts;
    uint32_t last_mark, depth;
} term_store;

void terms_init(term_store *s);
void terms_free(term_store *s);

/* Any kind but a rule. The result may be a simpler term with the same texts. */
grammar_node terms_make(term_store *s, term_kind kind, uint32_t x, uint32_t y, uint32_t z);

/* A new rule, whose body the caller sets. */
grammar_node terms_add_rule(term_store *s, bool nullable);

/* Numbers the terms that the root needs, in their order and with no gaps. Others get 0. The caller
 * frees the table. */
uint32_t *terms_renumber(const term_store *s, grammar_node root);

/* Drops all edges, and the terms that the root does not need. Returns its new number. */
grammar_node terms_collect(term_store *s, grammar_node root);

void terms_fail(term_store *s, const char *why);
status terms_status(const term_store *s);

/* Whether the work may go on. */
static inline bool terms_spend(term_store *s, size_t work)
{
    s->credit -= (int64_t)work;
    if (s->credit < 0)
        terms_fail(s,
                   "takes too much work: use fewer alternatives, simpler patterns or lower bounds");
    return !s->failure;
}

/* Whether the traversal with this mark comes by for the first time. */
static inline bool terms_visit(term_store *s, grammar_node n, uint32_t mark)
{
    bool first = s->terms[n].mark != mark;
    s->terms[n].mark = mark;
    return first;
}

/* How many of x and y, in that order, are terms. */
static inline uint32_t term_operand_count(term_kind kind)
{
    return kind <= TERM_RANGE ? 0 : kind <= TERM_EXCEPT ? 2 : 1;
}

static inline bool term_is_product(const term *t)
{
    return t->kind == TERM_BOTH || t->kind == TERM_EXCEPT;
}

static inline void term_list_push(term_list *list, uint32_t item)
{
    if (list->count == list->capacity) {
        list->capacity = MAX(2 * list->capacity, 64);
        list->items = mem_resize(list->items, list->capacity, sizeof *list->items);
    }
    list->items[list->count++] = item;
}

#endif

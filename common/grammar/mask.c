#include "grammar/mask.h"

#include <string.h>

#include "grammar/edges.h"

/* A proof that needs more than this gives up, as a walk is then the cheaper way. */
enum { MAX_PLACES = 64, MAX_PROOF_STEPS = 30000, UNPROVED = -1 };

/* Where some text has led, in a slice's shape and in the grammar. */
typedef struct {
    grammar_node shape, state;
} place;

typedef struct {
    place places[MAX_PLACES];
    uint32_t count;
} frontier;

/* Tries every character of a shape on every place that the characters before have led to. */
typedef struct {
    const term_store *shapes;
    term_store *store;
    frontier *next;
    bool some_fit, some_fail;
    uint32_t step_count;
} proof;

static bool holds(const frontier *f, place p)
{
    for (uint32_t i = 0; i < f->count; i++)
        if (f->places[i].shape == p.shape && f->places[i].state == p.state)
            return true;
    return false;
}

static bool is_lost(const proof *p)
{
    return (p->some_fit && p->some_fail) || p->step_count > MAX_PROOF_STEPS;
}

static void arrive(proof *p, place at)
{
    if (holds(p->next, at))
        return;
    if (p->next->count < MAX_PLACES)
        p->next->places[p->next->count++] = at;
    else
        p->step_count += MAX_PROOF_STEPS;
}

/* So many bytes of a character are left; 0 before its first. A character of which only the start
 * fits counts both as fitting and as failing, since a token may end there. */
static void try_bytes(proof *p, place from, uint32_t left_count)
{
    const term_edge *shape = &p->shapes->edges[p->shapes->terms[from.shape].row];
    uint32_t index = edges_row(p->store, from.state);
    for (uint32_t first = 0; first <= UINT8_MAX && !is_lost(p); p->step_count++) {
        if (!shape->target) {
            first = shape++->last + 1;
            continue;
        }
        while (p->store->edges[index].last < first)
            index++;
        term_edge edge = p->store->edges[index];
        place to = {shape->target, edge.target};
        uint32_t size =
            left_count ? left_count : 1u + (first >= 0xc0) + (first >= 0xe0) + (first >= 0xf0);
        *(to.state ? &p->some_fit : &p->some_fail) = true;
        if (to.state && size > 1)
            try_bytes(p, to, size - 1);
        else if (to.state)
            arrive(p, to);
        first = MIN(shape->last, edge.last) + 1;
        shape += shape->last < first;
    }
}

/* The n for which a token of the slice fits just if it has at most n characters, or UNPROVED. */
static int fitting_length(const grammar_vocabulary *v, uint32_t slice, term_store *s,
                          grammar_node state)
{
    frontier frontiers[2];
    frontiers[0].places[0] = (place){v->shapes[slice], state};
    frontiers[0].count = 1;
    proof p = {.shapes = &v->shape_store, .store = s};
    for (int length = 0; length < SLICE_MAX_CHARACTERS; length++) {
        const frontier *now = &frontiers[length % 2];
        p.next = &frontiers[(length + 1) % 2];
        p.next->count = 0;
        p.some_fit = false;
        for (uint32_t i = 0; i < now->count; i++)
            try_bytes(&p, now->places[i], 0);
        if (is_lost(&p))
            return UNPROVED;
        if (p.some_fail)
            return length;

        uint32_t known_count = 0;
        while (known_count < p.next->count && holds(now, p.next->places[known_count]))
            known_count++;
        if (known_count == p.next->count)
            break;
    }
    return SLICE_MAX_CHARACTERS;
}

static size_t walk(const grammar_vocabulary *v, uint32_t slice, term_store *s, grammar_node state,
                   uint32_t *mask)
{
    size_t visit_count = 0;
    term_list stack = {0}; /* Pairs of a node and the state after its bytes. */
    term_list_push(&stack, slice);
    term_list_push(&stack, state);
    while (stack.count) {
        uint32_t row = edges_row(s, stack.items[--stack.count]);
        const term_edge *edge = &s->edges[row];
        const trie_node *parent = &v->nodes[stack.items[--stack.count]];
        uint32_t first = parent[0].first_child, end = parent[1].first_child;
        visit_count += end - first;
        for (uint32_t i = first; i < end; i++) {
            const trie_node *child = &v->nodes[i];
            while (edge->last < child->byte)
                edge++;
            if (!edge->target)
                continue;
            mask[child->token / 32] |= (uint32_t)child->is_token << child->token % 32;
            if (child[0].first_child < child[1].first_child) {
                term_list_push(&stack, i);
                term_list_push(&stack, edge->target);
            }
        }
    }
    free(stack.items);
    return visit_count;
}

static void add_common(uint32_t *restrict mask, const uint32_t *x, const uint32_t *y, size_t count)
{
    for (size_t i = 0; i < count; i++)
        mask[i] |= x[i] & y[i];
}

size_t mask_compute(const grammar_vocabulary *v, term_store *s, grammar_node state, uint32_t *mask)
{
    size_t visit_count = 0;
    int plain_length = fitting_length(v, SLICE_PLAIN, s, state);
    if (plain_length > 0)
        memcpy(mask, v->no_longer_than[plain_length], v->word_count * sizeof *mask);
    else
        memset(mask, 0, v->word_count * sizeof *mask);
    for (uint32_t slice = 0; plain_length == UNPROVED && slice <= SLICE_PLAIN; slice++) {
        int length = slice == SLICE_PLAIN ? UNPROVED : fitting_length(v, slice, s, state);
        if (length == UNPROVED)
            visit_count += walk(v, slice, s, state, mask);
        else if (length > 0)
            add_common(mask, v->members[slice], v->no_longer_than[length], v->word_count);
    }
    return visit_count + walk(v, SLICE_REST, s, state, mask);
}

#include "grammar/edges.h"

#include "grammar/prune.h"
#include "grammar/unite.h"

enum {
    MAX_DEPTH = 512, /* Of C recursion, at little over 1 kB a level. */
    MAX_EDGES = 4 << 20,
    DEAD_ROW = 1, /* Every byte leads nowhere. */
};

/* A term is taken apart into alternatives of the form head, tail, which stand in s->parts. */
typedef struct {
    grammar_node head, tail;
    uint32_t edge; /* The head's, as a sweep goes through the bytes. */
} part;

enum { PART_WORDS = sizeof(part) / sizeof(uint32_t) };

static part *parts_from(const term_store *s, uint32_t start)
{
    return (part *)(s->parts.items + start);
}

static grammar_node then(term_store *s, grammar_node x, grammar_node y)
{
    return terms_make(s, TERM_THEN, x, y, 0);
}

static int by_head(const void *a, const void *b)
{
    return (int)((const part *)a)->head - (int)((const part *)b)->head;
}

/* Pushes the parts of a term. The tail is a parser's stack: what stands before it is turned over
 * onto it, so a step costs the same at any depth of nesting. */
static void take_apart(term_store *s, grammar_node whole)
{
    uint32_t mark = ++s->last_mark;
    term_list_push(&s->pending, whole);
    while (s->pending.count) {
        grammar_node head = s->pending.items[--s->pending.count], tail = GRAMMAR_EMPTY;
        if (head <= GRAMMAR_EMPTY || !terms_spend(s, 4) || !terms_visit(s, head, mark))
            continue;
        term t = s->terms[head];
        if (t.kind == TERM_EITHER) {
            term_list_push(&s->pending, t.x);
            term_list_push(&s->pending, t.y);
            continue;
        }
        for (; t.kind == TERM_THEN; t = s->terms[head]) {
            tail = then(s, t.y, tail);
            head = t.x;
        }
        if (t.nullable)
            term_list_push(&s->pending, tail);
        if (t.kind == TERM_REPEAT) {
            uint32_t min = t.y - (t.y > 0), max = t.z - (t.z != GRAMMAR_UNBOUNDED);
            tail = then(s, terms_make(s, TERM_REPEAT, t.x, min, max), tail);
            head = t.x;
        }
        term_list_push(&s->parts, head);
        term_list_push(&s->parts, tail);
        term_list_push(&s->parts, 0);
    }
}

/* Parts with one head become one part. Otherwise a recursive union whose members start alike would
 * double its stacks at each level. Returns how many are left. */
static uint32_t share_heads(term_store *s, part *parts, uint32_t count)
{
    if (count > 1)
        qsort(parts, count, sizeof *parts, by_head);
    uint32_t left = 0;
    for (uint32_t i = 0; i < count; i++) {
        term_list_push(&s->pending, parts[i].tail);
        if (i + 1 == count || parts[i + 1].head != parts[i].head)
            parts[left++] = (part){.head = parts[i].head, .tail = unite_pending(s)};
    }
    return left;
}

/* Makes room for a whole row, and returns where it will start. */
static uint32_t open_row(term_store *s)
{
    if (s->edge_count + 2 * BYTE_COUNT > s->edge_capacity) {
        s->edge_capacity = MAX(2 * s->edge_capacity, 16 * BYTE_COUNT);
        s->edges = mem_resize(s->edges, s->edge_capacity, sizeof *s->edges);
    }
    if (s->edge_count == 0) {
        s->edges[DEAD_ROW] = (term_edge){UINT8_MAX, GRAMMAR_NOTHING};
        s->edge_count = DEAD_ROW + 1;
    }
    if (s->edge_count + 4 * BYTE_COUNT > MAX_EDGES)
        terms_fail(s, "has too many states: simplify its patterns");
    return s->edge_count;
}

static void add_edge(term_store *s, uint32_t row, uint32_t last, grammar_node target)
{
    if (s->edge_count > row && s->edges[s->edge_count - 1].target == target)
        s->edge_count--;
    s->edges[s->edge_count++] = (term_edge){last, target};
}

static uint32_t row_of_range(term_store *s, uint32_t first, uint32_t last)
{
    uint32_t row = open_row(s);
    if (first > 0)
        add_edge(s, row, first - 1, GRAMMAR_NOTHING);
    add_edge(s, row, last, GRAMMAR_EMPTY);
    if (last < UINT8_MAX)
        add_edge(s, row, UINT8_MAX, GRAMMAR_NOTHING);
    return row;
}

static uint32_t sweep(term_store *s, part *parts, uint32_t count)
{
    uint32_t row = open_row(s);
    for (uint32_t first = 0; first < BYTE_COUNT && terms_spend(s, 1 + count);) {
        uint32_t last = UINT8_MAX;
        for (part *p = parts; p < parts + count; p++) {
            p->edge += s->edges[p->edge].last < first;
            term_edge edge = s->edges[p->edge];
            last = MIN(last, (uint32_t)edge.last);
            if (edge.target)
                term_list_push(&s->pending, then(s, edge.target, p->tail));
        }
        add_edge(s, row, last, unite_pending(s));
        first = last + 1;
    }
    return row;
}

static uint32_t row_of_parts(term_store *s, grammar_node n)
{
    uint32_t start = s->parts.count;
    take_apart(s, n);
    if (s->parts.count == start)
        return DEAD_ROW;
    uint32_t count = share_heads(s, parts_from(s, start), (s->parts.count - start) / PART_WORDS);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t row = edges_row(s, parts_from(s, start)[i].head); /* The parts may move. */
        parts_from(s, start)[i].edge = row;
    }
    s->parts.count = start;
    return s->failure ? DEAD_ROW : sweep(s, parts_from(s, start), count);
}

uint32_t edges_pair(term_store *s, grammar_node n, term_edge pairs[BYTE_COUNT])
{
    term t = s->terms[n];
    uint32_t i = edges_row(s, t.x), j = edges_row(s, t.y), count = 0;
    for (uint32_t first = 0; first < BYTE_COUNT; count++) {
        term_edge x = s->edges[i], y = s->edges[j];
        uint32_t last = MIN(x.last, y.last);
        pairs[count] = (term_edge){last, terms_make(s, t.kind, x.target, y.target, 0)};
        i += x.last == last;
        j += y.last == last;
        first = last + 1;
    }
    terms_spend(s, count);
    return count;
}

static uint32_t row_of_product(term_store *s, grammar_node n)
{
    term_edge pairs[BYTE_COUNT];
    uint32_t count = edges_pair(s, n, pairs);
    for (uint32_t i = 0; i < count; i++)
        pairs[i].target = prune_dead(s, pairs[i].target);
    if (s->failure)
        return DEAD_ROW;
    uint32_t row = open_row(s);
    for (uint32_t i = 0; i < count; i++)
        add_edge(s, row, pairs[i].last, pairs[i].target);
    return row;
}

static uint32_t row_of_rule(term_store *s, grammar_node n)
{
    /* No product is a rule, so the field is free to say that this one is under way. */
    if (s->terms[n].fate != FATE_UNKNOWN) {
        terms_fail(s,
                   "has a rule that starts with itself: let something come before the reference");
        return DEAD_ROW;
    }
    s->terms[n].fate = FATE_LIVE;
    uint32_t row = edges_row(s, s->terms[n].x);
    s->terms[n].fate = FATE_UNKNOWN;
    return row;
}

uint32_t edges_compute(term_store *s, grammar_node n)
{
    open_row(s);
    if (s->depth == MAX_DEPTH)
        terms_fail(s, "nests its alternatives too deeply: flatten it");
    if (s->failure)
        return DEAD_ROW;
    s->depth++;
    term t = s->terms[n];
    uint32_t row = t.kind == TERM_RANGE  ? row_of_range(s, t.x, t.y)
                   : t.kind == TERM_RULE ? row_of_rule(s, n)
                   : term_is_product(&t) ? row_of_product(s, n)
                                         : row_of_parts(s, n);
    s->depth--;
    return s->terms[n].row = s->failure ? DEAD_ROW : row;
}

#include "grammar/prune.h"

#include "grammar/edges.h"

/* The search is A*, made greedy. Depth first, a wrong turn into a loop would go on until a length
 * bound ran out; breadth first, a minimum length would cost every state at every length. The weight
 * is above the 6 bytes that a character may take where the guess has counted one. */
enum { GUESS_WEIGHT = 8, STEP_WORK = 8 };

typedef struct {
    uint64_t cost;
    uint32_t step;
} lead;

typedef struct {
    grammar_node term;
    uint32_t previous, depth;
} step;

typedef struct {
    step *steps;
    lead *heap; /* The steps not yet gone on from, cheapest first. */
    uint32_t step_count, lead_count, capacity, mark;
} search;

static term_fate known_fate(const term_store *s, grammar_node n)
{
    const term *t = &s->terms[n];
    if (n == GRAMMAR_NOTHING)
        return FATE_DEAD;
    return t->nullable || !term_is_product(t) ? FATE_LIVE : t->fate;
}

static void add_step(term_store *s, search *q, step next)
{
    if (known_fate(s, next.term) == FATE_DEAD || !terms_visit(s, next.term, q->mark))
        return;
    if (q->step_count == q->capacity) {
        q->capacity = MAX(2 * q->capacity, 32);
        q->steps = mem_resize(q->steps, q->capacity, sizeof *q->steps);
        q->heap = mem_resize(q->heap, q->capacity, sizeof *q->heap);
    }
    lead added = {next.depth + (uint64_t)GUESS_WEIGHT * s->terms[next.term].shortest,
                  q->step_count};
    q->steps[q->step_count++] = next;
    uint32_t at = q->lead_count++;
    for (; at > 0 && q->heap[(at - 1) / 2].cost >= added.cost; at = (at - 1) / 2)
        q->heap[at] = q->heap[(at - 1) / 2];
    q->heap[at] = added;
    terms_spend(s, STEP_WORK);
}

static uint32_t take_cheapest(search *q)
{
    lead cheapest = q->heap[0], last = q->heap[--q->lead_count];
    uint32_t at = 0;
    for (uint32_t child = 1; child < q->lead_count; at = child, child = 2 * at + 1) {
        child += child + 1 < q->lead_count && q->heap[child + 1].cost < q->heap[child].cost;
        if (last.cost <= q->heap[child].cost)
            break;
        q->heap[at] = q->heap[child];
    }
    q->heap[at] = last;
    return cheapest.step;
}

/* Whether a step leads to a term that is known to live. If not, adds those that it leads to. */
static bool go_on(term_store *s, search *q, uint32_t from)
{
    term_edge pairs[BYTE_COUNT];
    uint32_t count = edges_pair(s, q->steps[from].term, pairs);
    for (uint32_t i = 0; i < count; i++)
        if (known_fate(s, pairs[i].target) == FATE_LIVE)
            return true;
    for (uint32_t i = 0; i < count; i++)
        add_step(s, q, (step){pairs[i].target, from, q->steps[from].depth + 1});
    return false;
}

/* Settles the whole path to a text, or else all that was seen, so later searches are short. */
static void settle_fate(term_store *s, grammar_node start)
{
    search q = {.mark = ++s->last_mark};
    add_step(s, &q, (step){start, UINT32_MAX, 0});
    uint32_t at = 0;
    bool found = false;
    while (!found && q.lead_count && !s->failure) {
        at = take_cheapest(&q);
        found = go_on(s, &q, at);
    }
    for (; found && at != UINT32_MAX; at = q.steps[at].previous)
        s->terms[q.steps[at].term].fate = FATE_LIVE;
    for (uint32_t i = 0; !found && i < q.step_count; i++)
        s->terms[q.steps[i].term].fate = FATE_DEAD;
    free(q.steps);
    free(q.heap);
}

grammar_node prune_dead(term_store *s, grammar_node n)
{
    if (known_fate(s, n) == FATE_UNKNOWN)
        settle_fate(s, n);
    return known_fate(s, n) == FATE_LIVE ? n : GRAMMAR_NOTHING;
}

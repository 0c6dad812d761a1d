#include "grammar/terms.h"

enum { FIRST_CAPACITY = 1024, TERM_WORK = 8, LONGEST_GUESS = 1 << 30 };

void terms_fail(term_store *s, const char *why)
{
    if (!s->failure)
        s->failure = why;
}

status terms_status(const term_store *s)
{
    return s->failure ? FAIL(STATUS_INVALID, "the output's format %s", s->failure) : STATUS_OK;
}

static uint32_t hash(term_kind kind, uint32_t x, uint32_t y, uint32_t z)
{
    uint64_t mixed = ((uint64_t)x << 32 | y) * 0x9e3779b97f4a7c15u;
    return (mixed ^ mixed >> 29 ^ ((uint64_t)z << 8 | kind)) * 0xbf58476d1ce4e5b9u >> 32;
}

/* The slot that holds such a term, or else the free one where it belongs. */
static uint32_t *find(const term_store *s, const term *key)
{
    for (uint32_t at = hash(key->kind, key->x, key->y, key->z);; at++) {
        uint32_t *slot = &s->slots[at & (2 * s->capacity - 1)];
        const term *t = &s->terms[*slot];
        if (!*slot || (t->x == key->x && t->y == key->y && t->z == key->z && t->kind == key->kind))
            return slot;
    }
}

static void set_capacity(term_store *s, uint32_t capacity)
{
    s->capacity = capacity;
    s->terms = mem_resize(s->terms, capacity, sizeof *s->terms);
    free(s->slots);
    s->slots = mem_alloc(2 * (size_t)capacity, sizeof *s->slots);
    for (grammar_node n = GRAMMAR_EMPTY + 1; n < s->count; n++)
        if (s->terms[n].kind != TERM_RULE)
            *find(s, &s->terms[n]) = n;
}

void terms_init(term_store *s)
{
    *s = (term_store){.count = GRAMMAR_EMPTY + 1, .credit = TERMS_FULL_CREDIT};
    set_capacity(s, FIRST_CAPACITY);
    s->terms[GRAMMAR_NOTHING] = (term){.kind = TERM_NOTHING};
    s->terms[GRAMMAR_EMPTY] = (term){.kind = TERM_EMPTY, .nullable = true};
}

void terms_free(term_store *s)
{
    free(s->terms);
    free(s->slots);
    free(s->edges);
    free(s->pending.items);
    free(s->members.items);
    free(s->parts.items);
}

static bool make_room(term_store *s)
{
    if (s->count == TERMS_MAX)
        terms_fail(s, "is too large: use fewer alternatives, or less nesting");
    else if (s->count == s->capacity)
        set_capacity(s, 2 * s->capacity);
    return terms_spend(s, TERM_WORK);
}

grammar_node terms_add_rule(term_store *s, bool nullable)
{
    if (!make_room(s))
        return GRAMMAR_NOTHING;
    s->terms[s->count] =
        (term){.kind = TERM_RULE, .has_rule = true, .nullable = nullable, .outline = s->count};
    return s->count++;
}

static void describe(const term_store *s, term *t)
{
    if (t->kind == TERM_RANGE) {
        t->shortest = 1;
        t->outline = hash(t->kind, t->x, t->y, 0);
        return;
    }
    const term *x = &s->terms[t->x], *y = t->kind == TERM_REPEAT ? x : &s->terms[t->y];
    uint64_t shortest = x->shortest;
    t->outline = hash(t->kind, x->outline, y->outline, 0);
    t->has_rule = x->has_rule || y->has_rule;
    switch (t->kind) {
    case TERM_EITHER:
        t->nullable = x->nullable || y->nullable;
        shortest = MIN(shortest, y->shortest);
        break;
    case TERM_BOTH:
        t->nullable = x->nullable && y->nullable;
        shortest = MAX(shortest, y->shortest);
        break;
    case TERM_EXCEPT:
        t->nullable = x->nullable && !y->nullable;
        break;
    case TERM_REPEAT:
        t->nullable = t->y == 0;
        shortest *= t->y;
        break;
    default:
        t->nullable = x->nullable && y->nullable;
        shortest += y->shortest;
    }
    t->shortest = MIN(shortest, LONGEST_GUESS);
}

static grammar_node intern(term_store *s, term_kind kind, uint32_t x, uint32_t y, uint32_t z)
{
    if (!make_room(s))
        return GRAMMAR_NOTHING;
    term key = {.x = x, .y = y, .z = z, .kind = kind};
    uint32_t *slot = find(s, &key);
    if (!*slot) {
        describe(s, &key);
        *slot = s->count++;
        s->terms[*slot] = key;
    }
    return *slot;
}

static grammar_node empty_if(bool condition)
{
    return condition ? GRAMMAR_EMPTY : GRAMMAR_NOTHING;
}

static grammar_node repeat(term_store *s, grammar_node x, uint32_t min, uint32_t max)
{
    if (min > max)
        return GRAMMAR_NOTHING;
    if (s->terms[x].nullable)
        min = 0;
    if (x <= GRAMMAR_EMPTY || max == 0)
        return empty_if(min == 0);
    return min == 1 && max == 1 ? x : intern(s, TERM_REPEAT, x, min, max);
}

grammar_node terms_make(term_store *s, term_kind kind, uint32_t x, uint32_t y, uint32_t z)
{
    uint32_t low = MIN(x, y), high = MAX(x, y);
    switch (kind) {
    case TERM_RANGE:
        return x > y ? GRAMMAR_NOTHING : intern(s, kind, x, y, 0);
    case TERM_THEN:
        return low == GRAMMAR_NOTHING ? low
               : low == GRAMMAR_EMPTY ? high
                                      : intern(s, kind, x, y, 0);
    case TERM_EITHER:
        return low == GRAMMAR_NOTHING || x == y ? high : intern(s, kind, low, high, 0);
    case TERM_BOTH:
        if (low == GRAMMAR_NOTHING || x == y)
            return low;
        return low == GRAMMAR_EMPTY ? empty_if(s->terms[high].nullable)
                                    : intern(s, kind, low, high, 0);
    case TERM_EXCEPT:
        if (low == GRAMMAR_NOTHING)
            return x;
        return x == y || x == GRAMMAR_EMPTY ? empty_if(x != y && !s->terms[y].nullable)
                                            : intern(s, kind, x, y, 0);
    case TERM_REPEAT:
        return repeat(s, x, y, z);
    default:
        return empty_if(kind == TERM_EMPTY);
    }
}

uint32_t *terms_renumber(const term_store *s, grammar_node root)
{
    uint32_t *numbers = mem_alloc(s->count, sizeof *numbers);
    term_list pending = {0};
    term_list_push(&pending, root);
    while (pending.count) {
        grammar_node n = pending.items[--pending.count];
        const term *t = &s->terms[n];
        for (uint32_t i = 0; !numbers[n] && i < term_operand_count(t->kind); i++)
            term_list_push(&pending, i ? t->y : t->x);
        numbers[n] = 1;
    }
    free(pending.items);
    for (uint32_t n = 0, next = 0; n < s->count; n++)
        if (numbers[n] || n <= GRAMMAR_EMPTY)
            numbers[n] = next++;
    return numbers;
}

grammar_node terms_collect(term_store *s, grammar_node root)
{
    uint32_t *numbers = terms_renumber(s, root), count = 0;
    for (grammar_node n = 0; n < s->count; n++) {
        if (n && !numbers[n])
            continue;
        term t = s->terms[n];
        if (term_operand_count(t.kind) > 0)
            t.x = numbers[t.x];
        if (term_operand_count(t.kind) > 1)
            t.y = numbers[t.y];
        t.row = t.mark = 0;
        s->terms[count++] = t;
    }
    root = numbers[root];
    free(numbers);
    s->count = count;
    s->edge_count = s->last_mark = 0;
    uint32_t capacity = FIRST_CAPACITY;
    while (capacity < count)
        capacity *= 2;
    set_capacity(s, capacity);
    return root;
}

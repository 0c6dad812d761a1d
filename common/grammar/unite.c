#include "grammar/unite.h"

/* How hard to look for alternatives that can be joined. Any that are missed only cost time. */
enum { MAX_JOIN_DEPTH = 8, MAX_JOIN_TRIES = 4 };

/* As s->members holds them. */
typedef struct {
    uint32_t outline;
    grammar_node term;
} member;

static int by_outline(const void *a, const void *b)
{
    const member *x = a, *y = b;
    if (x->outline != y->outline)
        return x->outline < y->outline ? -1 : 1;
    return (int)x->term - (int)y->term;
}

/* One term for two that differ only in their counts, or else GRAMMAR_NOTHING. Without this, a limit
 * on words such as (\w+ ?){1,300} would keep an alternative for each way to cut the text. */
static grammar_node join(term_store *s, grammar_node a, grammar_node b, int depth)
{
    if (a == b)
        return a;
    term p = s->terms[a], q = s->terms[b];
    if (p.kind != q.kind || depth == MAX_JOIN_DEPTH || !terms_spend(s, 2))
        return GRAMMAR_NOTHING;
    if (p.kind == TERM_REPEAT && p.x == q.x && MAX(p.y, q.y) <= (uint64_t)MIN(p.z, q.z) + 1)
        return terms_make(s, TERM_REPEAT, p.x, MIN(p.y, q.y), MAX(p.z, q.z));
    if (p.kind != TERM_THEN)
        return GRAMMAR_NOTHING;
    grammar_node x = join(s, p.x, q.x, depth + 1), y = x ? join(s, p.y, q.y, depth + 1) : x;
    if (p.x == q.x || p.y == q.y)
        return terms_make(s, TERM_THEN, x, y, 0);
    return x == p.x && y == p.y ? a : x == q.x && y == q.y ? b : GRAMMAR_NOTHING;
}

static void list_members(term_store *s)
{
    uint32_t mark = ++s->last_mark;
    s->members.count = 0;
    while (s->pending.count) {
        grammar_node n = s->pending.items[--s->pending.count];
        if (!terms_spend(s, 4) || !terms_visit(s, n, mark))
            continue;
        const term *t = &s->terms[n];
        term_list *list = t->kind == TERM_EITHER ? &s->pending : &s->members;
        term_list_push(list, t->kind == TERM_EITHER ? t->x : t->outline);
        term_list_push(list, t->kind == TERM_EITHER ? t->y : n);
    }
}

/* Returns how many are left. */
static uint32_t join_members(term_store *s, member *members, uint32_t count)
{
    uint32_t left = 0;
    for (uint32_t i = 0; i < count; i++) {
        member next = members[i];
        for (uint32_t at = left, tries = MIN(left, MAX_JOIN_TRIES); tries--;) {
            if (members[--at].outline != next.outline)
                break;
            grammar_node joined = join(s, members[at].term, next.term, 0);
            if (joined) {
                next.term = joined;
                members[at] = members[--left];
            }
        }
        members[left++] = next;
    }
    return left;
}

grammar_node unite_pending(term_store *s)
{
    if (s->pending.count <= 1)
        return s->pending.count ? s->pending.items[--s->pending.count] : GRAMMAR_NOTHING;
    list_members(s);
    member *members = (member *)s->members.items;
    uint32_t count = s->members.count / 2;
    if (count > 1)
        qsort(members, count, sizeof *members, by_outline);
    count = join_members(s, members, count);
    grammar_node all = GRAMMAR_NOTHING;
    for (uint32_t i = 0; i < count; i++)
        all = terms_make(s, TERM_EITHER, all, members[i].term, 0);
    return all;
}

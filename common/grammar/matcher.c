#include <assert.h>
#include <string.h>

#include "grammar/edges.h"
#include "grammar/mask.h"
#include "grammar/program.h"

enum {
    /* Each token and each byte earns some work, and up to TERMS_FULL_CREDIT can be saved. So a
     * format may be costly now and then, but not at every token. A mask's walk over the
     * vocabulary is bounded by itself, and is not charged. */
    TOKEN_CREDIT = 300000,
    BYTE_CREDIT = 50000,

    /* The store is collected when it has grown by so much. */
    SPARE_TERMS = 100000,
    SPARE_EDGES = 1000000,

    KEPT_MASK_COUNT = 16,
    VISITS_WORTH_KEEPING = 1000,
};

typedef struct {
    grammar_node state; /* GRAMMAR_NOTHING if it holds none. */
    uint32_t *words;
} kept_mask;

struct grammar_matcher {
    const grammar_vocabulary *vocabulary;
    term_store store;
    grammar_node state;
    uint32_t collect_count;
    kept_mask kept[KEPT_MASK_COUNT]; /* The latest used is first. */
};

/* A larger program needs room for more states, but half of what is free is left for one call. */
static uint32_t next_collection(uint32_t count)
{
    return count + MIN(MAX(SPARE_TERMS, 2 * count), (TERMS_MAX - count) / 2);
}

status grammar_matcher_create(const grammar_vocabulary *v, const void *program, size_t size,
                              grammar_matcher **out)
{
    grammar_matcher *m = mem_alloc(1, sizeof *m);
    m->vocabulary = v;
    terms_init(&m->store);
    status result = program_load(&m->store, program, size, &m->state);
    if (result != STATUS_OK) {
        grammar_matcher_destroy(m);
        return result;
    }
    m->store.credit = TERMS_FULL_CREDIT;
    m->collect_count = next_collection(m->store.count);
    *out = m;
    return STATUS_OK;
}

void grammar_matcher_destroy(grammar_matcher *m)
{
    if (!m)
        return;
    for (size_t i = 0; i < KEPT_MASK_COUNT; i++)
        free(m->kept[i].words);
    terms_free(&m->store);
    free(m);
}

static void prepare(grammar_matcher *m, int64_t credit)
{
    term_store *s = &m->store;
    s->credit = MIN(s->credit + credit, TERMS_FULL_CREDIT);
    if (s->failure || (s->count < m->collect_count && s->edge_count < SPARE_EDGES))
        return;
    m->state = terms_collect(s, m->state);
    m->collect_count = next_collection(s->count);
    if (s->count > TERMS_MAX - SPARE_TERMS) /* It would spend its time collecting. */
        terms_fail(s, "is too large: use fewer alternatives, or less nesting");
    for (size_t i = 0; i < KEPT_MASK_COUNT; i++)
        m->kept[i].state = GRAMMAR_NOTHING;
}

static status check(const grammar_matcher *m)
{
    TRY(terms_status(&m->store));
    return m->state ? STATUS_OK : FAIL(STATUS_INVALID, "the text does not fit the output's format");
}

status grammar_matcher_take_bytes(grammar_matcher *m, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size && m->state; i++) {
        prepare(m, BYTE_CREDIT);
        uint32_t row = edges_row(&m->store, m->state);
        m->state = edges_follow(&m->store.edges[row], ((const uint8_t *)bytes)[i]);
    }
    return check(m);
}

status grammar_matcher_take_token(grammar_matcher *m, uint32_t token)
{
    const grammar_vocabulary *v = m->vocabulary;
    assert(v);
    if (token >= v->token_count || v->starts[token] == v->starts[token + 1]) {
        m->state = GRAMMAR_NOTHING;
        return FAIL(STATUS_INVALID, "token %u has no text that could fit the output's format",
                    token);
    }
    prepare(m, TOKEN_CREDIT);
    return grammar_matcher_take_bytes(m, v->bytes.data + v->starts[token],
                                      v->starts[token + 1] - v->starts[token]);
}

bool grammar_matcher_is_complete(const grammar_matcher *m)
{
    return m->store.terms[m->state].nullable;
}

status grammar_matcher_fill_mask(grammar_matcher *m, uint32_t *mask)
{
    const grammar_vocabulary *v = m->vocabulary;
    assert(v);
    TRY(check(m));
    prepare(m, 0);
    size_t size = v->word_count * sizeof *mask, i = 0;
    while (i < KEPT_MASK_COUNT - 1 && m->kept[i].state != m->state)
        i++;
    kept_mask kept = m->kept[i];
    if (kept.state == m->state) {
        memcpy(mask, kept.words, size);
    } else {
        if (mask_compute(v, &m->store, m->state, mask) < VISITS_WORTH_KEEPING)
            return check(m);
        kept.state = m->state;
        kept.words = memcpy(kept.words ? kept.words : mem_resize(NULL, size, 1), mask, size);
    }
    memmove(&m->kept[1], &m->kept[0], i * sizeof kept);
    m->kept[0] = kept;
    return check(m);
}

#include "engine/guide.h"

#include <string.h>

#include "base/mem.h"

struct guide {
    const token_request *request;
    uint32_t vocab_size, word_count;
    uint32_t position;
    bool is_gated;            /* The gate's token has yet to come. */
    grammar_matcher *matcher; /* Or NULL. */
    uint32_t *mask, *filter;
    uint32_t *allowed; /* The filter before any token is banned. */
    uint32_t words[];
};

static void put(const guide *g, uint32_t *mask, uint32_t token, bool may_come)
{
    if (token < g->vocab_size) /* Nobody checks stop tokens. */
        mask[token / 32] = (mask[token / 32] & ~(1U << token % 32)) | (uint32_t)may_come
                                                                          << token % 32;
}

static void put_stops(const guide *g, uint32_t *mask, bool may_come)
{
    for (uint32_t i = 0; i < g->request->stop_count; i++)
        put(g, mask, g->request->stop_tokens[i], may_come);
}

static void list_allowed(const guide *g)
{
    const token_rules *rules = &g->request->rules;
    for (uint32_t i = 0; i < rules->allowed_count; i++)
        put(g, g->allowed, rules->allowed[i], true);
    if (rules->allowed_count)
        return;
    memset(g->allowed, 0xff, g->word_count * sizeof *g->allowed);
    g->allowed[g->word_count - 1] >>= g->word_count * 32 - g->vocab_size;
}

status guide_create(const token_request *request, uint32_t vocab_size,
                    const grammar_vocabulary *vocabulary, guide **out)
{
    const token_rules *rules = &request->rules;
    grammar_matcher *matcher = NULL;
    if (rules->grammar_bytes)
        TRY(grammar_matcher_create(vocabulary, rules->grammar, rules->grammar_bytes, &matcher));

    size_t word_count = howmany(vocab_size, 32);
    guide *g = mem_alloc(1, sizeof *g + 3 * word_count * sizeof *g->words);
    *g = (guide){
        .request = request,
        .vocab_size = vocab_size,
        .word_count = word_count,
        .position = request->prompt_count,
        .is_gated = matcher && rules->has_gate,
        .matcher = matcher,
        .mask = g->words,
        .filter = g->words + word_count,
        .allowed = g->words + 2 * word_count,
    };
    list_allowed(g);
    *out = g;
    return STATUS_OK;
}

void guide_destroy(guide *g)
{
    if (g && g->matcher)
        grammar_matcher_destroy(g->matcher);
    free(g);
}

uint32_t guide_position(const guide *g)
{
    return g->position;
}

static bool follows_grammar(const guide *g)
{
    return g->matcher && !g->is_gated;
}

status guide_take(guide *g)
{
    uint32_t token = g->request->tokens[g->position++];
    if (follows_grammar(g))
        return grammar_matcher_take_token(g->matcher, token);
    g->is_gated &= token != g->request->rules.gate;
    return STATUS_OK;
}

/* A word is looked for in the output alone. */
static void ban_bad_words(const guide *g)
{
    const token_rules *rules = &g->request->rules;
    const uint32_t *end = g->request->tokens + g->position;
    uint32_t output_count = g->position - g->request->prompt_count;
    for (uint32_t at = 0; at < rules->bad_count; at += 1 + rules->bad_words[at]) {
        const uint32_t *word = rules->bad_words + at + 1, lead = rules->bad_words[at] - 1;
        if (lead <= output_count && memcmp(word, end - lead, lead * sizeof *word) == 0)
            put(g, g->filter, word[lead], false);
    }
}

/* NULL if it would allow all, which spares the sampler a pass. */
static const uint32_t *make_filter(const guide *g)
{
    const token_rules *rules = &g->request->rules;
    bool bans_stops = g->is_gated || g->position - g->request->prompt_count < rules->min_tokens;
    if (!bans_stops && !rules->allowed_count && !rules->bad_count)
        return NULL;
    memcpy(g->filter, g->allowed, g->word_count * sizeof *g->filter);
    ban_bad_words(g);
    if (bans_stops)
        put_stops(g, g->filter, false);
    return g->filter;
}

static bool leaves_a_token(const guide *g, const guide_masks *masks)
{
    const uint32_t *filter = masks->filter ? masks->filter : g->allowed;
    for (uint32_t i = 0; i < g->word_count; i++)
        if (filter[i] & (masks->mask ? masks->mask[i] : UINT32_MAX))
            return true;
    return false;
}

status guide_make_masks(guide *g, guide_masks *out)
{
    guide_masks masks = {.filter = make_filter(g)};
    bool is_complete = false;
    if (follows_grammar(g)) {
        TRY(grammar_matcher_fill_mask(g->matcher, g->mask));
        is_complete = grammar_matcher_is_complete(g->matcher);
        put_stops(g, g->mask, is_complete);
        masks.mask = g->mask;
    }
    masks.is_over = !leaves_a_token(g, &masks);
    if (masks.is_over && !is_complete)
        return FAIL(STATUS_INVALID,
                    "after %u tokens of output, no token fits all of the request's rules; loosen "
                    "allowed_token_ids, bad_words, stop_token_ids, min_tokens or the format",
                    g->position - g->request->prompt_count);
    *out = masks;
    return STATUS_OK;
}

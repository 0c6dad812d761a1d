/* guide.h: what a request's rules leave of the vocabulary for its next token.
 *
 * Its calls may take far longer than a step, so they are made on other threads, one at a time. The
 * masks depend on nothing but the request and its output, so a resume finds the same ones. */
#ifndef ENGINE_GUIDE_H
#define ENGINE_GUIDE_H

#include "compute/compute.h"
#include "grammar/grammar.h"

typedef struct guide guide;

/* As in a compute_sample. They are the guide's, and last until its next call. */
typedef struct {
    const uint32_t *mask, *filter;
    bool is_over; /* The grammar is complete, and no token may come, not even a stop token. */
} guide_masks;

/* min_tokens alone is left to the engine, which has a device ban the stop tokens by name. */
static inline bool guide_is_needed(const token_request *request)
{
    const token_rules *rules = &request->rules;
    bool bans_many = rules->min_tokens && request->stop_count > COMPUTE_MAX_BANNED;
    return rules->grammar_bytes || rules->allowed_count || rules->bad_count || bans_many;
}

/* The request has been admitted by an engine, and outlives the guide. Only a grammar needs the
 * vocabulary. */
status guide_create(const token_request *request, uint32_t vocab_size,
                    const grammar_vocabulary *vocabulary, guide **out);
void guide_destroy(guide *g); /* NULL is ignored. */

/* Of the next token. It starts at the end of the prompt. */
uint32_t guide_position(const guide *g);

/* Moves past the request's token at that position. After a failure the guide is of no more use. */
status guide_take(guide *g);

/* STATUS_INVALID: no token may come, and the output cannot end here either. */
status guide_make_masks(guide *g, guide_masks *out);

#endif

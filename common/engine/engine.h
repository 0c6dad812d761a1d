/* engine.h: which sequences hold which pages, and what the next step computes.
 *
 * A state machine: it touches no device, socket or clock, and one thread owns it. That thread
 * plans a step, has it run elsewhere, and reports it done; meanwhile it may admit, resume and
 * release sequences. There is no queue here. What does not fit is refused, and a sequence that is
 * preempted is handed back.
 *
 * At a depth of 2 a step may be planned while the one before is under way, on the guess that its
 * sequences all go on. The rows of one that does not are void: they run, but nothing comes of
 * them, and its pages are held until they have.
 *
 * A pipeline has a step under way for each stage. No token is pending there, so a stream is in one
 * step at a time, while a prompt's chunks follow one another.
 *
 * A step is also planned on the guess that the masks of its guided sequences will be there when it
 * draws. One whose mask is not goes back by that row, and is parked.
 *
 * With speculation a stream's row may be followed by a draft: rows of tokens that are only guessed.
 * Each row draws as it would in a step of its own, and counts if the row before drew its token. A
 * draft ends with the page that the stream is writing, so it takes none, and the KV of its wrong
 * tokens lies past the sequence's end until that is written over. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "compute/compute.h"
#include "engine/pool.h"
#include "engine/speculation.h"

typedef struct engine engine;

enum { ENGINE_MAX_DEPTH = 2, ENGINE_MAX_STEPS = 2 * COMPUTE_MAX_STAGES };

/* Of the rows that a step has for prompts, one in so many is the oldest prompt's. So however many
 * pass it, a prompt takes at most so many times the steps that it would take in a plain queue. */
enum { ENGINE_OLDEST_SHARE = 4 };

/* A lone prompt is cut into so many chunks for each stage. The stages then stand idle for less than
 * a fifth of its time, and each further chunk would have them read their weights once more. */
enum { ENGINE_CHUNKS_PER_STAGE = 4 };

typedef struct {
    uint32_t page_tokens, page_count;
    uint32_t max_sequences, max_context, vocab_size;
    uint32_t max_rows;   /* Tokens in one step. */
    uint32_t stall_rows; /* Prompt tokens in a step that also serves a running stream; not 0. */
    bool prefix_caching;
    uint32_t depth;       /* The device's. A pipeline makes no use of it. */
    uint32_t stage_count; /* More than 1 makes a pipeline. */
    uint32_t cut_rows;    /* There: the fewest that a prompt is cut to, so that stages overlap. */
    engine_speculation speculation;
} engine_config;

static inline bool engine_is_pipeline(const engine_config *config)
{
    return config->stage_count > 1;
}

/* Under way at once. A pipeline has room for one on each link as well as one in each stage. */
static inline uint32_t engine_most_steps(const engine_config *config)
{
    return engine_is_pipeline(config) ? 2 * config->stage_count : config->depth;
}

/* Page tables are numbered from 0, and below this. Released sequences may linger in every step. */
static inline uint32_t engine_most_tables(const engine_config *config)
{
    return config->max_sequences * (1 + engine_most_steps(config));
}

/* Read-only outside the engine, but for `user` and `guide`. */
typedef struct {
    token_request *request;  /* The engine's copy; its tokens grow as they are drawn. */
    const uint32_t *pages;   /* Its page table. The array never moves. */
    uint32_t cached_count;   /* Tokens found in the prefix cache on admission. */
    uint32_t computed_count; /* Tokens whose KV is in the pages. */
    uint32_t planned_count;  /* The same, once the oldest step under way is done, but for drafts. */
    void *user;
    void *guide; /* What makes its masks, if guide_is_needed. Set it before engine_resume. */
} engine_sequence;

typedef enum {
    /* Generates. Its last token is always computed, never taken from the cache; a prompt that is
     * to be scored takes nothing from it. */
    ENGINE_GENERATE,
    /* Only makes the KV of all its tokens, perhaps with no step at all, then holds its pages
     * until it is released. Its request has max_tokens 0. Its only event is an error, after which
     * it computes no more, but still has to be released. */
    ENGINE_FILL,
} engine_purpose;

typedef enum {
    ENGINE_SCORED,    /* A prompt token after the first has been scored. */
    ENGINE_DREW,      /* A token has been drawn. It may finish the sequence. */
    ENGINE_ENDED,     /* Without a token: max_tokens is 0, or KV or logits were not finite. */
    ENGINE_PREEMPTED, /* Its pages were needed. Admit it again, with its output, to go on. */
    ENGINE_MISSED,    /* Its draw had no mask. It is parked, with its computed_count set back. */
} engine_event_kind;

/* After a finish or a preemption a sequence that generates is gone, and must not be released. */
typedef struct {
    engine_event_kind kind;
    void *user;
    uint32_t position;
    const token_result *result; /* For SCORED and DREW. */
    token_finish finish;
} engine_event;

/* The draw of a sequence that has a guide. Whoever runs the step gives the sample its masks, or
 * says that it has missed them. */
typedef struct {
    void *guide;
    compute_sample *sample;
    bool has_missed;
} engine_draw;

/* For whoever keeps copies of the page tables, which only grow. A number goes to another sequence
 * only once no step under way has the last one's rows. */
typedef struct {
    uint32_t number;
    uint32_t shown_count; /* Its first pages, which the rows of earlier steps have reached. */
} engine_table;

typedef struct {
    compute_batch batch;
    engine_table *tables; /* One for each of its sequences. */
    engine_draw *guided;
    uint32_t guided_count;
} engine_step;

typedef struct {
    uint32_t sequence_count;
    uint32_t free_pages, cached_pages, held_pages; /* Cached pages can be evicted; held cannot. */
} engine_usage;

engine *engine_create(const engine_config *config);
void engine_destroy(engine *e);

/* Copies the request, takes what it can from the prefix cache, and reserves pages for the rest of
 * its tokens: all or none. The sequence is parked: no step touches it until engine_resume. A
 * request that comes with output goes on from there, and its prompt is not scored again.
 * STATUS_AGAIN: no room now, which an idle engine never says.
 * STATUS_INVALID: it can never fit, or makes no sense. */
status engine_admit(engine *e, const token_request *request, engine_purpose purpose, void *user,
                    engine_sequence **out);

/* Lets a parked sequence run. The caller vouches that its pages hold the KV of computed_count
 * tokens, at least its cached_count; the full pages among them enter the prefix cache. */
void engine_resume(engine *e, engine_sequence *sequence, uint32_t computed_count);

/* Ends a sequence, which raises no further event. Its pages are free at once, unless steps
 * under way use them; then they are when the last of those is done. */
void engine_release(engine *e, engine_sequence *sequence);

/* Plans the next step, or returns NULL if nothing can run. Running streams come first, then the
 * oldest prompt's share, then prompts by how little is left of them; streams that do not all fit
 * take turns, with each other and with the prompts. May preempt, youngest first, but never a
 * sequence that is parked or filling: a stream may sit out until those are resumed or released.
 *
 * Fewer than engine_most_steps must be under way. If one is, the tokens that it draws appear in the
 * new step as COMPUTE_PENDING, and nothing is preempted: short of pages, the result is NULL. So
 * it is if that step has a draft, or a stream that is likely to have one once it has drawn.
 *
 * Not so in a pipeline, where streams are spread over stage_count steps, and there are more steps
 * than that only while there is no stream. One that is short of a page preempts at once, and it
 * alone sits out until the victim's steps are done. */
const engine_step *engine_plan(engine *e);

/* True if enough rows are waiting to fill the next step, whatever else may arrive. */
bool engine_has_backlog(const engine *e);

/* True if every row of a step under way is void, so that it may be abandoned. */
bool engine_step_is_orphaned(const engine_step *step);

/* How many of the rows of the step's sequence at that index are a draft. They are its last. */
uint32_t engine_step_draft_count(const engine_step *step, uint32_t index);

/* Takes the results of the oldest step under way. Nothing that a void row wrote is ever cached, so
 * an abandoned step is completed like any other. */
void engine_complete(engine *e);

/* Takes the oldest event. Take them all after each engine_plan and engine_complete, before any
 * other call but the release of a filling sequence whose error was just taken. */
bool engine_next_event(engine *e, engine_event *event);

engine_usage engine_get_usage(const engine *e);

/* Those that have been checked since the last call. */
token_drafts engine_take_drafts(engine *e);

/* The token_work that is left of the prompts that are not parked, steps under way included. */
uint64_t engine_prompt_work(const engine *e, uint32_t parity_tokens);

/* pool_watch and pool_list, for the prefix cache. A watcher must not call the engine. */
void engine_watch_cache(engine *e, pool_watcher *watcher, void *user);
void engine_list_cache(const engine *e, pool_watcher *watcher, void *user);

#endif

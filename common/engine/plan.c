/* Which rows the next step computes. A stream is a generating sequence with one token left to
 * compute; whatever else has tokens left is a prompt. */
#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "engine/state.h"

/* A step under way is drawing a token for it, which need not be its last. */
static bool will_go_on(const sequence *s)
{
    const token_request *request = s->view.request;
    uint32_t count = request->token_count;
    return s->queued_count == count && count + 1 < request->prompt_count + request->max_tokens;
}

/* Its tokens, with one that may be pending. */
static uint32_t length(const sequence *s)
{
    return s->view.request->token_count + (s->may_pend && will_go_on(s));
}

static uint32_t rows_left(const sequence *s)
{
    return s->is_parked || s->has_failed ? 0 : length(s) - s->queued_count;
}

static bool is_stream(const sequence *s)
{
    return s->purpose == ENGINE_GENERATE && rows_left(s) == 1;
}

static bool is_prompt(const sequence *s)
{
    return rows_left(s) > 0 && !is_stream(s);
}

/* Pages */

static bool lacks_page(const engine *e, const sequence *s)
{
    return length(s) > s->page_count * e->config.page_tokens;
}

static void preempt(engine *e, sequence *s)
{
    engine_raise(e, s, (engine_event){ENGINE_PREEMPTED, .position = s->view.request->token_count});
    engine_release(e, &s->view);
}

/* One that lingers frees a page at least: that which its last step writes. */
static bool is_out_of_pages(const engine *e)
{
    return engine_available_pages(e) == 0 && e->lingering_count == 0;
}

/* Preempts those younger than a stream, youngest first, until a page is available or on its way. It
 * spares those that are parked or filling, because the caller may be moving their KV. */
static void make_room(engine *e, const sequence *stream)
{
    sequence *older;
    for (sequence *s = TAILQ_LAST(&e->by_age, sequence_list); s != stream && is_out_of_pages(e);
         s = older) {
        older = TAILQ_PREV(s, sequence_list, by_age);
        if (s->purpose == ENGINE_GENERATE && !s->is_parked)
            preempt(e, s);
    }
}

/* Gives a page to each stream whose newest token starts one. Where there is none, the youngest
 * sequence of all is preempted, and an older one sits out until those that were spared move on.
 * The oldest is never preempted, so something always finishes.
 *
 * Returns false if that choice must wait for the step under way, which may free pages, and until
 * the end of which a victim would keep its own. A pipeline would have to run empty for that. */
static bool grow_streams(engine *e)
{
    sequence *s;
    TAILQ_FOREACH (s, &e->by_age, by_age) {
        if (!lacks_page(e, s))
            continue;
        if (e->step_count && engine_available_pages(e) == 0 && !engine_is_pipeline(&e->config))
            return false;
        make_room(e, s);
        if (engine_available_pages(e) > 0) {
            s->pages[s->page_count++] = pool_take(e->pool);
        } else if (is_out_of_pages(e) && !TAILQ_NEXT(s, by_age)) {
            preempt(e, s);
            break;
        }
    }
    return true;
}

/* Drafts */

/* A guide makes its masks a token at a time, so a guided sequence has no drafts. */
static bool has_guess(const sequence *s)
{
    const token_request *request = s->view.request;
    return s->drafter && !s->view.guide &&
           drafter_look(s->drafter, request->tokens, request->token_count);
}

/* The longest draft that a stream can have now. Its last row draws a token too. */
static uint32_t draft_room(const engine *e, const sequence *s)
{
    if (s->step_count || !has_guess(s))
        return 0;
    const token_request *request = s->view.request;
    uint32_t end =
        MIN(s->page_count * e->config.page_tokens, request->prompt_count + request->max_tokens - 1);
    return MIN(end - request->token_count, e->config.speculation.max_draft);
}

/* Past the free rows, a guess would cost as much as a row that is sure of its token. */
static uint32_t rows_for_drafts(const engine *e, uint32_t stream_count, uint32_t row_count)
{
    row_count = MIN(row_count, e->config.speculation.free_rows);
    return row_count - MIN(row_count, stream_count);
}

/* Nobody knows where a stream goes on until its draft is checked, nor what to draft until it has
 * drawn. Were the other streams planned ahead, it would be in only every second step. */
static bool drafts_need_results(engine *e)
{
    if (e->config.speculation.max_draft == 0 || e->step_count == 0 ||
        engine_is_pipeline(&e->config))
        return false;
    const step *t = engine_step_at(e, 0);
    for (uint32_t i = 0; i < t->view.batch.sequence_count; i++)
        if (t->members[i].draft_count && !engine_is_void(&t->members[i]))
            return true;

    uint32_t stream_count = 0;
    const sequence *s;
    TAILQ_FOREACH (s, &e->by_age, by_age)
        stream_count += is_stream(s);
    if (rows_for_drafts(e, stream_count, e->config.max_rows) == 0)
        return false;
    TAILQ_FOREACH (s, &e->by_age, by_age)
        if (is_stream(s) && s->step_count && has_guess(s))
            return true;
    return false;
}

/* Rows */

/* Asks for the logits of a row, which speak of the token at `position`. */
static compute_sample *add_sample(step *t, const sequence *s, uint32_t row, uint32_t position)
{
    const token_request *request = s->view.request;
    bool draws = position >= request->token_count;
    compute_sample *sample = &t->samples[t->view.batch.sample_count++];
    *sample = (compute_sample){
        .row = row,
        .position = position,
        .prompt_count = request->prompt_count,
        .history = request->tokens,
        .sampling = draws ? &request->sampling : NULL,
        .top_count = draws ? request->sampling.top_count : request->prompt_top_count,
    };
    return sample;
}

/* Returns the draw if it is guided. Otherwise min_tokens is the only rule, and needs no mask. */
static engine_draw *add_rules(step *t, const sequence *s, compute_sample *sample)
{
    const token_request *request = s->view.request;
    if (s->view.guide) {
        engine_draw *draw = &t->view.guided[t->view.guided_count++];
        *draw = (engine_draw){.guide = s->view.guide, .sample = sample};
        return draw;
    }
    if (sample->position - request->prompt_count < request->rules.min_tokens) {
        assert(request->stop_count <= COMPUTE_MAX_BANNED);
        sample->banned = request->stop_tokens;
        sample->banned_count = request->stop_count;
    }
    return NULL;
}

static void add_rows(step *t, sequence *s, uint32_t count)
{
    compute_batch *batch = &t->view.batch;
    const token_request *request = s->view.request;
    uint32_t first = s->queued_count, end = first + count;
    uint32_t first_row = batch->row_count, first_sample = batch->sample_count;

    if (first == request->token_count)
        t->tokens[first_row] = COMPUTE_PENDING + s->last_sample;
    else
        memcpy(t->tokens + first_row, request->tokens + first, count * sizeof *t->tokens);
    if (s->is_scoring)
        for (uint32_t i = 0; i < count && first + i + 1 < request->prompt_count; i++)
            add_sample(t, s, first_row + i, first + i + 1);
    const engine_draw *guided = NULL;
    if (end == length(s) && request->max_tokens > 0)
        guided = add_rules(t, s, add_sample(t, s, first_row + count - 1, end));

    uint32_t index = batch->sequence_count++;
    t->extensions[index] = (compute_sequence){first_row, count, first, s->pages};
    t->view.tables[index] = s->table;
    t->members[index] =
        (step_member){s, first_sample, batch->sample_count - first_sample, .guided = guided};
    batch->row_count += count;
}

/* Extends the stream that was added last. The draft lies after the request's tokens, so that each
 * row's penalties count the tokens before it. */
static void add_draft(step *t, const sequence *s, uint32_t count)
{
    compute_batch *batch = &t->view.batch;
    const token_request *request = s->view.request;
    drafter_write(s->drafter, (uint32_t *)request->tokens, count);
    for (uint32_t at = request->token_count; at < request->token_count + count; at++) {
        t->tokens[batch->row_count] = request->tokens[at];
        add_rules(t, s, add_sample(t, s, batch->row_count++, at + 1));
    }
    uint32_t index = batch->sequence_count - 1;
    t->extensions[index].row_count += count;
    t->members[index].sample_count += count;
    t->members[index].draft_count = count;
}

static uint32_t spare_rows(const engine *e, const step *t)
{
    return e->config.max_rows - t->view.batch.row_count;
}

static bool is_ready_stream(const engine *e, const sequence *s)
{
    return is_stream(s) && !lacks_page(e, s);
}

/* The rows that are left for drafts, and the streams that have yet to take their share. */
typedef struct {
    uint32_t row_count, taker_count;
} draft_budget;

static draft_budget budget_drafts(const engine *e, const step *t, uint32_t limit)
{
    if (e->config.speculation.max_draft == 0)
        return (draft_budget){0};
    uint32_t stream_count = 0;
    const sequence *s;
    TAILQ_FOREACH (s, &e->by_turn, by_turn)
        stream_count += stream_count < limit && is_ready_stream(e, s);

    draft_budget budget = {.row_count = rows_for_drafts(e, stream_count, spare_rows(e, t))};
    for (s = TAILQ_FIRST(&e->by_turn); budget.row_count && stream_count; s = TAILQ_NEXT(s, by_turn))
        if (is_ready_stream(e, s)) {
            budget.taker_count += draft_room(e, s) > 0;
            stream_count--;
        }
    return budget;
}

/* Shares are even, since the start of a draft is the likeliest to be right. */
static void add_streams(const engine *e, step *t, uint32_t limit)
{
    uint32_t left = MIN(limit, spare_rows(e, t));
    draft_budget budget = budget_drafts(e, t, left);
    for (sequence *s = TAILQ_FIRST(&e->by_turn); s && left; s = TAILQ_NEXT(s, by_turn)) {
        if (!is_ready_stream(e, s))
            continue;
        add_rows(t, s, 1);
        left--;
        uint32_t room = budget.row_count && budget.taker_count ? draft_room(e, s) : 0;
        if (room) {
            uint32_t count = MIN(room, howmany(budget.row_count, budget.taker_count));
            add_draft(t, s, count);
            budget = (draft_budget){budget.row_count - count, budget.taker_count - 1};
        }
    }
}

static uint32_t rows_wanted(const sequence *s)
{
    return is_prompt(s) ? rows_left(s) - s->dealt_count : 0;
}

/* Gives it up to `count` rows, and returns how many. */
static uint32_t deal(sequence *s, uint32_t count)
{
    count = MIN(count, rows_wanted(s));
    s->dealt_count += count;
    return count;
}

/* The oldest among equals, or NULL. */
static sequence *shortest_prompt(const engine *e)
{
    sequence *shortest = NULL, *s;
    TAILQ_FOREACH (s, &e->by_age, by_age)
        if (rows_wanted(s) && (!shortest || rows_wanted(s) < rows_wanted(shortest)))
            shortest = s;
    return shortest;
}

/* Returns false if a prompt is waiting and there is no row for any. */
static bool add_prompts(const engine *e, step *t, uint32_t limit)
{
    uint32_t left = MIN(limit, spare_rows(e, t));
    sequence *oldest = TAILQ_FIRST(&e->by_age);
    while (oldest && !is_prompt(oldest))
        oldest = TAILQ_NEXT(oldest, by_age);
    if (!oldest || left == 0)
        return !oldest;

    left -= deal(oldest, howmany(left, ENGINE_OLDEST_SHARE));
    for (sequence *s; left && (s = shortest_prompt(e));)
        left -= deal(s, left);
    for (sequence *s = oldest; s; s = TAILQ_NEXT(s, by_age)) {
        if (s->dealt_count)
            add_rows(t, s, s->dealt_count);
        s->dealt_count = 0;
    }
    return true;
}

/* The most that a step may take. */
typedef struct {
    uint32_t stream_count, prompt_rows;
} quota;

/* The streams that come back from a step go out again together, so the steps would stay as uneven
 * as they began. One that is over its share leaves the rest to the next, which delays them once.
 *
 * A further step of streams would have each stage read its weights once more for every token. One
 * of prompts costs nothing, and keeps the stages busy while the step before is on a link. */
static quota pipeline_quota(const engine *e)
{
    const engine_config *config = &e->config;
    uint32_t ready_count = 0, stream_count = 0;
    uint64_t prompt_rows = 0; /* Of whole prompts, so that a lone one's chunks are alike. */
    const sequence *s;
    TAILQ_FOREACH (s, &e->by_age, by_age) {
        ready_count += is_ready_stream(e, s);
        stream_count += is_ready_stream(e, s) || will_go_on(s);
        if (is_prompt(s))
            prompt_rows += s->view.request->token_count - s->view.cached_count;
    }
    uint32_t chunk_count =
        MIN(prompt_rows / config->cut_rows, ENGINE_CHUNKS_PER_STAGE * config->stage_count);
    uint64_t chunk_rows = howmany(prompt_rows, MAX(chunk_count, 1));
    if (stream_count == 0)
        return (quota){0, MIN(chunk_rows, config->max_rows)};
    if (e->step_count >= config->stage_count)
        return (quota){0, 0};
    return (quota){MIN(howmany(stream_count, config->stage_count),
                       howmany(ready_count, config->stage_count - e->step_count)),
                   MIN(chunk_rows, config->stall_rows)};
}

static void fill(engine *e, step *t, quota most)
{
    uint32_t stall_rows = MIN(most.prompt_rows, e->config.stall_rows);
    if (e->prompts_go_first) {
        add_prompts(e, t, stall_rows);
        add_streams(e, t, most.stream_count);
        e->prompts_go_first = false;
    } else {
        add_streams(e, t, most.stream_count);
        uint32_t limit = t->view.batch.row_count ? stall_rows : most.prompt_rows;
        e->prompts_go_first = !add_prompts(e, t, limit);
    }
}

/* Only now do its sequences change, so that none gets a second turn while it is planned. */
static void start_step(engine *e, const step *t)
{
    for (uint32_t i = 0; i < t->view.batch.sequence_count; i++) {
        const step_member *member = &t->members[i];
        sequence *s = member->sequence;
        s->step_count++;
        s->queued_count += t->extensions[i].row_count - member->draft_count;
        s->table.shown_count =
            MAX(s->table.shown_count, howmany(s->queued_count, e->config.page_tokens));
        s->last_sample = member->first_sample + member->sample_count - 1;
        TAILQ_REMOVE(&e->by_turn, s, by_turn);
        TAILQ_INSERT_TAIL(&e->by_turn, s, by_turn);
    }
    if (e->step_count++ == 0)
        engine_show_oldest_step(e);
}

const engine_step *engine_plan(engine *e)
{
    assert(e->step_count < engine_most_steps(&e->config) && e->event_count == 0);
    if (drafts_need_results(e) || !grow_streams(e))
        return NULL;

    quota most = {e->config.max_rows, e->config.max_rows};
    if (engine_is_pipeline(&e->config))
        most = pipeline_quota(e);
    if (most.stream_count == 0 && most.prompt_rows == 0)
        return NULL;
    step *t = engine_step_at(e, e->step_count);
    fill(e, t, most);
    if (t->view.batch.row_count == 0)
        return NULL;
    start_step(e, t);
    return &t->view;
}

bool engine_has_backlog(const engine *e)
{
    uint64_t row_count = 0;
    const sequence *s;
    TAILQ_FOREACH (s, &e->by_age, by_age)
        row_count += rows_left(s);
    return row_count >= e->config.max_rows;
}

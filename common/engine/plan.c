/* Which rows the next step computes. A stream is a generating sequence with one token left to
 * compute; whatever else has tokens left is a prompt. */
#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "engine/state.h"

static uint32_t rows_left(const sequence *s)
{
    return s->is_parked ? 0 : s->view.request->token_count - s->view.computed_count;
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
    return s->view.request->token_count > s->page_count * e->config.page_tokens;
}

static void preempt(engine *e, sequence *s)
{
    engine_raise(e, s, (engine_event){ENGINE_PREEMPTED, .position = s->view.request->token_count});
    engine_release(e, &s->view);
}

/* Preempts those younger than a stream, youngest first, until a page is available. It spares
 * those that are parked or filling, because the caller may be moving their KV. */
static void make_room(engine *e, const sequence *stream)
{
    sequence *older;
    for (sequence *s = TAILQ_LAST(&e->by_age, sequence_list);
         s != stream && engine_available_pages(e) == 0; s = older) {
        older = TAILQ_PREV(s, sequence_list, by_age);
        if (s->purpose == ENGINE_GENERATE && !s->is_parked)
            preempt(e, s);
    }
}

/* Gives a page to each stream whose newest token starts one. Where there is none, the youngest
 * sequence of all is preempted, and an older one sits out until those that were spared move on.
 * The oldest is never preempted, so something always finishes. */
static void grow_streams(engine *e)
{
    sequence *s;
    TAILQ_FOREACH (s, &e->by_age, by_age) {
        if (!lacks_page(e, s))
            continue;
        make_room(e, s);
        if (engine_available_pages(e) > 0) {
            s->pages[s->page_count++] = pool_take(e->pool);
        } else if (!TAILQ_NEXT(s, by_age)) {
            preempt(e, s);
            return;
        }
    }
}

/* Rows */

/* Asks for the logits of a row, which speak of the token at `position`. */
static void add_sample(engine *e, const sequence *s, uint32_t row, uint32_t position)
{
    const token_request *request = s->view.request;
    bool draws = position == request->token_count;
    e->samples[e->step.batch.sample_count++] = (compute_sample){
        .row = row,
        .position = position,
        .prompt_count = request->prompt_count,
        .history = request->tokens,
        .sampling = draws ? &request->sampling : NULL,
        .top_count = draws ? request->sampling.top_count : request->prompt_top_count,
    };
}

static void add_rows(engine *e, sequence *s, uint32_t count)
{
    compute_batch *batch = &e->step.batch;
    const token_request *request = s->view.request;
    uint32_t first = s->view.computed_count, end = first + count;
    uint32_t first_row = batch->row_count, first_sample = batch->sample_count;

    memcpy(e->row_tokens + first_row, request->tokens + first, count * sizeof *e->row_tokens);
    if (s->is_scoring)
        for (uint32_t i = 0; i < count && first + i + 1 < request->prompt_count; i++)
            add_sample(e, s, first_row + i, first + i + 1);
    if (end == request->token_count && request->max_tokens > 0)
        add_sample(e, s, first_row + count - 1, end);

    uint32_t index = batch->sequence_count++;
    e->extensions[index] = (compute_sequence){first_row, count, first, s->pages};
    e->members[index] = (step_member){s, first_sample, batch->sample_count - first_sample};
    batch->row_count += count;
    s->view.planned_count = end;
}

static uint32_t spare_rows(const engine *e)
{
    return e->config.max_rows - e->step.batch.row_count;
}

static void add_streams(engine *e)
{
    for (sequence *s = TAILQ_FIRST(&e->by_turn); s && spare_rows(e); s = TAILQ_NEXT(s, by_turn))
        if (is_stream(s) && !lacks_page(e, s))
            add_rows(e, s, 1);
}

/* Returns false if a prompt is waiting and there is no row for any. */
static bool add_prompts(engine *e, uint32_t limit)
{
    uint32_t allowed = MIN(limit, spare_rows(e)), left = allowed;
    sequence *s;
    TAILQ_FOREACH (s, &e->by_age, by_age) {
        if (!is_prompt(s))
            continue;
        if (left == 0)
            return allowed > 0;
        uint32_t count = MIN(rows_left(s), left);
        add_rows(e, s, count);
        left -= count;
    }
    return true;
}

const engine_step *engine_plan(engine *e)
{
    compute_batch *batch = &e->step.batch;
    assert(batch->row_count == 0 && e->event_count == 0);
    grow_streams(e);

    if (e->prompts_go_first) {
        add_prompts(e, e->config.stall_rows);
        add_streams(e);
        e->prompts_go_first = false;
    } else {
        add_streams(e);
        uint32_t limit = batch->row_count ? e->config.stall_rows : e->config.max_rows;
        e->prompts_go_first = !add_prompts(e, limit);
    }

    for (uint32_t i = 0; i < batch->sequence_count; i++) {
        sequence *s = e->members[i].sequence;
        TAILQ_REMOVE(&e->by_turn, s, by_turn);
        TAILQ_INSERT_TAIL(&e->by_turn, s, by_turn);
    }
    return batch->row_count ? &e->step : NULL;
}

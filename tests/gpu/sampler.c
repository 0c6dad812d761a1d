/* The GPU's sampler against the CPU's, which tests/unit/sampler.c holds to the definitions. */
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "tests/gpu/rig.h"

enum { MAX_ROWS = 160, MAX_HISTORY = 4500, PAGE_TOKENS = 128, MAX_BIASES = 70 };

static const token_sampling neutral = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};

/* A row of logits, and what is asked of it. */
typedef struct {
    float *logits;
    uint32_t *history, *mask, *filter;
    token_value *biases;
    token_sampling sampling;
    compute_sample *sample;
} row;

/* One step's rows. */
typedef struct {
    gpu_rig rig;
    uint32_t vocab_size, row_count;
    float *logits;
    row rows[MAX_ROWS];
    compute_sample samples[MAX_ROWS];
} trial;

static trial *open_trial(uint32_t vocab_size)
{
    trial *t = mem_alloc(1, sizeof *t);
    compute_limits limits = gpu_rig_limits(MAX_ROWS, MAX_ROWS, MAX_HISTORY + 1);
    limits.page_tokens = PAGE_TOKENS;
    limits.vocab_size = vocab_size;
    gpu_rig_open(&t->rig, COMPUTE_DTYPE_AUTO, NULL, 0, &limits);
    t->vocab_size = vocab_size;
    t->logits = arena_alloc(&t->rig.memory, (size_t)MAX_ROWS * vocab_size, sizeof *t->logits);
    return t;
}

static void close_trial(trial *t)
{
    gpu_rig_close(&t->rig);
    free(t);
}

/* Its logits are 0, and it draws plainly. Its mask, which is not in use, allows nothing. */
static row *add_row(trial *t, uint32_t history_count)
{
    assert_true(t->row_count < MAX_ROWS);
    arena *memory = &t->rig.memory;
    uint32_t index = t->row_count++;
    row *r = &t->rows[index];
    *r = (row){
        .logits = t->logits + (size_t)index * t->vocab_size,
        .history = arena_alloc(memory, history_count + 1, sizeof *r->history),
        .mask = arena_alloc(memory, howmany(t->vocab_size, 32), sizeof *r->mask),
        .filter = arena_alloc(memory, howmany(t->vocab_size, 32), sizeof *r->filter),
        .biases = arena_alloc(memory, MAX_BIASES, sizeof *r->biases),
        .sampling = neutral,
        .sample = &t->samples[index],
    };
    memset(r->logits, 0, t->vocab_size * sizeof *r->logits);
    r->sampling.biases = r->biases;
    r->sampling.seed = index;
    *r->sample = (compute_sample){
        .row = index,
        .position = history_count,
        .prompt_count = history_count / 2 + 1,
        .history = r->history,
        .sampling = &r->sampling,
        .top_count = TOKEN_MAX_TOP,
    };
    return r;
}

static void count_call(void *count)
{
    ++*(uint32_t *)count;
}

/* In two calls, as a model does whose samples outnumber its rows of logits. */
static const token_result *run(trial *t, int side)
{
    static const uint32_t pages[howmany(MAX_HISTORY + 1, PAGE_TOKENS)];
    uint32_t tokens[MAX_ROWS], count = t->row_count, first_part = count / 8;
    compute_sequence sequences[MAX_ROWS];
    for (uint32_t i = 0; i < count; i++) {
        uint32_t position = t->samples[i].position - 1;
        tokens[i] = t->samples[i].history[position];
        sequences[i] = (compute_sequence){i, 1, position, pages};
    }
    compute_rows logits[SIDE_COUNT];
    gpu_rig_rows(&t->rig, COMPUTE_WIDE, t->logits, (size_t)count * t->vocab_size, logits);
    compute_rows rest = {(float *)logits[side].data + (size_t)first_part * t->vocab_size,
                         COMPUTE_F32};

    uint32_t call_count = 0;
    compute_batch batch = {count,
                           count,
                           count,
                           tokens,
                           sequences,
                           t->samples,
                           .await_masks = count_call,
                           .user = &call_count};
    compute *c = gpu_rig_begin(&t->rig, side, &batch);
    if (first_part)
        c->ops->sample(c, logits[side], 0, first_part);
    c->ops->sample(c, rest, first_part, count - first_part);
    gpu_rig_finish(c);
    assert_int_equal(call_count, 1);
    return batch.results;
}

static void expect_logprob(uint32_t index, float found, float expected)
{
    if (!(fabsf(found - expected) <= 1e-4f + 1e-6f * fabsf(expected)))
        fail_msg("row %u: log-probability %.7g, not %.7g", index, found, expected);
}

/* Rounding may move a draw to a token close by, if the row is so flat that many share it. Returns
 * in how many rows it did. The rows are then cleared. */
static uint32_t compare(trial *t, const token_result *gpu)
{
    const token_result *cpu = run(t, CPU);
    uint32_t moved = 0;
    for (uint32_t i = 0; i < t->row_count; i++) {
        const token_result *found = &gpu[i], *expected = &cpu[i];
        if (labs((long)found->token - expected->token) > t->vocab_size / 1000)
            fail_msg("row %u: token %u, not %u", i, found->token, expected->token);
        if (found->token == expected->token) {
            expect_logprob(i, found->logprob, expected->logprob);
            assert_int_equal(found->rank, expected->rank);
        }
        moved += found->token != expected->token;
        assert_int_equal(found->top_count, expected->top_count);
        for (uint32_t k = 0; k < TOKEN_MAX_TOP; k++) {
            assert_int_equal(found->top[k].token, expected->top[k].token);
            expect_logprob(i, found->top[k].value, expected->top[k].value);
        }
    }
    t->row_count = 0;
    return moved;
}

/* Cases */

enum { CASE_VOCAB = 701, BEST = 600, SECOND = 601, SEEN = 300 };

/* Among so many equal logits, the selection has to go down to the digits of the ids. */
static void add_ties(trial *t)
{
    static const struct {
        float temperature, min_p;
        uint32_t top_k;
        float top_p;
    } cases[] = {
        {0, 0, 0, 1},     {1, 0, 3, 1},     {1, 0, 600, 1}, {1, 0, 0, 2.5f / CASE_VOCAB},
        {1, 0, 10, 0.5f}, {1, 1, 0, 0.75f},
    };
    for (size_t i = 0; i < 4 * COUNT_OF(cases); i++) {
        row *r = add_row(t, 4);
        r->sampling.temperature = cases[i / 4].temperature;
        r->sampling.min_p = cases[i / 4].min_p;
        r->sampling.top_k = cases[i / 4].top_k;
        r->sampling.top_p = cases[i / 4].top_p;
        r->sample->top_count = i % 4 ? 0 : TOKEN_MAX_TOP;
        r->logits[0] = r->logits[2] = -0.0f;
    }
}

static void add_extremes(trial *t)
{
    static const struct {
        token_sampling sampling; /* temperature, min_p, top_k, top_p, repetition_penalty */
        uint32_t in_history;
    } cases[] = {
        {{1e-5f, 0, 0, 1, 1, .seed = 1}, SEEN},
        {{1e-5f, 0, UINT32_MAX, 0.999999f, 1, .seed = 1}, SEEN},
        {{FLT_TRUE_MIN, 0, 0, 1, 1, .seed = 1}, SEEN},
        {{2, 0, 0, FLT_TRUE_MIN, 1, .seed = 1}, SEEN},
        {{2, FLT_TRUE_MIN, 0, 0, 1, .seed = 1}, SEEN},
        {{2, 1, 0, 1, 1, .seed = 1}, SEEN},
        {{FLT_MAX, 0, 1, 1, 1, .seed = 1}, SEEN},
        {{FLT_MAX, 0.5f, 0, 0, 1, .seed = 1}, SEEN},
        {{1e-5f, 0, 0, 1, FLT_TRUE_MIN, .seed = 1}, SEEN},
        {{1, 0.5f, 2, 0.5f, 0, .seed = 1}, SEEN},
        {{1e-5f, 0, 0, 1, INFINITY, .seed = 1}, BEST},
        {{1e-5f, 0, 0, 1, INFINITY, .seed = 1}, 0},
        {{1, 0, 0, 0.9f, 1, .frequency_penalty = -FLT_MAX}, SEEN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        row *r = add_row(t, 4);
        r->sampling = cases[i].sampling;
        r->sample->top_count = 2;
        r->logits[BEST] = 3;
        r->logits[SECOND] = 2.99f;
        r->logits[SEEN] = 1;
        for (uint32_t at = 0; at < r->sample->position; at++)
            r->history[at] = cases[i].in_history;
    }
}

/* Only the row's own token has been seen. It counts as output unless it ends the prompt. */
static void add_own_tokens(trial *t)
{
    for (uint32_t prompt_count = 3; prompt_count <= 4; prompt_count++) {
        row *r = add_row(t, 4);
        r->sampling.temperature = 0;
        r->sampling.presence_penalty = 1;
        r->sample->prompt_count = prompt_count;
        r->history[3] = BEST;
        r->logits[BEST] = 3;
        r->logits[SECOND] = 2.5f;
    }
}

static void ties_and_extremes_agree(void **state)
{
    trial *t = *state;
    add_ties(t);
    add_extremes(t);
    add_own_tokens(t);
    assert_int_equal(compare(t, run(t, GPU)), 0);
}

static void logits_that_are_not_finite_spoil_only_their_row(void **state)
{
    trial *t = *state;
    static const struct {
        float logit;
        enum { NO_MASK, MASKED, ALONE, NOTHING_ALLOWED } mask;
        bool is_drawn, is_scored; /* Whether a token comes of each. */
    } cases[] = {
        {NAN, NO_MASK, false, false},       {INFINITY, NO_MASK, false, false},
        {-INFINITY, NO_MASK, true, false},  {NAN, MASKED, true, false},
        {-INFINITY, ALONE, false, false},   {-FLT_MAX, ALONE, true, true},
        {1, NOTHING_ALLOWED, false, false}, {FLT_MAX, NO_MASK, true, true},
    };
    enum { LAST = CASE_VOCAB - 1 };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        row *r = add_row(t, 1);
        int mask = cases[i / 2].mask;
        r->logits[LAST] = cases[i / 2].logit;
        r->history[0] = r->history[1] = LAST;
        r->mask[0] = mask == MASKED ? 7 : 0;
        r->mask[LAST / 32] = (uint32_t)(mask == ALONE) << LAST % 32;
        r->biases[r->sampling.bias_count++] = (token_value){LAST, 1}; /* It must hide nothing. */
        r->sampling.repetition_penalty = 2;
        r->sample->mask = mask == NO_MASK ? NULL : r->mask;
        r->sample->sampling = i % 2 ? NULL : &r->sampling;
    }
    const token_result *results = run(t, GPU);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(results[2 * i].token != TOKEN_INVALID, cases[i].is_drawn);
        assert_int_equal(results[2 * i + 1].token != TOKEN_INVALID, cases[i].is_scored);
    }
    assert_int_equal(compare(t, results), 0);
}

static void bans_narrow_the_draw_but_leave_the_logprobs(void **state)
{
    trial *t = *state;
    static const uint32_t banned[] = {UINT32_MAX, BEST};
    enum { LISTED, FILTERED, NAN_LISTED, NAN_FILTERED, NOTHING_LEFT, COUNT };
    for (int i = 0; i < COUNT; i++) {
        row *r = add_row(t, 1);
        bool is_listed = i == LISTED || i == NAN_LISTED;
        r->sampling.temperature = 0;
        r->logits[BEST] = i == NAN_LISTED || i == NAN_FILTERED ? NAN : 3;
        r->logits[SECOND] = 2;
        r->filter[SECOND / 32] = (uint32_t)(i != NOTHING_LEFT) << SECOND % 32;
        r->sample->filter = is_listed ? NULL : r->filter;
        r->sample->banned = banned;
        r->sample->banned_count = is_listed ? COUNT_OF(banned) : 0;
    }
    const token_result *results = run(t, GPU);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(results[i].token, i <= FILTERED ? SECOND : TOKEN_INVALID);
        assert_int_equal(results[i].rank, i <= FILTERED ? 2 : 0);
    }
    assert_int_equal(compare(t, results), 0);
}

/* Random rows */

static float between(dice *d, float low, float high)
{
    return (low + high) / 2 + rig_random(d, (high - low) / 2);
}

/* Flat or peaked, at times full of ties or of holes. The history repeats a few likely tokens, so
 * that penalties change the outcome. */
static void roll_logits(row *r, uint32_t vocab_size, dice *d)
{
    float spread = dice_one_in(d, 8) ? 0.01f : between(d, 0.1f, 5), centre = between(d, -6, 6);
    bool has_ties = dice_one_in(d, 3), has_holes = dice_one_in(d, 4);
    for (uint32_t id = 0; id < vocab_size; id++) {
        float logit = centre + rig_random(d, spread) + rig_random(d, spread);
        r->logits[id] = has_ties ? roundf(logit) : logit;
        if (has_holes && dice_one_in(d, 2))
            r->logits[id] = -INFINITY;
        r->mask[id / 32] |= (uint32_t)dice_one_in(d, 3) << id % 32;
        r->filter[id / 32] |= (uint32_t)dice_one_in(d, 2) << id % 32;
    }
    uint32_t likely[12];
    for (size_t i = 0; i < COUNT_OF(likely); i++) {
        likely[i] = i ? dice_below(d, vocab_size) : vocab_size - 1;
        r->logits[likely[i]] = centre + spread * between(d, 2, 4);
    }
    for (uint32_t i = 0; i <= r->sample->position; i++)
        r->history[i] = dice_one_in(d, 1 + r->sample->position / 30)
                            ? likely[dice_below(d, COUNT_OF(likely))]
                            : dice_below(d, vocab_size);
}

static void roll_sampling(row *r, uint32_t vocab_size, dice *d)
{
    token_sampling *p = &r->sampling;
    p->seed = (uint64_t)dice_below(d, UINT32_MAX) << 32 | dice_below(d, UINT32_MAX);
    p->choice = dice_below(d, 4);
    p->temperature = dice_one_in(d, 5) ? 0 : between(d, 0.2f, 2);
    p->min_p = dice_one_in(d, 4) ? between(d, 0, 0.5f) : 0;
    p->top_k = dice_one_in(d, 2) ? dice_between(d, 1, dice_one_in(d, 2) ? 12 : vocab_size) : 0;
    p->top_p = dice_one_in(d, 2) ? between(d, 0.01f, 1) : 1;
    p->repetition_penalty = dice_one_in(d, 3) ? between(d, 0.5f, 2) : 1;
    /* In sixteenths, which give the same ties whether or not a multiply-add is fused. */
    p->frequency_penalty = dice_one_in(d, 3) ? roundf(rig_random(d, 16)) / 16 : 0;
    p->presence_penalty = dice_one_in(d, 3) ? rig_random(d, 2) : 0;
    p->bias_count = dice_one_in(d, 3) ? dice_between(d, 1, MAX_BIASES) : 0;
    for (uint32_t i = 0; i < p->bias_count; i++)
        r->biases[i] =
            (token_value){r->history[dice_below(d, r->sample->position)], rig_random(d, 4)};
}

static void add_random_row(trial *t, dice *d)
{
    row *r = add_row(t, dice_between(d, 1, dice_one_in(d, 4) ? MAX_HISTORY : 40));
    roll_logits(r, t->vocab_size, d);
    roll_sampling(r, t->vocab_size, d);
    r->sample->prompt_count = dice_between(d, 1, r->sample->position);
    r->sample->mask = dice_one_in(d, 4) ? r->mask : NULL;
    r->sample->filter = dice_one_in(d, 4) ? r->filter : NULL;
    r->sample->banned = r->history;
    r->sample->banned_count = dice_one_in(d, 4) ? MIN(r->sample->position, COMPUTE_MAX_BANNED) : 0;
    r->sample->top_count =
        dice_one_in(d, 2) ? TOKEN_NO_LOGPROBS : (int32_t)dice_below(d, TOKEN_MAX_TOP + 1);
    if (dice_one_in(d, 10))
        r->sample->sampling = NULL;
}

static void random_rows_agree_and_repeat(void **state)
{
    (void)state;
    static const struct {
        uint32_t vocab_size, row_count, roomy_row_count;
    } cases[] = {
        {1, 4, 8},      {255, 80, MAX_ROWS},   {1025, 80, MAX_ROWS}, {8451, 24, MAX_ROWS},
        {49152, 0, 64}, {151936, 0, MAX_ROWS}, {262401, 0, 32},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint32_t row_count = gpu_rig_is_roomy() ? cases[i].roomy_row_count : cases[i].row_count;
        if (row_count == 0)
            continue;
        trial *t = open_trial(cases[i].vocab_size);
        dice d = {i};
        while (t->row_count < row_count)
            add_random_row(t, &d);
        const token_result *results = run(t, GPU);
        assert_memory_equal(results, run(t, GPU), row_count * sizeof *results);
        assert_in_range(compare(t, results), 0, t->vocab_size < 10000 ? 1 : row_count / 8);
        close_trial(t);
    }
}

/* A draft's rows have one history. Each draws the first token of it that is not penalized, so a
 * history that is too short, too long or out of place shows. */
static void add_draft(trial *t, uint32_t prompt_count, uint32_t position, float repetition_penalty)
{
    enum { LENGTH = 6 };
    static const uint32_t banned[] = {BEST};
    row *first = add_row(t, position + LENGTH);
    for (uint32_t at = 0; at < position + LENGTH; at++)
        first->history[at] = SEEN + at;
    first->biases[0] = (token_value){SECOND, -20};
    first->sampling.bias_count = 1;
    first->sampling.temperature = 0;
    first->sampling.repetition_penalty = repetition_penalty;
    first->sampling.presence_penalty = 9;
    for (uint32_t i = 0; i < LENGTH; i++) {
        row *r = i ? add_row(t, 0) : first;
        for (uint32_t at = 0; at < position + LENGTH; at++)
            r->logits[SEEN + at] =
                at < prompt_count && repetition_penalty == 1 ? 0 : 8 - 0.25f * (float)at;
        r->logits[SECOND] = 10;
        r->logits[BEST] = i < 3 ? 10 : 0;
        r->sample->position = position + i;
        r->sample->prompt_count = prompt_count;
        r->sample->history = first->history;
        r->sample->sampling = &first->sampling;
        r->sample->banned = i < 2 ? banned : NULL;
        r->sample->banned_count = i < 2;
    }
}

static void the_rows_of_a_draft_each_count_their_own_history(void **state)
{
    trial *t = *state;
    for (uint32_t output_count = 0; output_count < 3; output_count++) {
        add_draft(t, 4, 4 + output_count, 1);
        add_draft(t, 4, 4 + output_count, 50);
        add_draft(t, 1, 1 + output_count, 50);
    }
    const token_result *gpu = run(t, GPU);
    const uint32_t expected[] = {SEEN + 4, SEEN + 5, BEST, SEEN + 7, SEEN + 8, SEEN + 9};
    for (uint32_t i = 0; i < COUNT_OF(expected); i++)
        assert_int_equal(gpu[COUNT_OF(expected) + i].token, expected[i]);
    assert_int_equal(compare(t, gpu), 0);
}

static int open_cases(void **state)
{
    *state = open_trial(CASE_VOCAB);
    return 0;
}

static int close_cases(void **state)
{
    close_trial(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(ties_and_extremes_agree, open_cases, close_cases),
        cmocka_unit_test_setup_teardown(logits_that_are_not_finite_spoil_only_their_row, open_cases,
                                        close_cases),
        cmocka_unit_test_setup_teardown(bans_narrow_the_draw_but_leave_the_logprobs, open_cases,
                                        close_cases),
        cmocka_unit_test_setup_teardown(the_rows_of_a_draft_each_count_their_own_history,
                                        open_cases, close_cases),
        cmocka_unit_test(random_rows_agree_and_repeat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

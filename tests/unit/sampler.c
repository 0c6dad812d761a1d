#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cpu/kernels.h"
#include "compute/cpu/sampler.h"
#include "tests/support/dice.h"

enum { MAX_VOCAB = 3000, HISTORY = 40 };

static const token_sampling neutral = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};

/* A sampler, a row of logits, and what is asked of them. */
typedef struct {
    cpu_sampler *sampler;
    uint32_t vocab_size;
    float logits[MAX_VOCAB];
    uint32_t history[HISTORY + 1], mask[howmany(MAX_VOCAB, 32)];
    uint32_t filter[howmany(MAX_VOCAB, 32)], banned[3];
    token_value biases[4];
    token_sampling sampling;
    compute_sample sample;
} trial;

static void start(trial *t, uint32_t vocab_size)
{
    const cpu_kernels *kernels;
    assert_int_equal(cpu_kernels_choose(&kernels), STATUS_OK);
    *t = (trial){cpu_sampler_create(vocab_size, &kernels->rows), vocab_size, .sampling = neutral};
    t->sampling.biases = t->biases;
    t->sample = (compute_sample){
        .position = HISTORY,
        .prompt_count = HISTORY / 2,
        .history = t->history,
        .sampling = &t->sampling,
        .top_count = TOKEN_NO_LOGPROBS,
    };
}

static token_result run_on(const trial *t, const compute_sample *sample, const float *logits)
{
    token_result result;
    float *row = mem_copy(logits, t->vocab_size, sizeof *logits);
    cpu_sampler_run(t->sampler, sample, row, &result);
    free(row);
    return result;
}

static token_result run(const trial *t)
{
    return run_on(t, &t->sample, t->logits);
}

/* The reference: each step as it is defined, over the sorted vocabulary. */

static int likelier_first(const void *left, const void *right)
{
    const token_value *a = left, *b = right;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    return a->token < b->token ? -1 : 1;
}

static void sort(const trial *t, const float *logits, token_value *sorted)
{
    for (uint32_t id = 0; id < t->vocab_size; id++)
        sorted[id] = (token_value){id, logits[id]};
    qsort(sorted, t->vocab_size, sizeof *sorted, likelier_first);
}

static double mass(const token_value *sorted, uint32_t count, double temperature)
{
    double sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += exp(((double)sorted[i].value - sorted[0].value) / temperature);
    return sum;
}

static void reference_mask(const trial *t, float *logits)
{
    for (uint32_t id = 0; id < t->vocab_size; id++)
        logits[id] =
            !t->sample.mask || t->mask[id / 32] & 1u << id % 32 ? t->logits[id] : -INFINITY;
}

static void reference_adjust(const trial *t, float *logits)
{
    const token_sampling *p = &t->sampling;
    for (uint32_t id = 0; id < t->vocab_size; id++) {
        bool may_come = !t->sample.filter || t->filter[id / 32] & 1u << id % 32;
        for (uint32_t i = 0; i < t->sample.banned_count; i++)
            may_come &= t->banned[i] != id;
        logits[id] = may_come ? logits[id] : -INFINITY;
    }
    for (uint32_t i = 0; i < p->bias_count; i++)
        logits[p->biases[i].token] += p->biases[i].value;
    for (uint32_t id = 0; id < t->vocab_size; id++) {
        uint32_t anywhere = 0, in_output = 0;
        for (uint32_t i = 0; i < t->sample.position; i++) {
            anywhere += t->history[i] == id;
            in_output += t->history[i] == id && i >= t->sample.prompt_count;
        }
        if (anywhere && logits[id] > 0)
            logits[id] /= p->repetition_penalty;
        else if (anywhere)
            logits[id] *= p->repetition_penalty;
        logits[id] -= p->frequency_penalty * (float)in_output;
        logits[id] -= in_output ? p->presence_penalty : 0;
    }
}

/* Leaves -inf for every token that may not be drawn. */
static void reference_filter(const trial *t, float *logits)
{
    const token_sampling *p = &t->sampling;
    static token_value sorted[MAX_VOCAB];
    sort(t, logits, sorted);
    uint32_t kept = 1;
    if (p->temperature > 0) {
        double weights[MAX_VOCAB];
        for (uint32_t i = 0; i < t->vocab_size; i++)
            weights[i] = exp(((double)sorted[i].value - sorted[0].value) / p->temperature);
        uint32_t count = p->top_k ? MIN(p->top_k, t->vocab_size) : t->vocab_size;
        while (count > 1 && weights[count - 1] < p->min_p)
            count--;
        double missing = p->top_p * mass(sorted, count, p->temperature) - 1;
        while (kept < count && (missing > 0 || p->top_p == 1))
            missing -= weights[kept++];
    }
    for (uint32_t i = kept; i < t->vocab_size; i++)
        logits[sorted[i].token] = -INFINITY;
}

static void assert_near(double value, double expected, double tolerance)
{
    if (!(fabs(value - expected) <= tolerance))
        fail_msg("%.9g is not within %g of %.9g", value, tolerance, expected);
}

static void check_report(const trial *t, const float *masked, const token_result *result)
{
    static token_value sorted[MAX_VOCAB];
    sort(t, masked, sorted);
    double log_total = sorted[0].value + log(mass(sorted, t->vocab_size, 1));
    assert_near(result->logprob, masked[result->token] - log_total, 1e-5);
    assert_in_range(result->rank, 1, t->vocab_size);
    assert_int_equal(sorted[result->rank - 1].token, result->token);

    uint32_t count = MIN((uint32_t)t->sample.top_count, t->vocab_size);
    while (count && sorted[count - 1].value == -INFINITY)
        count--;
    assert_int_equal(result->top_count, count);
    for (uint32_t i = 0; i < count; i++) {
        assert_int_equal(result->top[i].token, sorted[i].token);
        assert_near(result->top[i].value, sorted[i].value - log_total, 1e-5);
    }
    if (result->rank <= count)
        assert_memory_equal(&result->top[result->rank - 1].value, &result->logprob, sizeof(float));
}

/* Random trials */

static float between(dice *d, float low, float high)
{
    return low + (high - low) * (float)dice_below(d, 1 << 20) / (1 << 20);
}

/* Flat or peaked, and half of the time full of ties. Token 0 is never masked. */
static void roll_row(trial *t, dice *d)
{
    float spread = between(d, 0.1f, 5), centre = between(d, -6, 6);
    bool has_ties = dice_one_in(d, 2);
    for (uint32_t id = 0; id < t->vocab_size; id++) {
        float logit = centre + spread * (between(d, -1, 1) + between(d, -1, 1) + between(d, -1, 1));
        t->logits[id] = has_ties ? roundf(logit) : logit;
        t->mask[id / 32] |= (uint32_t)(id == 0 || dice_one_in(d, 3)) << id % 32;
    }
    t->sample.mask = dice_one_in(d, 4) ? t->mask : NULL;
    t->sample.top_count = dice_one_in(d, 3) ? TOKEN_NO_LOGPROBS : (int32_t)dice_below(d, 21);

    /* The history repeats the likeliest tokens, so that penalties change the outcome. */
    static token_value sorted[MAX_VOCAB];
    sort(t, t->logits, sorted);
    for (uint32_t i = 0; i <= HISTORY; i++)
        t->history[i] = sorted[dice_below(d, MIN(t->vocab_size, 25))].token;

    for (size_t i = 0; i < COUNT_OF(t->filter); i++) {
        const uint32_t words[] = {0, UINT32_MAX, dice_below(d, UINT32_MAX)};
        t->filter[i] = words[dice_below(d, COUNT_OF(words))] | (i == 0);
    }
    for (uint32_t i = 0; i < COUNT_OF(t->banned); i++)
        t->banned[i] = i < t->vocab_size && sorted[i].token ? sorted[i].token : MAX_VOCAB + i;
    t->sample.filter = dice_one_in(d, 4) ? t->filter : NULL;
    t->sample.banned = t->banned;
    t->sample.banned_count = dice_one_in(d, 4) ? COUNT_OF(t->banned) : 0;
}

static void roll_sampling(trial *t, dice *d)
{
    token_sampling *p = &t->sampling;
    p->temperature = dice_one_in(d, 4) ? 0 : between(d, 0.2f, 2);
    p->min_p = dice_one_in(d, 3) ? between(d, 0, 0.5f) : 0;
    p->top_k = dice_one_in(d, 2) ? dice_between(d, 1, dice_one_in(d, 2) ? 12 : 400) : 0;
    p->top_p = dice_one_in(d, 2) ? between(d, 0.01f, 1) : 1;
    p->repetition_penalty = dice_one_in(d, 3) ? between(d, 0.5f, 2) : 1;
    p->frequency_penalty = dice_one_in(d, 3) ? between(d, -2, 2) : 0;
    p->presence_penalty = dice_one_in(d, 3) ? between(d, -2, 2) : 0;
    p->bias_count = dice_one_in(d, 3) ? COUNT_OF(t->biases) : 0;
    for (uint32_t i = 0; i < p->bias_count; i++)
        t->biases[i] = (token_value){t->history[dice_below(d, HISTORY)], between(d, -5, 5)};
}

/* With one seed, the whole pipeline must draw what a bare draw does from the reference's row. */
static void agrees_with_sorting(void **state)
{
    (void)state;
    static const uint32_t sizes[] = {1, 7, 255, 256, 257, 1000, MAX_VOCAB};
    for (uint32_t round = 0; round < 700; round++) {
        dice d = {round};
        trial t;
        start(&t, sizes[round % COUNT_OF(sizes)]);
        roll_row(&t, &d);
        roll_sampling(&t, &d);
        float masked[MAX_VOCAB], filtered[MAX_VOCAB];
        reference_mask(&t, masked);
        memcpy(filtered, masked, t.vocab_size * sizeof *masked);
        reference_adjust(&t, filtered);
        reference_filter(&t, filtered);

        token_sampling bare = neutral;
        bare.temperature = t.sampling.temperature > 0 ? t.sampling.temperature : 1;
        compute_sample draw = {.position = HISTORY, .sampling = &bare, .top_count = -1};
        token_result result;
        for (uint32_t seed = 0; seed < 12; seed++) {
            bare.seed = t.sampling.seed = round * 100 + seed;
            result = run(&t);
            assert_int_equal(result.token, run_on(&t, &draw, filtered).token);
            assert_true(isfinite(filtered[result.token]));
        }
        if (t.sample.top_count == TOKEN_NO_LOGPROBS)
            assert_memory_equal(&result, &(token_result){.token = result.token}, sizeof result);
        else
            check_report(&t, masked, &result);
        cpu_sampler_destroy(t.sampler);
    }
}

static void scores_the_next_token_of_the_history(void **state)
{
    (void)state;
    for (uint32_t round = 0; round < 50; round++) {
        dice d = {round};
        trial t;
        start(&t, 1000);
        roll_row(&t, &d);
        t.sample = (compute_sample){.position = 5, .history = t.history, .top_count = 20};
        t.history[5] = round % 2 ? t.history[5] : dice_below(&d, t.vocab_size);
        token_result result = run(&t);
        assert_int_equal(result.token, t.history[5]);
        check_report(&t, t.logits, &result);
        cpu_sampler_destroy(t.sampler);
    }
}

/* Whichever of the three counters moves, each count is within five deviations of its mean. */
static void draws_at_the_right_frequencies(void **state)
{
    (void)state;
    enum { DRAWS = 6000, VOCAB = 520 };
    static const token_value likely[] = {{0, 0.1f},   {1, 0.05f},  {255, 0.2f},
                                         {256, 0.3f}, {400, 0.1f}, {VOCAB - 1, 0.25f}};
    for (int counter = 0; counter < 3; counter++) {
        trial t;
        start(&t, VOCAB);
        t.sampling.temperature = 0.5f;
        for (uint32_t id = 0; id < VOCAB; id++)
            t.logits[id] = -20;
        for (size_t i = 0; i < COUNT_OF(likely); i++)
            t.logits[likely[i].token] = logf(likely[i].value) * t.sampling.temperature;

        uint32_t counts[VOCAB] = {0}, repeats = 0, previous = VOCAB;
        for (uint32_t i = 0; i < DRAWS; i++) {
            t.sampling.seed = counter == 0 ? (uint64_t)i << 40 : 7;
            t.sampling.choice = counter == 1 ? i : 0;
            t.sample.position = counter == 2 ? i : 9;
            uint32_t token = run(&t).token;
            counts[token]++;
            repeats += token == previous;
            previous = token;
        }
        double expected_repeats = 0;
        for (size_t i = 0; i < COUNT_OF(likely); i++) {
            double mean = DRAWS * likely[i].value;
            assert_near(counts[likely[i].token], mean, 5 * sqrt(mean));
            expected_repeats += mean * likely[i].value;
        }
        assert_near(repeats, expected_repeats, 5 * sqrt(expected_repeats));
        cpu_sampler_destroy(t.sampler);
    }
}

static void ties_go_to_the_lowest_ids(void **state)
{
    (void)state;
    trial t;
    start(&t, MAX_VOCAB);
    t.logits[0] = -0.0f;
    t.sampling.temperature = 0;
    assert_int_equal(run(&t).token, 0);

    token_sampling narrow[] = {neutral, neutral};
    narrow[0].top_k = 3;
    narrow[1].top_p = 2.5f / MAX_VOCAB;
    for (size_t i = 0; i < COUNT_OF(narrow); i++) {
        uint32_t seen = 0;
        for (t.sampling = narrow[i]; t.sampling.seed < 60; t.sampling.seed++)
            seen |= 1u << MIN(run(&t).token, 31);
        assert_int_equal(seen, 7);
    }
    cpu_sampler_destroy(t.sampler);
}

static void extreme_parameters_give_the_limiting_token(void **state)
{
    (void)state;
    enum { BEST = 600, SECOND = 601, SEEN = 300 };
    static const struct {
        token_sampling sampling; /* temperature, min_p, top_k, top_p, repetition_penalty */
        uint32_t in_history, expected;
    } cases[] = {
        {{1e-5f, 0, 0, 1, 1, .seed = 1}, SEEN, BEST},
        {{1e-5f, 0, UINT32_MAX, 0.999999f, 1, .seed = 1}, SEEN, BEST},
        {{FLT_TRUE_MIN, 0, 0, 1, 1, .seed = 1}, SEEN, BEST},
        {{2, 0, 0, FLT_TRUE_MIN, 1, .seed = 1}, SEEN, BEST},
        {{2, FLT_TRUE_MIN, 0, 0, 1, .seed = 1}, SEEN, BEST},
        {{2, 1, 0, 1, 1, .seed = 1}, SEEN, BEST},
        {{FLT_MAX, 0, 1, 1, 1, .seed = 1}, SEEN, BEST},
        {{FLT_MAX, 0.5f, 0, 0, 1, .seed = 1}, SEEN, BEST},
        {{1e-5f, 0, 0, 1, FLT_TRUE_MIN, .seed = 1}, SEEN, SEEN},
        {{1, 0.5f, 2, 0.5f, 0, .seed = 1}, SEEN, SEEN},
        {{1e-5f, 0, 0, 1, INFINITY, .seed = 1}, BEST, SECOND},
        {{1e-5f, 0, 0, 1, INFINITY, .seed = 1}, 0, BEST},
        {{1, 0, 0, 0.9f, 1, .frequency_penalty = -FLT_MAX}, SEEN, SEEN},
    };
    trial t;
    start(&t, 1000);
    t.logits[BEST] = 3;
    t.logits[SECOND] = 2.99f;
    t.logits[SEEN] = 1;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (uint32_t at = 0; at < HISTORY; at++)
            t.history[at] = cases[i].in_history;
        for (t.sampling = cases[i].sampling; t.sampling.choice < 20; t.sampling.choice++)
            assert_int_equal(run(&t).token, cases[i].expected);
    }
    cpu_sampler_destroy(t.sampler);
}

static void logits_that_are_not_finite_give_no_token(void **state)
{
    (void)state;
    trial t;
    start(&t, 1000);
    const token_sampling greedy = {.top_p = 1, .repetition_penalty = 1};
    const token_sampling *ways[] = {&greedy, &neutral, NULL};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        t.sample.sampling = ways[i];
        for (uint32_t id = 0; id < t.vocab_size; id += 333) {
            t.logits[id] = NAN;
            assert_int_equal(run(&t).token, TOKEN_INVALID);
            t.logits[id] = INFINITY;
            assert_int_equal(run(&t).token, TOKEN_INVALID);
            t.logits[id] = 0;
            assert_in_range(run(&t).token, 0, t.vocab_size - 1);
        }
        t.sample.mask = t.mask; /* It allows nothing. */
        assert_int_equal(run(&t).token, TOKEN_INVALID);
        t.sample.mask = NULL;
    }
    t.logits[t.history[HISTORY]] = -INFINITY;
    assert_int_equal(run(&t).token, TOKEN_INVALID);
    cpu_sampler_destroy(t.sampler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_sorting),
        cmocka_unit_test(scores_the_next_token_of_the_history),
        cmocka_unit_test(draws_at_the_right_frequencies),
        cmocka_unit_test(ties_go_to_the_lowest_ids),
        cmocka_unit_test(extreme_parameters_give_the_limiting_token),
        cmocka_unit_test(logits_that_are_not_finite_give_no_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

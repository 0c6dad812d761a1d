/* One pass finds the peak of each block of a row. Every later search skips the blocks whose peak
 * is too low, which is nearly all of them, and top-k and top-p select by radix: nothing sorts. */
#include "compute/cpu/sampler.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "compute/sampling.h"

enum { BLOCK_TOKENS = 256, DIGIT_BITS = 11, DIGIT_COUNT = 1 << DIGIT_BITS };

struct cpu_sampler {
    cpu_row_kernels kernels;
    uint32_t vocab_size, block_count;
    float *peaks, *block_weights; /* One for each block. */
    float *adjusted, *weights;
    uint32_t *occurrences; /* All zero between rows. */
    /* The tokens still in the draw, by rising id, with their `weights`. */
    uint32_t candidate_count;
    uint32_t *ids;
    float *values;
    uint32_t *undecided; /* Indexes of candidates. */
    double histogram[DIGIT_COUNT];
};

cpu_sampler *cpu_sampler_create(uint32_t vocab_size, const cpu_row_kernels *kernels)
{
    cpu_sampler *s = mem_alloc(1, sizeof *s);
    s->kernels = *kernels;
    s->vocab_size = vocab_size;
    s->block_count = howmany(vocab_size, BLOCK_TOKENS);
    s->peaks = mem_alloc(s->block_count, sizeof *s->peaks);
    s->block_weights = mem_alloc(s->block_count, sizeof *s->block_weights);
    s->adjusted = mem_alloc(vocab_size, sizeof *s->adjusted);
    s->weights = mem_alloc(vocab_size, sizeof *s->weights);
    s->occurrences = mem_alloc(vocab_size, sizeof *s->occurrences);
    s->ids = mem_alloc(vocab_size, sizeof *s->ids);
    s->values = mem_alloc(vocab_size, sizeof *s->values);
    s->undecided = mem_alloc(vocab_size, sizeof *s->undecided);
    return s;
}

void cpu_sampler_destroy(cpu_sampler *s)
{
    if (!s)
        return;
    free(s->peaks);
    free(s->block_weights);
    free(s->adjusted);
    free(s->weights);
    free(s->occurrences);
    free(s->ids);
    free(s->values);
    free(s->undecided);
    free(s);
}

/* Blocks */

static uint32_t block_start(const cpu_sampler *s, uint32_t block)
{
    return MIN(block * BLOCK_TOKENS, s->vocab_size);
}

static uint32_t block_size(const cpu_sampler *s, uint32_t block)
{
    return block_start(s, block + 1) - block_start(s, block);
}

/* Fills `peaks`, and returns the row's largest value, or NaN. */
static float find_peaks(cpu_sampler *s, const float *logits)
{
    for (uint32_t b = 0; b < s->block_count; b++)
        s->peaks[b] = s->kernels.max(logits + block_start(s, b), block_size(s, b));
    return s->kernels.max(s->peaks, s->block_count);
}

static uint32_t find_first(const cpu_sampler *s, const float *logits, float max)
{
    uint32_t block = 0;
    while (s->peaks[block] != max)
        block++;
    uint32_t id = block_start(s, block);
    while (logits[id] != max)
        id++;
    return id;
}

/* Log-probabilities */

static uint32_t find_rank(const cpu_sampler *s, const float *logits, uint32_t token)
{
    float own = logits[token];
    uint32_t rank = 1;
    for (uint32_t b = 0; b < s->block_count; b++) {
        if (s->peaks[b] < own)
            continue;
        for (uint32_t id = block_start(s, b), end = block_start(s, b + 1); id < end; id++)
            rank += id < token ? logits[id] >= own : logits[id] > own;
    }
    return rank;
}

/* Lists up to `wanted` tokens with their logits, likeliest first, and returns how many. */
static uint32_t find_top(const cpu_sampler *s, const float *logits, uint32_t wanted,
                         token_value *top)
{
    uint32_t count = 0;
    float bar = -INFINITY;
    for (uint32_t b = 0; wanted && b < s->block_count; b++) {
        if (s->peaks[b] <= bar)
            continue;
        for (uint32_t id = block_start(s, b), end = block_start(s, b + 1); id < end; id++) {
            if (logits[id] <= bar)
                continue;
            count = MIN(count + 1, wanted);
            uint32_t at = count - 1;
            for (; at > 0 && top[at - 1].value < logits[id]; at--)
                top[at] = top[at - 1];
            top[at] = (token_value){id, logits[id]};
            if (count == wanted)
                bar = top[count - 1].value;
        }
    }
    return count;
}

/* Completes a result that has its token. */
static void report(cpu_sampler *s, const float *logits, float max, uint32_t top_count,
                   token_result *result)
{
    double log_total = log((double)s->kernels.exp_sum(logits, s->vocab_size, max, 1, s->weights));
    result->logprob = sampling_logprob(logits[result->token], max, log_total);
    result->rank = find_rank(s, logits, result->token);
    result->top_count = find_top(s, logits, top_count, result->top);
    for (uint32_t i = 0; i < result->top_count; i++)
        result->top[i].value = sampling_logprob(result->top[i].value, max, log_total);
}

/* Masks, biases and penalties */

/* A grammar's words are mostly full or empty. */
static void apply_mask(const cpu_sampler *s, const uint32_t *mask, float *logits)
{
    for (uint32_t first = 0; first < s->vocab_size; first += 32) {
        uint32_t denied = ~mask[first / 32];
        float *word = logits + first;
        if (s->vocab_size - first < 32)
            denied &= (UINT32_C(1) << (s->vocab_size - first)) - 1;
        if (denied == UINT32_MAX)
            for (int i = 0; i < 32; i++)
                word[i] = -INFINITY;
        else
            for (; denied; denied &= denied - 1)
                word[__builtin_ctz(denied)] = -INFINITY;
    }
}

static void apply_bans(const cpu_sampler *s, const compute_sample *sample, float *logits)
{
    if (sample->filter)
        apply_mask(s, sample->filter, logits);
    for (uint32_t i = 0; i < sample->banned_count; i++)
        if (sample->banned[i] < s->vocab_size)
            logits[sample->banned[i]] = -INFINITY;
}

static sampling_penalties penalties_of(const token_sampling *p)
{
    return (sampling_penalties){p->repetition_penalty, p->frequency_penalty, p->presence_penalty};
}

static void apply_penalties(cpu_sampler *s, const compute_sample *sample, float *logits)
{
    sampling_penalties penalties = penalties_of(sample->sampling);
    /* An entry is 1 for a token that has been seen, plus its occurrences in the output. */
    uint32_t first = penalties.repetition == 1 ? sample->prompt_count : 0;
    for (uint32_t i = first; i < sample->position; i++) {
        uint32_t *entry = &s->occurrences[sample->history[i]];
        *entry = MAX(*entry, 1) + (i >= sample->prompt_count);
    }
    for (uint32_t i = first; i < sample->position; i++) {
        uint32_t id = sample->history[i];
        if (s->occurrences[id] && logits[id] != -INFINITY)
            logits[id] = sampling_penalized(penalties, logits[id], s->occurrences[id] - 1);
        s->occurrences[id] = 0;
    }
}

static void apply_biases(const token_sampling *p, float *logits)
{
    for (uint32_t i = 0; i < p->bias_count; i++) {
        float *logit = &logits[p->biases[i].token];
        if (*logit != -INFINITY)
            *logit = sampling_limited(*logit + p->biases[i].value);
    }
}

/* Candidates */

static void add_candidate(cpu_sampler *s, uint32_t id, float value)
{
    s->ids[s->candidate_count] = id;
    s->values[s->candidate_count++] = value;
}

static void gather(cpu_sampler *s, const float *logits, float lowest)
{
    s->candidate_count = 0;
    for (uint32_t b = 0; b < s->block_count; b++) {
        if (s->peaks[b] < lowest)
            continue;
        for (uint32_t id = block_start(s, b), end = block_start(s, b + 1); id < end; id++)
            if (logits[id] >= lowest)
                add_candidate(s, id, logits[id]);
    }
}

/* Greater for a likelier candidate, and among equals for the lower id. */
static uint64_t order_key(const cpu_sampler *s, uint32_t index)
{
    float value = s->values[index] + 0.0f; /* Turns -0 into 0. */
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits ^= -(bits >> 31) | 1u << 31;
    return (uint64_t)bits << 32 | ~s->ids[index];
}

/* Taking candidates likeliest first, returns the one at which their weights reach the target, or
 * the last. Without weights each counts 1. */
static uint32_t find_cut(cpu_sampler *s, const float *weights, double target)
{
    uint32_t count = s->candidate_count;
    for (uint32_t i = 0; i < count; i++)
        s->undecided[i] = i;

    for (int shift = 64 - DIGIT_BITS; count > 1; shift = MAX(shift - DIGIT_BITS, 0)) {
        uint32_t low = DIGIT_COUNT, high = 0;
        for (uint32_t i = 0; i < count; i++) {
            uint32_t digit = (order_key(s, s->undecided[i]) >> shift) % DIGIT_COUNT;
            s->histogram[digit] += weights ? weights[s->undecided[i]] : 1;
            low = MIN(low, digit);
            high = MAX(high, digit);
        }
        uint32_t boundary = high;
        while (boundary > low && s->histogram[boundary] < target)
            target -= s->histogram[boundary--];
        memset(s->histogram + low, 0, (high - low + 1) * sizeof *s->histogram);

        uint32_t kept = 0;
        for (uint32_t i = 0; i < count; i++) {
            s->undecided[kept] = s->undecided[i];
            kept += (order_key(s, s->undecided[i]) >> shift) % DIGIT_COUNT == boundary;
        }
        count = kept;
    }
    return s->undecided[0];
}

static void drop_after(cpu_sampler *s, uint32_t cut)
{
    uint64_t last_key = order_key(s, cut);
    uint32_t count = s->candidate_count;
    s->candidate_count = 0;
    for (uint32_t i = 0; i < count; i++)
        if (order_key(s, i) >= last_key)
            add_candidate(s, s->ids[i], s->values[i]);
}

/* At least k tokens reach the k-th highest peak. */
static float kth_peak(cpu_sampler *s, uint32_t k)
{
    s->candidate_count = 0;
    for (uint32_t b = 0; b < s->block_count; b++)
        add_candidate(s, b, s->peaks[b]);
    return s->values[find_cut(s, NULL, k)];
}

/* The draw */

/* Lays the weights end to end and returns the one under *point, a fraction of the whole, which
 * becomes a fraction of that weight. Never returns a weight of 0. */
static uint32_t pick(const float *weights, uint32_t count, double *point)
{
    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += weights[i];
    while (weights[count - 1] == 0)
        count--;

    double rest = *point * total;
    uint32_t at = 0;
    while (at < count - 1 && rest >= weights[at])
        rest -= weights[at++];
    *point = rest / weights[at];
    return at;
}

static uint32_t draw_from_all(cpu_sampler *s, const float *logits, float max, float scale,
                              double point)
{
    for (uint32_t b = 0; b < s->block_count; b++) {
        uint32_t start = block_start(s, b);
        s->block_weights[b] =
            s->kernels.exp_sum(logits + start, block_size(s, b), max, scale, s->weights + start);
    }
    uint32_t block = pick(s->block_weights, s->block_count, &point);
    uint32_t start = block_start(s, block);
    return start + pick(s->weights + start, block_size(s, block), &point);
}

static float weigh_candidates(cpu_sampler *s, float max, float scale)
{
    return s->kernels.exp_sum(s->values, s->candidate_count, max, scale, s->weights);
}

static uint32_t draw(cpu_sampler *s, const compute_sample *sample, const float *logits, float max)
{
    const token_sampling *p = sample->sampling;
    float scale = 1 / p->temperature;
    double point = sampling_point(p->seed, p->choice, sample->position);
    bool has_top_k = p->top_k > 0 && p->top_k < s->vocab_size;
    bool is_narrowed = has_top_k || p->min_p > 0;
    if (!is_narrowed && p->top_p >= 1)
        return draw_from_all(s, logits, max, scale, point);

    float lowest = -FLT_MAX, total = 0;
    if (p->min_p > 0)
        lowest = MAX(lowest, sampling_logit_at(p->min_p, max, p->temperature));
    if (has_top_k && p->top_k <= s->block_count)
        lowest = fmaxf(lowest, kth_peak(s, p->top_k));
    if (!is_narrowed) {
        total = s->kernels.exp_sum(logits, s->vocab_size, max, scale, s->weights);
        double negligible = sampling_negligible(p->top_p, total, s->vocab_size);
        lowest = MAX(lowest, sampling_logit_at(negligible, max, p->temperature));
    }
    gather(s, logits, lowest);

    if (has_top_k && p->top_k < s->candidate_count)
        drop_after(s, find_cut(s, NULL, p->top_k));
    if (p->top_p < 1) {
        float gathered = weigh_candidates(s, max, scale);
        drop_after(s, find_cut(s, s->weights, (double)p->top_p * (is_narrowed ? gathered : total)));
    }
    weigh_candidates(s, max, scale);
    return s->ids[pick(s->weights, s->candidate_count, &point)];
}

/* Takes and leaves `peaks` as those of the logits, which change only if nothing is reported. */
static uint32_t choose(cpu_sampler *s, const compute_sample *sample, float *logits, float max)
{
    const token_sampling *p = sample->sampling;
    bool has_penalties = sampling_penalizes(penalties_of(p));
    float *row = logits;
    if (sample->filter || sample->banned_count || p->bias_count || has_penalties) {
        if (sample->top_count != TOKEN_NO_LOGPROBS)
            row = memcpy(s->adjusted, logits, s->vocab_size * sizeof *logits);
        apply_bans(s, sample, row);
        apply_biases(p, row);
        if (has_penalties)
            apply_penalties(s, sample, row);
        max = find_peaks(s, row);
    }
    if (max == -INFINITY)
        return TOKEN_INVALID;
    uint32_t token = p->temperature < SAMPLING_GREEDY_BELOW ? find_first(s, row, max)
                                                            : draw(s, sample, row, max);
    if (row != logits)
        find_peaks(s, logits);
    return token;
}

void cpu_sampler_run(cpu_sampler *s, const compute_sample *sample, float *logits,
                     token_result *result)
{
    *result = (token_result){.token = TOKEN_INVALID};
    if (sample->mask)
        apply_mask(s, sample->mask, logits);

    float max = find_peaks(s, logits);
    if (!isfinite(max))
        return;
    uint32_t token =
        sample->sampling ? choose(s, sample, logits, max) : sample->history[sample->position];
    if (token == TOKEN_INVALID || logits[token] == -INFINITY)
        return;
    result->token = token;
    if (sample->top_count != TOKEN_NO_LOGPROBS)
        report(s, logits, max, sample->top_count, result);
}

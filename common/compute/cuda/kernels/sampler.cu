/* Two kernels. `survey` spreads the one pass that must read every logit over the card: it masks and
 * adjusts them, and notes each tile's peak and mass. `decide` gives each row one block, which looks
 * only into the tiles that matter. */
#include "compute/cuda/kernels/kernel.cuh"
#include "compute/cuda/kernels/select.cuh"
#include "compute/sampling.h"

extern "C" {
#include "compute/cuda/kernels/sampler.h"
}

namespace
{

/* Each block of the survey reads the whole history, so they are large. */
constexpr uint32_t SURVEY_WARPS = 16, SLICE_TOKENS = SURVEY_WARPS * TILE_TOKENS;
constexpr uint32_t DECIDE_THREADS = 1024;

/* A tile's mass is the sum of its tokens' weights, its peak counting 1. */
struct tile_notes {
    float *peaks, *masses;
};

/* One row, and its part of the scratch. */
struct workspace {
    float *logits, *adjusted;
    tile_notes raw;    /* Of `logits`, at temperature 1, if log-probabilities are wanted. */
    tile_notes chosen; /* Of what the token is chosen from, at the sample's temperature. */
};

struct job {
    cuda_step step;
    uint32_t first, vocab_size;
    float *logits, *scratch;

    __host__ __device__ size_t scratch_floats() const
    {
        return roundup(vocab_size + 4 * howmany(vocab_size, TILE_TOKENS), WARP);
    }

    __device__ cuda_masks masks(uint32_t index) const
    {
        return step.masks ? step.masks[first + index] : cuda_masks{CUDA_NO_MASK, CUDA_NO_MASK};
    }

    __device__ workspace row(uint32_t index) const
    {
        size_t n = howmany(vocab_size, TILE_TOKENS);
        float *adjusted = scratch + index * scratch_floats(), *notes = adjusted + vocab_size;
        return {logits + (size_t)index * vocab_size,
                adjusted,
                {notes, notes + n},
                {notes + 2 * n, notes + 3 * n}};
    }
};

/* What a sample asks for */

__device__ bool is_scored(const cuda_sample &s)
{
    return s.scored != TOKEN_INVALID;
}

__device__ bool is_drawn(const cuda_sample &s)
{
    return !is_scored(s) && s.temperature >= SAMPLING_GREEDY_BELOW;
}

__device__ sampling_penalties penalties_of(const cuda_sample &s)
{
    return {s.repetition_penalty, s.frequency_penalty, s.presence_penalty};
}

__device__ bool is_penalized(const cuda_sample &s)
{
    return !is_scored(s) && sampling_penalizes(penalties_of(s));
}

__device__ bool is_adjusted(const cuda_sample &s, cuda_masks masks)
{
    bool has_bans = s.banned_count || masks.filter != CUDA_NO_MASK;
    return is_penalized(s) || (!is_scored(s) && (s.bias_count || has_bans));
}

/* The survey */

/* An entry of `seen` is IN_PROMPT or not, plus IN_OUTPUT for each time in the output. */
constexpr uint32_t IN_PROMPT = 1, IN_OUTPUT = 2;

__device__ void count_token(const cuda_sample &s, uint32_t token, bool is_output, uint32_t *seen)
{
    uint32_t at = token - blockIdx.x * SLICE_TOKENS;
    if (at >= SLICE_TOKENS)
        return;
    if (is_output)
        atomicAdd(&seen[at], IN_OUTPUT);
    else if (s.repetition_penalty != 1)
        atomicOr(&seen[at], IN_PROMPT);
}

__device__ void count_history(const cuda_sample &s, const uint32_t *history, uint32_t *seen)
{
    for (uint32_t i = threadIdx.x; i < blockDim.x * LANE_TOKENS; i += blockDim.x)
        seen[i] = 0;
    __syncthreads();

    /* Loads go out together, or each would wait for the atomic before it. */
    uint32_t count = s.prompt_count + s.output_count;
    for (uint32_t first = threadIdx.x; first < count; first += blockDim.x * LANE_TOKENS) {
        uint32_t tokens[LANE_TOKENS];
#pragma unroll
        for (uint32_t i = 0, at = first; i < LANE_TOKENS; i++, at += blockDim.x)
            tokens[i] = at < count ? history[at] : TOKEN_INVALID;
#pragma unroll
        for (uint32_t i = 0, at = first; i < LANE_TOKENS; i++, at += blockDim.x)
            count_token(s, tokens[i], at >= s.prompt_count, seen);
    }
}

__device__ bool allows(const uint32_t *mask, uint32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

__device__ void apply_mask(tile &t, const uint32_t *mask, uint32_t vocab_size, float *logits)
{
#pragma unroll
    for (int i = 0; i < LANE_TOKENS; i++)
        if (t.token(i) < vocab_size && !allows(mask, t.token(i)))
            logits[t.token(i)] = t.logits[i] = -INFINITY;
}

/* This and what follows leave alone a logit that is not finite: it must still spoil the row. */
__device__ void apply_filter(tile &t, const uint32_t *filter)
{
#pragma unroll
    for (int i = 0; i < LANE_TOKENS; i++)
        if (isfinite(t.logits[i]) && !allows(filter, t.token(i)))
            t.logits[i] = -INFINITY;
}

__device__ void apply_bans(tile &t, const uint32_t *banned, uint32_t count)
{
    for (const uint32_t *token = banned; token < banned + count; token++) {
#pragma unroll
        for (int i = 0; i < LANE_TOKENS; i++)
            t.logits[i] = t.token(i) == *token && isfinite(t.logits[i]) ? -INFINITY : t.logits[i];
    }
}

/* In the list's order, which decides the rounding where a token comes twice. */
__device__ void apply_biases(tile &t, const token_value *biases, uint32_t count)
{
    for (uint32_t first = 0; first < count; first += WARP) {
        uint32_t own = first + threadIdx.x % WARP;
        bool is_here = own < count && biases[own].token / TILE_TOKENS == t.index;
        for (uint32_t due = __ballot_sync(ALL_LANES, is_here); due; due &= due - 1) {
            token_value bias = biases[first + __ffs(due) - 1];
#pragma unroll
            for (int i = 0; i < LANE_TOKENS; i++) {
                bool applies = t.token(i) == bias.token && isfinite(t.logits[i]);
                t.logits[i] = applies ? sampling_limited(t.logits[i] + bias.value) : t.logits[i];
            }
        }
    }
}

__device__ void apply_penalties(tile &t, sampling_penalties penalties, const uint32_t *seen)
{
#pragma unroll
    for (int i = 0; i < LANE_TOKENS; i++) {
        uint32_t entry = seen[t.token(i) % SLICE_TOKENS];
        if (entry && isfinite(t.logits[i]))
            t.logits[i] = sampling_penalized(penalties, t.logits[i], entry / IN_OUTPUT);
    }
}

/* NaN makes the peak +inf, which spoils the row just the same. */
__device__ float peak_of(const tile &t)
{
    float peak = -INFINITY;
#pragma unroll
    for (float logit : t.logits)
        peak = fmaxf(peak, isnan(logit) ? INFINITY : logit);
    return lanes_max(peak);
}

__device__ float mass_of(const tile &t, float peak, float rate, token_value cut)
{
    float mass = 0;
#pragma unroll
    for (int i = 0; i < LANE_TOKENS; i++)
        mass += is_kept(t.token(i), t.logits[i], cut) ? exp2f((t.logits[i] - peak) * rate) : 0;
    return lanes_sum(mass);
}

/* A rate of 0 leaves the mass out. */
__device__ void take_notes(const tile &t, float rate, tile_notes notes)
{
    float peak = peak_of(t);
    float mass = rate ? mass_of(t, peak, rate, cut_at(-INFINITY)) : 0;
    if (threadIdx.x % WARP == 0) {
        notes.peaks[t.index] = peak;
        notes.masses[t.index] = mass;
    }
}

__global__ void __launch_bounds__(SLICE_TOKENS / LANE_TOKENS, 2) survey(job j)
{
    __shared__ uint32_t seen[SLICE_TOKENS];
    let_next_start();
    const cuda_sample s = j.step.samples[j.first + blockIdx.y];
    if (is_penalized(s))
        count_history(s, j.step.words + s.history, seen);
    await_inputs();

    workspace w = j.row(blockIdx.y);
    tile t = load_tile(w.logits, j.vocab_size, blockIdx.x * SURVEY_WARPS + threadIdx.x / WARP);
    if (is_penalized(s)) {
        if (threadIdx.x == 0)
            count_token(s, j.step.rows[s.row].token, s.row_is_output, seen);
        __syncthreads();
    }
    if (t.index * TILE_TOKENS >= j.vocab_size)
        return;

    const cuda_masks masks = j.masks(blockIdx.y);
    if (masks.mask != CUDA_NO_MASK)
        apply_mask(t, j.step.words + masks.mask, j.vocab_size, w.logits);
    if (s.top_count != TOKEN_NO_LOGPROBS)
        take_notes(t, LOG2_E, w.raw);
    if (is_adjusted(s, masks)) {
        if (masks.filter != CUDA_NO_MASK)
            apply_filter(t, j.step.words + masks.filter);
        apply_bans(t, j.step.words + s.banned, s.banned_count);
        apply_biases(t, (const token_value *)(j.step.words + s.biases), s.bias_count);
        if (is_penalized(s))
            apply_penalties(t, penalties_of(s), seen);
#pragma unroll
        for (int i = 0; i < LANE_TOKENS; i++)
            if (t.token(i) < j.vocab_size)
                w.adjusted[t.token(i)] = t.logits[i];
    }
    take_notes(t, is_drawn(s) ? LOG2_E / s.temperature : 0, w.chosen);
}

/* Weighing. As a length, a weight of 1 is 2^40, which leaves room for any vocabulary. */

constexpr float UNIT_LENGTH = 0x1p40f;

__device__ tiled_row open_row(const float *logits, uint32_t count, const float *peaks, float rate)
{
    tiled_row row = {logits, count, true, peaks, -INFINITY, rate};
    for (uint32_t i = threadIdx.x; i < row.tile_count(); i += blockDim.x)
        row.max = fmaxf(row.max, peaks[i]);
    row.max = block_max(row.max);
    return row;
}

/* Makes the masses those of the tokens that the cut keeps, in the tiles that reach it. */
__device__ void weigh_again(const tiled_row &row, token_value cut, float *masses)
{
    for_tiles(row, cut.value, [&](const tile &t) {
        float mass = mass_of(t, row.peaks[t.index], row.rate, cut);
        if (threadIdx.x % WARP == 0)
            masses[t.index] = mass;
    });
    __syncthreads();
}

__device__ uint64_t tile_length(const tiled_row &row, token_value cut, const float *masses,
                                uint32_t index)
{
    float peak = row.peaks[index];
    return peak >= cut.value ? masses[index] * row.weight(peak, row.max) * UNIT_LENGTH : 0;
}

__device__ double total_weight(const tiled_row &row, token_value cut, const float *masses)
{
    uint64_t own = 0;
    for (uint32_t i = threadIdx.x; i < row.tile_count(); i += blockDim.x)
        own += tile_length(row, cut, masses, i);
    return (double)block_sum(own).total / UNIT_LENGTH;
}

/* Choosing */

__device__ uint32_t find_first_max(const tiled_row &row)
{
    float first = -INFINITY; /* Negated, and exact as a float. */
    for_kept(row, cut_at(row.max),
             [&](uint32_t token, float) { first = fmaxf(first, -(float)token); });
    return -block_max(first);
}

__device__ token_value keep_top_p(const tiled_row &row, const cuda_sample &s, token_value cut,
                                  const float *masses)
{
    double total = total_weight(row, cut, masses);
    float lowest =
        sampling_logit_at(sampling_negligible(s.top_p, total, row.count), row.max, s.temperature);
    /* A power of two, so that equal weights reach their share exactly. */
    float unit = ldexpf(1, 30 - ilogbf((float)total));
    return tighten(row, lowest > cut.value ? cut_at(lowest) : cut, unit,
                   (uint32_t)fmax(ceil(s.top_p * total * unit), 1.0));
}

/* The length that lies under `point`, a fraction of their total. */
template <typename F> __device__ spot pick(uint32_t count, F length_of, double point)
{
    return find_spot(count, length_of, [&](uint64_t total) {
        return MIN((uint64_t)(point * (double)total), total - 1);
    });
}

__device__ uint32_t draw(const tiled_row &row, const cuda_sample &s, float *masses)
{
    bool has_top_k = s.top_k > 0 && s.top_k < row.count;
    float lowest = s.min_p > 0 ? sampling_logit_at(s.min_p, row.max, s.temperature) : -INFINITY;
    token_value cut = has_top_k ? keep_likeliest(row, lowest, s.top_k) : cut_at(lowest);
    if (has_top_k || s.min_p > 0)
        weigh_again(row, cut, masses);
    if (s.top_p < 1) {
        cut = keep_top_p(row, s, cut, masses);
        weigh_again(row, cut, masses);
    }

    spot among_tiles = pick(
        row.tile_count(), [&](uint32_t i) { return tile_length(row, cut, masses, i); },
        sampling_point(s.seed, s.choice, s.position));
    uint32_t first = among_tiles.index * TILE_TOKENS;
    float peak = row.peaks[among_tiles.index];
    auto token_length = [&](uint32_t i) -> uint64_t {
        float logit = row.logits[first + i];
        return is_kept(first + i, logit, cut) ? row.weight(logit, peak) * UNIT_LENGTH : 0;
    };
    double point = (double)among_tiles.offset / (double)among_tiles.length;
    return first + pick(MIN(row.count - first, TILE_TOKENS), token_length, point).index;
}

/* Log-probabilities */

__device__ void report_top(const tiled_row &row, uint32_t wanted, double log_total,
                           token_result *result)
{
    __shared__ token_value top[TOKEN_MAX_TOP];
    __shared__ uint32_t count;
    if (threadIdx.x == 0)
        count = 0;
    for_kept(row, keep_likeliest(row, -INFINITY, wanted), [&](uint32_t token, float logit) {
        top[atomicAdd(&count, 1)] = {token, logit};
    });
    __syncthreads();
    if (threadIdx.x >= count)
        return;

    token_value own = top[threadIdx.x];
    uint32_t rank = 0;
    for (uint32_t i = 0; i < count; i++)
        rank += is_kept(top[i].token, top[i].value, own);
    result->top[rank - 1] = {own.token, sampling_logprob(own.value, row.max, log_total)};
    if (rank == count)
        result->top_count = count;
}

__device__ void report(const tiled_row &row, const float *masses, uint32_t token,
                       uint32_t top_count, token_result *result)
{
    double log_total = log(total_weight(row, cut_at(-INFINITY), masses));
    token_value own = {token, row.logits[token]};
    uint32_t as_likely = 0;
    for_kept(row, own, [&](uint32_t, float) { as_likely++; });
    uint32_t rank = block_sum(as_likely).total;
    if (threadIdx.x == 0) {
        result->logprob = sampling_logprob(own.value, row.max, log_total);
        result->rank = rank;
    }
    if (top_count)
        report_top(row, top_count, log_total, result);
}

__global__ void __launch_bounds__(DECIDE_THREADS, 1) decide(job j)
{
    __shared__ cuda_sample s;
    let_next_start();
    if (threadIdx.x == 0)
        s = j.step.samples[j.first + blockIdx.x];
    __syncthreads();
    await_inputs();

    workspace w = j.row(blockIdx.x);
    token_result *result = &j.step.results[j.first + blockIdx.x];
    if (threadIdx.x == 0)
        *result = {TOKEN_INVALID, 0, 0, 0, {}};
    const float *logits = is_adjusted(s, j.masks(blockIdx.x)) ? w.adjusted : w.logits;
    tiled_row row = open_row(logits, j.vocab_size, w.chosen.peaks,
                             is_drawn(s) ? LOG2_E / s.temperature : LOG2_E);
    if (!isfinite(row.max) || (is_scored(s) && w.logits[s.scored] == -INFINITY))
        return;

    uint32_t token = s.scored;
    if (!is_scored(s))
        token = is_drawn(s) ? draw(row, s, w.chosen.masses) : find_first_max(row);
    if (threadIdx.x == 0)
        result->token = token;
    if (s.top_count != TOKEN_NO_LOGPROBS)
        report(open_row(w.logits, j.vocab_size, w.raw.peaks, LOG2_E), w.raw.masses, token,
               s.top_count, result);
}

} // namespace

/* Rows go one to an SM at a time, which bounds the scratch. */
size_t cuda_sampler_scratch_bytes(const cuda_card *card, uint32_t vocab_size)
{
    return card->sm_count * job{{}, 0, vocab_size, NULL, NULL}.scratch_floats() * sizeof(float);
}

void cuda_sampler_launch(const cuda_card *card, const cuda_step *step, float *logits,
                         uint32_t vocab_size, uint32_t first, uint32_t count, void *scratch)
{
    uint32_t tile_count = howmany(vocab_size, TILE_TOKENS);
    for (uint32_t done = 0; done < count; done += card->sm_count) {
        uint32_t row_count = MIN(count - done, card->sm_count);
        job j = {*step, first + done, vocab_size, logits + (size_t)done * vocab_size,
                 (float *)scratch};
        launch(card, survey, dim3(howmany(tile_count, SURVEY_WARPS), row_count),
               MIN(tile_count, SURVEY_WARPS) * WARP, 0, j);
        launch(card, decide, row_count, MIN(tile_count * WARP, DECIDE_THREADS), 0, j);
    }
}

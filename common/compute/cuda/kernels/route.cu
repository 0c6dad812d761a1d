/* A warp chooses for a row, and appends its pairs to their experts' lists. The block that ends last
 * cuts the lists into tiles, so that choosing and sorting take one launch. */
#include "compute/cuda/kernels/kernel.cuh"
#include "compute/cuda/kernels/pieces.cuh"

extern "C" {
#include "compute/cuda/kernels/route.h"
}

namespace
{

constexpr uint32_t WARPS = 8, THREADS = WARPS * WARP;

/* Ranks are compared as integers. These two lie below that of every number. */
enum : uint32_t { TAKEN, LEFT_OUT };

__device__ uint32_t key_of(float rank)
{
    const uint32_t bits = rank == 0 ? 0 : __float_as_uint(fmaxf(rank, -INFINITY)); /* Never NaN. */
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

__device__ float rank_of(uint32_t key)
{
    return __uint_as_float(key >> 31 ? key ^ 1U << 31 : ~key);
}

__device__ bool is_real(const cuda_routes &routes, uint32_t row)
{
    return row < (routes.real_row_count ? *routes.real_row_count : routes.row_count);
}

__device__ uint32_t lanes_top(uint32_t value)
{
#if __CUDA_ARCH__ != 750 /* For which it is not even declared. */
    if (arch() >= 80)
        return __reduce_max_sync(ALL_LANES, value);
#endif
    for (int step = WARP / 2; step > 0; step /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

/* A warp's row. Lane i looks after experts i, i + 32 and so on. */
struct chooser {
    const compute_routing &rule;
    float *scores;
    uint32_t *keys;
    const uint32_t lane = threadIdx.x % WARP;

    __device__ void score(const float *logits, const float *bias) const
    {
        float top = -INFINITY, total = 0;
        for (uint32_t i = lane; i < rule.expert_count; i += WARP)
            top = fmaxf(top, scores[i] = logits[i]);
        if (!rule.sigmoid) {
            top = lanes_max(top);
            for (uint32_t i = lane; i < rule.expert_count; i += WARP)
                total += scores[i] = expf(scores[i] - top);
            total = lanes_sum(total);
        }
        for (uint32_t i = lane; i < rule.expert_count; i += WARP) {
            scores[i] = rule.sigmoid ? 1 / (1 + expf(-scores[i])) : scores[i] / total;
            keys[i] = key_of(scores[i] + (bias ? bias[i] : 0));
        }
    }

    /* Here lane i has group i. */
    __device__ void keep_best_groups() const
    {
        const uint32_t size = rule.expert_count / rule.group_count;
        uint32_t best = key_of(-INFINITY), second = best;
        __syncwarp();
        for (uint32_t i = 0; lane < rule.group_count && i < size; i++) {
            const uint32_t key = keys[lane * size + i];
            second = max(second, min(best, key));
            best = max(best, key);
        }
        const uint32_t own =
            rule.group_best_count > 1 ? key_of(rank_of(best) + rank_of(second)) : best;
        uint32_t place = 0;
        for (uint32_t group = 0; group < rule.group_count; group++) {
            const uint32_t other = __shfl_sync(ALL_LANES, own, (int)group);
            place += other > own || (other == own && group < lane);
        }
        const uint32_t kept = __ballot_sync(ALL_LANES, place < rule.kept_group_count);
        __syncwarp();
        for (uint32_t i = lane; i < rule.expert_count; i += WARP)
            // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no group is empty.
            if (!(kept >> i / size & 1))
                keys[i] = LEFT_OUT;
    }

    __device__ uint32_t take_best() const
    {
        uint32_t best = TAKEN, at = 0;
        for (uint32_t i = lane; i < rule.expert_count; i += WARP)
            if (keys[i] > best) {
                best = keys[i];
                at = i;
            }
        const uint32_t expert = ~lanes_top(best == lanes_top(best) ? ~at : 0);
        if (expert % WARP == lane)
            keys[expert] = TAKEN;
        return expert;
    }

    /* Lane k ends up with the k-th expert. */
    __device__ void choose(const cuda_routes &routes, uint32_t row) const
    {
        uint32_t expert = 0;
        for (uint32_t k = 0; k < rule.chosen_count; k++) {
            const uint32_t next = take_best();
            expert = k == lane ? next : expert;
        }
        __syncwarp();
        const float score = lane < rule.chosen_count ? scores[expert] : 0;
        const float share = rule.normalize ? score / (lanes_sum(score) + 1e-20f) : score;
        if (lane < rule.chosen_count) {
            const uint32_t pair = row * rule.chosen_count + lane;
            const uint32_t own = expert - routes.first_expert;
            routes.shares[pair] = own < routes.expert_count ? share * rule.scale : 0;
            if (own < routes.expert_count)
                routes.pairs[own * routes.row_count + atomicAdd(&routes.counters[own], 1)] = pair;
        }
    }
};

/* The sum over the block's threads before this one. */
__device__ uint32_t sum_before(uint32_t value)
{
    __shared__ uint32_t totals[WARPS];
    const uint32_t lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    uint32_t sum = value;
    for (uint32_t step = 1; step < WARP; step *= 2) {
        const uint32_t more = __shfl_up_sync(ALL_LANES, sum, step);
        sum += lane >= step ? more : 0;
    }
    if (lane == WARP - 1)
        totals[warp] = sum;
    __syncthreads();
    for (uint32_t i = 0; i < warp; i++)
        sum += totals[i];
    return sum - value;
}

__device__ void cut_tiles(const cuda_routes &routes)
{
    constexpr uint32_t EACH = COMPUTE_MAX_EXPERTS / THREADS;
    uint32_t counts[EACH], tile_count = 0;
#pragma unroll
    for (uint32_t i = 0; i < EACH; i++) {
        counts[i] = atomicExch(&routes.counters[threadIdx.x * EACH + i], 0);
        tile_count += howmany(counts[i], routes.tile_rows);
    }
    uint32_t tile = sum_before(tile_count);
#pragma unroll
    for (uint32_t i = 0; i < EACH; i++) {
        const uint32_t expert = threadIdx.x * EACH + i;
#pragma unroll 1
        for (uint32_t done = 0; done < counts[i]; done += routes.tile_rows)
            routes.tiles[tile++] = {expert, expert * routes.row_count + done,
                                    min(counts[i] - done, routes.tile_rows)};
    }
    if (threadIdx.x == THREADS - 1)
        *routes.tile_count = tile;
}

__device__ bool ends_last(uint32_t *ended)
{
    if (gridDim.x > 1)
        __threadfence();
    __syncthreads();
    if (gridDim.x == 1)
        return true;
    const bool last = threadIdx.x == 0 && atomicInc(ended, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
    return __syncthreads_or(last);
}

__global__ void __launch_bounds__(THREADS) route(const compute_routing rule, const float *logits,
                                                 const float *bias, const cuda_routes routes)
{
    __shared__ float scores[WARPS][COMPUTE_MAX_EXPERTS];
    __shared__ uint32_t keys[WARPS][COMPUTE_MAX_EXPERTS];
    let_next_start();
    const uint32_t warp = threadIdx.x / WARP, row = blockIdx.x * WARPS + warp;
    const bool real = is_real(routes, row);
    await_inputs();
    if (real) {
        const chooser own = {rule, scores[warp], keys[warp]};
        own.score(logits + (size_t)row * rule.expert_count, bias);
        if (rule.kept_group_count < rule.group_count)
            own.keep_best_groups();
        own.choose(routes, row);
    }
    if (ends_last(&routes.counters[COMPUTE_MAX_EXPERTS]))
        cut_tiles(routes);
}

/* A row of blocks for each row. */
template <int N>
__global__ void __launch_bounds__(THREADS) sum_parts(const cuda_routes routes, const void *parts,
                                                     uint32_t width, float *out, bool accumulate)
{
    let_next_start();
    const bool real = is_real(routes, blockIdx.x);
    await_inputs();
    const size_t row = blockIdx.x, column = (blockIdx.y * THREADS + threadIdx.x) * (size_t)N;
    if (column >= width)
        return;

    piece<float, N> sums = accumulate ? load_wide<N>(out, row * width + column) : piece<float, N>{};
    const size_t first = row * routes.chosen_count;
    /* A pair without a share may have no part. A branch round it would part the loads, so the
     * row's first, which is in L1, is read in its place. */
#pragma unroll 4
    for (size_t pair = first; pair < first + (real ? routes.chosen_count : 0); pair++) {
        const float share = routes.shares[pair];
        const piece<float, N> part =
            load_narrow<bf16, N>(parts, (share == 0 ? first : pair) * width + column);
        for (int i = 0; i < N; i++)
            sums.at[i] += share * (share == 0 ? 0 : part.at[i]);
    }
    store<bf16>({out, COMPUTE_F32}, row * width + column, sums);
}

} // namespace

void cuda_route_launch(const cuda_card *card, const compute_experts *op, const float *logits,
                       const cuda_routes *routes)
{
    launch(card, route, howmany(routes->row_count, WARPS), THREADS, 0, op->routing, logits,
           values_of(op->bias), *routes);
}

void cuda_route_sum_launch(const cuda_card *card, const cuda_routes *routes, const void *parts,
                           uint32_t width, float *out, bool accumulate)
{
    const dim3 grid = {routes->row_count, howmany(width % 4 ? width : width / 4, THREADS)};
    launch(card, width % 4 ? sum_parts<1> : sum_parts<4>, grid, THREADS, 0, *routes, parts, width,
           out, accumulate);
}

/* threads.cuh: how the threads of a block and the lanes of a warp work together. */
#ifndef EMULATED_THREADS_CUH
#define EMULATED_THREADS_CUH

#include "emulated/arithmetic.cuh"

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the names are CUDA's. */

constexpr int warpSize = EMULATED_WARP;

[[noreturn]] inline void __trap()
{
    emulated_abort("the kernel trapped");
}

inline void __syncthreads(int line = __builtin_LINE())
{
    emulated_sync_block(false, line);
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE())
{
    return emulated_sync_block(vote, line) > 0;
}

inline void __syncwarp(unsigned mask = ~0u)
{
    emulated_sync_warp(mask);
}

/* Shuffles, within groups of `width` lanes */

inline unsigned emulated_lane()
{
    return emulated_thread() % warpSize;
}

template <typename T> T emulated_from_lane(unsigned mask, T value, unsigned source)
{
    static_assert(sizeof value <= 8);
    return emulated_bits<T>(emulated_shuffle(mask, emulated_bits<uint64_t>(value), source));
}

template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize)
{
    return emulated_from_lane(mask, value, (emulated_lane() & -width) | (source & (width - 1)));
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize)
{
    unsigned lane = emulated_lane(), source = lane ^ (bits & (warpSize - 1));
    return emulated_from_lane(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize)
{
    unsigned lane = emulated_lane();
    return emulated_from_lane(mask, value, lane % width >= by ? lane - by : lane);
}

/* Votes and reductions */

inline unsigned emulated_lanes_with(unsigned mask, uint64_t own, uint64_t wanted)
{
    uint64_t values[warpSize];
    unsigned present = emulated_gather(mask, own, values), lanes = 0;
    for (int lane = 0; lane < warpSize; lane++)
        lanes |= (unsigned)(values[lane] == wanted) << lane;
    return lanes & present;
}

inline unsigned __ballot_sync(unsigned mask, int vote)
{
    return emulated_lanes_with(mask, vote != 0, true);
}

inline int __any_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, vote) != 0;
}

inline int __all_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, !vote) == 0;
}

#define EMULATED_REDUCTION(name, combined)                                                         \
    template <typename T> T name(unsigned mask, T a)                                               \
    {                                                                                              \
        emulated_require(80, #name);                                                               \
        uint64_t values[warpSize];                                                                 \
        unsigned others = emulated_gather(mask, a, values) & ~(1u << emulated_lane());             \
        for (; others; others &= others - 1) {                                                     \
            T b = values[__builtin_ctz(others)];                                                   \
            a = (combined);                                                                        \
        }                                                                                          \
        return a;                                                                                  \
    }

EMULATED_REDUCTION(__reduce_max_sync, max(a, b))

/* NOLINTEND(clang-diagnostic-reserved-*) */

#endif

/* memory.cuh: loads, stores, fences and atomics. With one thread at a time, all are plain. */
#ifndef EMULATED_MEMORY_CUH
#define EMULATED_MEMORY_CUH

#include "emulated/arithmetic.cuh"

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the names are CUDA's. */

template <typename T> T __ldg(const T *from)
{
    return *from;
}

template <typename T> T __ldcg(const T *from)
{
    return *from;
}

inline void __threadfence()
{
}

#define EMULATED_ATOMIC(name, result)                                                              \
    template <typename T> T name(T *at, std::common_type_t<T> value)                               \
    {                                                                                              \
        static_assert(std::is_integral_v<T>, "the order of atomics must not change a result");     \
        T old = *at;                                                                               \
        *at = (result);                                                                            \
        return old;                                                                                \
    }

EMULATED_ATOMIC(atomicAdd, (uint64_t)old + value)
EMULATED_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATED_ATOMIC(atomicExch, value)
EMULATED_ATOMIC(atomicOr, old | value)

/* NOLINTEND(clang-diagnostic-reserved-*) */

#endif

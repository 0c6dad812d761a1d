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

template <typename T> T __ldcs(const T *from)
{
    return *from;
}

template <typename T> void __stcg(T *to, std::common_type_t<T> value)
{
    *to = value;
}

template <typename T> void __stcs(T *to, std::common_type_t<T> value)
{
    *to = value;
}

inline void __threadfence()
{
}

inline void __threadfence_block()
{
}

inline void __threadfence_system()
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
EMULATED_ATOMIC(atomicSub, (uint64_t)old - value)
EMULATED_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATED_ATOMIC(atomicExch, value)
EMULATED_ATOMIC(atomicMin, min(old, value))
EMULATED_ATOMIC(atomicMax, max(old, value))
EMULATED_ATOMIC(atomicAnd, (old & value))
EMULATED_ATOMIC(atomicOr, old | value)
EMULATED_ATOMIC(atomicXor, old ^ value)

template <typename T>
T atomicCAS(T *at, std::common_type_t<T> expected, std::common_type_t<T> value)
{
    return atomicExch(at, *at == expected ? value : *at);
}

/* NOLINTEND(clang-diagnostic-reserved-*) */

#endif

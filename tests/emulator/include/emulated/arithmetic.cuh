/* arithmetic.cuh: CUDA's functions of numbers and bits. */
#ifndef EMULATED_ARITHMETIC_CUH
#define EMULATED_ARITHMETIC_CUH

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the names are CUDA's. */

template <typename To, typename From> To emulated_bits(From from)
{
    To to{};
    memcpy((void *)&to, &from, sizeof from < sizeof to ? sizeof from : sizeof to);
    return to;
}

template <typename A, typename B> auto min(A a, B b)
{
    using T = decltype(a + b);
    if constexpr (std::is_floating_point_v<T>)
        return fmin((T)a, (T)b);
    else
        return (T)a < (T)b ? (T)a : (T)b;
}

template <typename A, typename B> auto max(A a, B b)
{
    using T = decltype(a + b);
    if constexpr (std::is_floating_point_v<T>)
        return fmax((T)a, (T)b);
    else
        return (T)a > (T)b ? (T)a : (T)b;
}

/* Bits */

inline float __uint_as_float(unsigned bits)
{
    return emulated_bits<float>(bits);
}

inline unsigned __float_as_uint(float value)
{
    return emulated_bits<unsigned>(value);
}

inline int __ffs(int bits)
{
    return __builtin_ffs(bits);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b)
{
    return (unsigned __int128)a * b >> 64;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

/* Floats. What a card approximates is exact here. glibc declares the first names for itself. */

#define __expf expf
#define __log2f log2f

inline float rsqrtf(float x)
{
    return 1 / sqrtf(x);
}

inline float __fdividef(float a, float b)
{
    return fabsf(b) > 0x1p126f ? a * 0 : a / b;
}

inline void sincospif(float x, float *sine, float *cosine)
{
    *sine = sin(M_PI * x);
    *cosine = cos(M_PI * x);
}

/* NOLINTEND(clang-diagnostic-reserved-*) */

#endif

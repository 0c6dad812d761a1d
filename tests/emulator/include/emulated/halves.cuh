/* halves.cuh: the two 16-bit floats, and their conversions. */
#ifndef EMULATED_HALVES_CUH
#define EMULATED_HALVES_CUH

#include <cuda_runtime.h>

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the names are CUDA's. */

struct __half {
    uint16_t bits;
};

struct alignas(4) __half2 {
    __half x, y;
};

struct __nv_bfloat16 {
    uint16_t bits;
};

struct alignas(4) __nv_bfloat162 {
    __nv_bfloat16 x, y;
};

inline __half __float2half_rn(float value)
{
    return {emulated_narrow(EMULATED_F16, value)};
}

inline float __half2float(__half value)
{
    return emulated_widen(EMULATED_F16, value.bits);
}

inline __half2 __floats2half2_rn(float x, float y)
{
    return {__float2half_rn(x), __float2half_rn(y)};
}

inline float2 __half22float2(__half2 pair)
{
    return {__half2float(pair.x), __half2float(pair.y)};
}

inline __nv_bfloat16 __float2bfloat16_rn(float value)
{
    return {emulated_narrow(EMULATED_BF16, value)};
}

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y)
{
    return {__float2bfloat16_rn(x), __float2bfloat16_rn(y)};
}

/* NOLINTEND(clang-diagnostic-reserved-*) */

#endif

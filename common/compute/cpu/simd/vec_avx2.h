/* vec_avx2.h: the vector operations in AVX2, FMA and F16C. vec.h has the contract. */
#ifndef COMPUTE_CPU_SIMD_VEC_AVX2_H
#define COMPUTE_CPU_SIMD_VEC_AVX2_H

#include <immintrin.h>
#include <stdint.h>

#define VEC_LANES 8
#define VEC_TILE_ROWS 6
#define VEC_TILE_SUMS 12
#define VEC_HAS_DOT 0

typedef __m256 vec;

static inline vec vec_splat(float x)
{
    return _mm256_set1_ps(x);
}

static inline vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

/* The widest tile needs all 16 registers. With the intrinsic, which has three forms to choose
 * from, GCC moves the sums about and spills them. */
static inline vec vec_fma_bf16(vec a, vec b, vec c)
{
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
}

static inline vec vec_max(vec a, vec b)
{
    return _mm256_max_ps(a, b);
}

static inline vec vec_load_f16(const uint16_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

#endif

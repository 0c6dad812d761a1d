/* vec_avx512.h: the vector operations in AVX-512 with BF16. vec.h has the contract.
 * The includer declares the intrinsics, so that a test can supply emulated ones. */
#ifndef COMPUTE_CPU_SIMD_VEC_AVX512_H
#define COMPUTE_CPU_SIMD_VEC_AVX512_H

#include <stdint.h>

#define VEC_LANES 16
#define VEC_TILE_ROWS 12
#define VEC_TILE_SUMS 24
#define VEC_HAS_DOT 1

typedef __m512 vec;

static inline vec vec_splat(float x)
{
    return _mm512_set1_ps(x);
}

static inline vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

static inline vec vec_fma_bf16(vec a, vec b, vec c)
{
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
}

static inline vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

static inline vec vec_load_f16(const uint16_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

#endif

/* The AVX-512 kernel set, built on SIMDe so that any CPU can check it. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/slli.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>

#include "compute/half.h"
#include "tests/support/cpu_rig.h"

/* SIMDe rounds this one twice. */
static __m512 emulate_fmadd(__m512 a, __m512 b, __m512 c)
{
    for (int i = 0; i < 16; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

/* SIMDe adds the two products together first. The instruction is two FMAs, the odd one first. */
static __m512 emulate_dpbf16(__m512 c, __m512 a, __m512 b)
{
    uint16_t x[32], y[32];
    memcpy(x, &a, sizeof x);
    memcpy(y, &b, sizeof y);
    for (int i = 31; i >= 0; i--)
        c[i / 2] = fmaf(half_bf16_to_float(x[i]), half_bf16_to_float(y[i]), c[i / 2]);
    return c;
}

/* SIMDe lacks this one. */
static __m512 emulate_cvtph(__m256i halves)
{
    __m512 out = {0};
    for (int i = 0; i < 16; i++)
        out[i] = half_read(&halves, COMPUTE_F16, i);
    return out;
}

/* SIMDe's overflows a signed integer, where the instruction wraps round. */
static __m512i emulate_dpwssd(__m512i c, __m512i a, __m512i b)
{
    int16_t x[32], y[32];
    uint32_t sums[16];
    memcpy(x, &a, sizeof x);
    memcpy(y, &b, sizeof y);
    memcpy(sums, &c, sizeof sums);
    for (int i = 0; i < 32; i++)
        sums[i / 2] += (uint32_t)(x[i] * y[i]);
    return _mm512_loadu_si512(sums);
}

/* SIMDe lacks this one. */
static uint32_t emulate_testn(__m512i a, __m512i b)
{
    uint16_t both[32];
    memcpy(both, &(__m512i[]){a & b}, sizeof both);
    uint32_t mask = 0;
    for (int i = 0; i < 32; i++)
        mask |= (uint32_t)!both[i] << i;
    return mask;
}

/* SIMDe's is a function for each of the 256 tables, and slow to compile. */
static __m512i emulate_ternarylogic(__m512i a, __m512i b, __m512i c, int table)
{
    __m512i out = {0};
    for (int i = 0; i < 8; i++)
        if (table >> i & 1)
            out |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return out;
}

// NOLINTBEGIN(clang-diagnostic-reserved-*): these are the intrinsics' own names.
#define _mm512_fmadd_ps emulate_fmadd
#define _mm512_dpbf16_ps emulate_dpbf16
#define _mm512_cvtph_ps emulate_cvtph
#define _mm512_dpwssd_epi32 emulate_dpwssd
#define _mm512_testn_epi16_mask emulate_testn
#define _mm512_ternarylogic_epi32 emulate_ternarylogic
#define __m512bh __m512
// NOLINTEND(clang-diagnostic-reserved-*)

#define VEC_EMULATED
#define VEC_HAS_DOT 1
#include "compute/cpu/simd/vec_avx512.h"

#include "compute/cpu/simd/set.h"

const cpu_kernels rig_avx512_emulated = KERNEL_SET("emulated avx512");

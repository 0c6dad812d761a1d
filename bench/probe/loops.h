/* loops.h: the probes. Include it after the vector header of one instruction set. */
#ifndef BENCH_PROBE_LOOPS_H
#define BENCH_PROBE_LOOPS_H

#include "bench/probe.h"
#include "compute/cpu/simd/vec.h"

/* The compiler can neither foresee nor drop what passes through here. */
static _Thread_local volatile float probe_opaque;

static double probe_multiply(uint32_t rounds)
{
    const vec factor = vec_splat(probe_opaque);
    vec sums[VEC_TILE_SUMS];
    UNROLLED
    for (int i = 0; i < VEC_TILE_SUMS; i++)
        sums[i] = vec_splat(probe_opaque);
    for (uint32_t round = 0; round < rounds; round++) {
        UNROLLED
        for (int i = 0; i < VEC_TILE_SUMS; i++)
            sums[i] = vec_fma_bf16(sums[i], factor, sums[i]);
    }
    UNROLLED
    for (int i = 0; i < VEC_TILE_SUMS; i++)
        probe_opaque = vec_max_lane(sums[i]);
    return 2.0 * (1 + VEC_HAS_DOT) * VEC_LANES * VEC_TILE_SUMS * rounds;
}

static void probe_read(const void *memory)
{
    vec_bits seen = {0};
    for (size_t at = 0; at < PROBE_STREAM_BYTES; at += sizeof(vec)) {
        UNROLLED
        for (size_t stream = 0; stream < PROBE_STREAMS; stream++)
            seen |= (vec_bits)vec_load((const uint8_t *)memory + stream * PROBE_STREAM_BYTES + at);
    }
    probe_opaque = vec_max_lane((vec)(seen & 0x3f800000));
}

#endif

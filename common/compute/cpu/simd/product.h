/* product.h: the one matrix product, which serves linear layers and both halves of attention.
 *
 * It multiplies a tile of rows by blocks (layout.h). Each sum is a single f32 chain over the
 * inputs in the order 1, 0, 3, 2..., which is that of vdpbf16ps. Nothing else touches a sum, so
 * the shape of the tile cannot change it.
 *
 * Packed rows are [tile][step][row][16]. Against bf16 blocks they are rounded to bf16, and are
 * stored as such if the set has a dot instruction. */
#ifndef COMPUTE_CPU_SIMD_PRODUCT_H
#define COMPUTE_CPU_SIMD_PRODUCT_H

#include "compute/cpu/simd/vec.h"

_Static_assert(CPU_MAX_TILE_ROWS % VEC_TILE_ROWS == 0, "scratch is sized for whole tiles");

typedef struct {
    const uint8_t *rows; /* One packed tile, at the first step. */
    const uint8_t *blocks;
    size_t panel_stride, step_stride; /* In bytes, between blocks. */
    uint32_t row_count, panel_count, step_count;
    float *sums;
    size_t sums_stride; /* In floats, between rows. */
    bool resume;        /* Carries on from `sums`, rather than from zero. */

    /* Memory to fetch meanwhile. The address moves on by `pace` bytes for every pair of inputs of
     * every panel, from call to call. It is only a hint, and may run past any object. */
    uintptr_t ahead;
    size_t pace;
} product;

SPECIALISED bool product_uses_dot(compute_type type)
{
    return VEC_HAS_DOT && type == COMPUTE_BF16;
}

SPECIALISED size_t packed_element_bytes(compute_type type)
{
    return product_uses_dot(type) ? sizeof(uint16_t) : sizeof(float);
}

/* Where an input of a row lies among packed rows of step_count steps. */
SPECIALISED size_t packed_offset(compute_type type, size_t step_count, size_t row, size_t input)
{
    size_t step = row / VEC_TILE_ROWS * step_count + input / CPU_BLOCK;
    size_t line = step * VEC_TILE_ROWS + row % VEC_TILE_ROWS;
    return (line * CPU_BLOCK + input % CPU_BLOCK) * packed_element_bytes(type);
}

/* Stores inputs that have had any rounding that they need. */
SPECIALISED void packed_store(compute_type type, uint8_t *packed_row, size_t input, vec v)
{
    uint8_t *to = packed_row + packed_offset(type, 0, 0, input);
    if (product_uses_dot(type))
        vec_store_bf16(to, v);
    else
        vec_store(to, v);
}

/* The bytes of one pair of inputs in a block. */
SPECIALISED size_t product_pair_bytes(compute_type type)
{
    return compute_type_bytes(type) * 2 * CPU_BLOCK;
}

/* Adds one input of a pair to a vector of sums; or both inputs, if there is a dot instruction. */
SPECIALISED vec product_term(compute_type type, const uint8_t *row, const uint8_t *pair,
                             size_t output, size_t odd, vec sums)
{
    float input;
    memcpy(&input, row + odd * sizeof input, sizeof input);
    if (type == COMPUTE_F32)
        return vec_fma(vec_splat(input), vec_load((const float *)pair + odd * CPU_BLOCK + output),
                       sums);
    if (type == COMPUTE_F16)
        return vec_fma(vec_splat(input),
                       vec_load_f16((const uint16_t *)pair + odd * CPU_BLOCK + output), sums);
    vec_bits both = (vec_bits)vec_load((const uint32_t *)pair + output);
#if VEC_HAS_DOT
    return vec_dot(vec_splat(input), (vec)both, sums);
#else
    return vec_fma_exact(vec_splat(input), (vec)(odd ? both & 0xffff0000 : both << 16), sums);
#endif
}

/* Adds a pair of inputs to a whole tile. The shorter side of the tile is the inner loop, because
 * that side's operands stay in the few registers that the sums leave. */
SPECIALISED void product_pair(compute_type type, size_t height, size_t width, const uint8_t *rows,
                              const uint8_t *pair, size_t panel_stride, vec *sums)
{
    UNROLLED
    for (int odd = !product_uses_dot(type); odd >= 0; odd--) {
        UNROLLED
        for (size_t i = 0; i < height * width; i++) {
            size_t r = height < width ? i % height : i / width;
            size_t v = height < width ? i / height : i % width;
            sums[r * width + v] = product_term(
                type, rows + packed_offset(type, 0, r, 0), pair + v / BLOCK_VECS * panel_stride,
                v % BLOCK_VECS * VEC_LANES, (size_t)odd, sums[r * width + v]);
        }
    }
}

/* One register tile: `height` rows by `panels` panels, through all the steps. */
SPECIALISED void product_tile(product *p, compute_type type, size_t height, size_t panels,
                              size_t first_panel)
{
    const size_t width = panels * BLOCK_VECS;
    float *out = p->sums + first_panel * CPU_BLOCK;
    const size_t out_stride = p->sums_stride;
    vec sums[VEC_TILE_SUMS] = {0};
    if (p->resume) {
        UNROLLED
        for (size_t i = 0; i < height * width; i++)
            sums[i] = vec_load(out + i / width * out_stride + i % width * VEC_LANES);
    }

    const uint8_t *rows = p->rows;
    const uint8_t *blocks = p->blocks + first_panel * p->panel_stride;
    uintptr_t ahead = p->ahead;
    for (size_t step = 0; step < p->step_count; step++) {
#pragma GCC unroll 1
        for (size_t pair = 0; pair < CPU_BLOCK / 2; pair++) {
            UNROLLED
            for (size_t i = 0; i < panels; i++, ahead += p->pace)
                __builtin_prefetch((const void *)ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
            product_pair(type, height, width, rows + pair * 2 * packed_element_bytes(type),
                         blocks + pair * product_pair_bytes(type), p->panel_stride, sums);
        }
        rows += packed_offset(type, 0, 0, CPU_BLOCK);
        blocks += p->step_stride;
    }
    p->ahead = ahead;

    UNROLLED
    for (size_t i = 0; i < height * width; i++)
        vec_store(out + i / width * out_stride + i % width * VEC_LANES, sums[i]);
}

/* A low tile takes several panels at once, to have enough chains to hide an FMA's latency. */
SPECIALISED void product_panels(product *p, compute_type type, size_t height)
{
    if (height > VEC_TILE_ROWS)
        __builtin_unreachable();
    const size_t room = VEC_TILE_SUMS / (height * BLOCK_VECS);
    const size_t panels = room >= 4 ? 4 : room >= 2 ? 2 : 1;
    size_t at = 0;
    for (; panels > 1 && at + panels <= p->panel_count; at += panels)
        product_tile(p, type, height, panels, at);
    for (; at < p->panel_count; at++)
        product_tile(p, type, height, 1, at);
}

SPECIALISED void product_typed(product *p, compute_type type)
{
    UNROLLED
    for (size_t height = 1; height <= VEC_TILE_ROWS; height++)
        if (p->row_count == height)
            product_panels(p, type, height);
}

static void product_run(product *p, compute_type type)
{
    if (type == COMPUTE_BF16)
        product_typed(p, COMPUTE_BF16);
    else if (type == COMPUTE_F16)
        product_typed(p, COMPUTE_F16);
    else
        product_typed(p, COMPUTE_F32);
}

#endif

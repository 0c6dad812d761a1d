/* linear.h: a linear layer. The norm is part of packing the rows; the bias, the gate and the
 * residual are applied while a band's sums are still in the cache. */
#ifndef COMPUTE_CPU_SIMD_LINEAR_H
#define COMPUTE_CPU_SIMD_LINEAR_H

#include "compute/cpu/simd/product.h"
#include "compute/cpu/simd/rows.h"

/* Steps that all of a band's tiles take before any goes on: 16 kB of 16-bit weights, for L1. */
enum { LINEAR_CHUNK_STEPS = 8 };

static void linear_pack(const compute_linear *op, const float *row, void *packed, uint32_t index)
{
    const compute_type type = op->weight->type;
    const size_t count = op->weight->inputs, step_count = op->weight->step_count;
    const float *norm = op->norm ? op->norm->data : NULL;
    const float factor = norm ? rows_norm_factor(row, count, op->epsilon) : 1;
    uint8_t *to = (uint8_t *)packed + packed_offset(type, step_count, index, 0);
    for (size_t at = 0; at < step_count * CPU_BLOCK; at += VEC_LANES) {
        vec x = vec_load_within(row, at, count, 0);
        if (norm)
            x = x * factor * vec_load_within(norm, at, count, 0);
        packed_store(type, to, at, type == COMPUTE_BF16 ? vec_round_bf16(x) : x);
    }
}

/* Turns one row of a strip's sums into output. */
static void linear_finish(const compute_linear *op, uint32_t strip, const float *sums, float *out)
{
    const size_t count = op->weight->outputs, width = cpu_strip_outputs(op->weight->kind);
    const float *bias = op->bias ? op->bias->data : NULL;
    const bool gated = op->weight->kind == COMPUTE_GATED, accumulate = op->accumulate;
    for (size_t i = 0; i < width; i += VEC_LANES) {
        size_t at = strip * width + i;
        vec y = vec_load(sums + i);
        if (bias)
            y += vec_load_within(bias, at, count, 0);
        if (gated) {
            vec up = vec_load(sums + width + i);
            if (bias)
                up += vec_load_within(bias + count, at, count, 0);
            y = vec_silu(y) * up;
        }
        if (accumulate)
            y += vec_load_within(out, at, count, 0);
        vec_store_within(out, at, count, y);
    }
}

static void linear_multiply(const cpu_band *band)
{
    const compute_weight *weight = band->op->weight;
    const compute_type type = weight->type;
    const uint8_t *strip = (const uint8_t *)weight->data + band->strip * cpu_strip_bytes(weight);
    const size_t block_bytes = CPU_BLOCK_ELEMENTS * compute_type_bytes(type);
    _Alignas(CPU_CACHE_LINE) float sums[CPU_BAND_ROWS][CPU_STRIP];

    /* The tiles share out the fetching of the next chunk, so that memory is never idle. */
    product p = {
        .panel_stride = block_bytes,
        .step_stride = CPU_STRIP_PANELS * block_bytes,
        .panel_count = CPU_STRIP_PANELS,
        .sums_stride = CPU_STRIP,
        .pace = howmany(product_pair_bytes(type), howmany(band->row_count, VEC_TILE_ROWS)),
    };
    for (uint32_t step = 0; step < weight->step_count; step += LINEAR_CHUNK_STEPS) {
        p.blocks = strip + step * p.step_stride;
        p.step_count = MIN(LINEAR_CHUNK_STEPS, weight->step_count - step);
        p.resume = step > 0;
        p.ahead = (uintptr_t)p.blocks + LINEAR_CHUNK_STEPS * p.step_stride;
        for (uint32_t row = 0; row < band->row_count; row += VEC_TILE_ROWS) {
            p.rows = (const uint8_t *)band->packed + packed_offset(type, weight->step_count,
                                                                   band->first_row + row,
                                                                   (size_t)step * CPU_BLOCK);
            p.row_count = MIN(VEC_TILE_ROWS, band->row_count - row);
            p.sums = sums[row];
            product_run(&p, type);
        }
    }
    for (size_t row = 0; row < band->row_count; row++)
        linear_finish(band->op, band->strip, sums[row], band->out + row * weight->outputs);
}

#endif

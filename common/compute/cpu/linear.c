#include "compute/cpu/linear.h"

#include "base/mem.h"

typedef struct {
    const cpu_kernels *kernels;
    const compute_linear *op;
    const compute_sample *samples; /* Which name the input rows; or NULL. */
    void *packed;
    uint32_t first_row, row_count;
} slab;

static void pack_tile(void *user, uint32_t item, uint32_t thread)
{
    (void)thread;
    const slab *s = user;
    const uint32_t height = s->kernels->tile_rows;
    for (uint32_t i = item * height; i < MIN((item + 1) * height, s->row_count); i++) {
        size_t row = s->samples ? s->samples[s->first_row + i].row : s->first_row + i;
        s->kernels->pack(s->op, s->op->in + row * s->op->weight->inputs, s->packed, i);
    }
}

/* Consecutive items keep their band of rows, and walk through the weight. */
static void multiply_band(void *user, uint32_t item, uint32_t thread)
{
    (void)thread;
    const slab *s = user;
    const compute_weight *weight = s->op->weight;
    const uint32_t first = item / weight->strip_count * CPU_BAND_ROWS;
    s->kernels->multiply(&(cpu_band){
        .op = s->op,
        .packed = s->packed,
        .first_row = first,
        .row_count = MIN(CPU_BAND_ROWS, s->row_count - first),
        .strip = item % weight->strip_count,
        .out = s->op->out + (size_t)(s->first_row + first) * weight->outputs,
    });
}

void cpu_linear_run(const cpu_kernels *kernels, cpu_pool *pool, const compute_batch *batch,
                    const compute_linear *op, void *packed)
{
    const uint32_t row_count = op->sample_count ? op->sample_count : batch->row_count;
    slab s = {kernels, op, op->sample_count ? batch->samples + op->first_sample : NULL,
              packed,  0,  0};
    for (; s.first_row < row_count; s.first_row += CPU_SLAB_ROWS) {
        s.row_count = MIN(CPU_SLAB_ROWS, row_count - s.first_row);
        cpu_pool_run(pool, howmany(s.row_count, kernels->tile_rows), pack_tile, &s);
        cpu_pool_run(pool, howmany(s.row_count, CPU_BAND_ROWS) * op->weight->strip_count,
                     multiply_band, &s);
    }
}

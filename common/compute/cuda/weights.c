#include "compute/cuda/weights.h"

#include <assert.h>
#include <math.h>

#include "base/mem.h"
#include "compute/cuda/blas.h"
#include "compute/cuda/loader.h"
#include "compute/tensor.h"

enum { ALIGNMENT = 256 };

/* FP8 is exact in either type, and has no say. AWQ's tools write f16 scales even for a model in
 * bf16, whose activations f16 may not hold; its embedding then gives it away. */
bool cuda_weights_are_f16(const compute_weight_source *sources, size_t count)
{
    bool any = false;
    for (const compute_weight_source *s = sources; s < sources + count; s++) {
        const compute_tensor *t = s->parts[0].origin ? s->parts[0].origin : s->parts;
        if (s->kind == COMPUTE_VECTOR || t->type == COMPUTE_FP8)
            continue;
        if ((t->type == COMPUTE_INT4 ? t->scales.type : t->type) != COMPUTE_F16)
            return false;
        any = true;
    }
    return any;
}

static size_t matrix_count(const compute_weight_source *source)
{
    return MAX(source->stack_count, 1);
}

size_t cuda_weights_count(const compute_weight_source *sources, size_t count)
{
    size_t weight_count = 0;
    for (size_t i = 0; i < count; i += matrix_count(&sources[i]))
        weight_count++;
    return weight_count;
}

/* Those of one matrix. */
typedef struct {
    size_t data_bytes, scale_bytes;
} sizes;

static sizes lay_out_fp8(const compute_weight_source *source, compute_weight *w)
{
    const uint32_t across = compute_scales_per_row(source->parts);
    w->scale_pitch = across > 1 ? roundup(across, CUDA_BLAS_BLOCK_PADDING) : 0;
    w->group_shift = across > 1 ? __builtin_ctz(CUDA_FP8_BLOCK) : 31;
    w->part_count = source->part_count;
    w->per_tensor = across == 1;

    uint32_t rows = 0, block_rows = 0;
    bool all_static = true;
    for (uint32_t i = 0; i < source->part_count; i++) {
        const compute_tensor *t = &source->parts[i];
        const compute_scales *s = &t->scales;
        w->parts[i] = (cuda_part){rows, t->rows, 0};
        if (across > 1) {
            assert(s->block_rows == CUDA_FP8_BLOCK && s->block_columns == CUDA_FP8_BLOCK);
            w->parts[i].skew = block_rows * CUDA_FP8_BLOCK + s->first_row - rows;
            block_rows += howmany(s->first_row + t->rows, CUDA_FP8_BLOCK);
        }
        rows += t->rows;
        w->per_tensor &= s->first_row + t->rows <= s->block_rows;
        w->input_scale = fmaxf(w->input_scale, s->input);
        all_static &= s->input > 0;
    }
    if (!all_static)
        w->input_scale = 0;
    const size_t scale_count = across > 1 ? (size_t)block_rows * w->scale_pitch : rows;
    return (sizes){(size_t)rows * w->inputs, scale_count * sizeof(float)};
}

static sizes lay_out_int4(const compute_weight_source *source, uint32_t row_count,
                          compute_weight *w)
{
    const size_t rows = roundup(row_count, CUDA_TILE_ROWS);
    w->scale_pitch = compute_scales_per_row(source->parts);
    w->group_shift = __builtin_ctz(source->parts[0].scales.block_columns);
    return (sizes){rows * roundup(w->inputs, CUDA_CHUNK) / 2,
                   rows * w->scale_pitch * sizeof(uint32_t)};
}

/* Fills in all but the pointers. Returns where a matrix's scales begin, or 0 for none. */
static size_t lay_out(const cuda_card *card, const compute_weight_source *source, compute_weight *w)
{
    size_t rows = 0, count = 0;
    for (uint32_t i = 0; i < source->part_count; i++) {
        rows += source->parts[i].rows;
        count += (size_t)source->parts[i].rows * source->parts[i].columns;
    }
    *w = (compute_weight){.kind = source->kind, .stack_count = source->stack_count};
    const bool vector = w->kind == COMPUTE_VECTOR;
    w->outputs = vector ? count : w->kind == COMPUTE_GATED ? rows / 2 : rows;
    w->inputs = vector ? 0 : source->parts[0].columns;
    w->type = source->parts[0].type;
    if (!compute_type_is_quantized(w->type)) {
        w->type = vector ? COMPUTE_F32 : card->type;
        w->stride_bytes = count * compute_type_bytes(w->type);
        return 0;
    }
    const sizes s = w->type == COMPUTE_FP8 ? lay_out_fp8(source, w) : lay_out_int4(source, rows, w);
    w->stride_bytes = roundup(s.data_bytes, ALIGNMENT) + roundup(s.scale_bytes, ALIGNMENT);
    return roundup(s.data_bytes, ALIGNMENT);
}

status cuda_weights_load(cuda_card *card, const compute_weight_source *sources, size_t count,
                         compute_tally *tally, compute_weight *weights)
{
    const compute_weight_source *end = sources + count;
    size_t total_bytes = 0;
    for (const compute_weight_source *s = sources; s < end; s += matrix_count(s)) {
        compute_weight w;
        lay_out(card, s, &w);
        total_bytes += matrix_count(s) * w.stride_bytes;
    }
    if (total_bytes > cuda_card_room(card))
        return cuda_card_refuse(card, total_bytes, "the weights",
                                "use a smaller model or --device cpu");

    compute_weight *w = weights;
    for (const compute_weight_source *s = sources; s < end; s += matrix_count(s), w++) {
        const size_t scale_offset = lay_out(card, s, w);
        TRY(cuda_card_take(card, matrix_count(s) * w->stride_bytes, "the weights", &w->data));
        w->scales = scale_offset ? (char *)w->data + scale_offset : NULL;
        *s->out = w;
    }
    return cuda_loader_fill(card, sources, count, tally, weights);
}

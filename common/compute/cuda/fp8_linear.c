/* cuBLASLt writes the op's output itself where it can. Otherwise it writes bf16, which has the
 * range for sums that are yet to be scaled, and a kernel of ours makes the output from that. */
#include "compute/cuda/fp8_linear.h"

#include <string.h>

#include "base/mem.h"
#include "compute/cuda/kernels/fp8_ends.h"

enum {
    ALIGNMENT = 256,
    MAX_OUTPUTS = 1 << 16, /* Only an output head has more, and its room would be huge. */
};

/* On 9.0 a scale for each row would serve a whole tensor too, in one product and with no kernel
 * after it, but cuBLASLt has that for fewer shapes. */
static cuda_blas_format format_for(const compute_weight *w)
{
    return w->scale_pitch  ? CUDA_BLAS_FP8_BLOCKS
           : w->per_tensor ? CUDA_BLAS_FP8
                           : CUDA_BLAS_FP8_ROWS;
}

static bool fits(const cuda_card *card, const compute_weight *w, uint32_t row_count)
{
    if (w->type != COMPUTE_FP8 || w->stack_count || row_count < CUDA_FP8_MIN_ROWS ||
        w->outputs % 8 || w->outputs > MAX_OUTPUTS)
        return false;
    /* A slice may begin within a block. */
    for (const cuda_part *part = w->parts; w->scale_pitch && part < w->parts + w->part_count;
         part++)
        if ((part->first_row + part->skew) % CUDA_FP8_BLOCK)
            return false;
    return card->arch == 90 || (card->arch == 89 && w->per_tensor);
}

/* Offsets into the room, which begins with the rows' codes. */
typedef struct {
    size_t scales, products, end;
} layout;

static layout lay_out(const compute_weight *w, uint32_t row_count)
{
    const size_t rows = roundup(row_count, CUDA_BLAS_ROW_PADDING);
    layout at = {.scales = roundup(rows * w->inputs, ALIGNMENT)};
    at.products = at.scales + roundup(rows * MAX(w->scale_pitch, 1) * sizeof(float), ALIGNMENT);
    at.end = at.products + rows * cuda_matrix_rows(w) * compute_type_bytes(COMPUTE_BF16);
    return at;
}

size_t cuda_fp8_linear_room(const cuda_card *card, const compute_weight *w, uint32_t row_count)
{
    return fits(card, w, row_count) ? lay_out(w, row_count).end : 0;
}

/* The products of an op, which differ only in their part of the matrix. */
typedef struct {
    cuda_blas_shape shape;
    cuda_part parts[3];
    uint32_t part_count;
} plan;

/* Parts go one by one if each has a single scale, or if one of them ends within a block. */
static plan make_plan(const compute_weight *w, uint32_t row_count)
{
    const cuda_blas_format format = format_for(w);
    const uint32_t rows = w->scale_pitch ? roundup(row_count, CUDA_BLAS_ROW_PADDING) : row_count;
    plan p = {
        .shape = {.rows = rows,
                  .inputs = w->inputs,
                  .format = format,
                  .out.row = cuda_matrix_rows(w)},
        .parts = {{.row_count = cuda_matrix_rows(w)}},
        .part_count = 1,
    };
    if (format == CUDA_BLAS_FP8 || w->parts[w->part_count - 1].skew) {
        memcpy(p.parts, w->parts, sizeof p.parts);
        p.part_count = w->part_count;
    }
    return p;
}

/* Sets the plan's output, and returns whether cuBLASLt can make that. */
static bool aim(plan *p, cuda_blas *blas, compute_type out_type, bool accumulate)
{
    p->shape.out_type = out_type;
    p->shape.accumulate = accumulate;
    for (uint32_t i = 0; i < p->part_count; i++) {
        p->shape.outputs = p->parts[i].row_count;
        if (!cuda_blas_offers(blas, &p->shape))
            return false;
    }
    return true;
}

static void multiply(plan *p, cuda_blas *blas, const compute_weight *w, const cuda_fp8_rows *in,
                     uint8_t *out)
{
    const bool single = p->shape.format == CUDA_BLAS_FP8;
    for (const cuda_part *part = p->parts; part < p->parts + p->part_count; part++) {
        const size_t first = part->first_row;
        const size_t first_scale =
            w->scale_pitch ? (first + part->skew) / CUDA_FP8_BLOCK * w->scale_pitch : first;
        const cuda_blas_scales scales = {
            .factor = single && in->fixed_scale ? in->fixed_scale : 1,
            .matrix = (const float *)w->scales + first_scale,
            .in = single ? NULL : in->scales,
        };
        p->shape.outputs = part->row_count;
        cuda_blas_multiply_scaled(blas, &p->shape, (const uint8_t *)w->data + first * w->inputs,
                                  in->codes, &scales,
                                  out + first * compute_type_bytes(p->shape.out_type));
    }
}

bool cuda_fp8_linear_run(const cuda_card *card, cuda_blas *blas, const compute_linear *op,
                         uint32_t row_count, void *room)
{
    const compute_weight *w = op->weight;
    if (!(card->tuned & CUDA_TUNED_FP8) || op->sample_count || !fits(card, w, row_count))
        return false;
    plan p = make_plan(w, row_count);
    const layout at = lay_out(w, row_count);
    uint8_t *bytes = room;
    const cuda_fp8_rows in = {
        .codes = bytes,
        .scales = (float *)(bytes + at.scales),
        .scale_pitch = w->scale_pitch ? p.shape.rows : 0,
        .fixed_scale = w->scale_pitch ? 0 : w->input_scale,
    };

    /* Rows of padding hold whatever was there, and their products must not reach the output. */
    const bool scales_follow = p.shape.format == CUDA_BLAS_FP8 && !in.fixed_scale;
    const bool direct = w->kind != COMPUTE_GATED && !op->bias && !scales_follow &&
                        p.shape.rows == row_count && aim(&p, blas, op->out.type, op->accumulate);
    if (!direct && !aim(&p, blas, COMPUTE_BF16, false))
        return false;

    cuda_fp8_round_launch(card, op, row_count, &in);
    multiply(&p, blas, w, &in, direct ? op->out.data : bytes + at.products);
    if (!direct)
        cuda_fp8_finish_launch(card, op, row_count, bytes + at.products,
                               scales_follow ? in.scales : NULL);
    return true;
}

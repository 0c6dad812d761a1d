#include "compute/cuda/linear.h"

#include "base/mem.h"
#include "compute/cuda/blas.h"
#include "compute/cuda/fp8_linear.h"
#include "compute/cuda/kernels/linear_ends.h"
#include "compute/cuda/kernels/quantized.h"
#include "compute/cuda/kernels/skinny.h"
#include "compute/cuda/kernels/skinny_quantized.h"

enum { SLAB_ROWS = 128 }; /* A multiple of these keeps the output aligned for cuBLASLt. */

struct cuda_linear {
    const cuda_card *card;
    cuda_blas *blas;
    void *prepared; /* Narrow rows of input, normed or gathered. */
    void *products; /* Narrow rows of [gate | up], or all that a product of FP8 works in. */
    void *splits;   /* The quantised kernel's scratch. */

    void *slab; /* Some rows of a quantised matrix, in the card's type. */
    size_t slab_limit_bytes;
};

static uint32_t most_slab_rows(const cuda_linear *linear, const compute_weight *w)
{
    const size_t most = linear->slab_limit_bytes / (w->inputs * sizeof(uint16_t));
    return MIN(cuda_matrix_rows(w), MAX(most / SLAB_ROWS, 1) * SLAB_ROWS);
}

status cuda_linear_create(cuda_card *card, const compute_weight *weights, size_t weight_count,
                          uint32_t max_rows, cuda_linear **out)
{
    /* A larger card has more SMs, and needs larger products to fill them. */
    cuda_linear linear = {.card = card, .slab_limit_bytes = card->total_bytes / 256};
    size_t inputs = 1, gated_outputs = 1, fp8_bytes = 0, slab_bytes = 0;
    for (const compute_weight *w = weights; w < weights + weight_count; w++) {
        if (w->kind == COMPUTE_VECTOR || w->stack_count)
            continue;
        inputs = MAX(inputs, w->inputs);
        fp8_bytes = MAX(fp8_bytes, cuda_fp8_linear_room(card, w, max_rows));
        if (compute_type_is_quantized(w->type))
            slab_bytes = MAX(slab_bytes, sizeof(uint16_t) * most_slab_rows(&linear, w) * w->inputs);
        if (w->kind == COMPUTE_GATED)
            gated_outputs = MAX(gated_outputs, w->outputs);
    }

    const size_t column_bytes = max_rows * compute_type_bytes(card->type);
    TRY(cuda_card_take(card, inputs * column_bytes, "activations", &linear.prepared));
    TRY(cuda_card_take(card, MAX(2 * gated_outputs * column_bytes, fp8_bytes), "activations",
                       &linear.products));
    if (slab_bytes) {
        TRY(cuda_card_take(card, slab_bytes, "dequantised weights", &linear.slab));
        TRY(cuda_card_take(card, cuda_skinny_quantized_scratch_bytes(card), "activations",
                           &linear.splits));
    }
    TRY(cuda_blas_create(card, &linear.blas));
    *out = mem_copy(&linear, 1, sizeof linear);
    return STATUS_OK;
}

void cuda_linear_destroy(cuda_linear *linear)
{
    if (linear)
        cuda_blas_destroy(linear->blas);
    free(linear);
}

/* By all the matrix's rows, without the gate. */
static void multiply_rows(cuda_linear *linear, const compute_weight *w, uint32_t row_count,
                          const void *in, compute_rows out, bool accumulate)
{
    cuda_blas_shape shape = {row_count, cuda_matrix_rows(w), w->inputs, out.type,
                             .accumulate = accumulate};
    if (!compute_type_is_quantized(w->type)) {
        cuda_blas_multiply(linear->blas, &shape, w->data, in, out.data);
        return;
    }
    /* Slabs of about one size, as a small last one would leave SMs idle. */
    const uint32_t slab_count = howmany(cuda_matrix_rows(w), most_slab_rows(linear, w));
    const uint32_t slab_rows = roundup(howmany(cuda_matrix_rows(w), slab_count), SLAB_ROWS);
    shape.out.row = cuda_matrix_rows(w);
    for (uint32_t first = 0; first < cuda_matrix_rows(w); first += shape.outputs) {
        shape.outputs = MIN(slab_rows, cuda_matrix_rows(w) - first);
        cuda_dequantize(linear->card, w, first, shape.outputs, linear->slab);
        cuda_blas_multiply(linear->blas, &shape, linear->slab, in,
                           (char *)out.data + first * compute_type_bytes(out.type));
    }
}

static void multiply(cuda_linear *linear, const compute_linear *op, uint32_t row_count,
                     const void *in)
{
    if (op->weight->kind == COMPUTE_GATED) {
        const compute_rows products = {linear->products, linear->card->type};
        multiply_rows(linear, op->weight, row_count, in, products, false);
        cuda_gate_launch(linear->card, op, row_count, linear->products);
        return;
    }
    multiply_rows(linear, op->weight, row_count, in, op->out, op->accumulate);
    if (op->bias) /* cuBLASLt's own epilogue would want it in the output's type. */
        cuda_bias_launch(linear->card, op, row_count);
}

void cuda_linear_run(cuda_linear *linear, const cuda_step *step, const compute_linear *op)
{
    const uint32_t row_count = op->sample_count ? op->sample_count : step->row_count;
    if (cuda_fp8_linear_run(linear->card, linear->blas, op, row_count, linear->products))
        return;
    const void *in = op->in.data;
    if (op->norm || op->sample_count) {
        cuda_prepare_launch(linear->card, step, op, row_count, linear->prepared);
        in = linear->prepared;
    }
    if (linear->card->tuned & CUDA_TUNED_SKINNY &&
        cuda_skinny_fits(linear->card, op->weight, row_count))
        cuda_skinny_launch(linear->card, op, row_count, in);
    else if (linear->card->tuned & CUDA_TUNED_QUANTIZED &&
             cuda_skinny_quantized_fits(op->weight, row_count))
        cuda_skinny_quantized_launch(linear->card, op, row_count, in, linear->splits);
    else
        multiply(linear, op, row_count, in);
}

cuda_blas *cuda_linear_blas(const cuda_linear *linear)
{
    return linear->blas;
}

status cuda_linear_check(const cuda_linear *linear)
{
    return cuda_blas_check(linear->blas);
}

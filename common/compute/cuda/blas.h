/* blas.h: matrix products by cuBLASLt, summed in f32 throughout. */
#ifndef COMPUTE_CUDA_BLAS_H
#define COMPUTE_CUDA_BLAS_H

#include "compute/cuda/card.h"

typedef struct cuda_blas cuda_blas;

/* Both factors are in the card's type, or else both in FP8, with scales in f32 on the card. */
typedef enum {
    CUDA_BLAS_NARROW,
    CUDA_BLAS_FP8, /* From sm_89. The matrix has one scale, and the rows none. */

    /* These two need sm_90. The first has a scale for each output, and one for each row. */
    CUDA_BLAS_FP8_ROWS,
    /* The matrix has them as [128 outputs][128 inputs, padded to CUDA_BLAS_BLOCK_PADDING], and the
     * rows, a multiple of CUDA_BLAS_ROW_PADDING, as [128 inputs][row]. */
    CUDA_BLAS_FP8_BLOCKS,
} cuda_blas_format;

/* cuBLASLt's manual asks for rows in fours, but NVIDIA's TransformerEngine for eights. */
enum { CUDA_BLAS_BLOCK_PADDING = 4, CUDA_BLAS_ROW_PADDING = 8 };

/* In elements. A row stride of 0 stands for rows without padding. */
typedef struct {
    uint32_t row, batch;
} cuda_blas_strides;

/* out[row][output] = in[row] . matrix[output] */
typedef struct {
    uint32_t rows, outputs, inputs;
    compute_type out_type;
    bool accumulate;
    cuda_blas_format format;
    uint32_t batch_count; /* So many products, by matrices that lie end to end; 0 for no batch. */
    cuda_blas_strides in, out;
} cuda_blas_shape;

typedef struct {
    float factor;
    const float *matrix, *in;
} cuda_blas_scales;

/* The card outlives it. */
status cuda_blas_create(cuda_card *card, cuda_blas **out);
void cuda_blas_destroy(cuda_blas *blas); /* NULL is ignored. */

/* Whether cuBLASLt has an algorithm for it. Not having one is no failure. */
bool cuda_blas_offers(cuda_blas *blas, const cuda_blas_shape *shape);

/* Queue a product, which may be under capture. All arrays are aligned to 256 bytes, or to 16 in a
 * batch and for FP8. */
void cuda_blas_multiply(cuda_blas *blas, const cuda_blas_shape *shape, const void *matrix,
                        const void *in, void *out);
void cuda_blas_multiply_scaled(cuda_blas *blas, const cuda_blas_shape *shape, const void *matrix,
                               const void *in, const cuda_blas_scales *scales, void *out);

/* Fails if cuBLASLt has ever refused a product. */
status cuda_blas_check(const cuda_blas *blas);

#endif

/* layout.h: what lies in device memory: weights, the KV pool, and the description of a step. */
#ifndef COMPUTE_CUDA_LAYOUT_H
#define COMPUTE_CUDA_LAYOUT_H

#include "compute/compute.h"

enum {
    CUDA_FP8_BLOCK = 128,
    CUDA_TILE_ROWS = 16, /* Of a matrix, which kernels multiply in chunks of so many... */
    CUDA_CHUNK = 64,     /* ...by so many inputs. */
};

/* The rows of an FP8 matrix that came from one tensor. */
typedef struct {
    uint32_t first_row, row_count;
    uint32_t skew; /* Its row r, counted in the matrix, is in row (r + skew) / 128 of blocks. */
} cuda_part;

/* A vector is f32. A matrix has a row for each output; a gated one has all the gate's rows and then
 * all of up's, twice `outputs` together. Kernels read any of them with kernels/matrix.cuh.
 *
 *   16 bits  [row][input], in the card's type.
 *   FP8      [row][input], with f32 scales as cuBLASLt takes them: one for each row, or else
 *            [row of blocks][scale_pitch], where each part begins a row of blocks of its own.
 *   INT4     In the order of the tensor cores' operands, which matrix.cuh has. */
struct compute_weight {
    void *data;
    compute_weight_kind kind;
    uint32_t outputs, inputs;
    compute_type type;

    /* Of a stack, or 0. Matrix i has both its data and its scales i strides further on. Those of 16
     * bits lie end to end. */
    uint32_t stack_count;
    size_t stride_bytes;

    void *scales;
    uint32_t scale_pitch; /* INT4's groups in a row; FP8's blocks, up to a multiple of 4; or 0. */
    uint32_t group_shift; /* So many bits of an input's index lie within its group or block. */

    /* FP8 */
    uint32_t part_count;
    cuda_part parts[3];
    bool per_tensor;   /* All the rows of a part have the same scale. */
    float input_scale; /* The largest of the parts', or 0 if one has none. */
};

static inline uint32_t cuda_matrix_rows(const compute_weight *w)
{
    return w->kind == COMPUTE_GATED ? 2 * w->outputs : w->outputs;
}

enum { CUDA_MAX_HEAD_SIZE = 256 };

/* The pool is [layer][page][head][a tile of page_tokens keys, and one of their values], in the
 * card's type or in FP8. kernels/pages.cuh has the order within a tile. A latent pool has one head,
 * whose keys are the rotary ones and whose values are the latents.
 *
 * It never holds a value that is not finite: it starts as zeros, and whoever writes it puts zero
 * in the place of such a value and reports it. So attention may read past a sequence's end, within
 * its last page, as long as it gives those tokens no weight. */
typedef struct {
    void *data;
    uint32_t layer_count, page_count;
    uint32_t page_tokens; /* 16, 32, 64 or 128. */
    uint32_t head_count, query_head_count;
    uint32_t head_size, value_size; /* Multiples of 16, and equal unless it is latent. */
    bool fp8, latent;
    uint32_t pass_rows, pass_count; /* Latent attention takes a step so many rows at a time. */
} cuda_pool;

/* Of one token in one layer, in the pool and on the wire. */
static inline uint32_t cuda_row_bytes(const cuda_pool *pool)
{
    return pool->head_count * (pool->head_size + pool->value_size) * (pool->fp8 ? 1 : 2);
}

/* Query heads for each KV head. */
ANY_DEVICE uint32_t cuda_pool_group(const cuda_pool *pool)
{
    return pool->query_head_count / pool->head_count;
}

typedef struct {
    uint32_t token; /* Once the embedding has run, it is no longer pending. */
    uint32_t position;
    uint32_t sequence; /* In the caller's batch. */
    uint32_t pages;    /* Where its page table starts, in the step's words. */
} cuda_row;

typedef struct {
    uint32_t first_row, row_count, first_position;
    uint32_t pages; /* Its page table covers first_position + row_count tokens, and no more. */
} cuda_sequence;

/* A compute_sample with its token_sampling. Offsets are into the step's words. */
typedef struct {
    uint64_t seed;
    uint32_t choice;
    uint32_t row, position;
    uint32_t scored; /* The token to score, or TOKEN_INVALID to draw one. */
    int32_t top_count;
    uint32_t top_k;
    float temperature, min_p, top_p;
    float repetition_penalty, frequency_penalty, presence_penalty;
    /* The tokens that penalties count, from the prompt and then from the output; none without
     * penalties. The row's own token is not among them, and comes last. */
    uint32_t history, prompt_count, output_count;
    uint32_t row_is_output;
    uint32_t biases, bias_count; /* token_values, two words each. A token may come twice. */
    uint32_t banned, banned_count;
} cuda_sample;

/* A sample's, as offsets into the step's words, or CUDA_NO_MASK. */
typedef struct {
    uint32_t mask, filter;
} cuda_masks;

#define CUDA_NO_MASK UINT32_MAX

/* Passed to kernels by value. It depends only on its counts, so that a graph can keep it. All that
 * it points to is in place before the step's first kernel starts, but for the tokens of rows and
 * the two outputs. A rehearsed step is padded with sequences of one token in a spare page, which no
 * kernel has to tell from real ones. Routing does, since their experts would be read too. */
typedef struct {
    uint32_t row_count, sample_count;
    const uint32_t *real_row_count; /* The padding comes after them. */
    cuda_row *rows;
    const cuda_sample *samples;
    const uint32_t *words;
    const cuda_masks *masks; /* NULL until they go up, just before the sampler; so in any graph. */

    token_result *results; /* Until `sample` runs, those of the step before. */
    uint32_t *overflowed;  /* For each sequence. */
} cuda_step;

#endif

/* attention.h: the KV pool, and which kernel attends to which of a step's sequences. */
#ifndef COMPUTE_CUDA_ATTENTION_H
#define COMPUTE_CUDA_ATTENTION_H

#include "compute/cuda/kernels/attend.h"

typedef enum { CUDA_STREAMS, CUDA_PROMPTS, CUDA_ATTENTION_KINDS } cuda_attention_kind;

enum { CUDA_MAX_ATTEND_KERNELS = 8 };

typedef struct {
    const cuda_card *card;
    cuda_pool pool;
    size_t max_plan_bytes; /* Of a step's two plans together. */
    void *scratch[CUDA_MAX_ATTEND_KERNELS];

    /* For the step that is being queued. */
    struct {
        const cuda_attend_kernel *kernel;
        cuda_attend op;
    } work[CUDA_ATTENTION_KINDS];
} cuda_attention;

static inline cuda_attention_kind cuda_attention_kind_of(uint32_t row_count)
{
    return row_count == 1 ? CUDA_STREAMS : CUDA_PROMPTS;
}

/* Refuses a shape that no kernel takes, and takes the kernels' scratch. */
status cuda_attention_open(cuda_attention *a, cuda_card *card, const compute_limits *limits);

/* Takes the pages, and a spare one after them. With a page_count of 0, as many as the card has room
 * for, up to a fixed bound. */
status cuda_attention_take_pool(cuda_attention *a, cuda_card *card, const compute_limits *limits);

/* A step first chooses a kernel for each kind, which returns the bytes of its plan; then it plans
 * in host memory, for the same two to be at those addresses on the card. */
size_t cuda_attention_choose(cuda_attention *a, cuda_attention_kind kind, uint32_t row_count,
                             uint32_t sequence_count);
void cuda_attention_plan(cuda_attention *a, cuda_attention_kind kind,
                         const cuda_sequence *sequences, void *plan,
                         const cuda_sequence *sequences_there, const void *plan_there);

/* Over a latent pool it reads only the op's layer and score_scale, and `out` is the rows of that
 * pass, as in kernels/latent.h. Other pools have only pass 0. */
void cuda_attention_run(const cuda_attention *a, const cuda_step *step, const compute_attention *op,
                        uint32_t pass, uint16_t *out);

#endif

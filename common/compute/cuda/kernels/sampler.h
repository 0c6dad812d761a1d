/* sampler.h: from rows of logits to tokens and their log-probabilities, by the rules of
 * base/token.h and with the draws of the CPU's sampler. */
#ifndef COMPUTE_CUDA_KERNELS_SAMPLER_H
#define COMPUTE_CUDA_KERNELS_SAMPLER_H

#include "compute/cuda/card.h"
#include "compute/cuda/layout.h"

/* For any number of samples. */
size_t cuda_sampler_scratch_bytes(const cuda_card *card, uint32_t vocab_size);

/* Row i of the logits, which only a mask changes, serves the step's sample first + i, and fills
 * that result. The launch does not depend on what the samples ask for, so that a graph can keep it.
 */
void cuda_sampler_launch(const cuda_card *card, const cuda_step *step, float *logits,
                         uint32_t vocab_size, uint32_t first, uint32_t count, void *scratch);

#endif

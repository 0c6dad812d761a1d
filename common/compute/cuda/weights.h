/* weights.h: puts a model's weights on the card. */
#ifndef COMPUTE_CUDA_WEIGHTS_H
#define COMPUTE_CUDA_WEIGHTS_H

#include "compute/cuda/card.h"
#include "compute/cuda/layout.h"

/* Fills one of `weights` for each source, converting matrices to the card's type, and points the
 * sources' `out` at them. Refuses at once what cannot fit. */
status cuda_weights_load(cuda_card *card, const compute_weight_source *sources, size_t count,
                         compute_tally *tally, compute_weight *weights);

#endif

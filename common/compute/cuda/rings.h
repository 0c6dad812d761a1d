/* rings.h: memory for frames on their way to or from the pool. See compute_ring_ops. */
#ifndef COMPUTE_CUDA_RINGS_H
#define COMPUTE_CUDA_RINGS_H

#include "compute/cuda/card.h"

typedef struct {
    cudaStream_t stream; /* For copies; made with the first ring. */
    void **blocks;
    size_t block_count;
} cuda_rings;

extern const compute_ring_ops cuda_ring_ops;

void cuda_rings_free(cuda_rings *rings);

#endif

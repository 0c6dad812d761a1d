/* linear.h: shares a linear op out among the threads, by rows and outputs but never by inputs. */
#ifndef COMPUTE_CPU_LINEAR_H
#define COMPUTE_CPU_LINEAR_H

#include "compute/cpu/kernels.h"
#include "compute/cpu/pool.h"

/* Rows that are packed at a time: few enough to be read back from the cache. */
enum { CPU_SLAB_ROWS = 6 * CPU_BAND_ROWS };

/* The `linear` of compute.h. `packed` has room for CPU_SLAB_ROWS packed rows of the weight. */
void cpu_linear_run(const cpu_kernels *kernels, cpu_pool *pool, const compute_batch *batch,
                    const compute_linear *op, void *packed);

#endif

/* rig.h: a GPU and the CPU with the same weights, for tests that run an op on both and compare.
 *
 * Every other .c file here is a cmocka program, and is built twice: over the emulation for
 * `make test`, and with nvcc for `make gpu-check`. A failure in here fails the running test. */
#ifndef TESTS_GPU_RIG_H
#define TESTS_GPU_RIG_H

#include "compute/cuda/card.h"
#include "tests/support/tensors.h"

enum { GPU, CPU, SIDE_COUNT, RIG_MAX_WEIGHTS = 16 };

typedef struct {
    compute *side[SIDE_COUNT];
    const compute_weight *weights[SIDE_COUNT][RIG_MAX_WEIGHTS]; /* In order; a stack is one. */
    compute_limits limits;
    cuda_card *card; /* The GPU's. A test may clear bits of `tuned` between steps. */
    arena memory;    /* For the test's own use, until gpu_rig_close. */
} gpu_rig;

/* True where a case may be as large as real models make it: on a card, unless BATON_TEST_SMALL is
 * set, as it is under compute-sanitizer. */
bool gpu_rig_is_roomy(void);

void gpu_rig_must(status result);

/* The first GPU alone, with nothing loaded. */
compute *gpu_rig_device(compute_dtype dtype, bool eager);

/* The types that this card can compute in. Returns their number. */
size_t gpu_rig_dtypes(compute_dtype dtypes[2]);

/* One of those types, which take turns. */
compute_dtype gpu_rig_dtype(size_t turn);

/* For ops that do not attend: one page of 16 tokens, one small head, and a vocabulary of 1. */
compute_limits gpu_rig_limits(uint32_t max_rows, uint32_t max_sequences, uint32_t max_context);

/* Random values up to twice `size`, a power of 2, that are exact in both 16-bit types. */
float *gpu_rig_exact_values(arena *memory, dice *d, size_t count, float size);

/* Copies to, from or within the card, after all that is queued, and waits. */
void gpu_rig_copy(cuda_card *card, void *to, const void *from, size_t size_bytes);

/* Loads the sources, whose `out` is ignored, and reserves the limits on both sides. Fails if a
 * tuned kernel has been switched off for disagreeing with its twin. */
void gpu_rig_open(gpu_rig *rig, compute_dtype dtype, const compute_weight_source *sources,
                  size_t count, const compute_limits *limits);
void gpu_rig_close(gpu_rig *rig);

/* Activations on both sides. They hold `values`, rounded to the GPU's type, or else NaN. */
void gpu_rig_rows(gpu_rig *rig, compute_width width, const float *values, size_t count,
                  compute_rows rows[SIDE_COUNT]);

/* Begins a step on one side. Gives the batch its `results` and `overflowed`, which last until
 * gpu_rig_close. */
compute *gpu_rig_begin(gpu_rig *rig, int side, compute_batch *batch);
void gpu_rig_finish(compute *side);

/* A copy as f32, which lasts until gpu_rig_close. */
float *gpu_rig_read(gpu_rig *rig, int side, compute_rows rows, size_t count);

/* In each row, every element on the GPU must be within `tolerance` times the root mean square of
 * the CPU's row. NaN never is. */
void gpu_rig_expect_near(gpu_rig *rig, const compute_rows rows[SIDE_COUNT], size_t row_count,
                         size_t width, float tolerance);

#endif

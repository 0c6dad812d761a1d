/* sampler.h: from one row of logits to a token and its log-probabilities. */
#ifndef COMPUTE_CPU_SAMPLER_H
#define COMPUTE_CPU_SAMPLER_H

#include "compute/compute.h"

/* One thread's scratch. */
typedef struct cpu_sampler cpu_sampler;

/* The two passes over a whole row, from the kernel set in use. Any count will do. */
typedef struct {
    /* The largest value; NaN if any value is NaN. */
    float (*max)(const float *values, size_t count);
    /* out[i] = exp((values[i] - shift) * scale), and 0 for -inf. Returns their sum. */
    float (*exp_sum)(const float *values, size_t count, float shift, float scale, float *out);
} cpu_row_kernels;

cpu_sampler *cpu_sampler_create(uint32_t vocab_size, const cpu_row_kernels *kernels);
void cpu_sampler_destroy(cpu_sampler *sampler);

/* Overwrites the logits. Allocates nothing. A logit of -inf is a token that cannot come, like one
 * that is masked. The token is TOKEN_INVALID if a logit is NaN or +inf, if no token can come, or
 * if the one to be scored cannot. */
void cpu_sampler_run(cpu_sampler *sampler, const compute_sample *sample, float *logits,
                     token_result *result);

#endif

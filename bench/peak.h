/* peak.h: measures what the machine can do, for kernels to be compared with. */
#ifndef BENCH_PEAK_H
#define BENCH_PEAK_H

#include "compute/compute.h"

typedef struct {
    double flops_per_s; /* With the instructions that the kernel set in use has for bf16. */
    double bytes_per_s; /* Read from memory. */
} bench_peak;

/* The best of repeated runs over `size` bytes, on the threads that a device would use. It pins the
 * calling thread as a device does. */
status bench_peak_measure(const compute_options *options, size_t size, uint64_t duration_ns,
                          bench_peak *out);

/* The shortest time that `run` takes, in seconds, after one run to warm up. */
double bench_best_seconds(void (*run)(void *user), void *user, uint64_t duration_ns);

#endif

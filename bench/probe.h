/* probe.h: the two loops that find a core's limits, built for each kernel set. */
#ifndef BENCH_PROBE_H
#define BENCH_PROBE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *name; /* That of the kernel set. */
    /* Multiplies and adds in registers, as the set does for bf16. Returns the flops done. */
    double (*multiply)(uint32_t rounds);
    /* Reads whole 4 kB pages. */
    void (*read)(const void *memory, size_t size);
} bench_probe;

extern const bench_probe bench_probe_scalar, bench_probe_avx2, bench_probe_avx512;

#endif

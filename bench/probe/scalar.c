#include "compute/cpu/simd/vec_scalar.h"

#include "bench/probe/loops.h"

const bench_probe bench_probe_scalar = {"scalar", probe_multiply, probe_read};

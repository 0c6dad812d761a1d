#include "compute/cpu/simd/vec_avx2.h"

#include "bench/probe/loops.h"

const bench_probe bench_probe_avx2 = {"avx2", probe_multiply, probe_read};

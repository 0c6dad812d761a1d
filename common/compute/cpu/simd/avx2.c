#include "compute/cpu/simd/vec_avx2.h"

#include "compute/cpu/simd/set.h"

const cpu_kernels cpu_kernels_avx2 = KERNEL_SET("avx2");

#include "compute/cpu/simd/vec_scalar.h"

#include "compute/cpu/simd/set.h"

const cpu_kernels cpu_kernels_scalar = KERNEL_SET("scalar");

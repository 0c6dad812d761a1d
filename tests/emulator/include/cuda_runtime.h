/* cuda_runtime.h: CUDA C++ as plain C++: its keywords, its launches and its built-in functions. */
#ifndef EMULATED_CUDA_RUNTIME_H
#define EMULATED_CUDA_RUNTIME_H

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <type_traits>

#include "emulated/block.h"

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the names are CUDA's. */
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

/* The tag is for shared.ld, which gathers these variables. */
#define __shared__ __attribute__((abi_tag("shared"))) static
/* NOLINTEND(clang-diagnostic-reserved-*) */

#include "emulated/arithmetic.cuh"
#include "emulated/memory.cuh"
#include "emulated/threads.cuh"
#include "emulated/vectors.cuh"

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments &&...arguments)
{
    auto check = [kernel]([[maybe_unused]] const auto &value) {
        if constexpr (std::is_pointer_v<std::remove_reference_t<decltype(value)>>)
            emulated_check_argument((const void *)kernel, (const void *)value);
    };
    auto bind = [&](Parameters... values) {
        (check(values), ...);
        return [=] { kernel(values...); };
    };
    auto closure = bind(arguments...);
    auto run = [](const void *copy) { (*(const decltype(closure) *)copy)(); };
    (void)check;
    return emulated_launch(config, (const void *)kernel, run, &closure, sizeof closure);
}

template <typename... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*kernel)(Parameters...))
{
    return cudaFuncGetAttributes(attributes, (const void *)kernel);
}

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute,
                                 int value)
{
    return cudaFuncSetAttribute((const void *)kernel, attribute, value);
}

template <typename T> cudaError_t cudaMalloc(T **block, size_t size)
{
    return cudaMalloc((void **)block, size);
}

#endif

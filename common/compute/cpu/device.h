/* device.h: the CPU's ops table. Each op has run by the time it returns. */
#ifndef COMPUTE_CPU_DEVICE_H
#define COMPUTE_CPU_DEVICE_H

#include "compute/cpu/kernels.h"

/* compute_open_cpu with a given kernel set. */
status cpu_device_open(const compute_options *options, const cpu_kernels *kernels, compute **out);

#endif

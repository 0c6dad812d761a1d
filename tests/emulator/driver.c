/* driver.c: libcuda.so.1, as far as a program needs it to count and describe the cards. */
#include <stdbool.h>
#include <stdio.h>

#include "tests/emulator/runtime/cards.h"

enum { SUCCESS, INVALID_VALUE, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE };
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

#pragma GCC visibility push(default)
int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetName(char *name, int size, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);
#pragma GCC visibility pop

static bool is_initialised;

static int check(int device)
{
    if (!is_initialised)
        return NOT_INITIALIZED;
    return cards_get(device) ? SUCCESS : INVALID_DEVICE;
}

int cuInit(unsigned flags)
{
    if (flags)
        return INVALID_VALUE;
    is_initialised = cards_count() > 0 && cards_driver_version() > 0;
    return is_initialised ? SUCCESS : NO_DEVICE;
}

int cuDriverGetVersion(int *version)
{
    *version = cards_driver_version();
    return SUCCESS;
}

int cuDeviceGetCount(int *count)
{
    if (!check(0))
        *count = cards_count();
    return check(0);
}

int cuDeviceGet(int *device, int ordinal)
{
    if (!check(ordinal))
        *device = ordinal;
    return check(ordinal);
}

int cuDeviceGetName(char *name, int size, int device)
{
    if (!check(device))
        snprintf(name, size, "%s", cards_get(device)->name);
    return check(device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    if (check(device))
        return check(device);
    if (attribute != CAPABILITY_MAJOR && attribute != CAPABILITY_MINOR)
        return INVALID_VALUE;
    const int capability = cards_get(device)->capability;
    *value = attribute == CAPABILITY_MAJOR ? capability / 10 : capability % 10;
    return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    if (!check(device))
        *bytes = cards_memory_bytes();
    return check(device);
}

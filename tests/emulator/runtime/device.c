/* device.c: the lock, errors, and questions about the cards. */
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/emulator/runtime/runtime.h"

enum { TURN_MS = 200 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t locked_ns;
static _Thread_local cudaError_t last_error;
static _Thread_local int current;

cudaError_t runtime_sticky_error;

static void begin_turn(void)
{
    pthread_mutex_lock(&lock);
    locked_ns = clock_now_ns();
}

cudaError_t runtime_lock(void)
{
    begin_turn();
    if (cards_driver_version() / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    return cards_count() ? runtime_sticky_error : cudaErrorNoDevice;
}

void runtime_unlock(const cudaError_t *unused)
{
    (void)unused;
    pthread_mutex_unlock(&lock);
}

void runtime_pause(void)
{
    pthread_mutex_unlock(&lock);
    usleep(300);
    begin_turn();
}

/* A busy card holds up no call. Here a step can take seconds, and a worker whose event loop waited
 * that long for the lock would be taken for dead. */
void runtime_give_way(void)
{
    if (clock_now_ns() - locked_ns > TURN_MS * NS_PER_MS)
        runtime_pause();
}

cudaError_t runtime_fail(cudaError_t error)
{
    if (error != cudaErrorNotReady)
        last_error = error;
    return error;
}

int runtime_ordinal(void)
{
    return current;
}

/* Errors */

/* A card's failure reaches a thread only through a call that has met it. */
cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

#define NAME_CASE(name, number, text)                                                              \
    case name:                                                                                     \
        return #name;
#define TEXT_CASE(name, number, text)                                                              \
    case name:                                                                                     \
        return text;

const char *cudaGetErrorName(cudaError_t error)
{
    switch (error) {
        EMULATED_ERRORS(NAME_CASE)
    }
    return "unknown";
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
        EMULATED_ERRORS(TEXT_CASE)
    }
    return "unknown";
}

/* Cards */

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = cards_driver_version();
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    ENTER();
    *count = cards_count();
    return cudaSuccess;
}

static cudaError_t check_ordinal(int ordinal)
{
    return cards_get(ordinal) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaSetDevice(int ordinal)
{
    ENTER();
    TRY(check_ordinal(ordinal));
    current = ordinal;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal)
{
    ENTER();
    TRY(check_ordinal(ordinal));
    const card_model *card = cards_get(ordinal);
    *properties = (struct cudaDeviceProp){
        .totalGlobalMem = cards_memory_bytes(),
        .sharedMemPerBlockOptin = card->shared_bytes,
        .major = card->capability / 10,
        .minor = card->capability % 10,
        .multiProcessorCount = card->sm_count,
    };
    snprintf(properties->name, sizeof properties->name, "%s", card->name);
    return cudaSuccess;
}

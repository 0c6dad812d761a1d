/* launch.c: the limits on a launch, and the faults that a test can ask for. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulator/runtime/runtime.h"

enum { DEFAULT_SHARED_BYTES = 48 << 10, MAX_PARAMETER_BYTES = 4096, MAX_KERNELS = 1024 };

typedef struct {
    grid_launch launch;
    _Alignas(64) char closure[];
} queued_launch;

static const card_model *current_card(void)
{
    return cards_get(runtime_ordinal());
}

/* How much dynamic shared memory a kernel may have on the current card. */
static int *shared_limit(const void *kernel)
{
    static struct {
        const void *kernel;
        int bytes;
    } limits[MAX_CARDS][MAX_KERNELS];
    for (int i = 0; i < MAX_KERNELS; i++) {
        __auto_type limit = &limits[runtime_ordinal()][i];
        if (!limit->kernel) {
            limit->kernel = kernel;
            limit->bytes = DEFAULT_SHARED_BYTES;
        }
        if (limit->kernel == kernel)
            return &limit->bytes;
    }
    emulated_abort("there are more than %d kernels", MAX_KERNELS);
}

static cudaError_t check_image(void)
{
    return current_card()->arch ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
{
    ENTER();
    TRY(kernel ? check_image() : cudaErrorInvalidValue);
    attributes->ptxVersion = current_card()->arch;
    attributes->maxDynamicSharedSizeBytes = *shared_limit(kernel);
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute attribute, int value)
{
    ENTER();
    TRY(check_image());
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
        if (value < 0 || value > current_card()->shared_bytes)
            return runtime_fail(cudaErrorInvalidValue);
        *shared_limit(kernel) = value;
    }
    return cudaSuccess;
}

void emulated_check_argument(const void *kernel, const void *pointer)
{
    LOCK(usable);
    if (!usable && pointer && memory_kind_of(pointer, 0) == MEMORY_PAGEABLE &&
        memory_kind_of((const char *)pointer - 1, 0) == MEMORY_PAGEABLE)
        emulated_abort("%s is given %p, which the card cannot reach", kernel_name(kernel), pointer);
}

/* The variable is read at each launch, so that a test can change it. */
static bool card_fails(void)
{
    static unsigned long launch_count;
    const char *fault = getenv("EMULATED_FAULT");
    emulated_mma_fault = fault && strcmp(fault, "mma") == 0;
    if (!fault || !*fault || emulated_mma_fault)
        return false;
    if (strncmp(fault, "launch:", strlen("launch:")) == 0)
        return launch_count++ >= strtoul(fault + strlen("launch:"), NULL, 10);
    if (strncmp(fault, "file:", strlen("file:")) == 0)
        return access(fault + strlen("file:"), F_OK) == 0;
    emulated_abort("EMULATED_FAULT=%s is none of mma, launch:COUNT and file:PATH", fault);
}

static void run_launch(void *payload)
{
    queued_launch *queued = payload;
    if (card_fails()) {
        runtime_sticky_error = cudaErrorLaunchFailure;
        return;
    }
    queued->launch.closure = queued->closure;
    grid_run(&queued->launch);
}

/* Not always, because that hides a missing wait for the copies which the block starts early. */
void launch_start_early(work *next)
{
    for (; next && next->run == run_launch; next = STAILQ_NEXT(next, link)) {
        queued_launch *queued = (queued_launch *)next->payload;
        queued->launch.closure = queued->closure;
        if (queued->launch.overlaps && !queued->launch.early && seeded_below(3))
            grid_start_early(&queued->launch);
        if (!grid_lets_next_start(&queued->launch))
            return;
    }
}

static bool is_within(dim3 size, unsigned x, unsigned y, unsigned z)
{
    return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

static cudaError_t check_shape(const grid_launch *launch)
{
    dim3 block = launch->block;
    if (!is_within(launch->grid, INT32_MAX, UINT16_MAX, UINT16_MAX) ||
        !is_within(block, MAX_THREADS, MAX_THREADS, 64) ||
        block.x * block.y * block.z > MAX_THREADS)
        return cudaErrorInvalidConfiguration;
    if (launch->shared_bytes > (size_t)*shared_limit(launch->kernel))
        return cudaErrorInvalidValue;
    return cudaSuccess;
}

cudaError_t launch_check_again(const work *piece)
{
    if (piece->run != run_launch)
        return cudaSuccess;
    return check_shape(&((const queued_launch *)piece->payload)->launch);
}

cudaError_t emulated_launch(const cudaLaunchConfig_t *config, const void *kernel,
                            void (*run)(const void *closure), const void *closure, size_t size)
{
    ENTER();
    grid_launch launch = {config->gridDim,  config->blockDim, config->dynamicSmemBytes,
                          .kernel = kernel, .run = run,       .arch = current_card()->arch};
    for (unsigned i = 0; i < config->numAttrs; i++)
        launch.overlaps |= config->attrs[i].val.programmaticStreamSerializationAllowed;
    TRY(check_image());
    TRY(size > MAX_PARAMETER_BYTES ? cudaErrorInvalidValue : check_shape(&launch));
    if (config->stream && config->stream->ordinal != runtime_ordinal())
        return runtime_fail(cudaErrorInvalidResourceHandle);

    work *piece = work_create(run_launch, NULL, sizeof(queued_launch) + size);
    queued_launch *queued = (queued_launch *)piece->payload;
    piece->is_kernel = true;
    queued->launch = launch;
    memcpy(queued->closure, closure, size);
    TRY(stream_add(config->stream, piece));
    return cudaSuccess;
}

#include "tests/gpu/rig.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cuda/device.h"
#include "compute/cuda/kernels/rows.h"
#include "compute/cuda/state.h"
#include "compute/half.h"

void gpu_rig_must(status result)
{
    if (result != STATUS_OK)
        fail_msg("%s", status_message());
}

static struct cudaDeviceProp card_facts(void)
{
    struct cudaDeviceProp facts = {0};
    assert_int_equal(cudaGetDeviceProperties(&facts, 0), cudaSuccess);
    return facts;
}

/* An emulated card has only a few multiprocessors, and the smallest real one 14. */
bool gpu_rig_is_roomy(void)
{
    return card_facts().multiProcessorCount >= 14 && !getenv("BATON_TEST_SMALL");
}

size_t gpu_rig_dtypes(compute_dtype dtypes[2])
{
    size_t count = 0;
    if (cuda_rows_arch() >= 80)
        dtypes[count++] = COMPUTE_DTYPE_BF16;
    dtypes[count++] = COMPUTE_DTYPE_F16;
    return count;
}

compute_dtype gpu_rig_dtype(size_t turn)
{
    compute_dtype dtypes[2];
    return dtypes[turn % gpu_rig_dtypes(dtypes)];
}

compute_limits gpu_rig_limits(uint32_t max_rows, uint32_t max_sequences, uint32_t max_context)
{
    return (compute_limits){
        .kv = {1, 1, 16, 16, .type = COMPUTE_BF16},
        .page_tokens = 16,
        .page_count = 1,
        .max_rows = max_rows,
        .max_sequences = max_sequences,
        .max_context = max_context,
        .query_head_count = 1,
        .vocab_size = 1,
    };
}

float *gpu_rig_exact_values(arena *memory, dice *d, size_t count, float size)
{
    float *values = arena_alloc(memory, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = size * ((float)dice_below(d, 257) - 128) / 64;
    return values;
}

void gpu_rig_copy(cuda_card *card, void *to, const void *from, size_t size_bytes)
{
    cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, card->stream);
    gpu_rig_must(cuda_card_wait(card, "copying"));
}

compute *gpu_rig_device(compute_dtype dtype, bool eager)
{
    compute *c = NULL;
    gpu_rig_must(cuda_device_open(
        &(compute_options){.memory_share = 0.9, .dtype = dtype, .eager = eager}, &c));
    return c;
}

void gpu_rig_open(gpu_rig *rig, compute_dtype dtype, const compute_weight_source *sources,
                  size_t count, const compute_limits *limits)
{
    *rig = (gpu_rig){.limits = *limits};
    rig->side[GPU] = gpu_rig_device(dtype, true);
    rig->card = &cuda_device_of(rig->side[GPU])->card;
    gpu_rig_must(compute_open_cpu(&(compute_options){0}, &rig->side[CPU]));

    for (int side = 0; side < SIDE_COUNT; side++) {
        compute *c = rig->side[side];
        compute_weight_source *own = arena_alloc(&rig->memory, count, sizeof *own);
        for (size_t i = 0; i < count; i++) {
            own[i] = sources[i];
            own[i].out = NULL;
        }
        for (size_t i = 0, weight = 0; i < count; i += MAX(own[i].stack_count, 1)) {
            assert_true(weight < RIG_MAX_WEIGHTS);
            own[i].out = &rig->weights[side][weight++];
        }
        gpu_rig_must(c->ops->load(c, own, count, NULL));
        gpu_rig_must(c->ops->reserve(c, limits));
    }
    assert_int_equal(cuda_device_of(rig->side[GPU])->disagreed, 0);
}

void gpu_rig_close(gpu_rig *rig)
{
    for (int side = 0; side < SIDE_COUNT; side++)
        rig->side[side]->ops->destroy(rig->side[side]);
    arena_free(&rig->memory);
}

static void read_into(gpu_rig *rig, int side, compute_rows rows, size_t count, float *floats)
{
    void *copy = NULL;
    if (side == GPU) {
        copy = mem_alloc(count, compute_type_bytes(rows.type));
        gpu_rig_copy(rig->card, copy, rows.data, count * compute_type_bytes(rows.type));
    }
    for (size_t i = 0; i < count; i++)
        floats[i] = half_read(copy ? copy : rows.data, rows.type, i);
    free(copy);
}

void gpu_rig_rows(gpu_rig *rig, compute_width width, const float *values, size_t count,
                  compute_rows rows[SIDE_COUNT])
{
    for (int side = 0; side < SIDE_COUNT; side++)
        gpu_rig_must(rig->side[side]->ops->allocate(rig->side[side], count, width, &rows[side]));
    float *pinned;
    gpu_rig_must(cuda_card_pin(rig->card, count * sizeof *pinned, "a test", &pinned));
    for (size_t i = 0; i < count; i++)
        pinned[i] = values ? values[i] : NAN;
    cuda_rows_convert(rig->card, (compute_rows){pinned, COMPUTE_F32}, 0, count, rows[GPU]);
    read_into(rig, GPU, rows[GPU], count, rows[CPU].data);
    cuda_card_give_back(rig->card, pinned);
}

compute *gpu_rig_begin(gpu_rig *rig, int side, compute_batch *batch)
{
    compute *c = rig->side[side];
    batch->results = arena_alloc(&rig->memory, batch->sample_count, sizeof *batch->results);
    batch->overflowed = arena_alloc(&rig->memory, batch->sequence_count, sizeof(bool));
    assert_true(c->ops->begin(c, batch));
    return c;
}

void gpu_rig_finish(compute *side)
{
    side->ops->end(side);
    gpu_rig_must(side->ops->finish(side));
}

float *gpu_rig_read(gpu_rig *rig, int side, compute_rows rows, size_t count)
{
    float *floats = arena_alloc(&rig->memory, count, sizeof *floats);
    read_into(rig, side, rows, count, floats);
    return floats;
}

void gpu_rig_expect_near(gpu_rig *rig, const compute_rows rows[SIDE_COUNT], size_t row_count,
                         size_t width, float tolerance)
{
    const float *got = gpu_rig_read(rig, GPU, rows[GPU], row_count * width);
    const float *wanted = rows[CPU].data;
    for (size_t row = 0; row < row_count; row++, got += width, wanted += width) {
        double squares = 0;
        for (size_t i = 0; i < width; i++)
            squares += (double)wanted[i] * wanted[i];
        const double limit = tolerance * sqrt(squares / (double)width);
        for (size_t i = 0; i < width; i++)
            if (!(fabs((double)got[i] - wanted[i]) <= limit))
                fail_msg("row %zu, element %zu: the GPU has %g and the CPU %g, over %g apart", row,
                         i, got[i], wanted[i], limit);
    }
}

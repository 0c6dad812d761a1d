/* The experts op, tuned and plain, against the CPU's.
 *
 * Devices round the norm differently, and so may part at a near tie. Here a row's first inputs are
 * its logits, which the router merely copies, and any two are either equal or well apart. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cuda/state.h"
#include "tests/gpu/rig.h"

enum { NORM, ROUTER, GATE_UP, DOWN };

/* Of a row's typical size. In the emulation the mean error is under 0.004, and the largest 0.034.
 */
static const float TOLERANCE = 0.08f;

typedef struct {
    compute_type type; /* COMPUTE_BF16 stands for the card's own. */
    compute_scales blocks;
} format;

static const format PLAIN = {.type = COMPUTE_BF16},
                    FP8_BLOCKS = {COMPUTE_FP8, {NULL, COMPUTE_F32, 128, .block_columns = 128}},
                    FP8_ROWS = {COMPUTE_FP8, {NULL, COMPUTE_F32, .block_rows = 1}},
                    INT4_32 = {COMPUTE_INT4, {NULL, COMPUTE_BF16, 1, .block_columns = 32}},
                    INT4_128 = {COMPUTE_INT4, {NULL, COMPUTE_BF16, 1, .block_columns = 128}};

typedef struct {
    format format;
    uint32_t hidden_size, expert_size, expert_count, chosen_count;
    uint32_t row_counts[2]; /* Rising. */
} shape;

typedef struct {
    gpu_rig rig;
    dice dice;
    shape shape;
    compute_range held;
    compute_rows hidden[SIDE_COUNT], partial[SIDE_COUNT]; /* The second only with `held`. */
    bool rehearsed;
} trial;

static compute_tensor matrix(trial *t, arena *memory, compute_type plain, uint32_t rows,
                             uint32_t columns)
{
    format f = t->shape.format;
    const float size = 2 / sqrtf((float)columns);
    if (!compute_type_is_quantized(f.type))
        return rig_tensor(memory, &t->dice, plain, rows, columns, size);
    f.blocks.block_columns = f.blocks.block_columns ? f.blocks.block_columns : columns;
    return rig_quantized(memory, &t->dice, f.type, rows, columns, f.blocks, size);
}

static compute_weight_source source_of(compute_weight_kind kind, const float *values, uint32_t rows,
                                       uint32_t columns)
{
    const compute_tensor tensor = {values, COMPUTE_F32, rows, columns,
                                   .stride_bytes = columns * sizeof *values};
    return (compute_weight_source){kind, 1, .parts = {tensor}};
}

/* Past the first few, experts repeat themselves, which saves making gigabytes. */
static void open_trial(trial *t, compute_dtype dtype, const shape *s, compute_range held)
{
    enum { DISTINCT = 11 };
    *t = (trial){.dice = {s->hidden_size + s->expert_size}, .shape = *s, .held = held};
    const compute_type plain = dtype == COMPUTE_DTYPE_F16 ? COMPUTE_F16 : COMPUTE_BF16;
    const uint32_t stacked = held.count ? held.count : s->expert_count;
    const uint32_t count = s->expert_count, width = s->hidden_size, most = s->row_counts[1];
    arena memory = {0};
    float *scales = arena_alloc(&memory, width, sizeof *scales);
    float *router = arena_alloc(&memory, (size_t)count * width, sizeof *router);
    for (uint32_t i = 0; i < width; i++)
        scales[i] = i < count ? 1 : rig_random(&t->dice, 2);

    compute_weight_source *sources = arena_alloc(&memory, GATE_UP + 2 * count, sizeof *sources);
    compute_weight_source *gate_up = sources + GATE_UP, *down = gate_up + stacked;
    sources[NORM] = source_of(COMPUTE_VECTOR, scales, 1, width);
    sources[ROUTER] = source_of(COMPUTE_MATRIX, router, count, width);
    for (uint32_t i = 0; i < count; i++)
        router[(size_t)i * width + i] = 1;
    for (uint32_t i = 0; i < stacked; i++) {
        gate_up[i] = gate_up[i % DISTINCT];
        down[i] = down[i % DISTINCT];
        if (i >= DISTINCT)
            continue;
        gate_up[i] = (compute_weight_source){COMPUTE_GATED, .part_count = 2};
        down[i] = (compute_weight_source){COMPUTE_MATRIX, .part_count = 1};
        for (int part = 0; part < 2; part++)
            gate_up[i].parts[part] = matrix(t, &memory, plain, s->expert_size, width);
        down[i].parts[0] = matrix(t, &memory, plain, width, s->expert_size);
    }
    gate_up->stack_count = down->stack_count = stacked;

    compute_limits limits = gpu_rig_limits(most, most, 16);
    limits.expert_count = count;
    limits.chosen_count = s->chosen_count;
    limits.hidden_size = width;
    limits.expert_size = s->expert_size;
    gpu_rig_open(&t->rig, dtype, sources, GATE_UP + 2 * stacked, &limits);
    gpu_rig_rows(&t->rig, COMPUTE_WIDE, NULL, (size_t)most * width, t->hidden);
    if (held.count)
        gpu_rig_rows(&t->rig, COMPUTE_WIDE, NULL, (size_t)most * width, t->partial);
    arena_free(&memory);
}

/* Most rows like the first expert best, so that it needs several tiles. */
static float *random_rows(trial *t, uint32_t count)
{
    const shape *s = &t->shape;
    float *values = arena_alloc(&t->rig.memory, (size_t)count * s->hidden_size, sizeof *values);
    for (uint32_t row = 0; row < count; row++) {
        float *own = values + (size_t)row * s->hidden_size;
        const float size = 0.01f * (float)(1 + row % 3); /* Small beside what experts add. */
        for (uint32_t i = 0; i < s->hidden_size; i++)
            own[i] = i < s->expert_count ? size * (float)dice_below(&t->dice, 8) / 8
                                         : rig_random(&t->dice, size);
        own[0] = row % 16 == 15 ? own[0] : size;
    }
    return values;
}

static void queue_op(const trial *t, int side)
{
    const compute_weight *const *w = t->rig.weights[side];
    const compute_experts op = {
        .hidden = t->hidden[side],
        .norm = w[NORM],
        .epsilon = 1e-5f,
        .router = w[ROUTER],
        .routing = {t->shape.expert_count, t->shape.chosen_count, 1, 1, 1, false, true, 2.5f},
        .gate_up = w[GATE_UP],
        .down = w[DOWN],
        .held = t->held,
        .partial = t->partial[side],
    };
    t->rig.side[side]->ops->experts(t->rig.side[side], &op);
}

/* Each row is a sequence and a sample, as in a decode step. */
static compute_batch make_batch(trial *t, uint32_t count)
{
    arena *memory = &t->rig.memory;
    const uint32_t *zeros = arena_alloc(memory, count + 1, sizeof *zeros);
    compute_sequence *sequences = arena_alloc(memory, count, sizeof *sequences);
    compute_sample *samples = arena_alloc(memory, count, sizeof *samples);
    for (uint32_t i = 0; i < count; i++) {
        sequences[i] = (compute_sequence){i, 1, 0, zeros};
        samples[i] = (compute_sample){i, 1, .history = zeros};
    }
    return (compute_batch){count,
                           count,
                           count,
                           zeros,
                           sequences,
                           samples,
                           arena_alloc(memory, count, sizeof(token_result)),
                           .overflowed = arena_alloc(memory, count, sizeof(bool))};
}

static const float *run(trial *t, int side, const float *rows, uint32_t count)
{
    const size_t value_count = (size_t)count * t->shape.hidden_size;
    if (side == GPU)
        gpu_rig_copy(t->rig.card, t->hidden[GPU].data, rows, value_count * sizeof *rows);
    else
        memcpy(t->hidden[CPU].data, rows, value_count * sizeof *rows);
    compute *c = t->rig.side[side];
    const compute_batch batch = make_batch(t, count);
    const bool due = c->ops->begin(c, &batch);
    assert_int_equal(due, side == CPU || !t->rehearsed);
    if (due)
        queue_op(t, side);
    gpu_rig_finish(c);
    return gpu_rig_read(&t->rig, side, t->hidden[side], value_count);
}

static void expect_near(trial *t, uint32_t count)
{
    gpu_rig_expect_near(&t->rig, t->hidden, count, t->shape.hidden_size, TOLERANCE);
}

static void compare(compute_dtype dtype, const shape *s)
{
    trial t;
    open_trial(&t, dtype, s, (compute_range){0});
    const uint32_t choices[] = {0, t.rig.card->tuned};
    for (size_t i = 0; i < COUNT_OF(s->row_counts); i++) {
        const uint32_t count = s->row_counts[i];
        const float *rows = random_rows(&t, count);
        run(&t, CPU, rows, count);
        for (size_t j = 0; j < COUNT_OF(choices); j++) {
            t.rig.card->tuned = choices[j];
            run(&t, GPU, rows, count);
            expect_near(&t, count);
        }
    }
    gpu_rig_close(&t.rig);
}

/* The card's types take turns. */
static void compare_shapes(const shape *shapes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        compare(gpu_rig_dtype(i), &shapes[i]);
}

/* With short tiles and tall ones, odd and even counts of chunks, and more than one band. */
static void test_each_format(void **state)
{
    (void)state;
    const shape shapes[] = {
        {PLAIN, 64, 64, 3, 1, {11, 110}},      {PLAIN, 320, 64, 2, 1, {9, 17}},
        {FP8_BLOCKS, 192, 192, 2, 1, {3, 17}}, {FP8_ROWS, 64, 64, 4, 3, {10, 35}},
        {INT4_32, 1088, 32, 2, 1, {2, 17}},    {INT4_128, 128, 128, 2, 2, {1, 9}},
    };
    compare_shapes(shapes, COUNT_OF(shapes));
}

/* The tuned kernels take one product of the first two, with a part-filled strip, and no other. */
static void test_odd_shapes(void **state)
{
    (void)state;
    const shape shapes[] = {
        {PLAIN, 64, 20, 5, 2, {3, 21}},
        {FP8_BLOCKS, 44, 64, 3, 2, {1, 13}},
        {PLAIN, 37, 21, 3, 3, {2, 9}},
    };
    compare_shapes(shapes, COUNT_OF(shapes));
}

static void test_shapes_of_models(void **state)
{
    (void)state;
    const shape shapes[] = {
        {FP8_BLOCKS, 7168, 2048, 16, 8, {1, 40}},   /* R1, with fewer experts... */
        {FP8_BLOCKS, 7168, 128, 256, 8, {32, 600}}, /* ...and with a sixteenth of each. */
        {PLAIN, 2048, 768, 128, 8, {16, 300}},      /* Qwen3-30B-A3B */
        {INT4_128, 2048, 768, 128, 8, {2, 300}},
        {PLAIN, 2048, 1408, 64, 6, {64, 200}}, /* V2-Lite */
    };
    if (!gpu_rig_is_roomy())
        skip();
    compare_shapes(shapes, COUNT_OF(shapes));
}

static void forward(void *user, const compute_batch *batch)
{
    (void)batch;
    queue_op(user, GPU);
}

/* How many pairs the last step has given to experts. */
static uint32_t count_pairs(trial *t)
{
    const cuda_routes *routes = &cuda_device_of(t->rig.side[GPU])->experts.routes;
    uint32_t tile_count, pair_count = 0;
    gpu_rig_copy(t->rig.card, &tile_count, routes->tile_count, sizeof tile_count);
    cuda_expert_tile *tiles = arena_alloc(&t->rig.memory, tile_count, sizeof *tiles);
    gpu_rig_copy(t->rig.card, tiles, routes->tiles, tile_count * sizeof *tiles);
    for (uint32_t i = 0; i < tile_count; i++)
        pair_count += tiles[i].count;
    return pair_count;
}

/* A graph is recorded before there is a row to route, and most steps do not fill it. */
static void test_a_graph_follows_each_steps_routes(void **state)
{
    (void)state;
    enum { WIDTH = 64, CHOSEN = 2 };
    trial t;
    open_trial(&t, COMPUTE_DTYPE_AUTO, &(shape){PLAIN, WIDTH, 64, 4, CHOSEN, {0, 24}},
               (compute_range){0});
    compute *gpu = t.rig.side[GPU];
    cuda_device_of(gpu)->options.eager = false;
    gpu_rig_must(gpu->ops->rehearse(gpu, forward, &t));
    t.rehearsed = true;

    static const uint32_t counts[] = {3, 4, 13, 19, 1, 24};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const uint32_t count = counts[i];
        float *rows = random_rows(&t, count);
        run(&t, CPU, rows, count);
        const float *sound = run(&t, GPU, rows, count);
        expect_near(&t, count);
        assert_int_equal(count_pairs(&t), count * CHOSEN);

        /* A row that is not finite changes no bit of the others. */
        rows[0] = NAN;
        const float *again = run(&t, GPU, rows, count);
        assert_true(isnan(again[1]));
        assert_memory_equal(again + WIDTH, sound + WIDTH, (count - 1) * sizeof(float[WIDTH]));
    }
    gpu_rig_close(&t.rig);
}

/* Most rows choose the first expert, which is another rank's, and some choose none of this one's.
 */
static void test_a_rank_sums_only_its_own_experts(void **state)
{
    (void)state;
    enum { WIDTH = 64, CHOSEN = 2, MOST = 30 };
    trial t;
    open_trial(&t, COMPUTE_DTYPE_AUTO, &(shape){PLAIN, WIDTH, 64, 6, CHOSEN, {0, MOST}},
               (compute_range){2, 2});
    const cuda_experts *experts = &cuda_device_of(t.rig.side[GPU])->experts;
    for (uint32_t count = MOST; count > 5; count /= 3) {
        const float *rows = random_rows(&t, count);
        cudaMemsetAsync(experts->parts, 0xff, sizeof(uint16_t[MOST][CHOSEN][WIDTH]),
                        t.rig.card->stream);
        run(&t, CPU, rows, count);
        assert_memory_equal(run(&t, GPU, rows, count), rows, count * sizeof(float[WIDTH]));
        gpu_rig_expect_near(&t.rig, t.partial, count, WIDTH, TOLERANCE);
        assert_in_range(count_pairs(&t), 1, count - 1);
    }
    gpu_rig_close(&t.rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_format),
        cmocka_unit_test(test_odd_shapes),
        cmocka_unit_test(test_a_graph_follows_each_steps_routes),
        cmocka_unit_test(test_a_rank_sums_only_its_own_experts),
        cmocka_unit_test(test_shapes_of_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Products of FP8 by FP8, against the CPU's, which rounds no input. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cuda/state.h"
#include "compute/fp8.h"
#include "tests/gpu/rig.h"

enum { MATRIX, NORM, BIAS, WEIGHT_COUNT };
enum { NORMED = 1, BIASED = 2, ADDED = 4, GATED = 8 };
enum { NEVER = 1000 };

typedef enum { STATIC, DYNAMIC, CHANNELS, BLOCKS, SLICED_BLOCKS } scaling;

/* Inputs, normed or not, stay under 448 times this. */
#define INPUT_SCALE 0.037f

typedef struct {
    const char *name;
    scaling scaling;
    uint32_t rows, inputs, parts[3], flags;
    uint32_t since; /* The first target that rounds its inputs. */
} product_case;

/* clang-format off */
static const product_case small_cases[] = {
    {"static parts",           STATIC,        33,   80, {48, 16, 24},  NORMED,                  89},
    {"static, added",          STATIC,        35,   48, {64},          ADDED,                   89},
    {"dynamic gate",           DYNAMIC,       34,   64, {72, 72},      NORMED | BIASED | GATED, 89},
    {"dynamic, added",         DYNAMIC,       33, 4112, {32},          ADDED,                   89},
    {"channels",               CHANNELS,      33,   96, {40, 24},      NORMED,                  90},
    {"whole blocks first",     BLOCKS,        40,  528, {128, 24},     ADDED,                   90},
    {"part-filled blocks",     BLOCKS,        33,  144, {136, 8, 16},  NORMED,                  90},
    {"too few rows",           DYNAMIC,       32,   64, {64},          0,                       NEVER},
    {"no algorithm",           DYNAMIC,       33,   72, {64},          0,                       NEVER},
    {"a slice within a block", SLICED_BLOCKS, 40,  144, {64},          0,                       NEVER},
};

static const product_case large_cases[] = {
    {"Qwen2-7B's qkv",         STATIC,       515, 3584, {3584, 512, 512}, NORMED | BIASED,      89},
    {"Llama-8B's down",        STATIC,       256, 14336, {4096},          ADDED,                89},
    {"Llama-8B's gate",        DYNAMIC,       48, 4096, {14336, 14336},   NORMED | GATED,       89},
    {"an output by channels",  CHANNELS,    1001, 4096, {4096},           ADDED,                90},
    {"R1's latents",           BLOCKS,       512, 7168, {1536, 576},      NORMED,               90},
    {"V2-Lite's gate",         BLOCKS,       131, 2048, {10944, 10944},   NORMED | GATED,       90},
    {"V2-Lite's down",         BLOCKS,        64, 10944, {2048},          ADDED,                90},
};
/* clang-format on */

typedef struct {
    const product_case *t;
    gpu_rig rig;
    dice dice;
    size_t outputs;
    float *values; /* The inputs. */
    compute_rows in[SIDE_COUNT], out[SIDE_COUNT];
} trial;

static compute_scales scales_for(scaling kind, uint32_t rows, uint32_t inputs)
{
    if (kind >= BLOCKS)
        return (compute_scales){NULL, COMPUTE_F32, 128, 128, .first_row = kind == BLOCKS ? 0 : 96};
    return (compute_scales){NULL, COMPUTE_F32, kind == CHANNELS ? 1 : rows, inputs,
                            .input = kind == STATIC ? INPUT_SCALE : 0};
}

static compute_weight_source vector(arena *memory, dice *d, uint32_t count, float size)
{
    return (compute_weight_source){COMPUTE_VECTOR, 1,
                                   .parts = {rig_tensor(memory, d, COMPUTE_F32, 1, count, size)}};
}

/* Each row, and each group of it, has a size of its own, so that another's scale would show. */
static void make_inputs(trial *r)
{
    r->values = arena_alloc(&r->rig.memory, (size_t)r->t->rows * r->t->inputs, sizeof(float));
    float size = 0, *value = r->values;
    for (uint32_t row = 0; row < r->t->rows; row++)
        for (uint32_t i = 0; i < r->t->inputs; i++) {
            if (i % 128 == 0)
                size = 2.5f + rig_random(&r->dice, 1.5f);
            *value++ = rig_random(&r->dice, size);
        }
}

/* The seed also picks the type. */
static void open_trial(trial *r, const product_case *t, uint32_t seed)
{
    *r = (trial){.t = t, .dice = {seed}};
    arena memory = {0};
    compute_weight_source sources[WEIGHT_COUNT] = {
        {.kind = t->flags & GATED ? COMPUTE_GATED : COMPUTE_MATRIX}};
    uint32_t total = 0;
    for (uint32_t i = 0; i < COUNT_OF(t->parts) && t->parts[i]; total += t->parts[i++])
        sources[MATRIX].parts[sources[MATRIX].part_count++] = rig_quantized(
            &memory, &r->dice, COMPUTE_FP8, t->parts[i], t->inputs,
            scales_for(t->scaling, t->parts[i], t->inputs), 4 / sqrtf((float)t->inputs));
    sources[NORM] = vector(&memory, &r->dice, t->inputs, 1.5f);
    sources[BIAS] = vector(&memory, &r->dice, total, 0.5f);
    r->outputs = t->flags & GATED ? total / 2 : total;

    compute_limits limits = gpu_rig_limits(t->rows, t->rows, t->rows);
    limits.vocab_size = 8;
    gpu_rig_open(&r->rig, gpu_rig_dtype(seed), sources, WEIGHT_COUNT, &limits);
    arena_free(&memory);
    make_inputs(r);
}

static void make_rows(trial *r)
{
    const product_case *t = r->t;
    const size_t count = t->rows * r->outputs;
    float *before = arena_alloc(&r->rig.memory, count, sizeof *before);
    for (size_t i = 0; i < count; i++)
        before[i] = t->flags & ADDED ? rig_random(&r->dice, 0.5f) : NAN;
    gpu_rig_rows(&r->rig, t->flags & NORMED ? COMPUTE_WIDE : COMPUTE_NARROW, r->values,
                 (size_t)t->rows * t->inputs, r->in);
    gpu_rig_rows(&r->rig, t->flags & ADDED ? COMPUTE_WIDE : COMPUTE_NARROW, before, count, r->out);
}

static void queue(const trial *r, int side)
{
    const compute_weight *const *weights = r->rig.weights[side];
    const uint32_t flags = r->t->flags;
    const compute_linear op = {
        .in = r->in[side],
        .out = r->out[side],
        .weight = weights[MATRIX],
        .norm = flags & NORMED ? weights[NORM] : NULL,
        .bias = flags & BIASED ? weights[BIAS] : NULL,
        .epsilon = 0.5f, /* Large enough to be missed. */
        .accumulate = flags & ADDED,
    };
    r->rig.side[side]->ops->linear(r->rig.side[side], &op);
}

static void run(trial *r, int side)
{
    const uint32_t rows = r->t->rows;
    uint32_t *zeros = arena_alloc(&r->rig.memory, rows, sizeof *zeros);
    compute_batch batch = {rows, 1, 0, zeros, .sequences = &(compute_sequence){0, rows, 0, zeros}};
    gpu_rig_begin(&r->rig, side, &batch);
    queue(r, side);
    gpu_rig_finish(r->rig.side[side]);
}

/* The root mean square of the GPU's errors in some rows, as a share of that of the CPU's values. */
static double error_of(trial *r, size_t first_row, size_t end_row)
{
    const compute_rows out = r->out[GPU];
    const size_t first = first_row * r->outputs, count = end_row * r->outputs - first;
    const compute_rows rows = {(char *)out.data + first * compute_type_bytes(out.type), out.type};
    const float *got = gpu_rig_read(&r->rig, GPU, rows, count);
    const float *wanted = (const float *)r->out[CPU].data + first;
    double errors = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        errors += pow(got[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    return sqrt(errors / squares);
}

/* Rounding to FP8 makes an error of about 2.5% in each factor, and 16 bits a tenth of that. So the
 * error also tells which way the product has gone. */
static void expect_error(trial *r, bool rounded)
{
    const bool gated = r->t->flags & GATED;
    const double error = error_of(r, 0, r->t->rows);
    if (!(rounded ? error > 0.015 && error < (gated ? 0.05 : 0.032) : error < 0.01))
        fail_msg("%s: the error is %g, with inputs in %s", r->t->name, error,
                 rounded ? "FP8" : "16 bits");
    for (size_t row = 0; row < r->t->rows; row++)
        assert_true(error_of(r, row, row + 1) < (gated ? 0.15 : 0.08));
}

static void check_case(const product_case *t, uint32_t seed)
{
    trial r;
    open_trial(&r, t, seed);
    make_rows(&r);
    run(&r, CPU);
    run(&r, GPU);
    expect_error(&r, r.rig.card->arch >= t->since);
    gpu_rig_close(&r.rig);
}

static void inputs_are_rounded_where_the_card_can_multiply_them(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < COUNT_OF(small_cases); i++)
        check_case(&small_cases[i], i);
    for (uint32_t i = 0; gpu_rig_is_roomy() && i < COUNT_OF(large_cases); i++)
        check_case(&large_cases[i], i);
}

static void a_static_scale_is_the_publishers(void **state)
{
    (void)state;
    trial r;
    open_trial(&r, &(product_case){"static", STATIC, 33, 48, {32}, 0, 89}, 0);
    r.values[0] = 1000;
    make_rows(&r);
    if (r.rig.card->arch >= 89)
        *(float *)r.in[CPU].data = COMPUTE_FP8_MAX * INPUT_SCALE;
    run(&r, CPU);
    run(&r, GPU);
    assert_true(error_of(&r, 0, 1) < 0.032);
    gpu_rig_close(&r.rig);
}

/* The first two must stay as they are, not finite, for kv_store or the sampler to report. */
static void wild_rows_harm_no_other(void **state)
{
    (void)state;
    enum { ROWS = 36, INPUTS = 144, OUTPUTS = 32 };
    for (scaling kind = STATIC; kind <= BLOCKS; kind++) {
        trial r;
        open_trial(&r, &(product_case){"wild", kind, ROWS, INPUTS, {OUTPUTS}, ADDED, 0}, 0);
        r.values[5] = INFINITY;
        r.values[INPUTS + 130] = NAN;
        for (size_t i = 0; i < INPUTS; i++)
            r.values[(size_t)2 * INPUTS + i] = 0;
        make_rows(&r);
        run(&r, CPU);
        run(&r, GPU);
        const float *got = gpu_rig_read(&r.rig, GPU, r.out[GPU], (size_t)2 * OUTPUTS);
        for (int i = 0; i < 2 * OUTPUTS; i++)
            assert_false(isfinite(got[i]));
        assert_true(error_of(&r, 2, 3) == 0);
        assert_true(error_of(&r, 3, ROWS) < 0.032);
        gpu_rig_close(&r.rig);
    }
}

static void forward(void *user, const compute_batch *batch)
{
    (void)batch;
    queue(user, GPU);
}

static void a_graph_keeps_the_scales_of_each_part(void **state)
{
    (void)state;
    enum { ROWS = 36 };
    trial r;
    open_trial(&r, &(product_case){"graph", BLOCKS, ROWS, 144, {24, 16}, NORMED, 90}, 0);
    compute *c = r.rig.side[GPU];
    make_rows(&r);
    cuda_device_of(c)->options.eager = false;
    gpu_rig_must(c->ops->rehearse(c, forward, &r));

    static const uint32_t zeros[ROWS];
    compute_sequence sequences[ROWS];
    compute_sample *samples = arena_alloc(&r.rig.memory, ROWS, sizeof *samples);
    token_result *results = arena_alloc(&r.rig.memory, ROWS, sizeof *results);
    bool overflowed[ROWS];
    for (uint32_t i = 0; i < ROWS; i++) {
        sequences[i] = (compute_sequence){i, 1, 0, zeros};
        samples[i] = (compute_sample){i, .history = zeros};
    }
    assert_false(c->ops->begin(c, &(compute_batch){ROWS, ROWS, ROWS, zeros, sequences, samples,
                                                   results, .overflowed = overflowed}));
    gpu_rig_finish(c);
    run(&r, CPU);
    expect_error(&r, r.rig.card->arch >= r.t->since);
    gpu_rig_close(&r.rig);
}

/* Only an emulated card can be given a fault. */
static void a_wrong_product_is_switched_off(void **state)
{
    (void)state;
    if (!getenv("EMULATED_GPU"))
        skip();
    arena memory = {0};
    const compute_weight *weight;
    const compute_weight_source source = {
        COMPUTE_MATRIX,
        1,
        {rig_quantized(&memory, &(dice){1}, COMPUTE_FP8, 32, 48, scales_for(STATIC, 32, 48), 1)},
        .out = &weight};
    compute_limits limits = gpu_rig_limits(64, 1, 64);
    limits.vocab_size = 8;
    compute *c = gpu_rig_device(COMPUTE_DTYPE_AUTO, true);
    const cuda_device *d = cuda_device_of(c);
    gpu_rig_must(c->ops->load(c, &source, 1, NULL));
    setenv("EMULATED_FAULT", "mma", 1);
    gpu_rig_must(c->ops->reserve(c, &limits));
    unsetenv("EMULATED_FAULT");
    assert_int_equal(d->disagreed & ~d->card.tuned & CUDA_TUNED_FP8,
                     d->card.arch >= 89 ? CUDA_TUNED_FP8 : 0);
    c->ops->destroy(c);
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inputs_are_rounded_where_the_card_can_multiply_them),
        cmocka_unit_test(a_static_scale_is_the_publishers),
        cmocka_unit_test(wild_rows_harm_no_other),
        cmocka_unit_test(a_graph_keeps_the_scales_of_each_part),
        cmocka_unit_test(a_wrong_product_is_switched_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

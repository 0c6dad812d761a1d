/* The linear op, by each of its ways, against the CPU's. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "tests/gpu/rig.h"

enum { MATRIX, GATED_MATRIX, SCALES, BIASES, GATED_BIASES, WEIGHT_COUNT };

/* What an op does. */
enum {
    NORM = 1 << 0,
    BIAS = 1 << 1,
    GATE = 1 << 2,
    ACCUMULATE = 1 << 3,
    SAMPLES = 1 << 4,
    FORM_COUNT = 1 << 5,
    WIDE = 1 << 5, /* Its output is so without having to be. */
};

enum { FIRST_SAMPLE = 2 };

typedef struct {
    gpu_rig rig;
    dice dice;
    uint32_t outputs, inputs;
    float input_size;
} trial;

static void open_trial(trial *t, compute_dtype dtype, uint32_t outputs, uint32_t inputs,
                       uint32_t max_rows)
{
    *t = (trial){.dice = {outputs + inputs}, .outputs = outputs, .inputs = inputs, .input_size = 2};
    const compute_type type = dtype == COMPUTE_DTYPE_F16 ? COMPUTE_F16 : COMPUTE_BF16;
    arena memory = {0};
    compute_tensor matrices[2], biases[2];
    for (int i = 0; i < 2; i++) {
        matrices[i] =
            rig_tensor(&memory, &t->dice, type, outputs, inputs, 2 / sqrtf((float)inputs));
        biases[i] = rig_tensor(&memory, &t->dice, COMPUTE_F32, 1, outputs, 1);
    }
    const compute_tensor scales = rig_tensor(&memory, &t->dice, COMPUTE_F32, 1, inputs, 2);
    const compute_weight_source sources[WEIGHT_COUNT] = {
        [MATRIX] = {COMPUTE_MATRIX, 1, {matrices[1]}, .out = NULL},
        [GATED_MATRIX] = {COMPUTE_GATED, 2, {matrices[0], matrices[1]}, .out = NULL},
        [SCALES] = {COMPUTE_VECTOR, 1, {scales}, .out = NULL},
        [BIASES] = {COMPUTE_VECTOR, 1, {biases[1]}, .out = NULL},
        [GATED_BIASES] = {COMPUTE_VECTOR, 2, {biases[0], biases[1]}, .out = NULL},
    };
    const uint32_t most = max_rows + FIRST_SAMPLE;
    compute_limits limits = gpu_rig_limits(most, most, most);
    limits.page_count = howmany(most, limits.page_tokens);
    gpu_rig_open(&t->rig, dtype, sources, WEIGHT_COUNT, &limits);
    arena_free(&memory);
}

/* Rows of different sizes, so that one row's norm does not do for another. */
static float *random_rows(trial *t, size_t count, size_t width, float size)
{
    float *values = arena_alloc(&t->rig.memory, count * width, sizeof *values);
    for (size_t i = 0; i < count * width; i++)
        values[i] = rig_random(&t->dice, size / (float)(1 + i / width % 3));
    return values;
}

/* One sequence, with so many rows that the op makes `count`. */
static compute_batch make_batch(trial *t, uint32_t form, uint32_t count)
{
    arena *memory = &t->rig.memory;
    const uint32_t row_count = form & SAMPLES ? FIRST_SAMPLE + count : count;
    const uint32_t *zeros = arena_alloc(memory, row_count + 1, sizeof *zeros);
    const uint32_t *order = rig_shuffled(memory, &t->dice, row_count);
    compute_sequence *sequence = arena_alloc(memory, 1, sizeof *sequence);
    compute_sample *samples = arena_alloc(memory, row_count, sizeof *samples);
    *sequence = (compute_sequence){.row_count = row_count, .pages = zeros};
    for (uint32_t i = 0; i < row_count; i++)
        samples[i] = (compute_sample){order[i], order[i] + 1, .history = zeros};
    return (compute_batch){.row_count = row_count,
                           .sequence_count = 1,
                           .sample_count = form & SAMPLES ? row_count : 0,
                           .tokens = zeros,
                           .sequences = sequence,
                           .samples = samples};
}

static void run(trial *t, int side, uint32_t form, compute_batch batch, compute_rows in,
                compute_rows out)
{
    const compute_weight *const *weights = t->rig.weights[side];
    const compute_linear op = {
        .in = in,
        .out = out,
        .weight = weights[form & GATE ? GATED_MATRIX : MATRIX],
        .norm = form & NORM ? weights[SCALES] : NULL,
        .bias = form & BIAS ? weights[form & GATE ? GATED_BIASES : BIASES] : NULL,
        .epsilon = 0.05f, /* Enough to matter. */
        .accumulate = form & ACCUMULATE,
        .first_sample = form & SAMPLES ? FIRST_SAMPLE : 0,
        .sample_count = form & SAMPLES ? batch.sample_count - FIRST_SAMPLE : 0,
    };
    compute *c = gpu_rig_begin(&t->rig, side, &batch);
    c->ops->linear(c, &op);
    gpu_rig_finish(c);
}

/* Of an element and its row's typical size together. Both sides have the same factors, so only a
 * narrow value on the way costs more than the rounding of an f32 sum. */
static double tolerance(const trial *t, uint32_t form)
{
    const double rounding = t->rig.card->type == COMPUTE_F16 ? 0x1p-11 : 0x1p-8;
    const bool narrow_out = !(form & (ACCUMULATE | SAMPLES | WIDE));
    return 1e-4 + rounding * (form & GATE ? 8 : form & NORM ? 3 : narrow_out ? 2 : 0);
}

static void expect_near(trial *t, uint32_t form, uint32_t count, const float *got,
                        const float *wanted)
{
    for (uint32_t row = 0; row < count; row++, got += t->outputs, wanted += t->outputs) {
        double squares = 0;
        for (uint32_t i = 0; i < t->outputs; i++)
            squares += (double)wanted[i] * wanted[i];
        const double typical = sqrt(squares / t->outputs);
        for (uint32_t i = 0; i < t->outputs; i++)
            if (!(fabsf(got[i] - wanted[i]) <= tolerance(t, form) * (typical + fabsf(wanted[i]))))
                fail_msg("%u rows by %u x %u, form %u, tuned %u: %g at [%u][%u] should be %g",
                         count, t->outputs, t->inputs, form, t->rig.card->tuned, got[i], row, i,
                         wanted[i]);
    }
}

/* Runs an op on the CPU, and on the GPU with its tuned kernels and without. */
static void compare(trial *t, uint32_t form, uint32_t count)
{
    gpu_rig *rig = &t->rig;
    const compute_batch batch = make_batch(t, form, count);
    const size_t out_count = (size_t)count * t->outputs;
    const float *residual = form & ACCUMULATE ? random_rows(t, count, t->outputs, 1) : NULL;
    const compute_width out_width =
        form & (ACCUMULATE | SAMPLES | WIDE) ? COMPUTE_WIDE : COMPUTE_NARROW;
    compute_rows in[SIDE_COUNT], out[SIDE_COUNT];
    gpu_rig_rows(rig, form & NORM ? COMPUTE_WIDE : COMPUTE_NARROW,
                 random_rows(t, batch.row_count, t->inputs, t->input_size),
                 (size_t)batch.row_count * t->inputs, in);

    const uint32_t choices[] = {0, rig->card->tuned};
    const float *wanted = NULL;
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        gpu_rig_rows(rig, out_width, residual, out_count, out);
        if (!wanted) {
            run(t, CPU, form, batch, in[CPU], out[CPU]);
            wanted = out[CPU].data;
        }
        rig->card->tuned = choices[i];
        run(t, GPU, form, batch, in[GPU], out[GPU]);
        expect_near(t, form, count, gpu_rig_read(rig, GPU, out[GPU], out_count), wanted);
    }
}

/* Every form of the op, in each type. The counts of rows take turns. */
static void compare_forms(uint32_t outputs, uint32_t inputs, const uint32_t counts[3])
{
    compute_dtype dtypes[2];
    for (size_t i = gpu_rig_dtypes(dtypes); i-- > 0;) {
        trial t;
        open_trial(&t, dtypes[i], outputs, inputs, counts[2]);
        for (uint32_t form = 0; form < FORM_COUNT; form++)
            compare(&t, form, counts[(form + i) % 3]);
        gpu_rig_close(&t.rig);
    }
}

static void test_every_form(void **state)
{
    (void)state;
    compare_forms(48, 256, (uint32_t[]){1, 3, 9});
}

static void test_odd_shapes(void **state)
{
    (void)state;
    compare_forms(21, 37, (uint32_t[]){1, 2, 3});
}

/* The residual stream of a bf16 model passes 65,504, the most that f16 holds. */
static void test_norm_comes_before_narrowing(void **state)
{
    (void)state;
    trial t;
    open_trial(&t, COMPUTE_DTYPE_F16, 32, 128, 9);
    t.input_size = 1e6f;
    compare(&t, NORM, 1);
    compare(&t, NORM | GATE, 9);
    gpu_rig_close(&t.rig);
}

/* The forms that models use. */
static const uint32_t usual_forms[] = {NORM | BIAS, ACCUMULATE, NORM | GATE, NORM | SAMPLES,
                                       NORM | WIDE};

static void test_random_shapes(void **state)
{
    (void)state;
    const uint32_t scale = gpu_rig_is_roomy() ? 12 : 1;
    dice d = {4};
    for (uint32_t i = 0; i < 8; i++) {
        const uint32_t outputs =
            i % 4 ? 8 * dice_between(&d, 2, 14 * scale) : 16 + dice_below(&d, 99);
        const uint32_t inputs = (i % 3 ? 64 : 8) * dice_between(&d, 1, 20 * scale);
        trial t;
        open_trial(&t, gpu_rig_dtype(i), outputs, inputs, 70);
        for (size_t j = 0; j < COUNT_OF(usual_forms); j++)
            compare(&t, usual_forms[j], dice_between(&d, 1, dice_one_in(&d, 4) ? 70 : 12));
        gpu_rig_close(&t.rig);
    }
}

/* Each shape of the skinny kernel goes round its ring, and ends within a stage and a band. */
static void test_deep_bands(void **state)
{
    (void)state;
    const uint32_t widths[] = {28, gpu_rig_is_roomy() ? 6148 : 164};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        trial t;
        open_trial(&t, gpu_rig_dtype(i), widths[i], 1568, 32);
        compare(&t, ACCUMULATE | BIAS, 8);
        compare(&t, ACCUMULATE, 32);
        compare(&t, GATE | BIAS, 17);
        gpu_rig_close(&t.rig);
    }
}

static void test_shapes_of_models(void **state)
{
    (void)state;
    static const struct {
        uint32_t outputs, inputs, form;
    } shapes[] = {
        {6144, 4096, NORM},           /* Qwen3-8B */
        {12288, 4096, NORM | GATE},   /* Qwen3-8B */
        {4096, 12288, ACCUMULATE},    /* Qwen3-8B */
        {1152, 896, NORM | BIAS},     /* Qwen2.5-0.5B */
        {49152, 576, NORM | SAMPLES}, /* SmolLM2-135M */
    };
    static const uint32_t counts[] = {1, 2, 7, 16, 32, 33, 64, 300};
    if (!gpu_rig_is_roomy())
        skip();
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        trial t;
        open_trial(&t, gpu_rig_dtype(i), shapes[i].outputs, shapes[i].inputs, 300);
        for (size_t j = 0; j < COUNT_OF(counts); j++)
            compare(&t, shapes[i].form, counts[j]);
        gpu_rig_close(&t.rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_form),
        cmocka_unit_test(test_odd_shapes),
        cmocka_unit_test(test_norm_comes_before_narrowing),
        cmocka_unit_test(test_random_shapes),
        cmocka_unit_test(test_deep_bands),
        cmocka_unit_test(test_shapes_of_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

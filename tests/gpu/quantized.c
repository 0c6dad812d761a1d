/* FP8 and INT4 weights, as they are loaded and in the linear op, against compute_tensor_read. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cuda/kernels/quantized.h"
#include "compute/cuda/state.h"
#include "compute/made_up.h"
#include "compute/tensor.h"
#include "tests/gpu/rig.h"

enum { WHOLE = 1 << 20, STACK_COUNT = 3, MAX_ROWS = 130 };

/* What an op does. */
enum { BIAS = 1 << 0, ACCUMULATE = 1 << 1, WIDE = 1 << 2 };

typedef struct {
    compute_type type;
    compute_scales blocks;
} format;

static const format fp8_blocks = {COMPUTE_FP8, {NULL, COMPUTE_F32, 128, .block_columns = 128}},
                    fp8_rows = {COMPUTE_FP8, {NULL, COMPUTE_F32, 1, .block_columns = WHOLE}},
                    fp8_whole = {COMPUTE_FP8, {NULL, COMPUTE_BF16, WHOLE, .block_columns = WHOLE}},
                    awq_32 = {COMPUTE_INT4, {NULL, COMPUTE_F16, 1, .block_columns = 32}},
                    awq_64 = {COMPUTE_INT4, {NULL, COMPUTE_BF16, 1, .block_columns = 64}},
                    awq_128 = {COMPUTE_INT4, {NULL, COMPUTE_F16, 1, .block_columns = 128}};

typedef struct {
    const format *format;
    compute_weight_kind kind;
    uint32_t inputs, part_rows[3];
} shape;

typedef struct {
    gpu_rig rig; /* Its CPU has no weights, and only holds rows. */
    dice dice;
    compute_weight_source sources[STACK_COUNT];
    const compute_weight *weight, *bias;
} trial;

/* Each part is of another size, so that one's scales do not do for the next. */
static compute_weight_source random_source(trial *t, const shape *s)
{
    compute_weight_source source = {.kind = s->kind};
    for (uint32_t i = 0; i < 3 && s->part_rows[i]; i++)
        source.parts[source.part_count++] =
            rig_quantized(&t->rig.memory, &t->dice, s->format->type, s->part_rows[i], s->inputs,
                          s->format->blocks, (float)(2 + i) / sqrtf((float)s->inputs));
    return source;
}

static uint32_t row_count_of(const compute_weight_source *source)
{
    return source->parts[0].rows + source->parts[1].rows + source->parts[2].rows;
}

static void load(trial *t, compute_dtype dtype, size_t count)
{
    gpu_rig *rig = &t->rig;
    rig->side[GPU] = gpu_rig_device(dtype, true);
    rig->card = &cuda_device_of(rig->side[GPU])->card;
    t->sources[0].out = &t->weight;
    gpu_rig_must(rig->side[GPU]->ops->load(rig->side[GPU], t->sources, count, NULL));
    gpu_rig_must(compute_open_cpu(&(compute_options){.thread_count = 1}, &rig->side[CPU]));
    gpu_rig_must(rig->side[CPU]->ops->load(rig->side[CPU], NULL, 0, NULL));
}

/* Counted through all the parts. */
static void read_row(const trial *t, uint32_t source, uint32_t row, float *out)
{
    const compute_tensor *parts = t->sources[source].parts;
    uint32_t i = 0;
    for (; row >= parts[i].rows; i++)
        row -= parts[i].rows;
    const uint32_t count = parts[i].type == COMPUTE_INT4 ? 8 : 1;
    void *room = mem_alloc(1, compute_tensor_room(&parts[i], count));
    const compute_tensor piece = compute_tensor_piece(&parts[i], compute_made_up_seed(source, i),
                                                      row - row % count, count, room);
    compute_tensor_read(&piece, row % count, 0, piece.columns, out);
    free(room);
}

static double rounding(const trial *t)
{
    return t->rig.card->type == COMPUTE_F16 ? 0x1p-11 : 0x1p-8;
}

/* Loading */

/* Only a scale and the value itself may have been rounded. */
static void expect_rows(trial *t, uint32_t matrix, uint32_t first, uint32_t count)
{
    compute_weight w = *t->weight;
    w.data = (char *)w.data + matrix * w.stride_bytes;
    compute_rows rows = {(uint16_t *)w.data + (size_t)first * w.inputs, w.type};
    if (compute_type_is_quantized(w.type)) {
        compute *c = t->rig.side[GPU];
        w.scales = (char *)w.scales + matrix * w.stride_bytes;
        gpu_rig_must(c->ops->allocate(c, (size_t)count * w.inputs, COMPUTE_NARROW, &rows));
        cuda_dequantize(t->rig.card, &w, first, count, rows.data);
    }
    const float *got = gpu_rig_read(&t->rig, GPU, rows, (size_t)count * w.inputs);
    float *wanted = arena_alloc(&t->rig.memory, w.inputs, sizeof *wanted);
    for (uint32_t row = first; row < first + count; row++, got += w.inputs) {
        read_row(t, matrix, row, wanted);
        for (uint32_t i = 0; i < w.inputs; i++)
            if (!(fabsf(got[i] - wanted[i]) <= 2 * rounding(t) * fabsf(wanted[i]) + 0x1p-24))
                fail_msg("matrix %u: %g at [%u][%u] should be %g", matrix, got[i], row, i,
                         wanted[i]);
    }
}

static void expect_stack(trial *t, size_t turn)
{
    t->sources[0].stack_count = STACK_COUNT;
    load(t, gpu_rig_dtype(turn), STACK_COUNT);
    assert_int_equal(cuda_device_of(t->rig.side[GPU])->weight_count, 1);
    for (uint32_t i = 0; i < STACK_COUNT; i++)
        expect_rows(t, i, 0, row_count_of(t->sources));
    gpu_rig_close(&t->rig);
}

/* The second matrix of each is made up. */
static void test_stacks(void **state)
{
    (void)state;
    static const shape shapes[] = {
        {&awq_32, COMPUTE_GATED, 96, {24, 24}},
        {&awq_128, COMPUTE_MATRIX, 256, {8, 16}},
        {&fp8_blocks, COMPUTE_GATED, 136, {12, 12}},
        {&fp8_whole, COMPUTE_MATRIX, 37, {5, 2, 3}},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        trial t = {.dice = {i}};
        for (uint32_t j = 0; j < STACK_COUNT; j++)
            t.sources[j] = random_source(&t, &shapes[i]);
        t.sources[1].parts[0].data = t.sources[1].parts[1].data = NULL;
        expect_stack(&t, i);
    }
}

static void test_derived_tensors(void **state)
{
    (void)state;
    const compute_tensor derived[] = {
        {NULL, COMPUTE_FP8, 24, 64, .scales = fp8_rows.blocks},
        {NULL, COMPUTE_BF16, 64, 24, .transposed = true},
    };
    for (size_t i = 0; i < COUNT_OF(derived); i++) {
        trial t = {.dice = {i}};
        compute_tensor origins[STACK_COUNT];
        for (uint32_t j = 0; j < STACK_COUNT; j++) {
            origins[j] = random_source(&t, &(shape){&awq_32, COMPUTE_MATRIX, 64, {24}}).parts[0];
            t.sources[j] = (compute_weight_source){COMPUTE_MATRIX, 1, .parts = {derived[i]}};
            t.sources[j].parts[0].origin = &origins[j];
        }
        expect_stack(&t, i);
    }
}

/* Its second piece begins after 4 MiB of codes: in the middle of a tile, and of a block. */
static void test_tensor_of_two_pieces(void **state)
{
    (void)state;
    static const shape shapes[] = {
        {&fp8_blocks, COMPUTE_MATRIX, 16384, {272}},
        {&awq_128, COMPUTE_MATRIX, 32768, {272}},
    };
    for (size_t i = 0; i < (gpu_rig_is_roomy() ? 2 : 1); i++) {
        trial t = {.dice = {i}};
        t.sources[0] = random_source(&t, &shapes[i]);
        load(&t, gpu_rig_dtype(i), 1);
        expect_rows(&t, 0, 263, 2);
        gpu_rig_close(&t.rig);
    }
}

static void test_type_follows_the_checkpoint(void **state)
{
    (void)state;
    static const struct {
        const format *format;
        compute_type embedding, chosen;
    } cases[] = {
        {&awq_32, COMPUTE_F16, COMPUTE_F16},     {&awq_32, COMPUTE_BF16, COMPUTE_BF16},
        {&awq_64, COMPUTE_F16, COMPUTE_BF16},    {&fp8_whole, COMPUTE_F16, COMPUTE_F16},
        {&fp8_rows, COMPUTE_BF16, COMPUTE_BF16},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        trial t = {.dice = {i}};
        const compute_weight *other;
        const compute_tensor plain =
            rig_tensor(&t.rig.memory, &t.dice, cases[i].embedding, 8, 8, 1);
        const compute_tensor derived = {NULL, COMPUTE_BF16, 8, 64, .origin = t.sources[0].parts};
        t.sources[0] = random_source(&t, &(shape){cases[i].format, COMPUTE_MATRIX, 64, {8}});
        t.sources[1] = (compute_weight_source){COMPUTE_MATRIX, 1, {plain}, .out = &other};
        t.sources[2] = (compute_weight_source){COMPUTE_MATRIX, 1, {derived}, .out = &other};
        load(&t, COMPUTE_DTYPE_AUTO, 3);
        assert_int_equal(t.rig.card->type, t.rig.card->arch < 80 ? COMPUTE_F16 : cases[i].chosen);
        gpu_rig_close(&t.rig);
    }
}

static void test_largest_input_scale_is_kept(void **state)
{
    (void)state;
    static const float cases[][4] = {{0.25f, 0.5f, 0.125f, 0.5f}, {0.25f, 0, 0.5f, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        trial t = {.dice = {i}};
        t.sources[0] = random_source(&t, &(shape){&fp8_whole, COMPUTE_MATRIX, 16, {4, 2, 2}});
        for (size_t j = 0; j < 3; j++)
            t.sources[0].parts[j].scales.input = cases[i][j];
        load(&t, COMPUTE_DTYPE_AUTO, 1);
        assert_true(t.weight->per_tensor && t.weight->input_scale == cases[i][3]);
        gpu_rig_close(&t.rig);
    }
}

/* Products */

/* The first source is the matrix. The card poses as one of the size that gives such slabs. */
static void open_with(trial *t, compute_dtype dtype, size_t slab_bytes, uint32_t max_rows,
                      uint32_t tuned)
{
    const compute_tensor bias =
        rig_tensor(&t->rig.memory, &t->dice, COMPUTE_F32, 1, row_count_of(t->sources), 1);
    t->sources[1] = (compute_weight_source){COMPUTE_VECTOR, 1, {bias}, .out = &t->bias};
    load(t, dtype, 2);

    cuda_card *card = t->rig.card;
    const size_t pretended_bytes = 256 * slab_bytes;
    card->memory_share *= (double)card->total_bytes / (double)pretended_bytes;
    card->total_bytes = pretended_bytes;
    card->tuned = tuned;
    const compute_limits limits = gpu_rig_limits(max_rows, 1, MAX_ROWS);
    gpu_rig_must(t->rig.side[GPU]->ops->reserve(t->rig.side[GPU], &limits));
}

/* Without the comparison at start, which would only repeat the tests'. */
static void open_product(trial *t, compute_dtype dtype)
{
    open_with(t, dtype, 64 << 10, MAX_ROWS, 0);
}

static float *run(trial *t, uint32_t tuned, uint32_t form, uint32_t count, compute_rows in,
                  const float *residual)
{
    static const uint32_t zeros[MAX_ROWS];
    const size_t out_count = (size_t)count * t->weight->outputs;
    compute_rows out[SIDE_COUNT];
    gpu_rig_rows(&t->rig, form & (ACCUMULATE | WIDE) ? COMPUTE_WIDE : COMPUTE_NARROW, residual,
                 out_count, out);
    const compute_linear op = {in, out[GPU], t->weight, .bias = form & BIAS ? t->bias : NULL,
                               .accumulate = form & ACCUMULATE};
    const compute_sequence sequence = {.row_count = count, .pages = zeros};
    compute_batch batch = {count, 1, .tokens = zeros, .sequences = &sequence};
    t->rig.card->tuned = tuned;
    compute *c = gpu_rig_begin(&t->rig, GPU, &batch);
    c->ops->linear(c, &op);
    gpu_rig_finish(c);
    return gpu_rig_read(&t->rig, GPU, out[GPU], out_count);
}

static float *random_values(trial *t, size_t count)
{
    float *values = arena_alloc(&t->rig.memory, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = rig_random(&t->dice, 2);
    return values;
}

static double *reference(trial *t, uint32_t form, uint32_t count, const float *in,
                         const float *residual)
{
    const size_t inputs = t->weight->inputs, outputs = t->weight->outputs;
    float *weights = arena_alloc(&t->rig.memory, inputs, sizeof *weights);
    double *out = arena_alloc(&t->rig.memory, count * outputs, sizeof *out);
    for (uint32_t i = 0; i < row_count_of(t->sources); i++) {
        read_row(t, 0, i, weights);
        for (size_t row = 0; row < count; row++) {
            double sum = form & BIAS ? rig_element(t->sources[1].parts, 0, i) : 0;
            for (size_t j = 0; j < inputs; j++)
                sum += (double)weights[j] * in[row * inputs + j];
            double *own = &out[row * outputs + i % outputs];
            *own = i < outputs ? sum : *own / (1 + exp(-*own)) * sum;
        }
    }
    for (size_t i = 0; residual && i < count * outputs; i++)
        out[i] += residual[i];
    return out;
}

/* Of an element and the typical size together. Both scales and weights may have been rounded. */
static void expect_near(const trial *t, size_t count, const float *got, const double *wanted)
{
    const compute_weight *w = t->weight;
    const double tolerance = rounding(t) * (w->kind == COMPUTE_GATED ? 16 : 6);
    double squares = 0;
    for (size_t i = 0; i < count * w->outputs; i++)
        squares += wanted[i] * wanted[i];
    const double typical = sqrt(squares / (double)(count * w->outputs));
    for (size_t i = 0; i < count * w->outputs; i++)
        if (!(fabs(got[i] - wanted[i]) <= tolerance * (typical + fabs(wanted[i]))))
            fail_msg("%zu rows by %u x %u, tuned %u: %g at [%zu][%zu] should be %g", count,
                     w->outputs, w->inputs, t->rig.card->tuned, got[i], i / w->outputs,
                     i % w->outputs, wanted[i]);
}

/* With the tuned kernel and without. Returns the first's result. */
static float *compare(trial *t, uint32_t form, uint32_t count, compute_rows in[SIDE_COUNT])
{
    const size_t in_count = (size_t)count * t->weight->inputs;
    const float *residual =
        form & ACCUMULATE ? random_values(t, (size_t)count * t->weight->outputs) : NULL;
    gpu_rig_rows(&t->rig, COMPUTE_NARROW, random_values(t, in_count), in_count, in);
    const double *wanted = reference(t, form, count, in[CPU].data, residual);
    expect_near(t, count, run(t, 0, form, count, in[GPU], residual), wanted);
    float *got = run(t, CUDA_TUNED_QUANTIZED, form, count, in[GPU], residual);
    expect_near(t, count, got, wanted);
    return got;
}

/* The forms take turns. A count of 0 ends the list. */
static void compare_shape(const shape *s, size_t turn, const uint32_t *counts)
{
    static const uint32_t forms[] = {BIAS, ACCUMULATE, WIDE, BIAS | ACCUMULATE, 0};
    trial t = {.dice = {turn}};
    t.sources[0] = random_source(&t, s);
    open_product(&t, gpu_rig_dtype(turn));
    compute_rows in[SIDE_COUNT];
    for (size_t i = 0; counts[i]; i++)
        compare(&t, forms[(turn + i) % COUNT_OF(forms)], counts[i], in);
    gpu_rig_close(&t.rig);
}

/* Parts end within tiles and blocks, and the matrices within bands. */
static void test_every_format(void **state)
{
    (void)state;
    static const shape shapes[] = {
        {&awq_32, COMPUTE_MATRIX, 192, {72, 8, 8}},
        {&awq_32, COMPUTE_GATED, 64, {56, 56}},
        {&awq_64, COMPUTE_GATED, 192, {24, 24}},
        {&awq_64, COMPUTE_MATRIX, 128, {8}},
        {&awq_128, COMPUTE_MATRIX, 256, {24, 16}},
        {&awq_128, COMPUTE_GATED, 256, {8, 8}},
        {&fp8_blocks, COMPUTE_MATRIX, 192, {130, 9, 4}},
        {&fp8_blocks, COMPUTE_GATED, 320, {27, 27}},
        {&fp8_whole, COMPUTE_GATED, 64, {20, 20}},
        {&fp8_whole, COMPUTE_MATRIX, 128, {36, 9, 9}},
        {&fp8_rows, COMPUTE_MATRIX, 192, {21}},
    };
    for (uint32_t i = 0; i < COUNT_OF(shapes); i++)
        compare_shape(&shapes[i], i, (uint32_t[]){1 + i * 3 / 2, 32 - i * 3 / 2, 0});
}

/* DeepSeek's kv_a_proj_with_mqa has such a tensor's 4.5 rows of blocks. It also takes five slabs.
 */
static void test_part_filled_blocks(void **state)
{
    (void)state;
    compare_shape(&(shape){&fp8_blocks, COMPUTE_MATRIX, 256, {576}}, 0, (uint32_t[]){2, 1, 0});
}

static void test_slices_that_split_blocks(void **state)
{
    (void)state;
    trial t = {.dice = {1}};
    t.sources[0] = random_source(&t, &(shape){&fp8_blocks, COMPUTE_GATED, 256, {300, 300}});
    t.sources[0].parts[0] = compute_tensor_slice(&t.sources[0].parts[0], 250, 20);
    t.sources[0].parts[1] = compute_tensor_slice(&t.sources[0].parts[1], 115, 20);
    open_product(&t, gpu_rig_dtype(0));
    compute_rows in[SIDE_COUNT];
    compare(&t, 0, 3, in);
    gpu_rig_close(&t.rig);
}

static void test_many_rows_and_odd_inputs(void **state)
{
    (void)state;
    compare_shape(&(shape){&awq_64, COMPUTE_MATRIX, 64, {24}}, 0, (uint32_t[]){33, 128, 130, 0});
    compare_shape(&(shape){&fp8_rows, COMPUTE_GATED, 64, {9, 9}}, 1, (uint32_t[]){75, 0});
    compare_shape(&(shape){&awq_32, COMPUTE_GATED, 160, {136, 136}}, 1, (uint32_t[]){2, 0});
    compare_shape(&(shape){&fp8_blocks, COMPUTE_MATRIX, 139, {21}}, 2, (uint32_t[]){3, 0});
}

/* Each split goes round its ring, and its last turn leaves warps out. Blocks finish in any order.
 */
static void test_splits_give_the_same_bits(void **state)
{
    (void)state;
    static const struct {
        shape shape;
        uint32_t count;
    } cases[] = {
        {{&awq_32, COMPUTE_MATRIX, 77 * 64, {16}}, 9},
        {{&fp8_blocks, COMPUTE_GATED, 51 * 64, {26, 26}}, 2},
        {{&awq_128, COMPUTE_MATRIX, 48 * 64, {8}}, 33},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const uint32_t count = cases[i].count;
        trial t = {.dice = {i}};
        t.sources[0] = random_source(&t, &cases[i].shape);
        open_product(&t, gpu_rig_dtype(i));
        compute_rows in[SIDE_COUNT];
        const float *first = compare(&t, WIDE, count, in);
        assert_memory_equal(run(&t, CUDA_TUNED_QUANTIZED, WIDE, count, in[GPU], NULL), first,
                            sizeof *first * count * t.weight->outputs);
        gpu_rig_close(&t.rig);
    }
}

/* Row i of the input picks column i, so the product is exact. */
static void test_every_fp8_code(void **state)
{
    (void)state;
    enum { ROWS = 4, COLUMNS = 64 };
    static const float scale = 0.5f;
    uint8_t codes[ROWS * COLUMNS];
    for (size_t i = 0; i < sizeof codes; i++)
        codes[i] = i % 0x80 == 0x7f ? 0 : i;
    for (size_t turn = 0; turn < 2; turn++) {
        trial t = {.dice = {turn}};
        t.sources[0] = (compute_weight_source){
            COMPUTE_MATRIX, 1, .parts = {{codes, COMPUTE_FP8, ROWS, .columns = COLUMNS}}};
        t.sources[0].parts[0].scales =
            (compute_scales){&scale, COMPUTE_F32, ROWS, .block_columns = COLUMNS};
        compute_tensor_lay_out(t.sources[0].parts);
        open_product(&t, gpu_rig_dtype(turn));

        float *picks = arena_alloc(&t.rig.memory, COLUMNS, COLUMNS * sizeof *picks);
        for (size_t i = 0; i < COLUMNS; i++)
            picks[i * COLUMNS + i] = 1;
        compute_rows in[SIDE_COUNT];
        gpu_rig_rows(&t.rig, COMPUTE_NARROW, picks, (size_t)COLUMNS * COLUMNS, in);
        for (uint32_t tuned = 0; tuned <= CUDA_TUNED_QUANTIZED; tuned += CUDA_TUNED_QUANTIZED) {
            const float *got = run(&t, tuned, WIDE, COLUMNS, in[GPU], NULL);
            for (size_t i = 0; i < sizeof codes; i++)
                assert_true(got[i] == rig_element(t.sources[0].parts, i % ROWS, i / ROWS));
        }
        gpu_rig_close(&t.rig);
    }
}

/* It takes the first 8,192 rows, which fill a slab, where the whole matrix makes two of half that.
 */
static void test_comparison_at_start(void **state)
{
    (void)state;
    trial t = {.dice = {1}};
    t.sources[0] = random_source(&t, &(shape){&fp8_rows, COMPUTE_MATRIX, 64, {8200}});
    open_with(&t, gpu_rig_dtype(0), sizeof(uint16_t) * 8192 * 64, 1, CUDA_TUNED_QUANTIZED);
    assert_int_equal(t.rig.card->tuned, CUDA_TUNED_QUANTIZED);
    gpu_rig_close(&t.rig);
}

static void test_shapes_of_models(void **state)
{
    (void)state;
    static const shape shapes[] = {
        {&awq_128, COMPUTE_MATRIX, 5120, {8192, 1024, 1024}}, /* Qwen3-32B */
        {&awq_128, COMPUTE_MATRIX, 8192, {5120}},             /* Qwen3-32B */
        {&awq_64, COMPUTE_GATED, 960, {2560, 2560}},          /* SmolLM2-360M */
        {&fp8_blocks, COMPUTE_MATRIX, 7168, {1536, 576}},     /* DeepSeek-R1 */
        {&fp8_blocks, COMPUTE_GATED, 7168, {2048, 2048}},     /* DeepSeek-R1 */
    };
    if (!gpu_rig_is_roomy())
        skip();
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        compare_shape(&shapes[i], i, (uint32_t[]){1, 16, 33, 0});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_stacks),
        cmocka_unit_test(test_derived_tensors),
        cmocka_unit_test(test_tensor_of_two_pieces),
        cmocka_unit_test(test_type_follows_the_checkpoint),
        cmocka_unit_test(test_largest_input_scale_is_kept),
        cmocka_unit_test(test_every_format),
        cmocka_unit_test(test_part_filled_blocks),
        cmocka_unit_test(test_slices_that_split_blocks),
        cmocka_unit_test(test_many_rows_and_odd_inputs),
        cmocka_unit_test(test_splits_give_the_same_bits),
        cmocka_unit_test(test_every_fp8_code),
        cmocka_unit_test(test_comparison_at_start),
        cmocka_unit_test(test_shapes_of_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

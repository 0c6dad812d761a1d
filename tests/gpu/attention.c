/* kv_store and attend, with every attention kernel, against the CPU's. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#include <cmocka.h>

#include "base/mem.h"
#include "tests/gpu/rig.h"

enum { MAX_KINDS = 6, MAX_LAYERS = 3 };
enum { FREQUENCIES, QUERY_NORM, KEY_NORM, WEIGHT_COUNT };

typedef enum {
    TURNED, /* RoPE alone. */
    NORMED, /* Head norms, and RoPE with a scale. */
    /* A few tokens have nearly all the weight. Neither side may round a query or a key, or the
     * scores would differ, so nothing is turned. */
    PEAKED,
    STYLE_COUNT,
} style;

/* `copies` sequences, or one if that is 0, each of which has `old` tokens and gets `rows` more. */
typedef struct {
    uint32_t old, rows, copies;
} kind;

typedef struct {
    const char *name;
    uint32_t query_heads, kv_heads, head_size, page_tokens, layer_count;
    style style;
    kind kinds[MAX_KINDS];
} attention_case;

/* clang-format off */
static const attention_case small_cases[] = {
    {"first tokens",         4, 2,  64,  16, 1, TURNED, {{0, 1, 3}, {0, 2, 0}}},
    {"ends of tiles",        3, 1,  64,  32, 1, PEAKED, {{14, 1, 0}, {15, 1, 0}, {16, 1, 0}, {32, 1, 0}}},
    {"split stream",         4, 1, 128,  64, 2, PEAKED, {{290, 1, 0}}},
    {"ragged streams",       2, 2,  64,  16, 1, PEAKED, {{3, 1, 2}, {400, 1, 0}, {0, 1, 2}, {130, 1, 0}}},
    {"group of 9",           9, 1,  64, 128, 1, TURNED, {{270, 1, 0}, {5, 3, 0}}},
    {"group of 16",         16, 1, 128,  16, 1, NORMED, {{20, 1, 0}, {0, 3, 0}}},
    {"group of 17",         17, 1,  64,  16, 1, TURNED, {{18, 1, 0}, {0, 2, 0}}},
    {"whole prompt",         2, 1, 128,  16, 1, PEAKED, {{0, 70, 0}}},
    {"chunk in mid-page",    3, 1,  64,  64, 1, PEAKED, {{117, 45, 0}}},
    {"chains of jobs",      21, 3,  64,  16, 1, PEAKED, {{250, 20, 0}, {0, 3, 0}}},
    {"prompt in parts",      5, 1,  64,  32, 2, PEAKED, {{2040, 11, 0}, {0, 2, 0}}},
    {"mixed batch",          4, 2,  64,  32, 3, NORMED, {{9, 1, 0}, {27, 7, 0}, {40, 1, 0}, {0, 5, 0}}},
    {"heads of 16",          2, 2,  16,  16, 1, NORMED, {{17, 1, 0}, {3, 4, 0}}},
    {"heads of 48",          3, 1,  48,  32, 1, TURNED, {{33, 1, 0}, {30, 4, 0}}},
    {"heads of 80",          2, 2,  80,  16, 1, NORMED, {{17, 1, 0}, {14, 4, 0}}},
    {"heads of 256",         2, 1, 256,  64, 1, NORMED, {{10, 1, 0}, {7, 3, 0}}},
};

static const attention_case fp8_cases[] = {
    {"ragged streams",       2, 2,  64,  16, 1, PEAKED, {{3, 1, 2}, {400, 1, 0}, {0, 1, 0}, {130, 1, 0}}},
    {"chunk in mid-page",    3, 1,  64,  64, 1, PEAKED, {{117, 45, 0}}},
    {"long stream",          9, 1, 128,  32, 2, NORMED, {{700, 1, 0}, {21, 18, 0}}},
    {"heads of 48",          3, 1,  48,  32, 1, TURNED, {{33, 1, 0}, {30, 4, 0}}},
};

static const attention_case large_cases[] = {
    {"Qwen3-8B",            32, 8, 128,  64, 2, NORMED, {{1500, 1, 0}, {0, 300, 0}, {200, 1, 3}}},
    {"long prompt",          4, 1, 128,  16, 1, PEAKED, {{0, 2100, 0}}},
    {"late chunks",          7, 1,  64, 128, 1, PEAKED, {{4001, 515, 0}, {1000, 129, 2}}},
    {"after a long prefix",  8, 2, 128,  16, 2, PEAKED, {{20000, 40, 0}, {3000, 2, 0}, {0, 70, 0}}},
    {"many prompts",        24, 8, 128,  32, 1, TURNED, {{0, 50, 20}, {300, 130, 3}}},
    {"one long among short", 2, 1,  64,  32, 1, TURNED, {{50, 1, 20}, {100000, 1, 0}, {0, 1, 11}}},
    {"many streams",         6, 2, 128,  16, 2, PEAKED, {{37, 1, 200}, {300, 1, 30}, {0, 1, 26}}},
    {"long streams",        16, 1, 128, 128, 1, PEAKED, {{9000, 1, 0}, {4095, 1, 0}, {4096, 1, 0}}},
};
/* clang-format on */

/* Each leaves some work to a kernel that the one before does not use. */
static const uint32_t kernel_choices[] = {CUDA_TUNED_ALL, CUDA_TUNED_ALL & ~CUDA_TUNED_HOPPER, 0};

typedef struct {
    const attention_case *t;
    compute_type kv_type;
    gpu_rig rig;
    dice dice;
    compute_sequence *sequences;
    uint32_t sequence_count, row_count;
    size_t width, out_width;
} trial;

static uint32_t pages_of(const trial *r, const compute_sequence *sequence)
{
    return howmany(sequence->first_position + sequence->row_count, r->t->page_tokens);
}

/* Lists the sequences, on shuffled pages, and returns the limits that they need. */
static compute_limits lay_out(trial *r, arena *memory)
{
    const attention_case *t = r->t;
    compute_limits limits = {
        .kv = {t->layer_count, t->kv_heads, t->head_size, t->head_size, .type = r->kv_type},
        .page_tokens = t->page_tokens,
        .query_head_count = t->query_heads,
        .vocab_size = 1,
    };
    for (const kind *k = t->kinds; k < t->kinds + MAX_KINDS && k->rows; k++)
        limits.max_sequences += MAX(k->copies, 1);
    r->sequences = arena_alloc(memory, limits.max_sequences, sizeof *r->sequences);

    for (const kind *k = t->kinds; r->sequence_count < limits.max_sequences; k++)
        for (uint32_t copy = 0; copy < MAX(k->copies, 1); copy++) {
            compute_sequence *s = &r->sequences[r->sequence_count++];
            *s = (compute_sequence){r->row_count, k->rows, k->old, NULL};
            r->row_count += k->rows;
            limits.page_count += pages_of(r, s);
            limits.max_context = MAX(limits.max_context, pages_of(r, s) * t->page_tokens);
        }
    limits.max_rows = limits.page_count * t->page_tokens;

    const uint32_t *pages = rig_shuffled(memory, &r->dice, limits.page_count);
    for (compute_sequence *s = r->sequences; s < r->sequences + r->sequence_count; s++) {
        s->pages = pages;
        pages += pages_of(r, s);
    }
    return limits;
}

static void open_rig(trial *r, compute_dtype dtype, const compute_limits *limits, arena *memory)
{
    const uint32_t size = r->t->head_size, half = size / 2;
    float *frequencies = arena_alloc(memory, half, sizeof(float));
    for (uint32_t i = 0; i < half && r->t->style != PEAKED; i++)
        frequencies[i] = powf(1e4f, -(float)i / (float)half);
    const compute_tensor tensors[WEIGHT_COUNT] = {
        [FREQUENCIES] = {frequencies, COMPUTE_F32, 1, half, .stride_bytes = half * sizeof(float)},
        [QUERY_NORM] = rig_tensor(memory, &r->dice, COMPUTE_F32, 1, size, 1.5f),
        [KEY_NORM] = rig_tensor(memory, &r->dice, COMPUTE_BF16, 1, size, 1.5f),
    };
    compute_weight_source sources[WEIGHT_COUNT];
    for (size_t i = 0; i < WEIGHT_COUNT; i++)
        sources[i] = (compute_weight_source){COMPUTE_VECTOR, 1, {tensors[i]}, .out = NULL};
    gpu_rig_open(&r->rig, dtype, sources, WEIGHT_COUNT, limits);
    r->out_width = (size_t)r->t->query_heads * size;
    r->width = r->out_width + (size_t)2 * r->t->kv_heads * size;
}

static compute_attention op_for(const trial *r, int side, compute_rows qkv, uint32_t layer)
{
    const compute_weight *const *weights = r->rig.weights[side];
    const bool normed = r->t->style == NORMED;
    return (compute_attention){
        .qkv = qkv,
        .layer = layer,
        .query_norm = normed ? weights[QUERY_NORM] : NULL,
        .key_norm = normed ? weights[KEY_NORM] : NULL,
        .epsilon = 0.1f, /* Large enough to be missed. */
        .frequencies = weights[FREQUENCIES],
        .rope_scale = normed ? 1.25f : 1,
        .score_scale = (r->t->style == PEAKED ? 4.0f : 1.0f) / sqrtf((float)r->t->head_size),
    };
}

static float *random_rows(trial *r, size_t row_count, float size)
{
    return gpu_rig_exact_values(&r->rig.memory, &r->dice, row_count * r->width, size);
}

/* One step on one side, with rows for each layer. It attends only if there is an `out`. */
static void run_step(trial *r, int side, compute_batch batch, compute_rows qkv[][SIDE_COUNT],
                     compute_rows out[][SIDE_COUNT])
{
    batch.tokens = arena_alloc(&r->rig.memory, batch.row_count, sizeof *batch.tokens);
    compute *c = gpu_rig_begin(&r->rig, side, &batch);
    for (uint32_t layer = 0; layer < r->t->layer_count; layer++) {
        const compute_attention op = op_for(r, side, qkv[layer][side], layer);
        c->ops->kv_store(c, &op);
        if (out)
            c->ops->attend(c, &op, out[layer][side]);
    }
    gpu_rig_finish(c);
    for (uint32_t i = 0; i < batch.sequence_count; i++)
        assert_false(batch.overflowed[i]);
}

/* Stores every sequence's old tokens, or else what a page's last owner left after them: numbers so
 * large that the least weight on one of them shows. */
static void fill_pages(trial *r, bool stale)
{
    compute_sequence *spans = arena_alloc(&r->rig.memory, r->sequence_count, sizeof *spans);
    compute_batch batch = {.sequences = spans};
    for (const compute_sequence *s = r->sequences; s < r->sequences + r->sequence_count; s++) {
        uint32_t first = stale ? s->first_position : 0;
        uint32_t end = stale ? pages_of(r, s) * r->t->page_tokens : s->first_position;
        if (first == end)
            continue;
        spans[batch.sequence_count++] =
            (compute_sequence){batch.row_count, end - first, first, s->pages};
        batch.row_count += end - first;
    }
    if (!batch.row_count)
        return;

    compute_rows qkv[MAX_LAYERS][SIDE_COUNT];
    for (uint32_t layer = 0; layer < r->t->layer_count; layer++)
        gpu_rig_rows(&r->rig, COMPUTE_NARROW, random_rows(r, batch.row_count, stale ? 256 : 1),
                     batch.row_count * r->width, qkv[layer]);
    for (int side = 0; side < SIDE_COUNT; side++)
        run_step(r, side, batch, qkv, NULL);
}

static void compare_kernels(trial *r)
{
    const uint32_t layer_count = r->t->layer_count, usable = r->rig.card->tuned;
    const compute_batch batch = {r->row_count, r->sequence_count, .sequences = r->sequences};
    const float *values[MAX_LAYERS];
    for (uint32_t layer = 0; layer < layer_count; layer++)
        values[layer] = random_rows(r, r->row_count, 1);

    for (size_t i = 0; i < COUNT_OF(kernel_choices); i++) {
        compute_rows qkv[MAX_LAYERS][SIDE_COUNT], out[MAX_LAYERS][SIDE_COUNT];
        for (uint32_t layer = 0; layer < layer_count; layer++) {
            gpu_rig_rows(&r->rig, COMPUTE_NARROW, values[layer], r->row_count * r->width,
                         qkv[layer]);
            gpu_rig_rows(&r->rig, COMPUTE_NARROW, NULL, r->row_count * r->out_width, out[layer]);
        }
        r->rig.card->tuned = usable & kernel_choices[i];
        for (int side = 0; side < SIDE_COUNT; side++)
            run_step(r, side, batch, qkv, out);
        for (uint32_t layer = 0; layer < layer_count; layer++)
            gpu_rig_expect_near(&r->rig, out[layer], (size_t)r->row_count * r->t->query_heads,
                                r->t->head_size, r->t->style == PEAKED ? 0.03f : 0.05f);
    }
}

/* The seed also picks the type. */
static void check_case(const attention_case *t, compute_type kv_type, uint32_t seed)
{
    print_message("%s%s, seed %u\n", t->name, kv_type == COMPUTE_FP8 ? " in FP8" : "", seed);

    arena memory = {0};
    trial r = {.t = t, .kv_type = kv_type, .dice = {seed}};
    const compute_limits limits = lay_out(&r, &memory);
    open_rig(&r, gpu_rig_dtype(seed), &limits, &memory);
    fill_pages(&r, true);
    fill_pages(&r, false);
    compare_kernels(&r);
    gpu_rig_close(&r.rig);
    arena_free(&memory);
}

static void test_small_cases(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < COUNT_OF(small_cases); i++) {
        check_case(&small_cases[i], COMPUTE_BF16, i);
        if (gpu_rig_is_roomy())
            check_case(&small_cases[i], COMPUTE_BF16, i + 1);
    }
}

static void test_fp8_cases(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < COUNT_OF(fp8_cases); i++)
        check_case(&fp8_cases[i], COMPUTE_FP8, i);
    for (uint32_t i = 0; gpu_rig_is_roomy() && i < COUNT_OF(small_cases); i++)
        check_case(&small_cases[i], COMPUTE_FP8, i);
}

static void test_large_cases(void **state)
{
    (void)state;
    if (!gpu_rig_is_roomy())
        skip();
    for (uint32_t i = 0; i < COUNT_OF(large_cases); i++) {
        check_case(&large_cases[i], COMPUTE_BF16, i);
        check_case(&large_cases[i], COMPUTE_FP8, i + 1);
    }
}

static void test_random_batches(void **state)
{
    (void)state;
    const bool roomy = gpu_rig_is_roomy();
    for (uint32_t seed = 0; seed < (roomy ? 24 : 4); seed++) {
        dice d = {~seed};
        attention_case t = {.name = "random batch", .layer_count = 1};
        t.kv_heads = dice_between(&d, 1, roomy ? 3 : 2);
        t.query_heads = t.kv_heads * dice_between(&d, 1, roomy ? 16 : 3);
        t.head_size = 64 << dice_below(&d, 2);
        t.page_tokens = 16 << dice_below(&d, 4);
        t.style = dice_below(&d, STYLE_COUNT);
        for (uint32_t i = dice_between(&d, 1, roomy ? MAX_KINDS : 3); i-- > 0;) {
            t.kinds[i].old = dice_below(&d, roomy ? 8 << dice_below(&d, 8) : 80);
            t.kinds[i].rows = dice_one_in(&d, 2) ? 1 : dice_between(&d, 2, roomy ? 150 : 12);
        }
        check_case(&t, seed / 2 % 2 ? COMPUTE_FP8 : COMPUTE_BF16, seed);
    }
}

/* An angle of a million radians shows a sine that is fast but careless. Nothing is attended to, so
 * the pages before are left empty. */
static void test_queries_turn_at_far_positions(void **state)
{
    (void)state;
    static const attention_case t = {
        "far", 2, 1, 64, 128, 1, NORMED, {{1000000, 3, 0}, {65535, 1, 0}},
    };
    arena memory = {0};
    trial r = {.t = &t, .kv_type = COMPUTE_BF16};
    compute_limits limits = lay_out(&r, &memory);
    const uint32_t *page_0 = arena_alloc(&memory, limits.page_count, sizeof *page_0);
    r.sequences[0].pages = r.sequences[1].pages = page_0;
    limits.page_count = 1;
    limits.max_rows = r.row_count;
    open_rig(&r, COMPUTE_DTYPE_AUTO, &limits, &memory);

    compute_rows qkv[1][SIDE_COUNT];
    const float *turned[SIDE_COUNT];
    gpu_rig_rows(&r.rig, COMPUTE_NARROW, random_rows(&r, r.row_count, 1), r.row_count * r.width,
                 qkv[0]);
    for (int side = 0; side < SIDE_COUNT; side++) {
        run_step(&r, side, (compute_batch){r.row_count, 2, .sequences = r.sequences}, qkv, NULL);
        turned[side] = gpu_rig_read(&r.rig, side, qkv[0][side], r.row_count * r.width);
    }
    for (size_t i = 0; i < r.row_count * r.width; i++)
        if (i % r.width < r.out_width)
            assert_true(fabsf(turned[GPU][i] - turned[CPU][i]) <=
                        0x1p-8f * fabsf(turned[CPU][i]) + 1e-4f);
    gpu_rig_close(&r.rig);
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_small_cases),    cmocka_unit_test(test_fp8_cases),
        cmocka_unit_test(test_random_batches), cmocka_unit_test(test_queries_turn_at_far_positions),
        cmocka_unit_test(test_large_cases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

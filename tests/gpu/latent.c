/* latent_store and latent_attend against their definitions, in double precision. The reference
 * never absorbs a matrix: it makes each head's keys and values. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cuda/state.h"
#include "compute/fp8.h"
#include "compute/half.h"
#include "tests/gpu/rig.h"

enum { MAX_SEQUENCES = 4, LAYER = 1 };
enum { FREQUENCIES, NORM, KEY_UP, VALUE_UP };

static const double TOLERANCE = 0.06;
static const float EPSILON = 0.1f, ROPE_SCALE = 1.25f; /* Large enough to be missed. */

typedef struct {
    const char *name;
    uint32_t heads, latent, rotary, plain, value, page_tokens;
    compute_type kv_type;
    uint32_t pass_rows; /* Or 0 for the device's own choice. */
    struct {
        uint32_t old, rows; /* The tokens that it has, and that it gets. */
    } sequences[MAX_SEQUENCES];
} latent_case;

/* clang-format off */
static const latent_case small_cases[] = {
    {"ragged streams",       3, 512, 64, 16, 16,  16, COMPUTE_BF16, 0, {{0, 1}, {420, 1}, {63, 1}, {64, 1}}},
    {"FP8 streams",          2, 512, 64, 16, 16, 128, COMPUTE_FP8,  0, {{290, 1}, {15, 1}}},
    {"prompt in parts",      1, 512, 64, 32, 16,  32, COMPUTE_BF16, 0, {{120, 16}}},
    {"mixed, in passes",     5, 512, 64, 16, 32,  64, COMPUTE_FP8,  8, {{9, 1}, {27, 14}, {40, 1}, {0, 3}}},
    {"bands of heads",      66, 512, 64, 16, 16,  16, COMPUTE_BF16, 0, {{5, 1}, {0, 2}}},
    {"small latent",         3,  48, 16, 32, 48,  16, COMPUTE_BF16, 8, {{33, 1}, {14, 9}}},
    {"small latent in FP8",  2,  96, 32, 16, 16,  32, COMPUTE_FP8,  0, {{30, 4}, {17, 1}}},
};

static const latent_case large_cases[] = {
    {"DeepSeek-V2-Lite",    16, 512, 64, 128, 128,  64, COMPUTE_BF16,   0, {{0, 200}, {300, 1}}},
    {"DeepSeek-V3",        128, 512, 64,  16,  16,  64, COMPUTE_BF16,   0, {{700, 1}, {150, 20}, {3, 1}}},
    {"long streams",         8, 512, 64,  16,  16,  16, COMPUTE_FP8,    0, {{20000, 1}, {4095, 1}, {0, 1}}},
    {"long prompts",         8, 512, 64,  16,  16, 128, COMPUTE_BF16, 704, {{0, 1500}, {5000, 9}, {77, 1}}},
};
/* clang-format on */

typedef struct {
    const latent_case *t;
    gpu_rig rig;
    arena memory;
    dice dice;
    compute_sequence sequences[MAX_SEQUENCES];
    uint32_t sequence_count, row_count;
    uint32_t kv_width, query_width, out_width;
    float *frequencies, *norm, *key_up, *value_up;
} trial;

static float *random_values(trial *r, size_t count, float size)
{
    return gpu_rig_exact_values(&r->memory, &r->dice, count, size);
}

static uint32_t length_of(const compute_sequence *s)
{
    return s->first_position + s->row_count;
}

/* Lists the sequences, on shuffled pages, and returns the limits that they need. */
static compute_limits lay_out(trial *r)
{
    const latent_case *t = r->t;
    compute_limits limits = {
        .kv = {LAYER + 1, 1, t->rotary, t->latent, t->kv_type, .latent = true},
        .page_tokens = t->page_tokens,
        .max_sequences = MAX_SEQUENCES,
        .query_head_count = t->heads,
        .vocab_size = 1,
        .plain_query_size = t->plain,
        .head_value_size = t->value,
    };
    for (uint32_t i = 0; i < MAX_SEQUENCES && t->sequences[i].rows; i++) {
        compute_sequence *s = &r->sequences[r->sequence_count++];
        *s = (compute_sequence){r->row_count, t->sequences[i].rows, t->sequences[i].old, NULL};
        r->row_count += s->row_count;
        limits.page_count += howmany(length_of(s), t->page_tokens);
        limits.max_context = MAX(limits.max_context, roundup(length_of(s), t->page_tokens));
    }
    limits.max_rows = MAX(limits.max_context, r->row_count);

    const uint32_t *pages = rig_shuffled(&r->memory, &r->dice, limits.page_count);
    for (compute_sequence *s = r->sequences; s < r->sequences + r->sequence_count; s++) {
        s->pages = pages;
        pages += howmany(length_of(s), t->page_tokens);
    }
    return limits;
}

static compute_weight_source source_of(compute_weight_kind kind, const void *values, uint32_t rows,
                                       uint32_t columns)
{
    const compute_type type = kind == COMPUTE_VECTOR ? COMPUTE_F32 : COMPUTE_BF16;
    const compute_tensor tensor = {values, type, rows, columns,
                                   .stride_bytes = columns * compute_type_bytes(type)};
    return (compute_weight_source){kind, 1, {tensor}, .out = NULL};
}

/* Returns its values. */
static float *add_stack(trial *r, compute_weight_source *sources, uint32_t rows, uint32_t columns)
{
    const size_t count = (size_t)rows * columns;
    float *values = random_values(r, r->t->heads * count, 0.125f);
    uint16_t *bits = arena_alloc(&r->memory, r->t->heads * count, sizeof *bits);
    for (size_t i = 0; i < r->t->heads * count; i++)
        bits[i] = half_round_bf16(values[i]);
    for (uint32_t head = 0; head < r->t->heads; head++)
        sources[head] = source_of(COMPUTE_MATRIX, bits + head * count, rows, columns);
    sources->stack_count = r->t->heads;
    return values;
}

static void open_trial(trial *r, const latent_case *t, compute_dtype dtype, uint32_t seed)
{
    *r =
        (trial){t, .dice = {seed}, .kv_width = t->latent + t->rotary,
                .query_width = t->heads * (t->plain + t->rotary), .out_width = t->heads * t->value};
    const compute_limits limits = lay_out(r);
    r->frequencies = arena_alloc(&r->memory, t->rotary / 2, sizeof(float));
    for (uint32_t i = 0; i < t->rotary / 2; i++)
        r->frequencies[i] = powf(1e4f, -2 * (float)i / (float)t->rotary);
    r->norm = random_values(r, t->latent, 1);

    const size_t count = KEY_UP + 2 * (size_t)t->heads;
    compute_weight_source *sources = arena_alloc(&r->memory, count, sizeof *sources);
    sources[FREQUENCIES] = source_of(COMPUTE_VECTOR, r->frequencies, 1, t->rotary / 2);
    sources[NORM] = source_of(COMPUTE_VECTOR, r->norm, 1, t->latent);
    r->key_up = add_stack(r, sources + KEY_UP, t->latent, t->plain);
    r->value_up = add_stack(r, sources + KEY_UP + t->heads, t->value, t->latent);
    gpu_rig_open(&r->rig, dtype, sources, count, &limits);
}

static void close_trial(trial *r)
{
    gpu_rig_close(&r->rig);
    arena_free(&r->memory);
}

/* Scores deviate by about 2, so that a few tokens have most of the weight and a wrong one shows.
 * The precision of f16 allows 8, with which a late tile often raises a row's peak. */
static float score_scale(const trial *r)
{
    const latent_case *t = r->t;
    const float variance = (float)(t->plain * t->latent) / 28 + 4.3f * (float)t->rotary;
    return (r->rig.card->type == COMPUTE_F16 ? 8.f : 2.f) / sqrtf(variance);
}

static compute_rows on_card(trial *r, const float *values, size_t count)
{
    compute_rows rows[SIDE_COUNT];
    gpu_rig_rows(&r->rig, COMPUTE_NARROW, values, count, rows);
    return rows[GPU];
}

/* One step. It attends only if there are queries, and then returns the outputs. */
static const float *run_step(trial *r, compute_batch *batch, const float *kv, const float *queries)
{
    const compute_weight *const *weights = r->rig.weights[GPU];
    const size_t rows = batch->row_count;
    compute_latent_attention op = {
        .kv = on_card(r, kv, rows * r->kv_width),
        .layer = LAYER,
        .latent_norm = weights[NORM],
        .epsilon = EPSILON,
        .key_up = weights[KEY_UP],
        .value_up = weights[VALUE_UP],
        .frequencies = weights[FREQUENCIES],
        .rope_scale = ROPE_SCALE,
        .score_scale = score_scale(r),
    };
    const compute_rows none = {0};
    const compute_rows query_rows = queries ? on_card(r, queries, rows * r->query_width) : none;
    const compute_rows out = queries ? on_card(r, NULL, rows * r->out_width) : none;

    compute *c = gpu_rig_begin(&r->rig, GPU, batch);
    c->ops->latent_store(c, &op);
    op.queries = query_rows;
    if (queries)
        c->ops->latent_attend(c, &op, out);
    gpu_rig_finish(c);
    return queries ? gpu_rig_read(&r->rig, GPU, out, rows * r->out_width) : NULL;
}

/* The reference */

static void turn(const trial *r, uint32_t position, const float *from, double *to)
{
    for (uint32_t i = 0; i < r->t->rotary; i += 2) {
        const double angle = (float)position * r->frequencies[i / 2];
        to[i] = ROPE_SCALE * (from[i] * cos(angle) - from[i + 1] * sin(angle));
        to[i + 1] = ROPE_SCALE * (from[i + 1] * cos(angle) + from[i] * sin(angle));
    }
}

/* What the pool has of a sequence, as rows of [rotary key | latent]. */
static float *read_pool(trial *r, const compute_sequence *s)
{
    compute *c = r->rig.side[GPU];
    const size_t row_bytes = compute_kv_row_bytes(&r->rig.limits.kv);
    const uint32_t most = COMPUTE_KV_FRAME_BYTES / row_bytes;
    uint8_t *bytes = arena_alloc(&r->memory, length_of(s), row_bytes);
    for (uint32_t first = 0; first < length_of(s); first += most) {
        compute_kv_frame frame = {
            {s->pages, LAYER, first, .token_count = MIN(most, length_of(s) - first)},
            .rows = bytes + first * row_bytes};
        gpu_rig_must(c->ops->kv_pack(c, &frame, 1));
    }
    const size_t count = (size_t)length_of(s) * r->kv_width;
    float *values = arena_alloc(&r->memory, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = r->t->kv_type == COMPUTE_FP8 ? compute_fp8_value(bytes[i])
                                                 : half_read(bytes, COMPUTE_BF16, i);
    return values;
}

static void expect_stored(trial *r, uint32_t count, uint32_t position, const float *kv,
                          const float *stored)
{
    const latent_case *t = r->t;
    const bool fp8 = t->kv_type == COMPUTE_FP8;
    const double rounding = fp8 ? 0x1p-4 + 0x1p-8 : 0x1p-8, least = fp8 ? 0x1.1p-10 : 1e-5;
    double *wanted = arena_alloc(&r->memory, r->kv_width, sizeof *wanted);
    for (; count--; position++, kv += r->kv_width, stored += r->kv_width) {
        double squares = 0;
        for (uint32_t i = 0; i < t->latent; i++)
            squares += (double)kv[i] * kv[i];
        for (uint32_t i = 0; i < t->latent; i++)
            wanted[t->rotary + i] = kv[i] * r->norm[i] / sqrt(squares / t->latent + EPSILON);
        turn(r, position, kv + t->latent, wanted);
        for (uint32_t i = 0; i < r->kv_width; i++)
            if (!(fabs(stored[i] - wanted[i]) <= rounding * fabs(wanted[i]) + least))
                fail_msg("position %u, element %u: %g for %g", position, i, stored[i], wanted[i]);
    }
}

/* One head's rows of [plain key | value], for all of a sequence. */
static double *expand(const trial *r, uint32_t head, const float *stored, uint32_t length)
{
    const latent_case *t = r->t;
    const float *key_up = r->key_up + (size_t)head * t->latent * t->plain;
    const float *value_up = r->value_up + (size_t)head * t->value * t->latent;
    double *rows = mem_alloc((size_t)length * (t->plain + t->value), sizeof *rows), *to = rows;
    for (uint32_t token = 0; token < length; token++) {
        const float *latent = stored + (size_t)token * r->kv_width + t->rotary;
        for (uint32_t i = 0; i < t->plain + t->value; i++) {
            const bool is_key = i < t->plain;
            const float *line = is_key ? key_up + i : value_up + (size_t)(i - t->plain) * t->latent;
            double sum = 0;
            for (size_t k = 0; k < t->latent; k++)
                sum += (double)latent[k] * line[is_key ? k * t->plain : k];
            *to++ = sum;
        }
    }
    return rows;
}

/* Scores are far too small to overflow, so the softmax needs no peak. */
static void attend(const trial *r, const float *query, uint32_t position, const float *stored,
                   const double *expanded, double *out)
{
    const latent_case *t = r->t;
    double *turned = mem_alloc(t->rotary, sizeof *turned), total = 0;
    turn(r, position, query + t->plain, turned);
    for (uint32_t token = 0; token <= position; token++) {
        double score = 0;
        for (uint32_t i = 0; i < t->plain; i++)
            score += query[i] * expanded[i];
        for (uint32_t i = 0; i < t->rotary; i++)
            score += turned[i] * stored[i];
        const double weight = exp(score * score_scale(r));
        total += weight;
        for (uint32_t i = 0; i < t->value; i++)
            out[i] += weight * expanded[t->plain + i];
        stored += r->kv_width;
        expanded += t->plain + t->value;
    }
    for (uint32_t i = 0; i < t->value; i++)
        out[i] /= total;
    free(turned);
}

static void attend_sequence(const trial *r, const compute_sequence *s, const float *queries,
                            const float *stored, double *out)
{
    const latent_case *t = r->t;
    for (uint32_t head = 0; head < t->heads; head++) {
        double *expanded = expand(r, head, stored, length_of(s));
        for (uint32_t i = 0; i < s->row_count; i++) {
            const size_t index = (size_t)(s->first_row + i) * t->heads + head;
            attend(r, queries + index * (t->plain + t->rotary), s->first_position + i, stored,
                   expanded, out + index * t->value);
        }
        free(expanded);
    }
}

/* Relative to the root mean square of a row. */
static void expect_near(const trial *r, const char *kernel, const float *got, const double *wanted)
{
    const uint32_t width = r->out_width;
    for (uint32_t row = 0; row < r->row_count; row++, got += width, wanted += width) {
        double squares = 0;
        for (uint32_t i = 0; i < width; i++)
            squares += wanted[i] * wanted[i];
        for (uint32_t i = 0; i < width; i++)
            if (!(fabs(got[i] - wanted[i]) <= TOLERANCE * sqrt(squares / width)))
                fail_msg("%s, row %u, element %u: %g for %g", kernel, row, i, got[i], wanted[i]);
    }
}

/* The cases */

/* Fills all of a sequence's pages, so that tokens past its end would show. Returns the rows. */
static const float *fill_pages(trial *r, const compute_sequence *s)
{
    const compute_sequence all = {0, roundup(length_of(s), r->t->page_tokens), 0, s->pages};
    const float *kv = random_values(r, (size_t)all.row_count * r->kv_width, 1);
    run_step(r, &(compute_batch){all.row_count, 1, .sequences = &all}, kv, NULL);
    return kv;
}

/* The seed also picks the type. */
static void check_case(const latent_case *t, uint32_t seed)
{
    print_message("%s, seed %u\n", t->name, seed);
    trial r;
    open_trial(&r, t, gpu_rig_dtype(seed), seed);
    assert_int_equal(!!(r.rig.card->tuned & CUDA_TUNED_LATENT), t->latent == 512);
    const float **old = arena_alloc(&r.memory, r.sequence_count, sizeof *old);
    for (uint32_t i = 0; i < r.sequence_count; i++)
        old[i] = fill_pages(&r, &r.sequences[i]);

    cuda_pool *pool = &cuda_device_of(r.rig.side[GPU])->attention.pool;
    if (t->pass_rows) {
        pool->pass_rows = t->pass_rows;
        pool->pass_count = howmany(r.row_count, t->pass_rows);
    }
    compute_batch batch = {r.row_count, r.sequence_count, .sequences = r.sequences};
    const float *kv = random_values(&r, (size_t)r.row_count * r.kv_width, 1);
    const float *queries = random_values(&r, (size_t)r.row_count * r.query_width, 1);
    const float *tuned = run_step(&r, &batch, kv, queries);
    assert_memory_equal(tuned, run_step(&r, &batch, kv, queries),
                        sizeof *tuned * r.row_count * r.out_width);
    r.rig.card->tuned = 0;
    const float *plain = run_step(&r, &batch, kv, queries);

    double *wanted = arena_alloc(&r.memory, (size_t)r.row_count * r.out_width, sizeof *wanted);
    for (uint32_t i = 0; i < r.sequence_count; i++) {
        const compute_sequence *s = &r.sequences[i];
        const float *stored = read_pool(&r, s);
        assert_false(batch.overflowed[i]);
        expect_stored(&r, s->first_position, 0, old[i], stored);
        expect_stored(&r, s->row_count, s->first_position, kv + (size_t)s->first_row * r.kv_width,
                      stored + (size_t)s->first_position * r.kv_width);
        attend_sequence(&r, s, queries, stored, wanted);
    }
    expect_near(&r, "plain", plain, wanted);
    expect_near(&r, "tuned", tuned, wanted);
    close_trial(&r);
}

static void test_small_cases(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < COUNT_OF(small_cases); i++) {
        check_case(&small_cases[i], i);
        if (gpu_rig_is_roomy())
            check_case(&small_cases[i], i + 1);
    }
}

static void test_large_cases(void **state)
{
    (void)state;
    if (!gpu_rig_is_roomy())
        skip();
    for (uint32_t i = 0; i < COUNT_OF(large_cases); i++)
        check_case(&large_cases[i], i);
}

static void test_what_is_not_finite_is_reported_and_not_kept(void **state)
{
    (void)state;
    for (int fp8 = 0; fp8 < 2; fp8++) {
        const latent_case t = {
            "overflow", 1,
            32,         16,
            16,         16,
            16,         fp8 ? COMPUTE_FP8 : COMPUTE_BF16,
            0,          {{0, 1}, {0, 1}, {0, 1}},
        };
        trial r;
        open_trial(&r, &t, COMPUTE_DTYPE_AUTO, 0);
        float *kv = random_values(&r, (size_t)3 * r.kv_width, 1);
        kv[9] = INFINITY;
        kv[3 * r.kv_width - 1] = NAN;
        compute_batch batch = {3, 3, .sequences = r.sequences};
        run_step(&r, &batch, kv, NULL);
        for (uint32_t i = 0; i < 3; i++) {
            assert_int_equal(batch.overflowed[i], i != 1);
            const float *stored = read_pool(&r, &r.sequences[i]);
            for (uint32_t k = 0; k < r.kv_width; k++)
                assert_true(fabsf(stored[k]) < 100);
        }
        close_trial(&r);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_small_cases),
        cmocka_unit_test(test_what_is_not_finite_is_reported_and_not_kept),
        cmocka_unit_test(test_large_cases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

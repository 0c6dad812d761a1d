/* kv_pack and kv_unpack against a walk over single elements, for any shape and span. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <xxhash.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cpu/packer.h"
#include "tests/support/cpu_rig.h"
#include "tests/support/dice.h"

enum { CASES = 100, PAGES = 3, LAYERS = 2 };

typedef struct {
    cpu_kv kv;
    size_t pool_bytes, row_bytes, frame_bytes;
    uint32_t *pages; /* No longer than the span needs, so that ASan sees a look past it. */
    compute_kv_span span;
    uint32_t head_count; /* In a row. */
    void *memory, *stage;
    uint8_t *rows; /* They end where their memory does. */
} trial;

static void scribble(dice *d, void *memory, size_t size)
{
    for (uint8_t *byte = memory; size--; byte++)
        *byte = dice_below(d, 256);
}

static trial make_trial(dice *d, bool staged)
{
    trial t = {.kv.page_tokens = 16 << dice_below(d, 4)};
    const compute_type type = dice_one_in(d, 2) ? COMPUTE_FP8 : COMPUTE_BF16;
    t.kv.shape = (compute_kv_group){LAYERS, dice_between(d, 1, 4), 16 * dice_between(d, 1, 9),
                                    16 * dice_between(d, 1, 9), .type = type};
    const uint32_t capacity = PAGES * t.kv.page_tokens;
    t.pool_bytes = compute_kv_row_bytes(&t.kv.shape) * capacity * LAYERS;
    t.kv.data = aligned_alloc(CPU_CACHE_LINE, t.pool_bytes);
    scribble(d, t.kv.data, t.pool_bytes);

    const uint32_t first = dice_below(d, capacity), room = capacity - first;
    const uint32_t count = dice_between(d, 1, dice_one_in(d, 3) ? MIN(room, 8) : room);
    const uint32_t page_count = howmany(first + count, t.kv.page_tokens);
    const uint32_t start = dice_below(d, PAGES), stride = dice_between(d, 1, PAGES - 1);
    t.pages = mem_alloc(page_count, sizeof *t.pages);
    for (uint32_t i = 0; i < page_count; i++)
        t.pages[i] = (start + i * stride) % PAGES;
    t.span = (compute_kv_span){t.pages, dice_below(d, LAYERS), first, .token_count = count};

    t.head_count = t.kv.shape.head_count;
    if (dice_one_in(d, 2)) {
        t.span.heads.first = dice_below(d, t.head_count);
        t.span.heads.count = t.head_count = dice_between(d, 1, t.head_count - t.span.heads.first);
    }
    t.row_bytes = compute_kv_row_bytes(&t.kv.shape) / t.kv.shape.head_count * t.head_count;

    const size_t offset = staged ? 0 : dice_below(d, CPU_CACHE_LINE);
    t.frame_bytes = count * t.row_bytes;
    assert_int_equal(posix_memalign(&t.memory, CPU_CACHE_LINE, offset + t.frame_bytes), 0);
    t.rows = (uint8_t *)t.memory + offset;
    t.stage = staged ? mem_alloc(CPU_PANEL, t.row_bytes) : NULL;
    scribble(d, t.rows, t.frame_bytes);
    return t;
}

static void free_trial(trial *t)
{
    free(t->stage);
    free(t->memory);
    free(t->pages);
    free(t->kv.data);
}

/* Where an element of a token's row lies in the pool, by layout.h. */
static size_t place_of(const trial *t, uint32_t position, size_t element)
{
    const cpu_kv *kv = &t->kv;
    const size_t key = kv->shape.key_size, value = kv->shape.value_size;
    const uint32_t page = t->pages[position / kv->page_tokens], slot = position % kv->page_tokens;
    const compute_type type = kv->shape.type;
    const size_t size = compute_type_bytes(type), lane = slot % CPU_PANEL;
    const uint32_t head = t->span.heads.first;
    if (element < t->head_count * key)
        return cpu_kv_keys(kv, page, t->span.layer, head + element / key, slot - lane) - kv->data +
               cpu_kv_index(type, CPU_PANEL, element % key, lane) * size;
    element -= t->head_count * key;
    return cpu_kv_values(kv, page, t->span.layer, head + element / value, 0) - kv->data +
           cpu_kv_index(type, value, slot, element % value) * size;
}

/* Returns the checksum. */
static uint64_t move_plainly(const trial *t, bool into_pool, uint8_t *pool, uint8_t *row)
{
    const size_t size = compute_type_bytes(t->kv.shape.type);
    uint64_t checksum = 0;
    for (uint32_t i = 0; i < t->span.token_count; i++, row += t->row_bytes) {
        const uint32_t position = t->span.first_token + i;
        for (size_t at = 0; at < t->row_bytes; at += size) {
            void *in_pool = pool + place_of(t, position, at / size), *in_row = row + at;
            memcpy(into_pool ? in_pool : in_row, into_pool ? in_row : in_pool, size);
        }
        checksum += XXH3_64bits_withSeed(row, t->row_bytes, position);
    }
    return checksum;
}

/* The whole pool is compared, so a write to any other token or head shows. */
static void check_every_set(bool into_pool, bool staged)
{
    const cpu_kernels *sets[RIG_MAX_SETS];
    const size_t set_count = rig_sets(sets);
    for (size_t seed = 0; seed < CASES * set_count; seed++) {
        dice d = {seed};
        trial t = make_trial(&d, staged);
        uint8_t *pool = mem_copy(t.kv.data, t.pool_bytes, 1);
        uint8_t *rows = mem_copy(t.rows, t.frame_bytes, 1);
        const uint64_t checksum = move_plainly(&t, into_pool, pool, rows);

        const cpu_kernels *set = sets[seed % set_count];
        compute_kv_frame frame = {t.span, t.rows, .checksum = 1, .overflowed = true};
        if (into_pool)
            set->kv_unpack(&t.kv, &frame);
        else
            set->kv_pack(&t.kv, &frame, t.stage);
        if (memcmp(t.kv.data, pool, t.pool_bytes) != 0 ||
            memcmp(t.rows, rows, t.frame_bytes) != 0 || frame.checksum != checksum ||
            frame.overflowed)
            fail_msg("%s differs with seed %zu", set->name, seed);
        free(rows);
        free(pool);
        free_trial(&t);
    }
}

static void test_pack_makes_the_plain_rows(void **state)
{
    (void)state;
    check_every_set(false, false);
    check_every_set(false, true);
}

static void test_unpack_writes_its_span_and_nothing_else(void **state)
{
    (void)state;
    check_every_set(true, false);
}

/* How many of 300 frames are staged, if one frame in ten is held up for a hundred times its cost.
 */
static int count_staged(cpu_packer *packer, dice *d, double plain_cost, double staged_cost)
{
    int count = 0;
    for (int i = 0; i < 300; i++) {
        const bool staged = cpu_packer_choose(packer);
        const double cost = staged ? staged_cost : plain_cost;
        cpu_packer_learn(packer, staged, dice_one_in(d, 10) ? 100 * cost : cost);
        count += staged;
    }
    return count;
}

static void test_the_packer_follows_the_faster_way(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        dice d = {seed};
        cpu_packer packer = {0};
        assert_in_range(count_staged(&packer, &d, 0.10, 0.15), 15, 60);
        assert_in_range(count_staged(&packer, &d, 0.25, 0.15), 240, 285);
        assert_in_range(count_staged(&packer, &d, 0.10, 0.15), 15, 90);
        assert_in_range(count_staged(&packer, &d, 0.15, 0.15), 15,
                        120); /* A tie goes mostly to plain. */
    }
}

/* A new packer tries both ways at once, if the frame is large and aligned. */
static void test_the_packer_makes_the_plain_rows(void **state)
{
    (void)state;
    const cpu_kernels *set;
    assert_int_equal(cpu_kernels_choose(&set), STATUS_OK);
    int staged_count = 0;
    for (uint64_t seed = 0; seed < 120; seed++) {
        dice d = {seed};
        trial t = make_trial(&d, seed % 2);
        uint8_t *rows = mem_alloc(t.frame_bytes, 1);
        const uint64_t checksum = move_plainly(&t, false, t.kv.data, rows);
        cpu_packer packer;
        assert_int_equal(cpu_packer_open(&t.kv.shape, &packer), STATUS_OK);
        for (int i = 0; i < 2; i++) {
            compute_kv_frame frame = {.span = t.span, .rows = memset(t.rows, 0, t.frame_bytes)};
            cpu_packer_run(&packer, set, &t.kv, &frame);
            assert_memory_equal(t.rows, rows, t.frame_bytes);
            assert_int_equal(frame.checksum, checksum);
        }
        staged_count += packer.ns_per_byte[true] > 0;
        cpu_packer_close(&packer);
        free(rows);
        free_trial(&t);
    }
    assert_true(staged_count > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pack_makes_the_plain_rows),
        cmocka_unit_test(test_unpack_writes_its_span_and_nothing_else),
        cmocka_unit_test(test_the_packer_follows_the_faster_way),
        cmocka_unit_test(test_the_packer_makes_the_plain_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

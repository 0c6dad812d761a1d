/* Routing against the CPU's, from the same logits; and the tiles into which it sorts the pairs. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cpu/routing.h"
#include "compute/cuda/state.h"
#include "tests/gpu/rig.h"

typedef struct {
    gpu_rig rig;
    dice dice;
    cuda_experts *experts;
    compute_routing rule;
    uint32_t row_count;
    float *logits, *bias;
} trial;

static void *download(trial *t, const void *from, size_t count, size_t size)
{
    void *copy = arena_alloc(&t->rig.memory, count, size);
    gpu_rig_copy(t->rig.card, copy, from, count * size);
    return copy;
}

/* Few values, so that there are many ties and no near ones, which an exponential's last bit would
 * decide. Some rows are all alike, and some have values that are not finite. */
static void make_logits(trial *t)
{
    static const float wild[] = {NAN, INFINITY, -INFINITY};
    const uint32_t width = t->rule.expert_count;
    t->logits = arena_alloc(&t->rig.memory, (size_t)t->row_count * width, sizeof(float));
    for (uint32_t row = 0; row < t->row_count; row++)
        for (uint32_t i = 0; i < width; i++) {
            const bool is_wild = row % 8 == 5 || (row % 8 == 6 && dice_one_in(&t->dice, 3));
            const uint32_t level = row % 8 == 7 ? 0 : dice_below(&t->dice, 1 + i % 13);
            t->logits[(size_t)row * width + i] =
                is_wild ? wild[row / 8 % 3] : 0.37f * (float)level - 1;
        }
    gpu_rig_copy(t->rig.card, t->experts->logits, t->logits,
                 (size_t)t->row_count * width * sizeof(float));
}

/* Each pair's expert. Every pair must be in just one tile. */
static uint32_t *read_tiles(trial *t)
{
    const cuda_routes *r = &t->experts->routes;
    const uint32_t pair_count = t->row_count * t->rule.chosen_count;
    const uint32_t tile_count = *(uint32_t *)download(t, r->tile_count, 1, sizeof tile_count);
    assert_in_range(tile_count, 1, cuda_routes_most_tiles(r));
    const cuda_expert_tile *tiles = download(t, r->tiles, tile_count, sizeof *tiles);
    const uint32_t *pairs =
        download(t, r->pairs, (size_t)t->row_count * t->rule.expert_count, sizeof *pairs);

    uint32_t *experts = arena_alloc(&t->rig.memory, pair_count, sizeof *experts), total = 0;
    bool *seen = arena_alloc(&t->rig.memory, pair_count, sizeof *seen);
    for (const cuda_expert_tile *tile = tiles; tile < tiles + tile_count; tile++) {
        assert_in_range(tile->count, 1, r->tile_rows);
        assert_true(tile == tiles || tile[-1].expert < tile->expert ||
                    (tile[-1].expert == tile->expert && tile[-1].count == r->tile_rows));
        for (uint32_t i = 0; i < tile->count; i++, total++) {
            const uint32_t pair = pairs[tile->first + i];
            assert_in_range(pair, 0, pair_count - 1);
            assert_false(seen[pair]);
            seen[pair] = true;
            experts[pair] = tile->expert;
        }
    }
    assert_int_equal(total, pair_count);
    return experts;
}

static void expect_the_cpus_choices(trial *t)
{
    const compute_routing *rule = &t->rule;
    const uint32_t *experts = read_tiles(t);
    const float *shares = download(t, t->experts->routes.shares,
                                   (size_t)t->row_count * rule->chosen_count, sizeof *shares);
    for (size_t row = 0; row < t->row_count; row++) {
        cpu_choice wanted[COMPUTE_MAX_CHOSEN];
        cpu_routing_choose(rule, t->logits + row * rule->expert_count, t->bias, wanted);
        for (const cpu_choice *c = wanted; c < wanted + rule->chosen_count;
             c++, experts++, shares++)
            if (*experts != c->expert ||
                !(isnan(c->share) ? isnan(*shares) : fabsf(*shares - c->share) <= 1e-5f * c->share))
                fail_msg("row %zu gives %g to expert %u of %u, and the CPU %g to %u", row, *shares,
                         *experts, rule->expert_count, c->share, c->expert);
    }
}

static void check(compute_routing rule, bool biased, uint32_t most_rows)
{
    trial t = {.dice = {rule.expert_count}, .rule = rule};
    float bias[COMPUTE_MAX_EXPERTS];
    for (uint32_t i = 0; i < rule.expert_count; i++)
        bias[i] = rig_random(&t.dice, 0.3f) - 0.8f; /* Ranks of either sign. */
    t.bias = biased ? bias : NULL;
    const compute_tensor tensor = {bias, COMPUTE_F32, 1, .columns = rule.expert_count};
    const compute_weight_source source = {COMPUTE_VECTOR, 1, .parts = {tensor}};
    compute_limits limits = gpu_rig_limits(most_rows, 1, 16);
    limits.expert_count = rule.expert_count;
    limits.chosen_count = rule.chosen_count;
    limits.hidden_size = limits.expert_size = 16;
    gpu_rig_open(&t.rig, COMPUTE_DTYPE_AUTO, &source, 1, &limits);
    t.experts = &cuda_device_of(t.rig.side[GPU])->experts;

    const compute_experts op = {.bias = biased ? t.rig.weights[GPU][0] : NULL, .routing = rule};
    const uint32_t counts[] = {most_rows, 1, 9};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        t.row_count = counts[i];
        make_logits(&t);
        cuda_experts_route(t.experts, &(cuda_step){.row_count = t.row_count}, &op);
        expect_the_cpus_choices(&t);
    }
    gpu_rig_close(&t.rig);
}

static void test_rules_of_models(void **state)
{
    (void)state;
    const uint32_t rows = gpu_rig_is_roomy() ? 4096 : 24;
    check((compute_routing){256, 8, 8, 4, 2, true, true, 2.5f}, true, rows);  /* R1 */
    check((compute_routing){160, 6, 8, 3, 1, false, false, 16}, false, rows); /* V2 */
    check((compute_routing){128, 8, 1, 1, 1, false, true, 1}, false, rows);   /* Qwen3 */
}

static void test_rules_at_the_limits(void **state)
{
    (void)state;
    check((compute_routing){512, 16, 32, 1, 2, true, false, 1}, true, 24);
    check((compute_routing){21, 5, 7, 2, 2, false, true, 1}, true, 40);
    check((compute_routing){2, 2, 1, 1, 1, true, true, 1}, false, 130);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rules_of_models),
        cmocka_unit_test(test_rules_at_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

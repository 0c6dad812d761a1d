/* Which rank sends what to which, between workers of any two shapes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "tests/support/says.h"
#include "tests/support/sides.h"

enum { MAX_LAYERS = 13, MAX_HEADS = 12 };

static wire_rank senders[WIRE_MAX_RANKS], receivers[WIRE_MAX_RANKS];

static bool carries(const handoff_route *r, uint32_t layer, uint32_t head)
{
    return layer - r->layers.first < r->layers.count && head - r->heads.first < r->heads.count;
}

/* Follows one head of one layer along every route, and on from neighbour to neighbour. */
static void check_cell(handoff_side decode, const handoff_route *routes, uint32_t count,
                       uint32_t layer, uint32_t head)
{
    uint32_t arrivals[WIRE_MAX_RANKS] = {0}, crossings[WIRE_MAX_RANKS] = {0};
    for (const handoff_route *r = routes; r < routes + count; r++) {
        if (!carries(r, layer, head))
            continue;
        assert_true(side_rank_holds(&senders[r->from], layer, head));
        uint32_t at = r->to, host = receivers[at].host;
        assert_int_equal(++crossings[host], 1);
        do {
            assert_int_equal(receivers[at].host, host);
            assert_int_equal(handoff_is_entry(decode, at), at == r->to);
            assert_int_equal(++arrivals[at], 1);
        } while (handoff_passes_on(decode, at, &at));
    }
    for (uint32_t rank = 0; rank < decode.count; rank++)
        assert_int_equal(arrivals[rank], side_rank_holds(&receivers[rank], layer, head));
}

static void check_shares(handoff_side prefill, const handoff_route *routes, uint32_t count)
{
    uint32_t layers[WIRE_MAX_RANKS] = {0};
    uint64_t reached[WIRE_MAX_RANKS] = {0};
    for (const handoff_route *r = routes; r < routes + count; r++) {
        assert_true(r->layers.count && r->heads.count);
        assert_false(reached[r->from] >> r->to & 1);
        reached[r->from] |= UINT64_C(1) << r->to;
        layers[r->from] += r->layers.count;
    }
    for (uint32_t a = 0; a < prefill.count; a++)
        for (uint32_t b = 0; b < prefill.count; b++)
            if (side_rank_holds(&senders[a], senders[b].first_layer, senders[b].first_head))
                assert_true(layers[a] <= layers[b] + 1);
}

static void every_rank_gets_what_it_holds_once_and_nothing_else(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        dice d = {seed};
        handoff_extent found, extent = {.layer_count = dice_between(&d, 1, MAX_LAYERS)};
        extent.head_count = dice_one_in(&d, 4) ? 1 : dice_between(&d, 1, MAX_HEADS);
        handoff_side prefill = side_draw(&d, extent, WIRE_MAX_RANKS, senders);
        handoff_side decode = side_draw(&d, extent, WIRE_MAX_RANKS, receivers);
        assert_int_equal(handoff_check(prefill, &found), STATUS_OK);
        assert_memory_equal(&found, &extent, sizeof extent);

        uint32_t count;
        handoff_route *routes = handoff_routes(prefill, decode, &count);
        assert_true(count > 0 && routes[0].from == 0 && routes[0].to == 0);
        for (uint32_t layer = 0; layer <= extent.layer_count; layer++)
            for (uint32_t head = 0; head <= extent.head_count; head++)
                check_cell(decode, routes, count, layer, head);
        check_shares(prefill, routes, count);
        double sent = 0;
        for (uint32_t i = 0; i < count; i++)
            sent += routes[i].layers.count * routes[i].heads.count;
        assert_true(handoff_copies(decode) == sent / (extent.layer_count * extent.head_count));
        free(routes);
    }
}

static uint32_t count_routes(handoff_extent extent, side_shape prefill, side_shape decode)
{
    uint32_t count;
    free(handoff_routes(side_make(extent, prefill, senders), side_make(extent, decode, receivers),
                        &count));
    return count;
}

static void routes_are_few(void **state)
{
    (void)state;
    const handoff_extent r1 = {61, 1}, qwen = {64, 8};
    assert_int_equal(count_routes(qwen, (side_shape){1, 1, 1}, (side_shape){1, 1, 1}), 1);
    assert_int_equal(count_routes(qwen, (side_shape){4, 1, 1}, (side_shape){4, 1, 1}), 4);
    assert_int_equal(count_routes(qwen, (side_shape){1, 2, 2}, (side_shape){4, 1, 1}), 8);
    assert_int_equal(count_routes(r1, (side_shape){1, 1, 1}, (side_shape){16, 1, 2}), 2);
    assert_int_equal(count_routes(r1, (side_shape){8, 1, 1}, (side_shape){8, 1, 1}), 8);
    assert_int_equal(count_routes(r1, (side_shape){16, 1, 2}, (side_shape){16, 1, 2}), 16);
}

static void ranks_that_do_not_tile_are_refused(void **state)
{
    (void)state;
    static const struct {
        const char *says;
        uint32_t count;
        wire_rank ranks[2];
    } cases[] = {
        {"no ranks", 0, {{0}}},
        {"rank 1 holds no KV", 2, {{0, 4, 0, 2, 0}, {0, 4, 2, 0, 0}}},
        {"more than any model", 1, {{1, UINT32_MAX, 0, 1, 0}}},
        {"0 and 1 overlaps", 2, {{0, 4, 0, 2, 0}, {0, 4, 1, 2, 0}}},
        {"leave out", 1, {{1, 3, 0, 2, 0}}},
        {"leave out", 2, {{2, 2, 0, 2, 0}, {0, 2, 0, 1, 0}}},
        {"rank 0 lacks", 2, {{0, 2, 0, 2, 0}, {2, 2, 0, 2, 0}}},
        {"rank 0 lacks", 2, {{0, 4, 1, 1, 0}, {0, 4, 0, 1, 0}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        handoff_side side = {cases[i].ranks, cases[i].count};
        assert_int_equal(handoff_check(side, &(handoff_extent){0}), STATUS_INVALID);
        assert_says(cases[i].says);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rank_gets_what_it_holds_once_and_nothing_else),
        cmocka_unit_test(routes_are_few),
        cmocka_unit_test(ranks_that_do_not_tile_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

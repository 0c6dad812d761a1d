/* The times that the simulation gives on one host, where every step takes the same. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/log_sink.h"
#include "base/mem.h"
#include "bench/sim/world.h"

enum { PAGE_TOKENS = 16, PROMPT_TOKENS = 40, PROMPT_PAGES = 3 };

#define STEP_NS (10 * NS_PER_MS)
#define TOUCH_NS (3 * NS_PER_MS)

static uint64_t step_ns(const void *user, uint32_t seat, const compute_batch *batch)
{
    (void)user, (void)seat, (void)batch;
    return STEP_NS;
}

/* A decode worker and a prefill worker with a core each, paired and idle. */
static sim_world *start(cluster_split split, sim_costs costs, uint64_t seed)
{
    static sim_seat seats[WIRE_ROLE_COUNT];
    const engine_config config = {.page_tokens = PAGE_TOKENS,
                                  .page_count = 64,
                                  .max_sequences = 8,
                                  .max_context = 256,
                                  .vocab_size = 1000,
                                  .max_rows = 128,
                                  .stall_rows = 128,
                                  .prefix_caching = true,
                                  .depth = 1};
    for (size_t i = 0; i < COUNT_OF(seats); i++)
        seats[i] =
            (sim_seat){i ? WIRE_ROLE_PREFILL : WIRE_ROLE_DECODE, config,          NS_PER_MS,
                       .bytes_per_s = UINT64_C(1) << 50,         .slot_count = 8, .core_count = 1};
    costs.step_ns = step_ns;
    costs.parity_tokens = 1000;
    costs.guess_step_ns = STEP_NS;
    costs.guess_work_ns = 1;
    costs.byte_scale = 1;
    sim_world *world = sim_create(&(sim_config){
        .seed = seed,
        .router_count = 1,
        .cluster = {.model_name = "timed",
                    .split = split,
                    .max_queued = 8,
                    .resume_timeout_ns = 60 * NS_PER_S},
        .seat_count = COUNT_OF(seats),
        .seats = seats,
        .kv = {4, 1, 1, 1, .type = COMPUTE_BF16},
        .costs = costs,
        .transfer_timeout_ns = 60 * NS_PER_S,
    });
    sim_run(world, NS_PER_S);
    return world;
}

/* The prompt is one token over and over. */
static const sim_outcome *ask(sim_world *world, uint32_t token, uint32_t output_count)
{
    uint32_t prompt[PROMPT_TOKENS];
    for (size_t i = 0; i < PROMPT_TOKENS; i++)
        prompt[i] = token;
    return sim_get_outcome(
        sim_submit_plain(world, prompt, PROMPT_TOKENS, output_count, &(sim_habits){0}));
}

static uint64_t time_first_token(sim_world *world, uint32_t token)
{
    const sim_outcome *outcome = ask(world, token, 1);
    sim_run(world, NS_PER_S);
    return outcome->first_token_ns - outcome->sent_ns;
}

static void only_the_first_write_to_a_page_costs(void **state)
{
    (void)state;
    sim_world *world = start(CLUSTER_SPLIT_NEVER, (sim_costs){.touch_ns = TOUCH_NS}, 0);
    assert_int_equal(time_first_token(world, 1), STEP_NS + PROMPT_PAGES * TOUCH_NS);
    assert_int_equal(time_first_token(world, 1), STEP_NS);
    /* The full pages stay in the cache, and the last is used again. */
    assert_int_equal(time_first_token(world, 2), STEP_NS + (PROMPT_PAGES - 1) * TOUCH_NS);
    sim_destroy(world);
}

static void a_split_prompt_pays_for_both_pools(void **state)
{
    (void)state;
    sim_world *world = start(CLUSTER_SPLIT_ALWAYS, (sim_costs){.touch_ns = TOUCH_NS}, 0);
    assert_int_equal(time_first_token(world, 1), 2 * (STEP_NS + PROMPT_PAGES * TOUCH_NS));
    sim_destroy(world);
}

static void unpacking_into_new_pages_holds_up_a_stream(void **state)
{
    (void)state;
    enum { GAPS = 8 }; /* As many as stay within its last page. */
    sim_world *world = start(CLUSTER_SPLIT_ALWAYS, (sim_costs){.touch_ns = TOUCH_NS}, 0);
    const sim_outcome *stream = ask(world, 1, GAPS + 1);
    sim_run(world, 4 * STEP_NS);
    assert_int_equal(stream->output_count, 1);
    time_first_token(world, 2);
    assert_int_equal(stream->last_token_ns - stream->first_token_ns,
                     GAPS * STEP_NS + PROMPT_PAGES * TOUCH_NS);
    sim_destroy(world);
}

/* The later request is read with the earlier one, or waits for that one's step. */
static void a_worker_that_is_slow_to_read_finds_more(void **state)
{
    (void)state;
    enum { SEEDS = 40 };
    const sim_costs costs = {.wake_ns = 2 * NS_PER_MS};
    uint32_t together_count = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        sim_world *world = start(CLUSTER_SPLIT_NEVER, costs, seed);
        const sim_outcome *first = ask(world, 1, 1);
        sim_run(world, costs.wake_ns / 2);
        const sim_outcome *second = ask(world, 2, 1);
        sim_run(world, NS_PER_S);
        const uint64_t wait_ns = first->first_token_ns - first->sent_ns - STEP_NS;
        const bool is_together = wait_ns > costs.wake_ns / 2;
        assert_in_range(wait_ns, 0, costs.wake_ns);
        assert_int_equal(second->first_token_ns - first->first_token_ns, !is_together * STEP_NS);
        together_count += is_together;
        sim_destroy(world);
    }
    assert_in_range(together_count, SEEDS / 4, SEEDS * 3 / 4);
}

/* The two are computed together. But a decode worker starts at once on the first KV that is whole,
 * however slow it is to read the router's messages. */
static void a_hand_off_parts_what_came_together(void **state)
{
    (void)state;
    const sim_costs costs = {.move_ns = 100000, .wake_ns = 2 * NS_PER_MS};
    for (uint64_t seed = 0; seed < 20; seed++)
        for (int is_split = 0; is_split < 2; is_split++) {
            sim_world *world =
                start(is_split ? CLUSTER_SPLIT_ALWAYS : CLUSTER_SPLIT_NEVER, costs, seed);
            const sim_outcome *first = ask(world, 1, 1), *second = ask(world, 2, 1);
            sim_run(world, NS_PER_S);
            assert_int_equal(second->first_token_ns - first->first_token_ns, is_split * STEP_NS);
            sim_destroy(world);
        }
}

int main(void)
{
    log_divert(log_discard);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_first_write_to_a_page_costs),
        cmocka_unit_test(a_split_prompt_pays_for_both_pools),
        cmocka_unit_test(unpacking_into_new_pages_holds_up_a_stream),
        cmocka_unit_test(a_worker_that_is_slow_to_read_finds_more),
        cmocka_unit_test(a_hand_off_parts_what_came_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

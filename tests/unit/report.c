/* What routers learn of a worker, over a real engine. speeds.c checks the fit. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "tests/support/dice.h"
#include "worker/report.h"

enum { PAGE = 2, ROWS = 64, PARITY = 100, LONGEST = 2 * PAGE * WORKER_REPORT_MAX_CHANGES };
enum { STEP_NS = 2000000, WORK_NS = 100000, VOCAB = 100 };

typedef struct {
    uint64_t keys[LONGEST / PAGE + 8];
    uint32_t key_count, change_count, load_count;
    wire_load load;
} router;

static struct {
    engine *engine;
    worker_report *report;
    router routers[2];
    uint32_t router_count;
    uint64_t waiting_work;
    uint32_t tokens[LONGEST];
} r;

static uint64_t *find(router *to, uint64_t key)
{
    for (uint32_t i = to->key_count; i > 0; i--)
        if (to->keys[i - 1] == key)
            return &to->keys[i - 1];
    return NULL;
}

/* No page comes twice, and none goes that has not come. */
static void hear(void *user, const wire_message *message)
{
    router *to = user;
    if (message->kind == WIRE_LOAD) {
        to->load = message->load;
        to->load_count++;
        return;
    }
    if (message->kind == WIRE_STEPS)
        return;
    assert_in_range(message->cache.change_count, 1, WORKER_REPORT_MAX_CHANGES);
    for (uint32_t i = 0; i < message->cache.change_count; i++) {
        uint64_t change = message->cache.changes[i], key = change & ~(uint64_t)WIRE_CACHE_ADDED;
        uint64_t *known = find(to, key);
        assert_int_equal(known == NULL, change & WIRE_CACHE_ADDED);
        if (known)
            *known = to->keys[--to->key_count];
        else
            to->keys[to->key_count++] = key;
        to->change_count++;
    }
}

static void broadcast(void *user, const wire_message *message)
{
    (void)user;
    for (uint32_t i = 0; i < r.router_count; i++)
        hear(&r.routers[i], message);
}

static uint64_t waiting_work(void *user, uint32_t parity_tokens)
{
    (void)user;
    assert_int_equal(parity_tokens, PARITY);
    return r.waiting_work;
}

static router *join(void)
{
    router *newcomer = &r.routers[r.router_count++];
    worker_report_all(r.report, hear, newcomer);
    return newcomer;
}

static router *start(uint32_t page_tokens, uint32_t page_count, bool prefix_caching)
{
    r = (__typeof__(r)){0};
    r.engine = engine_create(&(engine_config){page_tokens, page_count, 8, LONGEST + 8, VOCAB, ROWS,
                                              ROWS, prefix_caching, .depth = 1});
    r.report = worker_report_create(
        r.engine, &(worker_report_config){PARITY, 200, 10, waiting_work, broadcast, .user = NULL});
    return join();
}

static int stop(void **state)
{
    (void)state;
    worker_report_destroy(r.report);
    engine_destroy(r.engine);
    return 0;
}

/* NULL if there is no room. */
static engine_sequence *park(uint32_t first_token, uint32_t length, uint32_t max_tokens)
{
    r.tokens[0] = first_token;
    token_request request = {r.tokens, length, length, max_tokens,
                             .prompt_top_count = TOKEN_NO_LOGPROBS};
    engine_sequence *s = NULL;
    engine_admit(r.engine, &request, ENGINE_GENERATE, NULL, &s);
    return s;
}

static engine_sequence *launch(uint32_t first_token, uint32_t length, uint32_t max_tokens)
{
    engine_sequence *s = park(first_token, length, max_tokens);
    if (s)
        engine_resume(r.engine, s, s->cached_count);
    return s;
}

static void drop_events(void)
{
    for (engine_event event; engine_next_event(r.engine, &event);)
        continue;
}

/* It takes that share of the time that the law says. */
static bool step(uint32_t percent)
{
    const engine_step *planned = engine_plan(r.engine);
    drop_events();
    if (!planned)
        return false;
    uint64_t ns = STEP_NS;
    for (uint32_t i = 0; i < planned->batch.sequence_count; i++) {
        const compute_sequence *s = &planned->batch.sequences[i];
        if (s->row_count > 1)
            ns += WORK_NS * token_work(s->first_position, s->row_count, PARITY);
    }
    ns = ns * percent / 100;
    worker_report_lap(r.report, planned, (worker_lap){ns, ns});
    engine_complete(r.engine);
    drop_events();
    return true;
}

static void run_dry(void)
{
    for (int i = 0; step(100); i++)
        assert_true(i < 10000);
    worker_report_changes(r.report);
}

static void names_pages_as_a_router_would(void **state)
{
    (void)state;
    router *first = start(PAGE, 8, true);
    launch(7, 2 * PAGE + 1, 1);
    run_dry();
    pool_name name = pool_name_root((uint8_t[TOKEN_SALT_BYTES]){0});
    for (size_t page = 0; page < 2; page++) {
        name = pool_name_next(&name, r.tokens + page * PAGE, PAGE);
        assert_int_equal(first->keys[page], pool_key(&name));
    }
    assert_int_equal(first->key_count, 2);
}

static void a_page_that_is_computed_again_is_no_news(void **state)
{
    (void)state;
    router *first = start(PAGE, 8, true);
    launch(7, PAGE, 1);
    launch(7, PAGE, 1);
    run_dry();
    launch(7, PAGE, 1);
    run_dry();
    assert_int_equal(first->change_count, 1);
}

static void says_nothing_of_pages_without_a_cache(void **state)
{
    (void)state;
    router *first = start(PAGE, 8, false);
    launch(7, 4 * PAGE, 1);
    run_dry();
    assert_int_equal(first->change_count + join()->change_count, 0);
}

static void a_large_cache_comes_in_pieces(void **state)
{
    (void)state;
    uint32_t page_count = WORKER_REPORT_MAX_CHANGES + 5;
    router *first = start(PAGE, page_count + 1, true);
    engine_resume(r.engine, park(7, page_count * PAGE + 1, 1), page_count * PAGE);
    worker_report_changes(r.report);
    assert_int_equal(first->key_count, page_count);
    assert_int_equal(join()->key_count, page_count);
}

static void routers_agree_with_the_pool_whenever_they_join(void **state)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        dice d = {seed};
        if (seed)
            stop(state);
        start(PAGE, dice_between(&d, 12, 30), true);
        for (uint32_t i = 0, joins = dice_below(&d, 200); i < 200; i++) {
            launch(dice_below(&d, 6), dice_between(&d, 1, 16), dice_between(&d, 1, 6));
            step(100);
            if (i == joins)
                join();
            if (dice_one_in(&d, 3))
                worker_report_changes(r.report);
        }
        run_dry();
        router *early = &r.routers[0], *late = &r.routers[1];
        assert_true(early->change_count > 2 * early->key_count);
        assert_int_equal(early->key_count, engine_get_usage(r.engine).cached_pages);
        assert_int_equal(late->key_count, early->key_count);
        for (uint32_t i = 0; i < early->key_count; i++)
            assert_non_null(find(late, early->keys[i]));
        assert_memory_equal(&early->load, &late->load, sizeof early->load);
    }
}

static void the_backlog_is_what_is_left_of_prompts_that_run_here(void **state)
{
    (void)state;
    router *first = start(PAGE, 400, true);
    park(1, 200, 1);
    engine_resume(r.engine, park(2, 100, 9), 99);
    launch(3, 200, 9);
    r.waiting_work = 5;
    worker_report_changes(r.report);
    assert_int_equal(first->load.backlog, 5 + 200 + 200);
    step(100);
    worker_report_changes(r.report);
    assert_int_equal(first->load.backlog, 5 + token_work(ROWS - 1, 200 - (ROWS - 1), PARITY));
    r.waiting_work = 0;
    run_dry();
    assert_int_equal(first->load.backlog, 0);
}

static void finds_the_speeds_from_steps_at_any_context(void **state)
{
    (void)state;
    router *first = start(PAGE, 400, true);
    launch(1, 600, 20);
    run_dry();
    assert_in_range(first->load.step_ns, STEP_NS * 95 / 100, STEP_NS * 105 / 100);
    assert_in_range(first->load.work_ns, WORK_NS * 95 / 100, WORK_NS * 105 / 100);
}

static void a_pipeline_tells_the_way_round_and_its_slowest_stage(void **state)
{
    (void)state;
    router *first = start(PAGE, 400, true);
    launch(1, 600, 20);
    for (const engine_step *planned; (planned = engine_plan(r.engine));) {
        const compute_sequence *s = planned->batch.sequences;
        uint64_t work = s->row_count > 1 ? token_work(s->first_position, s->row_count, PARITY) : 0;
        uint64_t stage_ns = STEP_NS + work * WORK_NS;
        worker_report_lap(r.report, planned, (worker_lap){3 * stage_ns, stage_ns});
        engine_complete(r.engine);
        drop_events();
    }
    worker_report_beat(r.report);
    assert_in_range(first->load.step_ns, 3 * STEP_NS * 95 / 100, 3 * STEP_NS * 105 / 100);
    assert_in_range(first->load.work_ns, WORK_NS * 95 / 100, WORK_NS * 105 / 100);
}

static void a_pipeline_first_tells_its_guesses_as_they_were_given(void **state)
{
    (void)state;
    start(PAGE, 8, true);
    worker_report_destroy(r.report);
    r.report = worker_report_create(
        r.engine, &(worker_report_config){PARITY, 200, 10, NULL, broadcast, .stage_count = 4});
    const router *late = join();
    assert_int_equal(late->load.step_ns, 200);
    assert_int_equal(late->load.work_ns, 10);
}

static void an_abandoned_step_is_not_timed(void **state)
{
    (void)state;
    router *first = start(PAGE, 400, true);
    engine_sequence *s = launch(1, ROWS, 1);
    const engine_step *planned = engine_plan(r.engine);
    engine_release(r.engine, s);
    worker_report_lap(r.report, planned, (worker_lap){STEP_NS, STEP_NS});
    engine_complete(r.engine);
    worker_report_beat(r.report);
    assert_int_equal(first->load.step_ns, 200);
    assert_int_equal(first->load.work_ns, 10);
}

/* Returns how many loads were sent for 1000 tokens. */
static uint32_t stream(const router *to, dice *d, uint32_t least_percent, uint32_t most_percent)
{
    uint32_t load_count = to->load_count;
    for (int i = 0; i < 1000; i++) {
        assert_true(step(dice_between(d, least_percent, most_percent)));
        worker_report_changes(r.report);
    }
    return to->load_count - load_count;
}

static void jitter_is_no_news_but_a_new_speed_is(void **state)
{
    (void)state;
    router *first = start(LONGEST, 1, true);
    dice d = {1};
    launch(1, 1, 3500);
    stream(first, &d, 100, 100);
    assert_int_equal(stream(first, &d, 80, 120), 0);
    assert_in_range(stream(first, &d, 400, 400), 1, 15);
    assert_in_range(first->load.step_ns, 4 * STEP_NS * 90 / 100, 4 * STEP_NS);
}

static void a_beat_always_speaks_and_in_time_forgives(void **state)
{
    (void)state;
    router *first = start(PAGE, 400, true);
    launch(1, 1, 200);
    for (int i = 0; i < 200; i++)
        step(i < 100 ? 100 : 1000);
    worker_report_changes(r.report);
    uint32_t load_count = first->load_count;
    worker_report_changes(r.report);
    assert_true(first->load.step_ns > UINT64_C(9) * STEP_NS);

    uint32_t beat_count = 60000 / WIRE_BEAT_MS;
    for (uint32_t i = 0; i < beat_count; i++)
        worker_report_beat(r.report);
    assert_int_equal(first->load_count, load_count + beat_count);
    assert_in_range(first->load.step_ns, STEP_NS * 95 / 100, STEP_NS * 105 / 100);
}

#define TEST(name) cmocka_unit_test_teardown(name, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(names_pages_as_a_router_would),
        TEST(a_page_that_is_computed_again_is_no_news),
        TEST(says_nothing_of_pages_without_a_cache),
        TEST(a_large_cache_comes_in_pieces),
        TEST(routers_agree_with_the_pool_whenever_they_join),
        TEST(the_backlog_is_what_is_left_of_prompts_that_run_here),
        TEST(finds_the_speeds_from_steps_at_any_context),
        TEST(a_pipeline_tells_the_way_round_and_its_slowest_stage),
        TEST(a_pipeline_first_tells_its_guesses_as_they_were_given),
        TEST(an_abandoned_step_is_not_timed),
        TEST(jitter_is_no_news_but_a_new_speed_is),
        TEST(a_beat_always_speaks_and_in_time_forgives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The fit, against workers whose steps follow a known law. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "tests/support/dice.h"
#include "worker/speeds.h"

enum { SEEDS = 40 };

typedef struct {
    double step_ns, work_ns;
} law;

/* A small model on two cores, a large one on a GPU, and a toy. */
static const law laws[] = {{30e6, 5e6}, {6e6, 25e3}, {100e3, 4e3}};

typedef struct {
    dice dice;
    law law;
    worker_speeds speeds;
} worker;

/* Its guesses are far too quick, and their ratio is out by up to eight times. */
static worker start(uint32_t trial)
{
    return (worker){{trial}, laws[trial % COUNT_OF(laws)], worker_speeds_guess(3200, 100)};
}

/* Each step is up to a fifth off the law. */
static void run(worker *w, uint32_t step_count, uint32_t least_work, uint32_t most_work)
{
    while (step_count--) {
        uint32_t work = dice_between(&w->dice, least_work, most_work);
        double ns = w->law.step_ns + w->law.work_ns * work;
        worker_speeds_measure(&w->speeds, work, ns * dice_between(&w->dice, 80, 120) / 100);
    }
}

static void serve(worker *w, uint32_t request_count)
{
    while (request_count--) {
        run(w, 2, 256, 256);
        run(w, 30, 0, 0);
    }
}

static void idle(worker *w, uint32_t seconds)
{
    while (seconds--)
        worker_speeds_age(&w->speeds, 1000);
}

#define assert_near(value, right, percent)                                                         \
    assert_in_range(llround((value)*100 / (right)), 100 - (percent), 100 + (percent))

static void assert_predicts(const worker *w, uint32_t work, uint32_t percent)
{
    assert_near(w->speeds.step.ns + w->speeds.work.ns * work,
                w->law.step_ns + w->law.work_ns * work, percent);
}

static void one_request_is_enough_for_a_decode_worker(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        run(&w, 1, 256, 256);
        run(&w, 16, 0, 0);
        assert_predicts(&w, 0, 15);
        assert_predicts(&w, 256, 25);
        assert_predicts(&w, 4096, 50);
    }
}

static void streams_alone_say_nothing_of_prompts(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        run(&w, 1000, 0, 0);
        assert_near(w.speeds.step.ns, w.law.step_ns, 15);
        assert_near(w.speeds.work.ns, 100, 0);
        run(&w, 4, 256, 256);
        assert_near(w.speeds.work.ns, w.law.work_ns, 40);
    }
}

static void short_prompts_tell_a_prefill_worker_what_long_ones_cost(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        run(&w, 100, 16, 400);
        assert_predicts(&w, 32, 20);
        assert_predicts(&w, 4096, 25);
    }
}

static void steps_of_one_size_are_predicted_for_ever(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        uint32_t work = trial % 2 ? 32 : 2048;
        run(&w, 20000, work, work);
        assert_predicts(&w, work, 20);
        run(&w, 60, 16, 128);
        run(&w, 60, 16, 4096);
        assert_predicts(&w, 32, 30);
        assert_predicts(&w, 4096, 25);
    }
}

static void tiny_prompts_do_not_spoil_what_long_ones_showed(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        serve(&w, 20);
        for (int second = 0; second < 300; second++) {
            run(&w, 1, 2, 16);
            run(&w, 30, 0, 0);
            idle(&w, 1);
            assert_true(w.speeds.work.ns < 3 * w.law.work_ns);
        }
    }
}

static void more_streams_slow_the_step_and_not_the_work(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        serve(&w, 20);
        w.law.step_ns *= 3;
        run(&w, 50, 0, 0);
        assert_near(w.speeds.step.ns, w.law.step_ns, 15);
        assert_near(w.speeds.work.ns, w.law.work_ns, 30);
        w.law.step_ns /= 3;
        run(&w, 50, 0, 0);
        assert_near(w.speeds.step.ns, w.law.step_ns, 15);
    }
}

static void one_stopped_step_is_no_trend(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        serve(&w, 20);
        worker_speeds_measure(&w.speeds, trial % 2 ? 256 : 0, UINT64_C(60000000000));
        assert_predicts(&w, 0, 30);
        assert_predicts(&w, 256, 50);
    }
}

static void a_bad_spell_is_forgiven_and_found_again_if_it_lasts(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        serve(&w, 20);
        const law good = w.law, bad = {good.step_ns * 10, good.work_ns * 10};
        w.law = bad;
        serve(&w, 80);
        idle(&w, 29);
        assert_predicts(&w, 0, 15);
        assert_predicts(&w, 4096, 30);

        idle(&w, 30);
        assert_near(w.speeds.step.ns, good.step_ns, 25);
        assert_near(w.speeds.work.ns, good.work_ns, 40);
        serve(&w, 1);
        assert_predicts(&w, 0, 15);
        assert_predicts(&w, 4096, 50);
    }
}

static void a_worker_that_only_streams_is_forgiven_its_slow_prompts(void **state)
{
    (void)state;
    worker w = start(0);
    serve(&w, 20);
    w.law.work_ns *= 10;
    serve(&w, 20);
    for (int second = 0; second < 60; second++) {
        run(&w, 30, 0, 0);
        idle(&w, 1);
    }
    assert_near(w.speeds.step.ns, laws[0].step_ns, 15);
    assert_near(w.speeds.work.ns, laws[0].work_ns, 30);
}

static void a_bad_first_step_is_forgotten(void **state)
{
    (void)state;
    worker w = start(2);
    worker_speeds_measure(&w.speeds, 256, UINT64_C(60000000000));
    idle(&w, 120);
    assert_near(w.speeds.work.ns, 100, 1);
    assert_near(w.speeds.step.ns, 3200, 1);
}

static void nonsense_leaves_the_speeds_usable(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < SEEDS; trial++) {
        worker w = start(trial);
        for (int i = 0; i < 2000; i++) {
            uint64_t work = (UINT64_C(1) << dice_below(&w.dice, 25)) - 1;
            worker_speeds_measure(&w.speeds, work, (UINT64_C(1) << dice_below(&w.dice, 40)) - 1);
            idle(&w, dice_one_in(&w.dice, 50) ? 40 : 0);
            assert_true(w.speeds.step.ns >= 1 && w.speeds.step.ns < 1e15);
            assert_true(w.speeds.work.ns >= 1 && w.speeds.work.ns < 1e15);
        }
        idle(&w, 120);
        serve(&w, 40);
        assert_predicts(&w, 0, 15);
        assert_predicts(&w, 4096, 30);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_request_is_enough_for_a_decode_worker),
        cmocka_unit_test(streams_alone_say_nothing_of_prompts),
        cmocka_unit_test(short_prompts_tell_a_prefill_worker_what_long_ones_cost),
        cmocka_unit_test(steps_of_one_size_are_predicted_for_ever),
        cmocka_unit_test(tiny_prompts_do_not_spoil_what_long_ones_showed),
        cmocka_unit_test(more_streams_slow_the_step_and_not_the_work),
        cmocka_unit_test(one_stopped_step_is_no_trend),
        cmocka_unit_test(a_bad_spell_is_forgiven_and_found_again_if_it_lasts),
        cmocka_unit_test(a_worker_that_only_streams_is_forgiven_its_slow_prompts),
        cmocka_unit_test(a_bad_first_step_is_forgotten),
        cmocka_unit_test(nonsense_leaves_the_speeds_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

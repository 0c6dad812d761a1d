/* When a worker gives its device up. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/watchdog.h"

enum { NEVER = 1000 };

/* The beats that see this before one of them barks. */
static uint32_t quiet_beats(worker_watchdog *dog, worker_progress now, uint64_t timeout_ms)
{
    uint32_t count = 0;
    while (count < NEVER && !worker_watchdog_barks(dog, now, timeout_ms * NS_PER_MS))
        count++;
    return count;
}

static void it_barks_at_the_first_beat_past_the_timeout(void **state)
{
    (void)state;
    const worker_progress stuck = {true, 0};
    assert_int_equal(quiet_beats(&(worker_watchdog){0}, stuck, 30000), 61);
    assert_int_equal(quiet_beats(&(worker_watchdog){0}, stuck, 1200), 3);
}

static void one_beat_is_never_enough(void **state)
{
    (void)state;
    assert_int_equal(quiet_beats(&(worker_watchdog){0}, (worker_progress){true, 7}, 1), 2);
}

static void idle_time_does_not_count(void **state)
{
    (void)state;
    worker_watchdog dog = {0};
    assert_int_equal(quiet_beats(&dog, (worker_progress){false, 7}, 1000), NEVER);
    assert_int_equal(quiet_beats(&dog, (worker_progress){true, 7}, 1000), 3);
}

static void any_progress_starts_the_time_anew(void **state)
{
    (void)state;
    worker_watchdog dog = {0};
    for (uint32_t beat = 0; beat < NEVER; beat++)
        assert_false(worker_watchdog_barks(&dog, (worker_progress){true, beat / 3}, NS_PER_S));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_barks_at_the_first_beat_past_the_timeout),
        cmocka_unit_test(one_beat_is_never_enough),
        cmocka_unit_test(idle_time_does_not_count),
        cmocka_unit_test(any_progress_starts_the_time_anew),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

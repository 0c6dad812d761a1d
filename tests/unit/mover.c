/* The mover, over a device whose calls end when the test says so. */
#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "worker/mover.h"

enum { DEADLINE_S = 60, MAX_CALLS = 8 };

/* Frames are numbered in their span's layer, and that number is also their checksum. */
static struct {
    struct event_base *loop;
    compute device;
    worker_mover *mover;
    uint32_t added_count, moved_count, cut_count;
    char failure[32];

    sem_t called, may_return;
    uint32_t call_count, call_sizes[MAX_CALLS];
    bool fails;
} rig;

static bool wait_for(sem_t *semaphore)
{
    return sem_timedwait(semaphore, &(struct timespec){time(NULL) + DEADLINE_S, 0}) == 0;
}

static status kv_pack(compute *c, compute_kv_frame *frames, uint32_t count)
{
    (void)c;
    rig.call_sizes[rig.call_count++] = count;
    sem_post(&rig.called);
    if (!wait_for(&rig.may_return) || rig.fails)
        return FAIL(STATUS_SYSTEM, "the card is on fire");
    for (uint32_t i = 0; i < count; i++)
        frames[i].checksum = frames[i].span.layer;
    return STATUS_OK;
}

static void on_moved(void *user, const worker_move *move, const compute_kv_frame *frame)
{
    (void)user;
    assert_int_equal(move->span.layer, rig.moved_count + rig.cut_count);
    if (frame)
        assert_int_equal(frame->checksum, rig.moved_count++);
    else
        rig.cut_count++;
}

static void on_failed(void *user, const char *message)
{
    (void)user;
    snprintf(rig.failure, sizeof rig.failure, "%s", message);
}

/* All in one turn of the loop. */
static void add(uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        worker_mover_add(rig.mover, &(worker_move){.span.layer = rig.added_count++});
    event_base_loop(rig.loop, EVLOOP_NONBLOCK);
}

/* Lets the call under way return, and the loop hear of it. */
static void end_call(void)
{
    sem_post(&rig.may_return);
    event_base_loopexit(rig.loop, &(struct timeval){.tv_sec = DEADLINE_S});
    event_base_loop(rig.loop, EVLOOP_ONCE);
}

static int set_up(void **state)
{
    (void)state;
    static const compute_ops ops = {.kv_pack = kv_pack};
    static const worker_mover_handlers handlers = {on_moved, on_failed};
    memset(&rig, 0, sizeof rig);
    rig.loop = event_base_new();
    rig.device = (compute){.ops = &ops, .moves_by_itself = true};
    sem_init(&rig.called, 0, 0);
    sem_init(&rig.may_return, 0, 0);
    return worker_mover_create(rig.loop, &rig.device, WORKER_PACK, &handlers, NULL, &rig.mover);
}

static int tear_down(void **state)
{
    (void)state;
    worker_mover_destroy(rig.mover);
    event_base_free(rig.loop);
    return rig.moved_count + rig.cut_count != rig.added_count;
}

static void frames_gather_while_the_device_is_busy(void **state)
{
    (void)state;
    add(3);
    assert_true(wait_for(&rig.called));
    add(1);
    add(COMPUTE_KV_MAX_FRAMES + 1);
    assert_int_equal(rig.moved_count, 0);

    const uint32_t sizes[] = {3, COMPUTE_KV_MAX_FRAMES, 2};
    for (uint32_t i = 0, sum = 0; i < COUNT_OF(sizes); i++) {
        worker_progress before = worker_mover_progress(rig.mover);
        assert_true(before.is_busy);
        end_call();
        assert_int_not_equal(worker_mover_progress(rig.mover).count, before.count);
        assert_int_equal(rig.call_sizes[i], sizes[i]);
        assert_int_equal(rig.moved_count, sum += sizes[i]);
    }
    assert_false(worker_mover_progress(rig.mover).is_busy);
    assert_string_equal(rig.failure, "");
}

static void the_cpu_moves_one_frame_in_each_turn_of_the_loop(void **state)
{
    (void)state;
    static const worker_mover_handlers handlers = {on_moved, on_failed};
    worker_mover_destroy(rig.mover);
    rig.device.moves_by_itself = false;
    worker_mover_create(rig.loop, &rig.device, WORKER_PACK, &handlers, NULL, &rig.mover);
    for (uint32_t i = 0; i < 4; i++)
        worker_mover_add(rig.mover, &(worker_move){.span.layer = rig.added_count++});
    assert_int_equal(rig.call_count, 0);
    for (uint32_t i = 0; i < 3; i++) {
        end_call();
        assert_int_equal(rig.call_sizes[i], 1);
        assert_int_equal(rig.moved_count, i + 1);
    }
}

static void nothing_counts_as_moved_after_a_failure(void **state)
{
    (void)state;
    rig.fails = true;
    add(2);
    end_call();
    assert_string_equal(rig.failure, "the card is on fire");
    add(1);
    assert_int_equal(rig.moved_count, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(frames_gather_while_the_device_is_busy),
        TEST(the_cpu_moves_one_frame_in_each_turn_of_the_loop),
        TEST(nothing_counts_as_moved_after_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

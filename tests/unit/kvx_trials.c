/* Pairs over transports that are slow, that fail and that lie. This program's kvx_find_transport
 * takes the place of the library's, and gives a carrier that copies within the process. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "kvtransfer/transport.h"
#include "tests/support/kvx_bed.h"
#include "tests/support/kvx_memory.h"
#include "tests/support/says.h"

enum { SLOTS = WATCHED_GPU_SLOTS };

typedef enum {
    WORKS,
    IS_ABSENT,
    FAILS_AT_THE_RECEIVER,
    FAILS_TO_WRITE,
    DAMAGES_THE_LAST_BYTE,
    LOSES_BYTES, /* And says that they have arrived. */
    WITHHOLDS_COMPLETIONS,
    HOLDS_ONE_WRITE, /* Until it is told to work, and lets the later ones finish. */
    IS_SLOW,
    HANGS_AS_IT_CLOSES,    /* At the sender, until it is told to work. */
    HANGS_AT_THE_RECEIVER, /* In `open`, until it is told to work. The sender's open fails. */
    HICCUPS,               /* At its second write. */
    REFUSES_GPU_MEMORY,
    IS_SLOW_WITH_GPUS,
    IS_SLOW_WITHOUT_GPUS,
} manner;

static _Atomic manner manners[KVX_TRANSPORT_COUNT];
static _Atomic bool was_tried[KVX_TRANSPORT_COUNT], is_hanging;
static _Thread_local kvx_transport lanes_transport;

/* Of the receivers that are open. A card is an index. */
static pthread_mutex_t rings_lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *rings[1024];
static _Atomic bool is_on_gpu[COUNT_OF(rings)];
static _Atomic uint32_t ring_count;

struct kvx_carrier {
    const kvx_site *site;
    uint32_t ring, write_count;
    uint64_t finished;
    uint32_t held_slot, held_size;
};

static status open_end(const kvx_site *site, kvx_card *ours, kvx_carrier **out)
{
    manner how = manners[lanes_transport];
    if (how == FAILS_AT_THE_RECEIVER && !site->sends)
        return FAIL(STATUS_SYSTEM, "the port is down");
    if (how == HANGS_AT_THE_RECEIVER && site->sends)
        return FAIL(STATUS_SYSTEM, "it fails here");
    for (int ms = 0; ms < 60000 && manners[lanes_transport] == HANGS_AT_THE_RECEIVER; ms++) {
        is_hanging = true;
        usleep(1000);
    }
    if (how == HANGS_AT_THE_RECEIVER)
        is_hanging = false;
    if (how == REFUSES_GPU_MEMORY && site->gpu != KVX_NO_GPU)
        return FAIL(STATUS_UNSUPPORTED, "built without CUDA");
    kvx_carrier c = {site, .ring = ring_count++ % COUNT_OF(rings)};
    rings[c.ring] = site->ring;
    is_on_gpu[c.ring] = site->gpu != KVX_NO_GPU;
    memcpy(ours->bytes, &c.ring, ours->size = sizeof c.ring);
    *out = mem_copy(&c, 1, sizeof c);
    return STATUS_OK;
}

static status connect_end(kvx_carrier *c, const kvx_card *theirs)
{
    if (c->site->sends)
        memcpy(&c->ring, theirs->bytes, sizeof c->ring);
    return STATUS_OK;
}

static void land(kvx_carrier *c, uint32_t slot, uint32_t size)
{
    manner how = manners[lanes_transport];
    size_t at = (size_t)slot * KVX_FRAME_BYTES;
    pthread_mutex_lock(&rings_lock);
    if (rings[c->ring] && how != LOSES_BYTES) {
        memcpy(rings[c->ring] + at, c->site->ring + at, size);
        rings[c->ring][at + size - 1] ^= how == DAMAGES_THE_LAST_BYTE;
    }
    pthread_mutex_unlock(&rings_lock);
    c->finished |= (uint64_t)(how != WITHHOLDS_COMPLETIONS) << slot;
}

static status write_slot(kvx_carrier *c, uint32_t slot, uint32_t size)
{
    manner how = manners[lanes_transport];
    if (how == FAILS_TO_WRITE)
        return FAIL(STATUS_SYSTEM, "retries were exhausted");
    bool with_gpus = c->site->gpu != KVX_NO_GPU || is_on_gpu[c->ring];
    if (how == IS_SLOW || how == (with_gpus ? IS_SLOW_WITH_GPUS : IS_SLOW_WITHOUT_GPUS))
        usleep(size); /* 1 MB/s. */
    if (how == HICCUPS && ++c->write_count == 2)
        usleep(200000);
    if (how == HICCUPS && c->write_count > 100)
        return FAIL(STATUS_SYSTEM, "the proof goes on and on");
    if (how == HOLDS_ONE_WRITE && c->held_size == 0) {
        c->held_slot = slot;
        c->held_size = size;
    } else {
        land(c, slot, size);
    }
    return STATUS_OK;
}

static status report(kvx_carrier *c, kvx_progress *progress)
{
    if (c->held_size > 0 && manners[lanes_transport] == WORKS) {
        land(c, c->held_slot, c->held_size);
        c->held_size = 0;
    }
    progress->finished = c->finished;
    progress->timeout_ms = c->held_size > 0 ? 1 : -1;
    c->finished = 0;
    return STATUS_OK;
}

static void describe(kvx_carrier *c, char via[KVX_VIA_SIZE])
{
    (void)c;
    snprintf(via, KVX_VIA_SIZE, "mock %s", kvx_transport_name(lanes_transport));
}

static void close_end(kvx_carrier *c)
{
    for (int ms = 0; ms < 60000 && c->site->sends && manners[lanes_transport] == HANGS_AS_IT_CLOSES;
         ms++)
        usleep(1000);
    pthread_mutex_lock(&rings_lock);
    if (!c->site->sends)
        rings[c->ring] = NULL;
    pthread_mutex_unlock(&rings_lock);
    free(c);
}

status kvx_find_transport(kvx_transport transport, const kvx_carrier_ops **out)
{
    static const kvx_carrier_ops ops = {
        open_end,           connect_end,          write_slot,
        .progress = report, .describe = describe, .close = close_end};
    lanes_transport = transport;
    was_tried[transport] = true;
    *out = &ops;
    return manners[transport] == IS_ABSENT ? FAIL(STATUS_NOT_FOUND, "no plug-in") : STATUS_OK;
}

/* The cases. */

static kvx_config demanding(uint64_t worker, kvx_transport transport)
{
    kvx_config config = bed_config(worker, SLOTS);
    config.options.transport = transport;
    return config;
}

static const bed_side *await_outcome(uint64_t id)
{
    const bed_side *side = &bed.sides[id];
    RUN_UNTIL(side->ready_count || side->failed_count);
    return side;
}

static const struct {
    manner how;
    const char *why;
} FAILURES[] = {
    {IS_ABSENT, "no plug-in"},
    {FAILS_AT_THE_RECEIVER, "at the receiver, the port is down"},
    {FAILS_TO_WRITE, "retries were exhausted"},
    {DAMAGES_THE_LAST_BYTE, "damages bytes"},
    {LOSES_BYTES, "damages bytes"},
};

static void auto_passes_over_what_fails_and_says_why(void **state)
{
    (void)state;
    bed_listen(SLOTS);
    for (uint64_t id = 0; id < COUNT_OF(FAILURES); id++) {
        manners[KVX_SHM] = FAILURES[id].how;
        bed_connect(id, SLOTS);
        bed_check_delivery(id);
        assert_int_equal(bed.sides[id].path.transport, KVX_TCP);
        assert_has(bed.sides[id].path.trials, FAILURES[id].why);
    }
    assert_false(was_tried[KVX_UCX] || was_tried[KVX_FABRIC]); /* Loopback has no RDMA port. */
}

static void auto_keeps_the_fastest_wherever_it_comes(void **state)
{
    (void)state;
    static const kvx_transport rivals[] = {KVX_SHM, KVX_TCP};
    bed_listen(SLOTS);
    for (uint64_t id = 0; id < 2; id++) {
        manners[rivals[id]] = WORKS;
        manners[rivals[!id]] = IS_SLOW;
        bed_connect(id, SLOTS);
        const kvx_path *path = &bed.sides[id].path;
        assert_int_equal(path->transport, rivals[id]);
        assert_has(path->via, kvx_transport_name(rivals[id]));
        assert_has(path->trials, kvx_transport_name(rivals[!id]));

        manners[rivals[!id]] = LOSES_BYTES;
        bed_check_delivery(id);
    }
}

static void a_library_that_hangs_holds_up_neither_the_loop_nor_the_next_trial(void **state)
{
    (void)state;
    manners[KVX_SHM] = HANGS_AT_THE_RECEIVER;
    bed_listen(SLOTS);
    bed_connect(0, SLOTS);
    bed_check_delivery(0);
    RUN_UNTIL(is_hanging);
    manners[KVX_SHM] = WORKS;
    RUN_UNTIL(!is_hanging);
}

static void a_sender_stops_without_waiting_for_its_library(void **state)
{
    (void)state;
    manners[KVX_UCX] = HANGS_AS_IT_CLOSES;
    bed_listen(SLOTS);
    bed_dial(demanding(0, KVX_UCX), &bed.at);
    bed_check_delivery(0);
    kvx_sender_stop(bed.senders[0]);
    assert_false(kvx_sender_is_quiet(bed.senders[0]));
    manners[KVX_UCX] = WORKS;
    RUN_UNTIL(kvx_sender_is_quiet(bed.senders[0]));
}

static void one_slow_round_neither_prolongs_a_proof_nor_sets_its_speed(void **state)
{
    (void)state;
    manners[KVX_SHM] = HICCUPS;
    bed_listen(SLOTS);
    bed_dial(demanding(0, KVX_SHM), &bed.at);
    assert_int_equal(await_outcome(0)->failed_count, 0);
    assert_true(bed.sides[0].path.bytes_per_s > 5 * (256 << 10)); /* That of the slow round. */
}

static void a_demand_at_either_end_never_falls_back(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(FAILURES); i++) {
        manners[KVX_UCX] = FAILURES[i / 2].how;
        bed.sides[0] = (bed_side){0};
        assert_int_equal(bed_listen_as(demanding(BED_RECEIVER, i % 2 ? KVX_UCX : KVX_AUTO)), 0);
        bed_dial(demanding(0, i % 2 ? KVX_AUTO : KVX_UCX), &bed.at);
        assert_int_equal(await_outcome(0)->ready_count, 0);
        assert_has(bed.sides[0].why, FAILURES[i / 2].why);
        bed_hang_up(0);
        bed_stop_listening();
    }
    assert_false(was_tried[KVX_TCP] || was_tried[KVX_SHM] || was_tried[KVX_FABRIC]);
}

static void the_check_at_the_start_moves_real_bytes(void **state)
{
    (void)state;
    kvx_options options = demanding(0, KVX_FABRIC).options;
    assert_int_equal(kvx_check(&options, &bed.at), STATUS_OK);
    for (size_t i = 0; i < COUNT_OF(FAILURES); i++) {
        manners[KVX_FABRIC] = FAILURES[i].how;
        assert_int_not_equal(kvx_check(&options, &bed.at), STATUS_OK);
        assert_says("--kv-transport fabric");
        assert_says(FAILURES[i].why);
    }
}

static void demands_that_differ_are_both_named(void **state)
{
    (void)state;
    assert_int_equal(bed_listen_as(demanding(BED_RECEIVER, KVX_FABRIC)), STATUS_OK);
    bed_dial(demanding(0, KVX_UCX), &bed.at);
    assert_int_equal(await_outcome(0)->failure, WIRE_FAULT_REFUSED);
    assert_has(bed.sides[0].why, "--kv-transport: ucx here, fabric there");
}

static void a_ring_is_on_the_gpu_only_if_the_library_really_reaches_it(void **state)
{
    (void)state;
    static const manner libraries[] = {REFUSES_GPU_MEMORY, IS_SLOW_WITHOUT_GPUS, IS_SLOW_WITH_GPUS};
    for (int i = 0; i < 9; i++) {
        bool from_gpu = i % 3 != 1, to_gpu = i % 3 != 2;
        manners[KVX_UCX] = libraries[i / 3];
        bool registers = manners[KVX_UCX] == IS_SLOW_WITHOUT_GPUS;
        kvx_config sender = demanding(0, KVX_UCX), receiver = demanding(BED_RECEIVER, KVX_UCX);
        sender.memory = from_gpu ? &watched_gpu_memory : sender.memory;
        receiver.memory = to_gpu ? &watched_gpu_memory : receiver.memory;
        bed.sides[0] = (bed_side){0};
        assert_int_equal(bed_listen_as(receiver), STATUS_OK);
        bed_dial(sender, &bed.at);
        bed_check_delivery(0);

        assert_int_equal(bed.sides[0].failed_count, 0);
        assert_int_equal(bed.sides[0].path.from_gpu, from_gpu && registers);
        assert_int_equal(bed.sides[0].path.to_gpu, to_gpu && registers);
        RUN_UNTIL(watched_ring_count() == 2);
        bed_hang_up(0);
        bed_stop_listening();
    }
}

static status have_no_room(void *user, void **out)
{
    (void)user, (void)out;
    return FAIL(STATUS_SYSTEM, "out of GPU memory");
}

static status fail_to_copy(void *user, void *to, const void *from, size_t size)
{
    (void)user, (void)to, (void)from, (void)size;
    return FAIL(STATUS_SYSTEM, "the copy failed");
}

static void a_gpu_that_fails_its_ring_leaves_it_to_the_host(void **state)
{
    (void)state;
    static kvx_memory faulty[2];
    faulty[0] = faulty[1] = watched_gpu_memory;
    faulty[0].take = have_no_room;
    faulty[1].copy = fail_to_copy;
    for (int i = 0; i < 4; i++) {
        kvx_config ends[] = {demanding(0, KVX_UCX), demanding(BED_RECEIVER, KVX_UCX)};
        ends[i % 2].memory = &faulty[i / 2];
        bed.sides[0] = (bed_side){0};
        assert_int_equal(bed_listen_as(ends[1]), STATUS_OK);
        bed_dial(ends[0], &bed.at);
        assert_int_equal(await_outcome(0)->failed_count, 0);
        assert_has(bed.sides[0].path.trials, i / 2 ? "the copy failed" : "out of GPU memory");
        bed_check_delivery(0);
        bed_hang_up(0);
        bed_stop_listening();
    }
}

static void nothing_overtakes_a_write_that_finishes_late(void **state)
{
    (void)state;
    bed_listen(SLOTS);
    bed_dial(demanding(0, KVX_UCX), &bed.at);
    bed_check_delivery(0);
    RUN_UNTIL(bed.sides[0].writable_count);

    manners[KVX_UCX] = HOLDS_ONE_WRITE;
    bed_post(0, 100);
    bed_post(0, 200);
    bed_note(0, KVX_COMMIT);
    bed_run(100);
    assert_int_equal(bed.sides[0].received_count, 1);
    manners[KVX_UCX] = WORKS;
    bed_await_delivery(0);
}

/* Heartbeats go on meanwhile. It takes seconds, so the cases run together. */
static void a_withheld_completion_ends_in_an_error(void **state)
{
    (void)state;
    enum { READY, DEMANDING, CHOOSING };
    bed_listen(SLOTS);
    bed_dial(demanding(READY, KVX_UCX), &bed.at);
    bed_check_delivery(READY);

    manners[KVX_UCX] = manners[KVX_SHM] = WITHHOLDS_COMPLETIONS;
    bed_post(READY, 100);
    bed_note(READY, KVX_COMMIT);
    bed_dial(demanding(DEMANDING, KVX_UCX), &bed.at);
    bed_dial(demanding(CHOOSING, KVX_AUTO), &bed.at);

    RUN_UNTIL(bed.sides[READY].sender_fault && bed.sides[READY].receiver_fault);
    assert_int_equal(bed.sides[READY].sender_fault, WIRE_FAULT_TIMEOUT);
    assert_int_equal(bed.sides[READY].received_count, 1);
    assert_int_equal(await_outcome(DEMANDING)->failure, WIRE_FAULT_TIMEOUT);
    assert_int_equal(await_outcome(CHOOSING)->path.transport, KVX_TCP);
}

static int start(void **state)
{
    (void)state;
    for (int i = 0; i < KVX_TRANSPORT_COUNT; i++) {
        manners[i] = WORKS;
        was_tried[i] = false;
    }
    bed_start();
    return 0;
}

static int stop(void **state)
{
    (void)state;
    bed_stop();
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
    bed.options = kvx_default_options;
    const struct CMUnitTest tests[] = {
        TEST(auto_passes_over_what_fails_and_says_why),
        TEST(auto_keeps_the_fastest_wherever_it_comes),
        TEST(a_library_that_hangs_holds_up_neither_the_loop_nor_the_next_trial),
        TEST(a_sender_stops_without_waiting_for_its_library),
        TEST(one_slow_round_neither_prolongs_a_proof_nor_sets_its_speed),
        TEST(a_demand_at_either_end_never_falls_back),
        TEST(the_check_at_the_start_moves_real_bytes),
        TEST(demands_that_differ_are_both_named),
        TEST(a_ring_is_on_the_gpu_only_if_the_library_really_reaches_it),
        TEST(a_gpu_that_fails_its_ring_leaves_it_to_the_host),
        TEST(nothing_overtakes_a_write_that_finishes_late),
        TEST(a_withheld_completion_ends_in_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What is particular to UCX. The conformance suite has the rest. One thread drives both ends. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/mem.h"
#include "kvtransfer/carrier.h"
#include "kvtransfer/ucx/allowed.h"
#include "tests/support/says.h"

typedef struct {
    kvx_site site;
    kvx_card card;
    kvx_carrier *carrier;
} lane_end;

static const kvx_devices loopback = {.count = 1,
                                     .items = {{KVX_INTERFACE, "lo", .interface = "lo"}}};
static const kvx_carrier_ops *const ops = &kvx_plugin_entry.ops;
static lane_end sender, receiver;

static status open_end(lane_end *end, int gpu)
{
    end->site = (kvx_site){.sends = end == &sender,
                           .ring = mem_alloc(1, KVX_FRAME_BYTES),
                           .ring_bytes = KVX_FRAME_BYTES,
                           .gpu = gpu,
                           .devices = &loopback};
    return ops->open(&end->site, &end->card, &end->carrier);
}

static void open_both(void)
{
    assert_int_equal(open_end(&receiver, KVX_NO_GPU), STATUS_OK);
    assert_int_equal(open_end(&sender, KVX_NO_GPU), STATUS_OK);
}

static int clean_up(void **state)
{
    (void)state;
    lane_end *ends[] = {&sender, &receiver};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        if (ends[i]->carrier)
            ops->close(ends[i]->carrier);
        free(ends[i]->site.ring);
        *ends[i] = (lane_end){0};
    }
    const char *names[] = {"UCX_TLS", "UCX_NET_DEVICES", "UCX_TCP_RX_SEG_SIZE", "UCX_TCP_NODELAY"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
    return 0;
}

/* Returns how many bytes had landed when the write finished. */
static size_t write_frame(void)
{
    memset(sender.site.ring, 1, KVX_FRAME_BYTES);
    assert_int_equal(ops->connect(receiver.carrier, &sender.card), STATUS_OK);
    assert_int_equal(ops->connect(sender.carrier, &receiver.card), STATUS_OK);
    assert_int_equal(ops->write(sender.carrier, 0, KVX_FRAME_BYTES), STATUS_OK);
    kvx_progress sent = {0}, received = {0};
    for (int i = 0; i < 20000 && !sent.finished; i++) {
        poll(NULL, 0, 1);
        assert_int_equal(ops->progress(receiver.carrier, &received), STATUS_OK);
        assert_int_equal(ops->progress(sender.carrier, &sent), STATUS_OK);
    }
    assert_int_equal(sent.finished, 1);
    size_t count = 0;
    for (size_t i = 0; i < KVX_FRAME_BYTES; i++)
        count += receiver.site.ring[i];
    return count;
}

static void lists_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const struct {
        const char *list;
        ucx_allowed expected;
    } cases[] = {
        {NULL, {true, true, "^tcp"}},
        {"", {true, true, "^tcp"}},
        {"ALL", {true, true, "^tcp"}},
        {"RC, tcp, cuda_copy,", {true, true, "rc,cuda_copy"}},
        {"\\dc_mlx5", {true, false, "\\dc_mlx5"}},
        {"tcp,sm,self", {false, true, "sm,self"}},
        {"sm", {false, false, "sm"}},
        {"^ib", {false, true, "^tcp,ib"}},
        {"^dc,tcp", {true, false, "^tcp,dc"}},
    };
    ucx_allowed allowed;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(ucx_read_allowed(cases[i].list, &allowed), STATUS_OK);
        assert_int_equal(allowed.rdma, cases[i].expected.rdma);
        assert_int_equal(allowed.tcp, cases[i].expected.tcp);
        assert_string_equal(allowed.without_tcp, cases[i].expected.without_tcp);
    }
    assert_int_equal(ucx_read_allowed("rc,^tcp", &allowed), STATUS_INVALID);
    char *long_list = mem_printf("%0*d", UCX_MAX_LIST_BYTES + 1, 0);
    assert_int_equal(ucx_read_allowed(long_list, &allowed), STATUS_INVALID);
    free(long_list);
}

static void loopback_and_segments_are_not_the_users_to_change(void **state)
{
    (void)state;
    setenv("UCX_NET_DEVICES", "absent0", 1);
    setenv("UCX_TCP_RX_SEG_SIZE", "8K", 1);
    assert_int_equal(open_end(&receiver, KVX_NO_GPU), STATUS_OK);
    unsetenv("UCX_TCP_RX_SEG_SIZE");
    assert_int_equal(open_end(&sender, KVX_NO_GPU), STATUS_OK);
    assert_int_equal(write_frame(), KVX_FRAME_BYTES);
    char via[KVX_VIA_SIZE];
    ops->describe(sender.carrier, via);
    assert_string_equal(via, "tcp/lo");
}

static void messages_without_the_secret_are_not_placed(void **state)
{
    (void)state;
    open_both();
    receiver.card.bytes[receiver.card.size - 1] ^= 1;
    assert_int_equal(write_frame(), 0);
}

static void a_short_card_is_refused(void **state)
{
    (void)state;
    open_both();
    receiver.card.size /= 2;
    assert_int_equal(ops->connect(sender.carrier, &receiver.card), STATUS_INVALID);
}

static void a_failure_quotes_what_ucx_logged(void **state)
{
    (void)state;
    setenv("UCX_TCP_NODELAY", "perhaps", 1);
    assert_int_equal(open_end(&sender, KVX_NO_GPU), STATUS_SYSTEM);
    assert_says("perhaps");
}

static void a_ring_on_a_gpu_is_declined_without_rdma(void **state)
{
    (void)state;
    assert_int_equal(open_end(&sender, 0), STATUS_UNSUPPORTED);
}

int main(void)
{
    clean_up(NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_are_read_as_people_type_them),
        cmocka_unit_test_teardown(loopback_and_segments_are_not_the_users_to_change, clean_up),
        cmocka_unit_test_teardown(messages_without_the_secret_are_not_placed, clean_up),
        cmocka_unit_test_teardown(a_short_card_is_refused, clean_up),
        cmocka_unit_test_teardown(a_failure_quotes_what_ucx_logged, clean_up),
        cmocka_unit_test_teardown(a_ring_on_a_gpu_is_declined_without_rdma, clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

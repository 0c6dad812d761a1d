/* Who may write to a receiver, and from where it can be reached. */
#include <netinet/in.h>

#include "tests/conformance/suite.h"
#include "tests/support/kvx_memory.h"
#include "tests/support/says.h"

static const wire_key OTHER_KEY = {"not the key of this cluster"};

static kvx_config with_key(uint64_t worker, const wire_key *key)
{
    kvx_config config = bed_config(worker, BED_SLOTS);
    config.key = key;
    return config;
}

static void assert_refused(uint64_t id, const char *word)
{
    const bed_side *side = &bed.sides[id];
    RUN_UNTIL(side->failed_count > 1 || side->ready_count > 0);
    assert_int_equal(side->ready_count + side->received_count + side->receiver_fault, 0);
    assert_int_equal(side->failure, WIRE_FAULT_REFUSED);
    assert_has(side->why, word);
    assert_false(bed_try_post(id, 1));
}

static void a_sender_that_does_not_belong_gets_no_ring_and_harms_no_other(void **state)
{
    (void)state;
    bed_listen(BED_SLOTS);
    bed_connect(0, BED_SLOTS);
    uint32_t ring_count = watched_ring_count();

    kvx_config other_model = bed_config(3, BED_SLOTS);
    other_model.identity = "weights=34cd\nlayers=2\n";
    bed_dial(with_key(1, &OTHER_KEY), &bed.at);
    bed_dial(with_key(2, NULL), &bed.at);
    bed_dial(other_model, &bed.at);
    for (int i = 0; i < 2 * BED_SLOTS; i++)
        bed_post(0, 100000);
    assert_refused(1, "--cluster-key-file");
    assert_refused(2, "--cluster-key-file");
    assert_refused(3, "weights: 34cd here, 12ab there");

    assert_int_equal(watched_ring_count(), ring_count);
    bed_check_delivery(0);
    bed_assert_unbroken(0);
}

static void a_receiver_without_a_key_pairs_only_with_its_like(void **state)
{
    (void)state;
    suite_skip_if_brief();
    assert_int_equal(bed_listen_as(with_key(BED_RECEIVER, NULL)), STATUS_OK);
    bed_dial(with_key(0, NULL), &bed.at);
    bed_dial(with_key(1, &OTHER_KEY), &bed.at);
    assert_refused(1, "--cluster-key-file");
    bed_check_delivery(0);
}

static void a_pair_on_loopback_opens_no_other_door(void **state)
{
    (void)state;
    if (!address_is_loopback(&bed.at))
        skip();
    bed_listen(BED_SLOTS);
    bed_connect(0, BED_SLOTS);
    bed_check_delivery(0);

    int bound_count = 0;
    for (int fd = 3; fd < 1024; fd++) {
        address a;
        struct sockaddr_in6 name = {0}; /* IPv4 has its port in the same place. */
        if (getsockname(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}) != 0 ||
            (name.sin6_family != AF_INET && name.sin6_family != AF_INET6) || !name.sin6_port)
            continue;
        assert_int_equal(address_of_socket(fd, &a), STATUS_OK);
        if (!address_is_loopback(&a))
            fail_msg("a socket is bound to %s", a.text);
        bound_count++;
    }
    assert_true(bound_count >= 3); /* The KV port, and both ends of the pair's connection. */
}

int run_trust_cases(void)
{
    const struct CMUnitTest trust[] = {
        CASE(a_sender_that_does_not_belong_gets_no_ring_and_harms_no_other),
        CASE(a_receiver_without_a_key_pairs_only_with_its_like),
        CASE(a_pair_on_loopback_opens_no_other_door),
    };
    return cmocka_run_group_tests(trust, NULL, NULL);
}

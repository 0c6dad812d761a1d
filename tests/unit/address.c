/* Addresses as they are typed. Nothing here dials. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/mem.h"
#include "tests/support/says.h"

static void addresses_become_numeric(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"127.0.0.1:80", "127.0.0.1:80"},
        {"localhost:65535", "127.0.0.1:65535"},
        {"[0:0::1]:0", "[::1]:0"},
        {"0.0.0.0:0080", "0.0.0.0:80"},
    };
    address a;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(address_parse(cases[i][0], &a), STATUS_OK);
        assert_string_equal(a.text, cases[i][1]);
    }
    assert_int_equal(address_resolve("::", 8000, &a), STATUS_OK);
    assert_string_equal(a.text, "[::]:8000");
    assert_int_equal(address_resolve("::", 65536, &a), STATUS_INVALID);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "HOST:PORT"},
        {"7000", "HOST:PORT"},
        {":7000", "HOST:PORT"},
        {"localhost:", "HOST:PORT"},
        {"localhost:-1", "HOST:PORT"},
        {"localhost:http", "HOST:PORT"},
        {"tcp://127.0.0.1:7000", "HOST:PORT"},
        {"[::1]", "HOST:PORT"},
        {"::1:7000", "brackets"},
        {"localhost:65536", "65535"},
        {"localhost:18446744073709551617", "65535"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(address_parse(cases[i][0], &(address){0}), STATUS_INVALID);
        assert_says(cases[i][0]);
        assert_says(cases[i][1]);
    }
}

static void a_wildcard_is_dialled_on_loopback(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"0.0.0.0:7", "127.0.0.1:7"}, {"[::]:7", "[::1]:7"}};
    address a;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(address_parse_peer("--router", cases[i][0], &a), STATUS_OK);
        assert_string_equal(a.text, cases[i][1]);
    }
}

static void a_mapped_address_is_the_same_host(void **state)
{
    (void)state;
    address plain, mapped, other;
    assert_int_equal(address_parse("192.0.2.1:1", &plain), STATUS_OK);
    assert_int_equal(address_parse("[::ffff:192.0.2.1]:2", &mapped), STATUS_OK);
    assert_int_equal(address_parse("192.0.2.2:1", &other), STATUS_OK);
    assert_true(address_same_host(&plain, &mapped));
    assert_false(address_same_host(&plain, &other));
    assert_int_equal(address_port(&mapped), 2);
    assert_string_equal(address_with_port(&mapped, 258).text, "[::ffff:192.0.2.1]:258");
}

static void a_socket_tells_the_port_that_the_kernel_chose(void **state)
{
    (void)state;
    address any, bound;
    assert_int_equal(address_parse("127.0.0.1:0", &any), STATUS_OK);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&any.storage, any.size), 0);
    assert_int_equal(address_of_socket(fd, &bound), STATUS_OK);
    assert_memory_equal(bound.text, "127.0.0.1:", strlen("127.0.0.1:"));
    assert_string_not_equal(bound.text, any.text);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_become_numeric),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(a_wildcard_is_dialled_on_loopback),
        cmocka_unit_test(a_mapped_address_is_the_same_host),
        cmocka_unit_test(a_socket_tells_the_port_that_the_kernel_chose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

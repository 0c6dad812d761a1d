/* The addresses that `baton status` makes of what is typed. Nothing is dialled. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "router/status/url.h"
#include "tests/support/says.h"

static void each_form_names_its_router(void **state)
{
    (void)state;
    static const struct {
        const char *typed, *base;
        bool is_this_host;
    } cases[] = {
        {NULL, "http://127.0.0.1:8000", true},
        {"9000", "http://127.0.0.1:9000", true},
        {":9000/v1", "http://127.0.0.1:9000", true},
        {"LocalHost", "http://LocalHost:8000", true},
        {"[::1]", "http://[::1]:8000", true},
        {"host-a", "http://host-a:8000", false},
        {"10.0.0.2/v1/", "http://10.0.0.2:8000", false},
        {" host-a:81\r\n", "http://host-a:81", false},
        {"HTTP://host-a//", "http://host-a", false},
        {"https://v1/v1/chat/completions?x=1#y", "https://v1", false},
        {"https://host-a/llm//v1/models/", "https://host-a/llm", false},
        {"https://host-a/chat", "https://host-a/chat", false},
        {"https://host-a/models/v1", "https://host-a/models", false},
        {"https://host-a/my-cluster/cluster", "https://host-a/my-cluster", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        overview_url url;
        assert_int_equal(overview_url_parse(cases[i].typed, &url), STATUS_OK);
        assert_string_equal(url.base.data, cases[i].base);
        assert_string_equal(url.shown.data, cases[i].base);
        assert_int_equal(url.is_this_host, cases[i].is_this_host);
        overview_url_free(&url);
    }
}

static void a_password_is_sent_but_not_shown(void **state)
{
    (void)state;
    overview_url url;
    assert_int_equal(overview_url_parse("https://me:secret@host-a/v1", &url), STATUS_OK);
    assert_string_equal(url.base.data, "https://me:secret@host-a");
    assert_string_equal(url.shown.data, "https://host-a");
    overview_url_free(&url);
}

static void the_rest_is_refused_with_an_example(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "",
        " ",
        "70000",
        "host-a:http",
        "::1:8000",
        "host a",
        "tcp://host-a:7000",
        "file:///cluster",
        "http://",
        "/v1",
        "http://me:secret@host-a:0x50",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        overview_url url;
        if (overview_url_parse(cases[i], &url) != STATUS_INVALID)
            fail_msg("'%s' was taken for %s", cases[i], url.base.data);
        assert_says("host-a:8000");
        assert_null(strstr(status_message(), "secret"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_names_its_router),
        cmocka_unit_test(a_password_is_sent_but_not_shown),
        cmocka_unit_test(the_rest_is_refused_with_an_example),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

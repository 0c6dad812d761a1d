/* The Prometheus text format. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "base/metrics.h"

static void a_label_cannot_leave_its_quotes(void **state)
{
    (void)state;
    buffer labels = {0}, out = {0};
    metrics_add_label(&labels, "model", "a\"} 1\nb\\\xc3\xa9\xff");
    metrics_add_label(&labels, "role", "");
    metrics_write_value(&out, "up", labels.data, 0.5);
    assert_string_equal(out.data,
                        "up{model=\"a\\\"} 1\\nb\\\\\xc3\xa9\xef\xbf\xbd\",role=\"\"} 0.5\n");
    buffer_free(&labels);
    buffer_free(&out);
}

static void values_need_not_be_finite(void **state)
{
    (void)state;
    buffer out = {0};
    metrics_write_family(&out, "x", "gauge", "Help.");
    metrics_write_value(&out, "x", "", NAN);
    metrics_write_value(&out, "x", "", -INFINITY);
    assert_string_equal(out.data, "# HELP x Help.\n# TYPE x gauge\nx NaN\nx -Inf\n");
    buffer_free(&out);
}

static void buckets_add_up_and_include_their_bound(void **state)
{
    (void)state;
    metrics_histogram histogram = {.bounds = (const double[]){0.25, 1, 0}};
    metrics_observe(&histogram, 0);
    metrics_observe(&histogram, 0.25);
    metrics_observe(&histogram, 0.5);
    metrics_observe(&histogram, 7);
    buffer out = {0};
    metrics_write_histogram(&out, "t", "a=\"b\"", &histogram);
    assert_string_equal(out.data, "t_bucket{a=\"b\",le=\"0.25\"} 2.0\n"
                                  "t_bucket{a=\"b\",le=\"1.0\"} 3.0\n"
                                  "t_bucket{a=\"b\",le=\"+Inf\"} 4.0\n"
                                  "t_count{a=\"b\"} 4.0\n"
                                  "t_sum{a=\"b\"} 7.75\n");
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_label_cannot_leave_its_quotes),
        cmocka_unit_test(values_need_not_be_finite),
        cmocka_unit_test(buckets_add_up_and_include_their_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

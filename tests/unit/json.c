/* Reading and writing JSON, above all where cJSON alone would lose or accept too much. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <float.h>
#include <math.h>
#include <string.h>
#include <utf8proc.h>

#include "base/json.h"
#include "base/mem.h"

#define FFFD "\xef\xbf\xbd"

static cJSON *parse(const char *text)
{
    cJSON *root = NULL;
    if (json_parse(text, strlen(text), SIZE_MAX, &root) != STATUS_OK)
        fail_msg("%.80s: %s", text, status_message());
    return root;
}

static void assert_reads_as(const char *text, const char *expected)
{
    cJSON *root = parse(text);
    buffer out = {0};
    json_write_value(&out, root);
    assert_string_equal(out.data, expected);
    buffer_free(&out);
    cJSON_Delete(root);
}

static void assert_refused(const char *text, size_t size, size_t max_values, const char *problem)
{
    char *exact = mem_copy(text, size, 1);
    cJSON *root;
    assert_int_equal(json_parse(exact, size, max_values, &root), STATUS_INVALID);
    free(exact);
    if (!strstr(status_message(), problem))
        fail_msg("%.80s: '%s' lacks '%s'", text, status_message(), problem);
}

static void nothing_is_lost(void **state)
{
    (void)state;
    static const char *const same[] = {
        "{\"a\\u0000b\":\"\\u0000c\\u0000\",\"a\":\"\\\\u0000\"}",
        "[1.0,1,-0,1E+2,9007199254740993,0.30000000000000004,1e-999]",
        "0.1000000000000000000000000000000000000000000000000000000000000000000000000001",
        "[\"1\",\"\",\"\xc3\xbf\",true,false,null,{},[]]",
        "{\"a\":1,\"A\":2}",
    };
    for (size_t i = 0; i < COUNT_OF(same); i++)
        assert_reads_as(same[i], same[i]);
    assert_reads_as("\"\\ud83d\\uDE00\\u00ff\\/\"", "\"\xf0\x9f\x98\x80\xc3\xbf/\"");
    assert_reads_as("\xef\xbb\xbf\r\n{ \"a\" :\t[ 1 , 2 ] }\r\n", "{\"a\":[1,2]}");
}

static void the_last_duplicate_wins_in_the_place_of_the_first(void **state)
{
    (void)state;
    assert_reads_as("{\"a\":1,\"a\":2}", "{\"a\":2}");
    assert_reads_as("{\"a\":[1],\"b\":2,\"\\u0061\":3,\"c\":{\"x\":1,\"x\":2},\"a\":null,\"b\":5}",
                    "{\"a\":null,\"b\":5,\"c\":{\"x\":2}}");

    enum { KEYS = 50000 };
    buffer text = {0}, expected = {0};
    for (int i = 0; i < 2 * KEYS; i++) {
        buffer_printf(&text, "%c\"k%d\":%d", i ? ',' : '{', i % KEYS, i);
        if (i >= KEYS)
            buffer_printf(&expected, "%c\"k%d\":%d", i > KEYS ? ',' : '{', i % KEYS, i);
    }
    buffer_putc(&text, '}');
    buffer_putc(&expected, '}');
    assert_reads_as(text.data, expected.data);
    buffer_free(&text);
    buffer_free(&expected);
}

static void what_is_not_json_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "line 1, column 1: expected a value, but the text ends"},
        {"{\n \"\xc3\xa9\": tru}", "line 2, column 7: expected a value, but found `t`"},
        {"{'a':1}", "key in double quotes"},
        {"{\"a\":1,}", "key in double quotes"},
        {"{\"a\" 1}", "`:`"},
        {"[1,]", "a value"},
        {"[1 2]", "`,` or `]`"},
        {"{} x", "the end of the text"},
        {"01", "leading zero"},
        {"1.", "a digit"},
        {"1e", "a digit"},
        {"-", "a digit"},
        {"+1", "a value"},
        {"NaN", "a value"},
        {"-Infinity", "a digit"},
        {"1e999", "beyond"},
        {"\"a", "closing quote"},
        {"\"a\nb\"", "raw line break"},
        {"\"a\tb\"", "\\u0009"},
        {"\"C:\\dir\"", "an escape"},
        {"\"\\uZZZZ\"", "hexadecimal"},
        {"\"\\u12", "hexadecimal"},
        {"\"\\ud83d\"", "surrogate"},
        {"\"\\ud83d\\u0041\"", "surrogate"},
        {"\"\\ude00\"", "surrogate"},
        {"\"caf\xe9\"", "0xe9 is not UTF-8"},
        {"\"\xc0\x80\"", "not UTF-8"},
        {"\"\xff\x31\"", "not UTF-8"},
        {"\"\xed\xa0\x80\"", "not UTF-8"},
        {"\"\xf4\x90\x80\x80\"", "not UTF-8"},
        {"\"\xe2\x82", "not UTF-8"},
        {"\xff\xfe{", "UTF-16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], strlen(cases[i][0]), SIZE_MAX, cases[i][1]);
    assert_refused("{}\0", 3, SIZE_MAX, "0x00");
    assert_refused("\"\\\0\"", 4, SIZE_MAX, "an escape");
}

static void limits_are_exact(void **state)
{
    (void)state;
    char deep[2 * (JSON_MAX_DEPTH + 1)];
    memset(deep, '[', sizeof deep / 2);
    memset(deep + sizeof deep / 2, ']', sizeof deep / 2);
    assert_refused(deep, sizeof deep, SIZE_MAX, "deeper than the limit of 128");
    assert_refused("[1,2,3]", 7, 3, "more values than the limit of 3");

    cJSON *root;
    assert_int_equal(json_parse(deep + 1, sizeof deep - 2, JSON_MAX_DEPTH, &root), STATUS_OK);
    cJSON_Delete(root);
}

static void whole_numbers_are_exact(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t value;
    } whole[] = {
        {"3.0", 3},
        {"-30e-1", -3},
        {"9007199254740993", 9007199254740993},
        {"9223372036854775807", INT64_MAX},
        {"-9223372036854775808", INT64_MIN},
    };
    static const char *const others[] = {
        "3.5",
        "9007199254740993.5",
        "9223372036854775808",
        "-9223372036854775809",
        "1e300",
        "\"3\"",
        "true",
    };
    int64_t value;
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        cJSON *node = parse(whole[i].text);
        assert_true(json_to_int64(node, &value));
        assert_int_equal(value, whole[i].value);
        cJSON_Delete(node);
    }
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        cJSON *node = parse(others[i]);
        assert_false(json_to_int64(node, &value));
        cJSON_Delete(node);
    }
    assert_false(json_to_int64(NULL, &value));
}

static void members_are_found_by_their_exact_name(void **state)
{
    (void)state;
    cJSON *root = parse("{\"Seed\":1,\"seed\":2.5,\"stop\":null,\"list\":[1]}");
    assert_true(json_get(root, "seed")->valuedouble == 2.5);
    assert_null(json_get(root, "SEED"));
    assert_null(json_get(root, "stop"));
    assert_null(json_get(json_get(root, "list"), "seed"));
    assert_null(json_get(NULL, "seed"));
    cJSON_Delete(root);
}

static void strings_are_written_as_python_does(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "\"\""},
        {"\"\\/\b\f\n\r\t\x1f\x7f", "\"\\\"\\\\/\\b\\f\\n\\r\\t\\u001f\x7f\""},
        {"\xe2\x80\xa8\xf0\x9f\x98\x80", "\"\xe2\x80\xa8\xf0\x9f\x98\x80\""},
        {"x\xf0\x9f\x98", "\"x" FFFD "\""},
        {"\xe2\x82x\x80\x80", "\"" FFFD "x" FFFD FFFD "\""},
        {"\xed\xa0\x80", "\"" FFFD FFFD FFFD "\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer out = {0};
        json_write_text(&out, cases[i][0]);
        assert_string_equal(out.data, cases[i][1]);
        buffer_free(&out);
    }
}

static bool is_utf8(const uint8_t *bytes, size_t size)
{
    return utf8proc_decompose(bytes, (utf8proc_ssize_t)size, NULL, 0, 0) >= 0;
}

static void any_bytes_become_a_string_and_text_comes_back(void **state)
{
    (void)state;
    static const uint8_t edges[] = {0,    '\n', '"',  '\\', 'u',  0x7f, 0x80, 0x8f,
                                    0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc2, 0xdf, 0xe0,
                                    0xed, 0xef, 0xf0, 0xf4, 0xf5, 0xff};
    unsigned seed = 1;
    for (int round = 0; round < 30000; round++) {
        uint8_t bytes[5];
        size_t size = rand_r(&seed) % (sizeof bytes + 1);
        for (size_t i = 0; i < size; i++)
            bytes[i] = edges[rand_r(&seed) % sizeof edges];
        buffer text = {0}, back = {0};
        json_write_string(&text, (const char *)bytes, size);
        cJSON *node = parse(text.data);
        json_append_bytes(&back, node->valuestring);
        assert_true(is_utf8((const uint8_t *)back.data, back.size));
        assert_int_equal(back.size == size && memcmp(back.data, bytes, size) == 0,
                         is_utf8(bytes, size));
        cJSON_Delete(node);
        buffer_free(&text);
        buffer_free(&back);
    }
}

static void numbers_are_written_as_python_does(void **state)
{
    (void)state;
    static const struct {
        double value;
        const char *as_double, *as_float;
    } cases[] = {
        {0, "0.0", "0.0"},
        {-0.0, "-0.0", "-0.0"},
        {100, "100.0", "100.0"},
        {-123.456, "-123.456", "-123.456"},
        {0.1 + 0.2, "0.30000000000000004", "0.3"},
        {0.0001, "0.0001", "0.0001"},
        {1.5e-5, "1.5e-05", "1.5e-05"},
        {1e15, "1000000000000000.0", "1000000000000000.0"},
        {1e16, "1e+16", "1e+16"},
        {0x1p-44, "5.684341886080802e-14", "5.684342e-14"},
        {FLT_MAX, "3.4028234663852886e+38", "3.4028235e+38"},
        {FLT_TRUE_MIN, "1.401298464324817e-45", "1e-45"},
        {DBL_TRUE_MIN, "5e-324", "0.0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer out = {0};
        json_write_double(&out, cases[i].value);
        assert_string_equal(out.data, cases[i].as_double);
        buffer_truncate(&out, 0);
        json_write_float(&out, (float)cases[i].value);
        assert_string_equal(out.data, cases[i].as_float);
        buffer_free(&out);
    }
}

static void any_finite_number_comes_back(void **state)
{
    (void)state;
    unsigned short seed[3] = {1, 2, 3};
    buffer out = {0};
    for (int round = 0; round < 10000; round++) {
        double fraction = (erand48(seed) - 0.5) / 3;
        double wide = ldexp(fraction, (int)(nrand48(seed) % 2090) - 1066);
        float narrow = (float)ldexp(fraction, (int)(nrand48(seed) % 270) - 142);
        buffer_truncate(&out, 0);
        buffer_putc(&out, '[');
        json_write_double(&out, wide);
        buffer_putc(&out, ',');
        json_write_float(&out, narrow);
        buffer_putc(&out, ']');
        cJSON *both = parse(out.data);
        assert_true(both->child->valuedouble == wide);
        assert_true(strtof(both->child->next->valuestring, NULL) == narrow);
        cJSON_Delete(both);
    }
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_lost),
        cmocka_unit_test(the_last_duplicate_wins_in_the_place_of_the_first),
        cmocka_unit_test(what_is_not_json_is_refused_with_its_cause),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(whole_numbers_are_exact),
        cmocka_unit_test(members_are_found_by_their_exact_name),
        cmocka_unit_test(strings_are_written_as_python_does),
        cmocka_unit_test(any_bytes_become_a_string_and_text_comes_back),
        cmocka_unit_test(numbers_are_written_as_python_does),
        cmocka_unit_test(any_finite_number_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* JSON values, other programs' flags and --config. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "base/options.h"
#include "base/yaml_map.h"
#include "tests/support/says.h"
#include "tests/support/scratch.h"

typedef struct {
    bool cache;
    uint32_t copies;
    uint64_t bytes;
    int mode;
    const char *host;
    option_list keys, origins;
    cJSON *extra;
} settings;

#define FIELD(name) .offset = offsetof(settings, name)

static const option table[] = {
    {"use-cache", NULL, "true", "", OPTION_SWITCH, FIELD(cache)},
    {"copies", "N", "1", "", OPTION_COUNT, FIELD(copies), 1, 99, .also = "dp|replicas"},
    {"bytes", "BYTES", NULL, "", OPTION_BYTES, FIELD(bytes)},
    {"mode", "on|off", "on", "", OPTION_CHOICE, FIELD(mode), .alike = "up=on|down=off"},
    {"host", "HOST", NULL, "", OPTION_TEXT, FIELD(host)},
    {"key", "KEY...", NULL, "", OPTION_LIST, FIELD(keys), .is_secret = true},
    {"origins", "JSON", "[\"*\"]", "", OPTION_ARRAY, FIELD(origins)},
    {"extra", "JSON", NULL, "", OPTION_OBJECT, FIELD(extra)},
    {"ranks", "N", "1", "Use one.", .type = OPTION_REFUSED},
    {"lora", NULL, NULL, "Merge it.", .type = OPTION_REFUSED},
    {"sizes", "N...", NULL, "No need.", .type = OPTION_IGNORED},
    {0},
};

static settings got;
static buffer given;
static arena memory;
static const char *model, *folder;

static int forget(void **state)
{
    (void)state;
    cJSON_Delete(got.extra);
    got = (settings){0};
    buffer_free(&given);
    arena_free(&memory);
    return 0;
}

/* Splits the line at its blanks. `file` may be NULL. */
static bool parse(const char *line, const char *file)
{
    forget(NULL);
    char *argv[64] = {"test"};
    int argc = 1, exit_status;
    for (char *rest = *line ? arena_copy(&memory, line, strlen(line)) : NULL; rest;)
        argv[argc++] = strsep(&rest, " ");
    char *flag = file ? mem_printf("--config=%s/a.yaml", folder) : NULL;
    if (file) {
        scratch_write(folder, "a.yaml", file, strlen(file));
        argv[argc++] = flag;
    }
    const option_group group = {.options = table, .target = &got, .given = &given};
    const option_command command = {"test MODEL", "", &model, NULL, &group, 1, &memory};
    bool parsed = options_parse(&command, argc, argv, &exit_status);
    free(flag);
    return parsed;
}

static void accepts(const char *line, const char *file)
{
    if (!parse(line, file))
        fail_msg("%s: %s", line, status_message());
}

static void refuses(const char *line, const char *file, const char *message)
{
    assert_false(parse(line, file));
    assert_says(message);
}

static void extra_is(const char *json)
{
    char *printed = cJSON_PrintUnformatted(got.extra);
    assert_string_equal(printed, json);
    cJSON_free(printed);
}

static void flags_have_other_names_and_values(void **state)
{
    (void)state;
    static const char *const lines[] = {"m -dp 7", "m -dp=7", "m -dp7", "m --replicas 7"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        accepts(lines[i], NULL);
        assert_string_equal(given.data, "--copies=7");
    }
    accepts("m --mode down --bytes 1.5G", NULL);
    assert_string_equal(given.data, "--mode=off");
    assert_int_equal(got.bytes, 3 << 29);
    refuses("m --mode dow", NULL, "give one of on|off");
    refuses("m --bytes 4GB", NULL, "such as 500M or 4G");
}

static void foreign_flags_pass_only_when_they_ask_for_nothing(void **state)
{
    (void)state;
    accepts("m --ranks 1 --no-lora --sizes 1 2 3 --sizes.a b", "lora: true");
    accepts("m", "lora: false\nsizes: [1, 2]\nranks: 1");
    assert_int_equal(given.size, 0);
    refuses("m --ranks 11", NULL, "--ranks 11 is not supported, only 1. Use one.");
    refuses("m --lora", NULL, "--lora is not supported. Merge it.");
    refuses("m", "\nlora: yes", "line 2: lora is not supported");
}

static void dotted_keys_build_an_object(void **state)
{
    (void)state;
    accepts("m --extra {\"a\":1,\"z\":0} --extra.a.b_c 1e6 --extra.a.d=x=y --extra.e [1] "
            "--extra.f False --extra.g 2K --extra.h \"1\"",
            NULL);
    extra_is("{\"z\":0,\"a\":{\"b_c\":1000000,\"d\":\"x=y\"},\"e\":[1],\"f\":false,\"g\":2048,"
             "\"h\":\"1\"}");
    accepts("m --extra.a 1 --extra {}", NULL);
    extra_is("{}");
    refuses("m --extra [1]", NULL, "give a JSON object");
    refuses("m --extra.a {b:1}", NULL, "in single quotes");
    refuses("m --extra.a..b 1", NULL, "a key after each dot");
    refuses("m --extra.a+ 1,2", NULL, "a list as JSON");
    refuses("m --host.a 1", NULL, "no JSON object");
    refuses("m --origins [1]", NULL, "array of strings");
    refuses("m --origins \"a\"", NULL, "array of strings");
}

static void a_file_gives_what_the_command_line_would(void **state)
{
    (void)state;
    static const char *const files[] = {
        "model: m\nuse-cache: false\nhost: 1.10\nkey: [007, no]\norigins: [a]\n"
        "extra: {a: {b: 0.5}, c: true, d: '1', e: null}",
        "\xef\xbb\xbf# Note\r\n---\r\nmodel: 'm'  \r\n\r\nuse_cache: Off # why\r\nhost: "
        "\"1.10\"\r\n"
        "key:\r\n- 007\r\n- no\r\norigins:\r\n  - a\r\nmode:\r\nextra:\r\n  a:\r\n    b: .5\r\n"
        "  c: Yes\r\n  d: !!str 1\r\n  e: ~\r\n---\r\n",
        "{\"model\": \"m\", \"no-use-cache\": true, \"--host\": 1.10, \"key\": \"old\", \"key\": "
        "[\"007\", \"no\"], \"origins\": '[\"a\"]', \"extra\": '{\"a\": {\"b\": 0.5}}', "
        "\"extra.c\": on, \"extra.d\": '1', \"extra.e\": null}",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        accepts("", files[i]);
        assert_string_equal(model, "m");
        assert_false(got.cache);
        assert_string_equal(got.host, "1.10");
        assert_true(got.keys.count == 2 && got.origins.count == 1);
        assert_string_equal(got.keys.items[0], "007");
        assert_string_equal(got.keys.items[1], "no");
        assert_string_equal(got.origins.items[0], "a");
        extra_is("{\"a\":{\"b\":0.5},\"c\":true,\"d\":\"1\",\"e\":null}");
        assert_null(memmem(given.data, given.size, "007", 3));
    }
    accepts("m", "# Nothing yet.\n");
    accepts("m", "extra.a: ''");
    assert_string_equal(given.data, "--extra.a=\"\"");
    refuses("m", "extra.a b: 1", "no blank or colon");
    refuses("m", "extra.a:b: 1", "no blank or colon");
    accepts("m", "extra: {a b: 1}");
    extra_is("{\"a b\":1}");
}

static void the_command_line_wins(void **state)
{
    (void)state;
    accepts("m --key a -dp 2 --use-cache --extra.b 2 --ranks 1",
            "model: n\nkey: [b, c]\ncopies: 3\nuse-cache: no\nextra: {a: 1}\nranks: 8\nhost: h");
    assert_string_equal(model, "m");
    assert_true(got.keys.count == 1 && got.copies == 2 && got.cache);
    assert_string_equal(got.host, "h");
    extra_is("{\"b\":2}");
}

static void faults_give_the_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"host: a\n\ncopies: 0", "a.yaml: line 3: copies 0: give a whole number"},
        {"host: a\nhots: b", "line 2: unknown flag hots; did you mean --host?"},
        {"host:\n  - a", "line 1: host takes a plain value"},
        {"host: ''", "line 1: host has an empty value"},
        {"key:", "line 1: key has an empty value"},
        {"key: []", "line 1: key has an empty list"},
        {"use-cache: maybe", "line 1: use-cache is a switch"},
        {"extra:\n\ta: 1", "line 2: found character"},
        {"host: a\nmode: \xe9t\xe9",
         "line 2: invalid trailing UTF-8 octet; save the file as UTF-8"},
        {"host: a\ncopies:\xc2\xa0"
         "2\nmode: on",
         "line 2: could not find expected ':'"},
        {"copies:2", "line 1: write `name: value`"},
        {"- host: a", "line 1: write `name: value`"},
        {"host: a\n---\nhost: b", "line 3: a second document"},
        {"host: {{ host }}", "unfilled"},
        {"host: !ENV HOST", "a tag is unknown"},
        {"host: \"a\\0b\"", "holds \\0"},
        {"host: &a [*a]", "alias has no anchor"},
        {"extra: {a: &a {b: 1}, c: {<<: *a}}", "write the keys out"},
        {"config: b.yaml", "config cannot stand in this file"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        refuses("m", cases[i][0], cases[i][1]);
    refuses("m --config b.yaml", "", "given twice");
}

static void refuses_repeated(const char *start, const char *piece, int count, const char *message)
{
    buffer file = {0};
    buffer_puts(&file, start);
    for (int i = 0; i < count; i++)
        buffer_puts(&file, piece);
    refuses("m", file.data, message);
    buffer_free(&file);
}

static void a_file_is_bounded(void **state)
{
    (void)state;
    refuses_repeated("sizes: &a 1\n", "sizes: &a [*a, *a, *a]\n", 30, "at most 10000 values");
    refuses_repeated("sizes: &a 1\n", "sizes: &a [*a]\n", 40, "at most 32 deep");
    refuses_repeated("sizes: ", "[", 1000000, "at most 32 deep");
    refuses_repeated("", "#", (YAML_MAP_MAX_KIB << 10) + 1, "over the limit of 1024 KiB");
    refuses_repeated("extra:\n a: ", "x", 70000, "at most 64 KiB");

    char *start = mem_printf("host: &a %0*d\nsizes:\n", 100000, 0);
    refuses_repeated(start, "- *a\n", 20, "1024 KiB, with aliases written out");
    free(start);
}

static int set_up(void **state)
{
    int failed = scratch_create(state);
    folder = *state;
    return failed;
}

static int tear_down(void **state)
{
    forget(state);
    return scratch_remove(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_have_other_names_and_values),
        cmocka_unit_test(foreign_flags_pass_only_when_they_ask_for_nothing),
        cmocka_unit_test(dotted_keys_build_an_object),
        cmocka_unit_test(a_file_gives_what_the_command_line_would),
        cmocka_unit_test(the_command_line_wins),
        cmocka_unit_test(faults_give_the_line),
        cmocka_unit_test(a_file_is_bounded),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

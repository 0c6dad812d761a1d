/* Whole files, and JSON from them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/mem.h"
#include "tests/support/says.h"
#include "tests/support/scratch.h"

static const char *folder;

static int enter_folder(void **state)
{
    const int failed = scratch_create(state);
    folder = *state;
    return failed ? failed : chdir(folder);
}

static void write_text(const char *path, const char *text)
{
    assert_int_equal(file_replace(path, text, strlen(text)), STATUS_OK);
}

static void assert_failure(status got, status expected, const char *words)
{
    assert_int_equal(got, expected);
    assert_says(words);
}

static void text_is_appended_without_its_byte_order_mark(void **state)
{
    (void)state;
    char *large = mem_printf("%200000s", "end");
    const char *cases[][2] = {{"\xef\xbb\xbfhi", "hi"}, {large, large}, {"", ""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_text("text", cases[i][0]);
        buffer text = {0};
        buffer_putc(&text, '>');
        assert_int_equal(file_read_text(folder, "text", &text), STATUS_OK);
        assert_int_equal(text.data[0], '>');
        assert_string_equal(text.data + 1, cases[i][1]);
        buffer_free(&text);
    }
    free(large);
}

static void what_cannot_be_read_is_named(void **state)
{
    (void)state;
    buffer text = {0};
    assert_failure(file_read_text("no", "such", &text), STATUS_NOT_FOUND, "no/such");
    assert_failure(file_read_text(NULL, folder, &text), STATUS_SYSTEM, "directory");
    write_text("huge", "");
    assert_int_equal(truncate("huge", (256 << 20) + 1), 0);
    assert_failure(file_read_text(NULL, "huge", &text), STATUS_INVALID, "256 MiB");
    assert_int_equal(text.size, 0);
    buffer_free(&text);
}

static void folders_are_made_with_their_parents(void **state)
{
    (void)state;
    for (int again = 0; again < 2; again++)
        assert_int_equal(file_make_folder("a//b/c/"), STATUS_OK);
    write_text("a/b/c/file", "");
    assert_failure(file_make_folder("a/b/c/file/d"), STATUS_SYSTEM, "a/b/c/file");
}

static void a_failed_replacement_leaves_no_draft(void **state)
{
    (void)state;
    assert_int_equal(file_make_folder("outer/inner"), STATUS_OK);
    assert_failure(file_replace("outer/inner", "x", 1), STATUS_SYSTEM, "outer/inner");
    assert_int_equal(rmdir("outer/inner"), 0);
    assert_int_equal(rmdir("outer"), 0);
}

static void json_files_may_hold_what_python_writes(void **state)
{
    (void)state;
    cJSON *root;
    write_text("config.json", "{\"low\": -Infinity, \"high\": Infinity, \"odd\": NaN}");
    assert_int_equal(json_load(".", "config.json", &root), STATUS_OK);
    assert_true(json_get(root, "low")->valuedouble == -INFINITY);
    assert_true(json_get(root, "high")->valuedouble == INFINITY);
    assert_true(isnan(json_get(root, "odd")->valuedouble));
    assert_false(json_to_int64(json_get(root, "odd"), &(int64_t){0}));
    cJSON_Delete(root);

    write_text("config.json", "[]");
    assert_failure(json_load(".", "config.json", &root), STATUS_INVALID, "object");
    write_text("config.json", "{\n,");
    assert_failure(json_load(".", "config.json", &root), STATUS_INVALID, "./config.json: line 2");
    assert_failure(json_load(".", "other.json", &root), STATUS_NOT_FOUND, "./other.json");

    root = NULL;
    assert_int_equal(json_load_optional(".", "other.json", &root), STATUS_OK);
    assert_null(root);
    assert_failure(json_load_optional(".", "config.json", &root), STATUS_INVALID, "line 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_appended_without_its_byte_order_mark),
        cmocka_unit_test(what_cannot_be_read_is_named),
        cmocka_unit_test(folders_are_made_with_their_parents),
        cmocka_unit_test(a_failed_replacement_leaves_no_draft),
        cmocka_unit_test(json_files_may_hold_what_python_writes),
    };
    return cmocka_run_group_tests(tests, enter_folder, scratch_remove);
}

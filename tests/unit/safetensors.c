#include <endian.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "model/safetensors.h"
#include "tests/support/says.h"

#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define GOOD                                                                                       \
    "{" TENSOR("b", "F32", "", "12,16") ",\"__metadata__\":{\"format\":\"pt\"}," TENSOR(           \
        "a", "BF16", "2,3", "0,12") "," TENSOR("none", "I64", "0,5", "12,12") "}  "

static buffer make_file(const char *header, size_t data_size)
{
    buffer file = {0};
    uint64_t length = htole64(strlen(header));
    buffer_append(&file, &length, sizeof length);
    buffer_puts(&file, header);
    memset(buffer_extend(&file, data_size), 7, data_size);
    return file;
}

/* Parses a copy of just this size, so that the sanitizer sees any read past its end. */
static void assert_refused(const void *bytes, size_t size, const char *words)
{
    uint8_t *copy = mem_copy(bytes, size, 1);
    arena memory = {0};
    safetensors_tensor *tensors;
    size_t count;
    assert_int_not_equal(safetensors_parse(copy, size, &memory, &tensors, &count), STATUS_OK);
    assert_says(words);
    arena_free(&memory);
    free(copy);
}

static void tensors_come_in_the_order_of_the_file(void **state)
{
    (void)state;
    buffer file = make_file(GOOD, 16);
    const uint8_t *bytes = (uint8_t *)file.data, *data = bytes + file.size - 16;
    arena memory = {0};
    safetensors_tensor *t;
    size_t count;
    assert_int_equal(safetensors_parse(bytes, file.size, &memory, &t, &count), STATUS_OK);
    assert_int_equal(count, 3);
    assert_string_equal(t[0].name, "a");
    assert_string_equal(t[0].dtype, "BF16");
    assert_true(t[0].rank == 2 && t[0].shape[0] == 2 && t[0].shape[1] == 3);
    assert_true(t[0].data == data && t[0].size_bytes == 12);
    assert_int_equal(t[1].size_bytes, 0);
    assert_true(t[2].rank == 0 && t[2].data == data + 12 && t[2].size_bytes == 4);
    arena_free(&memory);
    buffer_free(&file);
}

static void every_truncation_is_called_one(void **state)
{
    (void)state;
    buffer file = make_file(GOOD, 16);
    for (size_t size = 0; size < file.size; size++)
        assert_refused(file.data, size, "cut short");
    assert_refused(file.data, file.size - 1, "tensor b: its last 1 bytes are missing");
    buffer_free(&file);
}

static void damaged_headers_name_the_tensor(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "not a JSON object"},
        {"{\"a\":", "header is damaged"},
        {"{\"a\":3}", "tensor a: its dtype"},
        {"{}", "last 8 bytes belong to no tensor"},
        {"{" TENSOR("a", "Q4", "8", "0,8") "}", "tensor a: its dtype, Q4,"},
        {"{" TENSOR("a", "U8", "-8", "0,8") "}", "tensor a: its shape"},
        {"{" TENSOR("a", "U8", "0.5,16", "0,8") "}", "tensor a: its shape"},
        {"{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,8", "0,8") "}", "tensor a: its shape"},
        {"{" TENSOR("a", "F64", "2305843009213693953", "0,8") "}", "larger than any file"},
        {"{" TENSOR("a", "U8", "8", "8,0") "}", "tensor a: its data_offsets are not"},
        {"{" TENSOR("a", "U8", "8", "8") "}", "tensor a: its data_offsets are not"},
        {"{" TENSOR("a", "U8", "8", "0,8,8") "}", "tensor a: its data_offsets are not"},
        {"{" TENSOR("a", "F16", "8", "0,8") "}", "span 8 bytes, but its shape needs 16"},
        {"{" TENSOR("a", "U8", "4", "4,8") "}", "4 bytes before tensor a"},
        {"{" TENSOR("a", "U8", "5", "0,5") "," TENSOR("b", "U8", "4", "4,8") "}", "b overlaps a"},
        {"{" TENSOR("a", "U8", "4", "0,4") "," TENSOR("a", "U8", "4", "4,8") "}", "tensor a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer file = make_file(cases[i][0], 8);
        assert_refused(file.data, file.size, cases[i][1]);
        buffer_free(&file);
    }
}

static void other_kinds_of_file_are_told_apart(void **state)
{
    (void)state;
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\noid sha256:0\n";
    static const char page[] = "<!DOCTYPE html><title>Sign in</title>", zeros[64] = {0};
    assert_refused(pointer, sizeof pointer - 1, "git lfs pull");
    assert_refused(page, sizeof page - 1, "does not start as a safetensors file");
    assert_refused(zeros, sizeof zeros, "does not start as a safetensors file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_come_in_the_order_of_the_file),
        cmocka_unit_test(every_truncation_is_called_one),
        cmocka_unit_test(damaged_headers_name_the_tensor),
        cmocka_unit_test(other_kinds_of_file_are_told_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The headers of a pair's records. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "kvtransfer/record.h"
#include "tests/support/says.h"

static const kvx_cursor MIDWAY = {.key = "0123456789abcdef", .sequence = 9};
static const kvx_record FRAME = {
    .kind = KVX_RECORD_FRAME,
    .label =
        {.grant = 0x0102030405060708, 3, 0x100, 0x80, KVX_FRAME_BYTES, 0xf1f2f3f4f5f6f7f8, 6, 2},
    .trial = 2,
    .slot = 63,
};
static const kvx_record HELLO = {.kind = KVX_RECORD_HELLO, .hello = {WIRE_VERSION, "a nonce"}};

static uint8_t header[KVX_HEADER_BYTES];
static kvx_record found;

static void encode(kvx_cursor cursor, const kvx_record *record)
{
    kvx_record_encode(&cursor, record, header);
}

static status decode(kvx_cursor cursor)
{
    return kvx_record_decode(&cursor, header, &found);
}

static void the_layout_is_as_documented(void **state)
{
    (void)state;
    static const uint8_t expected[56] = "\4\0\0\0\0\0\x10\0\xf8\xf7\xf6\xf5\xf4\xf3\xf2\xf1"
                                        "\2\0\0\0\77\0\0\0\10\7\6\5\4\3\2\1\3\0\0\0\0\1\0\0\x80"
                                        "\0\0\0\6\0\0\0\2";
    encode(MIDWAY, &FRAME);
    assert_memory_equal(header, expected, sizeof expected);
    assert_int_equal(decode(MIDWAY), STATUS_OK);
    assert_memory_equal(&found.label, &FRAME.label, sizeof found.label);
    encode((kvx_cursor){0}, &HELLO);
    assert_memory_equal(header, "BTKV", 4);
    assert_int_equal(header[16], WIRE_VERSION);
    assert_memory_equal(header + 20, "a nonce", 8);
}

static void every_flipped_bit_is_caught(void **state)
{
    (void)state;
    for (int bit = 0; bit < 8 * KVX_HEADER_BYTES; bit++) {
        encode(MIDWAY, &FRAME);
        header[bit / 8] ^= 1 << bit % 8;
        assert_int_equal(decode(MIDWAY), STATUS_INVALID);
        encode((kvx_cursor){0}, &HELLO);
        header[bit / 8] ^= 1 << bit % 8;
        assert_int_not_equal(decode((kvx_cursor){0}), STATUS_OK);
    }
}

static void a_header_is_good_in_one_place_only(void **state)
{
    (void)state;
    encode(MIDWAY, &FRAME);
    assert_int_equal(decode((kvx_cursor){"0123456789abcdef", 8}), STATUS_INVALID);
    assert_int_equal(decode((kvx_cursor){"0123456789abcdef", 10}), STATUS_INVALID);
    assert_int_equal(decode((kvx_cursor){"1123456789abcdef", 9}), STATUS_INVALID);
    assert_int_equal(decode((kvx_cursor){"0123456789abcdeg", 9}), STATUS_INVALID);
}

static void a_good_seal_does_not_excuse_a_bad_record(void **state)
{
    (void)state;
    const kvx_record bad[] = {
        {.kind = KVX_RECORD_FRAME, .label.size_bytes = KVX_FRAME_BYTES + 1},
        {.kind = KVX_RECORD_PROOF, .label.size_bytes = UINT32_MAX},
        {.kind = KVX_RECORD_FRAME, .slot = KVX_MAX_SLOTS},
        {.kind = KVX_RECORD_CREDIT, .slot = KVX_MAX_SLOTS},
        {.kind = KVX_RECORD_CARD, .label.size_bytes = KVX_CARD_BYTES + 1},
        {.kind = KVX_RECORD_CARD, .card.lane = KVX_MAX_LANES},
        {.kind = KVX_RECORD_DECLINE, .label.size_bytes = KVX_MAX_PAYLOAD_BYTES + 1},
        {.kind = KVX_RECORD_IDENTITY, .terms.slot_count = 0},
        {.kind = KVX_RECORD_IDENTITY, .terms.slot_count = KVX_MAX_SLOTS + 1},
        {.kind = KVX_RECORD_IDENTITY, .terms = {.demand = KVX_TRANSPORT_COUNT, .slot_count = 1}},
        {.kind = KVX_RECORD_TRIAL, .candidate = {KVX_AUTO, 1, false}},
        {.kind = KVX_RECORD_TRIAL, .candidate = {KVX_TRANSPORT_COUNT, 1, false}},
        {.kind = KVX_RECORD_TRIAL, .candidate = {KVX_TCP, 0, false}},
        {.kind = KVX_RECORD_TRIAL, .candidate = {KVX_TCP, KVX_MAX_LANES + 1, false}},
        {.kind = KVX_RECORD_CHECK, .check.slot_count = 0},
        {.kind = KVX_RECORD_NOTE, .note.kind = KVX_PROGRESS + 1},
        {.kind = 0},
        {.kind = KVX_RECORD_DATA + 1},
        HELLO,
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        encode(MIDWAY, &bad[i]);
        assert_int_equal(decode(MIDWAY), STATUS_INVALID);
    }
    encode((kvx_cursor){0}, &FRAME);
    assert_int_equal(decode((kvx_cursor){0}), STATUS_INVALID);
}

static void another_version_is_named(void **state)
{
    (void)state;
    encode((kvx_cursor){0}, &HELLO);
    header[16] = 99;
    assert_int_equal(decode((kvx_cursor){0}), STATUS_UNSUPPORTED);
    assert_says(" here, 99 there");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_layout_is_as_documented),
        cmocka_unit_test(every_flipped_bit_is_caught),
        cmocka_unit_test(a_header_is_good_in_one_place_only),
        cmocka_unit_test(a_good_seal_does_not_excuse_a_bad_record),
        cmocka_unit_test(another_version_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "router/chat/reply.h"
#include "tests/support/dice.h"

static void expect_push(chat_reply *reply, const char *bytes, const char *released)
{
    buffer text = {0};
    chat_reply_push(reply, bytes, strlen(bytes), &text);
    assert_string_equal(buffer_text(&text), released);
    buffer_free(&text);
}

static void holds_back_only_what_may_become_a_stop(void **state)
{
    (void)state;
    buffer stop = {.data = "aab", .size = 3};
    chat_reply reply;
    chat_reply_init(&reply, &stop, 1, false);
    expect_push(&reply, "xa", "x");
    expect_push(&reply, "a", "");
    expect_push(&reply, "a", "a");
    expect_push(&reply, "c\xc3", "aac");
    expect_push(&reply, "\xa9", "é");
    assert_null(reply.stopped_by);
    expect_push(&reply, "aaabc", "a");
    assert_ptr_equal(reply.stopped_by, &stop);
    chat_reply_free(&reply);
}

/* Few letters, so that stop strings overlap themselves and each other. */
static void add_letters(dice *d, size_t count, bool broken, buffer *out)
{
    static const char *const letters[] = {"a",        "a",   "b", "é", "😀", "\xef\xbf\xbd",
                                          "\xf0\x9f", "\x80"};
    for (size_t i = 0; i < count; i++)
        buffer_puts(out, letters[dice_below(d, COUNT_OF(letters) - (broken ? 0 : 2))]);
}

/* The plain way: decode everything, then try each string at each end. */
static const buffer *cut_whole(const buffer *bytes, const buffer *stops, size_t count, bool keep,
                               buffer *text)
{
    tokenizer_stream stream = {0};
    tokenizer_stream_push(&stream, bytes->data, bytes->size, text);
    tokenizer_stream_flush(&stream, text);
    const buffer *found = NULL;
    for (size_t end = 1; end <= text->size && !found; end++) {
        for (const buffer *s = stops; s < stops + count; s++)
            if (s->size <= end && memcmp(text->data + end - s->size, s->data, s->size) == 0 &&
                (!found || s->size > found->size))
                found = s;
        if (found)
            buffer_truncate(text, keep ? end : end - found->size);
    }
    return found;
}

/* Returns whether a stop string ended the text. */
static bool compare_with_whole(dice *d)
{
    buffer stops[4] = {0}, bytes = {0}, whole = {0}, streamed = {0};
    size_t count = dice_below(d, COUNT_OF(stops) + 1);
    for (size_t i = 0; i < count; i++)
        add_letters(d, dice_between(d, 1, 6), false, &stops[i]);
    add_letters(d, dice_between(d, 1, 40), true, &bytes);
    bool keep = dice_one_in(d, 3);
    const buffer *found = cut_whole(&bytes, stops, count, keep, &whole);

    chat_reply reply;
    chat_reply_init(&reply, stops, count, keep);
    for (size_t at = 0, size; at < bytes.size && !reply.stopped_by; at += size) {
        size = dice_between(d, 1, MIN(bytes.size - at, 7));
        chat_reply_push(&reply, bytes.data + at, size, &streamed);
        assert_true(streamed.size <= whole.size);
        assert_int_not_equal(buffer_text(&whole)[streamed.size] & 0xc0, 0x80);
    }
    chat_reply_finish(&reply, &streamed);
    assert_string_equal(buffer_text(&streamed), buffer_text(&whole));
    assert_ptr_equal(reply.stopped_by, found);

    chat_reply_free(&reply);
    for (size_t i = 0; i < count; i++)
        buffer_free(&stops[i]);
    buffer_free(&bytes);
    buffer_free(&whole);
    buffer_free(&streamed);
    return found;
}

static void streamed_equals_whole(void **state)
{
    (void)state;
    enum { ROUNDS = 20000 };
    dice d = {1};
    size_t stopped_count = 0;
    for (int round = 0; round < ROUNDS; round++)
        stopped_count += compare_with_whole(&d);
    assert_in_range(stopped_count, ROUNDS / 5, ROUNDS * 4 / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_back_only_what_may_become_a_stop),
        cmocka_unit_test(streamed_equals_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

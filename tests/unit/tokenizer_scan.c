/* The scanner against PCRE2, which has the same patterns. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "tests/support/dice.h"
#include "tokenizer/split.h"
#include "tokenizer/tokenizer.h"

/* The first few are all ASCII. Of the rest, U+017F is an s to a pattern that ignores case. */
static const char *const BITS[] = {
    " ",          " ",  "\n",     "\r",     "\t",     "'",        "'",      "s",      "T",
    "re",         "vE", "l",      "ll",     "d",      "m",        "7",      "2024",   "-",
    "Abcdefghiz", "é",  "\u017F", "\u0301", "\u00A0", "\xC2\x85", "\u2028", "\u180E", "²",
    "\u0663",     "中", "の",     "’",      "€",      "😀"};
enum { ASCII_BIT_COUNT = 19 };

static void load_chain(split_chain *chain, const scan_kind *kinds)
{
    buffer json = {0};
    buffer_puts(&json, "{\"type\":\"Sequence\",\"pretokenizers\":[");
    for (size_t i = 0; kinds[i] != SCAN_NONE; i++) {
        buffer_puts(&json, "{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":{\"Regex\":");
        json_write_text(&json, SCAN_PATTERNS[kinds[i]]);
        buffer_puts(&json, "}},");
    }
    buffer_puts(&json, "{\"type\":\"ByteLevel\",\"use_regex\":false}]}");
    cJSON *steps = cJSON_Parse(json.data);
    assert_int_equal(split_load(chain, steps), STATUS_OK);
    assert_memory_equal(chain->kinds, kinds, chain->count * sizeof *kinds);
    cJSON_Delete(steps);
    buffer_free(&json);
}

static void note_sizes(void *context, const char *text, const uint32_t *ends, size_t count)
{
    (void)text;
    for (size_t i = 0, start = 0; i < count; start = ends[i++])
        token_list_append(context, ends[i] - start);
}

static void check_text(const split_chain *chain, const buffer *text)
{
    split_chain plain = *chain;
    memset(plain.kinds, 0, sizeof plain.kinds);
    char *exact = mem_copy(text->data, text->size, 1); /* So that ASan sees a read past the end. */
    token_list found = {0}, wanted = {0};
    assert_int_equal(split_text(chain, exact, text->size, note_sizes, &found), STATUS_OK);
    assert_int_equal(split_text(&plain, exact, text->size, note_sizes, &wanted), STATUS_OK);
    if (found.count != wanted.count ||
        memcmp(found.ids, wanted.ids, found.count * sizeof *found.ids) != 0)
        fail_msg("scanner %d cuts \"%s\" otherwise", chain->kinds[0], text->data);
    free(found.ids);
    free(wanted.ids);
    free(exact);
}

static void cuts_as_the_pattern_does(void **state)
{
    (void)state;
    static const scan_kind chains[][4] = {
        {SCAN_GPT2},
        {SCAN_QWEN},
        {SCAN_LLAMA},
        {SCAN_DEEPSEEK},
        {SCAN_DIGIT},
        {SCAN_THREE_DIGITS},
        {SCAN_CJK},
        {SCAN_DIGIT, SCAN_GPT2},
        {SCAN_THREE_DIGITS, SCAN_CJK, SCAN_DEEPSEEK},
    };
    dice d = {1};
    buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(chains); i++) {
        split_chain chain = {0};
        load_chain(&chain, chains[i]);
        for (int round = 0; round < 10000; round++) {
            uint32_t choice_count = dice_one_in(&d, 2) ? ASCII_BIT_COUNT : COUNT_OF(BITS);
            buffer_truncate(&text, 0);
            for (uint32_t n = dice_between(&d, 1, round % 200 ? 16 : 2000); n > 0; n--)
                if (dice_one_in(&d, 6))
                    buffer_putc(&text, (char)dice_below(&d, 128));
                else
                    buffer_puts(&text, BITS[dice_below(&d, choice_count)]);
            check_text(&chain, &text);
        }
        split_free(&chain);
    }
    buffer_free(&text);
}

/* A scanner that always gave up would pass the test above. */
static void needs_no_pattern_for_plain_text(void **state)
{
    (void)state;
    static const char text[] = "It's (nearly) done,\r\n\n\tin  Zanzibarland... ";
    for (scan_kind kind = SCAN_NONE + 1; kind < SCAN_KIND_COUNT; kind++) {
        uint32_t ends[SCAN_MAX_PIECES];
        size_t count = scan_pieces(kind, text, strlen(text), ends);
        assert_int_equal(count ? ends[count - 1] : 0, strlen(text));
    }
    assert_int_equal(scan_recognize("\\p{N}{1,2}"), SCAN_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuts_as_the_pattern_does),
        cmocka_unit_test(needs_no_pattern_for_plain_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

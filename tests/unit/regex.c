/* Patterns: chosen ones, and random ones against PCRE2, with their masks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#define PCRE2_CODE_UNIT_WIDTH 8

#include <cmocka.h>
#include <pcre2.h>
#include <stdio.h>

#include "base/json.h"
#include "base/mem.h"
#include "grammar/regex.h"
#include "tests/support/dice.h"
#include "tests/support/grammar_rig.h"
#include "tests/support/says.h"
#include "tests/support/text_walk.h"

#define ZOD_EMAIL                                                                                  \
    "^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+"   \
    "[A-Za-z]{2,}$"

static status compile(const char *pattern, grammar_regex_use use, buffer *program)
{
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    status result = grammar_regex(b, pattern, strlen(pattern), use, &root);
    if (result == STATUS_OK)
        result = grammar_builder_finish(b, root, program);
    grammar_builder_destroy(b);
    return result;
}

/* An empty program stands for one that was refused for having no text. */
static bool has(const buffer *program, grammar_regex_use use, const char *text)
{
    if (!program->size)
        return false;
    buffer quoted = {0};
    json_write_text(&quoted, text);
    bool fits = use == GRAMMAR_REGEX_JSON
                    ? text_walk_accepts(program, quoted.data + 1, quoted.size - 2)
                    : text_walk_accepts(program, text, strlen(text));
    buffer_free(&quoted);
    return fits;
}

static void patterns_mean_what_their_writers_mean(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        /* A pattern, a text that it matches, and one that it does not. */
        {ZOD_EMAIL, "a.b@c.de", "a..b@c.de"},
        {ZOD_EMAIL, "o'a@c.d.ef", ".a@c.de"},
        {"^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$", "-.5", "-."},
        {"^(?=.*[A-Z])(?=.*\\d).{4,}$", "a1Bc", "a1bc"},
        {"^((25[0-5]|1?\\d?\\d)(\\.|$)){4}", "1.20.255.0", "1.20.256.0"},
        {"[\\w-.]+", "a-.", "a,"},
        {"[]a]", "]", "b"},
        {"[a-]", "-", "b"},
        {"a{,2}", "aa", "aaa"},
        {"a{x}}", "a{x}}", "a"},
        {"a{2,99999999999}", "aaa", "a"},
        {"\\d\\w", "1_", "١a"},
        {"\\s", "\u3000", "\u200b"},
        {".", "\t", "\u2028"},
        {"(?s).", "\n", ""},
        {"a$", "a", "a\n"},
        {"\\Aa\\Z", "a", "aa"},
        {"\\ud83d\\ude00\\u{1F600}\\U0001f600\\x{e9}\\xe9", "😀😀😀éé", "😀"},
        {"[\\b]\\cJ\\t\\/", "\b\n\t/", "b"},
        {"\\p{Letter}\\pN\\P{Lu}", "中١a", "中١A"},
        {"(?i)straße[^k]", "STRAßEx", "straßeK"},
        {"(?<year>\\d)(?P<b>(?i:a))b", "1Ab", "1AB"},
        {"", "", "a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer program = {0};
        if (compile(cases[i][0], GRAMMAR_REGEX_WHOLE, &program) != STATUS_OK)
            fail_msg("%s: %s", cases[i][0], status_message());
        if (!has(&program, GRAMMAR_REGEX_WHOLE, cases[i][1]) ||
            has(&program, GRAMMAR_REGEX_WHOLE, cases[i][2]))
            fail_msg("%s", cases[i][0]);
        buffer_free(&program);
    }
}

static void what_is_refused_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"é(?=b)", "a look-ahead at character 2"},
        {"(^(?!b))", "look-ahead"},
        {"(?<=a)b", "look-behind"},
        {"(?<!a)b", "look-behind"},
        {"(a)\\1", "back-reference"},
        {"(?<a>x)\\k<a>", "back-reference"},
        {"(?P<a>x)(?P=a)", "back-reference"},
        {"\\ba", "word boundary"},
        {"(?>a)", "atomic"},
        {"a++", "possessive"},
        {"(?m)a", "the flags are"},
        {"[[:alpha:]]", "POSIX"},
        {"\\p{Greek}", "Unicode property"},
        {"\\p{L", "Unicode property"},
        {"\\q", "unknown escape"},
        {"a\\", "nothing after"},
        {"\\u12", "character code"},
        {"\\u{110000}", "character code"},
        {"a[b", "[ that is never closed at character 2"},
        {"(a", "never closed"},
        {"a)", "closes nothing"},
        {"(?<a", "group name"},
        {"*a", "nothing to repeat"},
        {"a**", "nothing to repeat"},
        {"[z-a]", "backwards"},
        {"a{3,2}", "least"},
        {"(^a){65}", "anchor"},
        {"\xff", "UTF-8"},
        {"a^b", "no text"},
        {"\\ud800", "no text"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer program = {0};
        assert_int_equal(compile(cases[i][0], GRAMMAR_REGEX_WHOLE, &program), STATUS_INVALID);
        assert_says(cases[i][1]);
        buffer_free(&program);
    }
}

static void large_patterns_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"(", "nested over 100"},
        {"\\p{L}", "too large"},
        {"[^\\p{L}\\P{L}]", "too large"},
        {"(?i)[ -\uffff]", "too large"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer pattern = {0};
        for (int count = 0; count < 100000; count++)
            buffer_puts(&pattern, cases[i][0]);
        assert_int_equal(compile(pattern.data, GRAMMAR_REGEX_WHOLE, &(buffer){0}), STATUS_INVALID);
        assert_says(cases[i][1]);
        buffer_free(&pattern);
    }
}

enum { ROUND_COUNT = 300 };

/* A few random patterns pass the limit on work: ambiguous counts within counts, or a look-ahead
 * that is hard to prove to leave no text. */
typedef struct {
    uint32_t matched, unmatched, drawn, too_hard;
} tally;

#define ANY_OF(d, words) (words)[dice_below(d, COUNT_OF(words))]

static void write_pattern(dice *d, int depth, buffer *out)
{
    static const char *const atoms[] = {
        "a",       "a",       "b",         "é",          "中",
        "\"",      "\\\\",    "\\n",       "[ab]",       "[^a]",
        "[a-z]",   "[ a-z]",  "[^\"é-中]", "[A-Za-z_.]", "\\w",
        "\\W",     "\\d",     "\\D",       "(?s:.)",     "[^\\x00-\\x7f]",
        "\\p{Lu}", "\\P{Ll}", "(?i:aé)",   "(?:^)",      "(?:$)",
        "[😀-😎]",
    };
    static const char *const counts[] = {"",   "",    "",     "",      "*",     "+",     "?",
                                         "*?", "{2}", "{2,}", "{0,3}", "{1,5}", "{0,33}"};
    for (uint32_t left = dice_between(d, 0, 4); left; left--) {
        if (depth && dice_one_in(d, 4)) {
            buffer_puts(out, dice_one_in(d, 2) ? "(" : "(?:");
            write_pattern(d, depth - 1, out);
            buffer_printf(out, ")%s", counts[dice_below(d, COUNT_OF(counts) - 2)]);
        } else {
            buffer_puts(out, ANY_OF(d, atoms));
            buffer_puts(out, ANY_OF(d, counts));
        }
        buffer_puts(out, dice_one_in(d, 6) ? "|" : "");
    }
}

static void write_whole_pattern(dice *d, buffer *out)
{
    buffer_truncate(out, 0);
    buffer_puts(out, dice_one_in(d, 2) ? "^" : "");
    for (int i = 0; i < 2 && out->size && dice_one_in(d, 3); i++) {
        buffer_puts(out, dice_one_in(d, 2) ? "(?=" : "(?!");
        write_pattern(d, 0, out);
        buffer_putc(out, ')');
    }
    write_pattern(d, 2, out);
    buffer_puts(out, dice_one_in(d, 2) ? "$" : "");
}

/* 1 or 0, or -1 if PCRE2 gives up. */
static int pcre_verdict(const pcre2_code *code, const char *text, size_t size)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    pcre2_set_match_limit(limits, 100000);
    int result = pcre2_match(code, (PCRE2_SPTR)text, size, 0, 0, match, limits);
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    return result >= 0 ? 1 : result == PCRE2_ERROR_MATCHLIMIT ? -1 : 0;
}

static void compare_texts(dice *d, const char *pattern, const pcre2_code *code,
                          const buffer *program, grammar_regex_use use, tally *counts)
{
    static const char *const letters[] = {"a", "a",  "b", "A",  "1",  " ",  "é",
                                          "É", "中", "😀", "\"", "\\", "\n", "\x1f"};
    for (int i = 0; i < 20; i++) {
        buffer text = {0};
        for (uint32_t left = dice_below(d, 5); left; left--)
            buffer_puts(&text, ANY_OF(d, letters));
        int verdict = pcre_verdict(code, buffer_text(&text), text.size);
        if (verdict >= 0 && has(program, use, buffer_text(&text)) != verdict)
            fail_msg("use %d of %s on \"%s\": PCRE2 says %d", use, pattern, text.data, verdict);
        counts->matched += verdict == 1;
        counts->unmatched += verdict == 0;
        buffer_free(&text);
    }
}

/* What the masks lead to, PCRE2 has to match. */
static void compare_drawn_text(dice *d, const char *pattern, const pcre2_code *code,
                               const buffer *program, grammar_regex_use use, tally *counts)
{
    buffer text = {0};
    bool complete = false;
    const char *fault = rig_wander(program->data, program->size, dice_below(d, 1000),
                                   dice_between(d, 1, 6), &text, &complete);
    if (fault && !strstr(fault, "format "))
        fail_msg("use %d of %s after \"%s\": %s", use, pattern, buffer_text(&text), fault);
    counts->too_hard += fault != NULL;
    if (!fault && complete && use == GRAMMAR_REGEX_WHOLE) {
        counts->drawn++;
        if (!pcre_verdict(code, buffer_text(&text), text.size))
            fail_msg("%s gave \"%s\"", pattern, buffer_text(&text));
    }
    buffer_free(&text);
}

static void random_patterns_agree_with_pcre2(void **state)
{
    (void)state;
    dice d = {1};
    buffer pattern = {0};
    tally counts = {0};
    for (int round = 0; round < ROUND_COUNT; round++) {
        grammar_regex_use use = round % 2 ? GRAMMAR_REGEX_JSON : GRAMMAR_REGEX_WHOLE;
        write_whole_pattern(&d, &pattern);
        buffer program = {0};
        if (compile(pattern.data, use, &program) != STATUS_OK &&
            !strstr(status_message(), "no text")) {
            assert_says("the output's format");
            counts.too_hard++;
            buffer_free(&program);
            continue;
        }
        uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS |
                           (use == GRAMMAR_REGEX_WHOLE ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
        pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.size, options, &(int){0},
                                         &(size_t){0}, NULL);
        assert_non_null(code);
        compare_texts(&d, pattern.data, code, &program, use, &counts);
        if (program.size)
            compare_drawn_text(&d, pattern.data, code, &program, use, &counts);
        pcre2_code_free(code);
        buffer_free(&program);
    }
    buffer_free(&pattern);
    assert_true(counts.matched > 1000 && counts.unmatched > 1000 && counts.drawn > 50);
    assert_in_range(counts.too_hard, 0, ROUND_COUNT / 50);
}

/* The matcher joins such alternatives, which must add no text. */
static void alternatives_that_differ_in_counts_keep_their_gaps(void **state)
{
    (void)state;
    dice d = {1};
    for (int round = 0; round < 200; round++) {
        buffer pattern = {0}, program = {0};
        bool expected[7][7] = {0};
        for (int i = 0; i < 3; i++) {
            uint32_t a = dice_below(&d, 5), last_a = a + dice_below(&d, 2);
            uint32_t b = dice_between(&d, 2, 3), last_b = b + dice_below(&d, 2);
            buffer_printf(&pattern, "%sxa{%u,%u}b{%u,%u}", i ? "|" : "", a, last_a, b, last_b);
            for (; a <= last_a; a++)
                expected[a][b] = expected[a][last_b] = true;
        }
        assert_int_equal(compile(pattern.data, GRAMMAR_REGEX_WHOLE, &program), STATUS_OK);
        for (int i = 0; i < 7 * 7; i++) {
            char text[16];
            snprintf(text, sizeof text, "x%.*s%.*s", i / 7, "aaaaaa", i % 7, "bbbbbb");
            if (has(&program, GRAMMAR_REGEX_WHOLE, text) != expected[i / 7][i % 7])
                fail_msg("%s on %s", pattern.data, text);
        }
        buffer_free(&pattern);
        buffer_free(&program);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_mean_what_their_writers_mean),
        cmocka_unit_test(what_is_refused_is_named),
        cmocka_unit_test(large_patterns_are_refused),
        cmocka_unit_test(random_patterns_agree_with_pcre2),
        cmocka_unit_test(alternatives_that_differ_in_counts_keep_their_gaps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

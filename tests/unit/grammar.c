/* Matchers and their masks: length bounds, long outputs, limits and damaged programs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "base/mem.h"
#include "grammar/regex.h"
#include "tests/support/byte_model.h"
#include "tests/support/dice.h"
#include "tests/support/grammar_rig.h"
#include "tests/support/says.h"

typedef struct {
    grammar_builder *b;
    buffer program;
    grammar_matcher *m;
} rig;

static int set_up(void **state)
{
    rig *r = *state = mem_alloc(1, sizeof *r);
    r->b = grammar_builder_create();
    return 0;
}

static int tear_down(void **state)
{
    rig *r = *state;
    grammar_builder_destroy(r->b);
    grammar_matcher_destroy(r->m);
    buffer_free(&r->program);
    free(r);
    return 0;
}

static grammar_node text(rig *r, const char *bytes)
{
    return grammar_literal(r->b, bytes, strlen(bytes));
}

static grammar_node pattern(rig *r, const char *source)
{
    grammar_node node;
    assert_int_equal(grammar_regex(r->b, source, strlen(source), GRAMMAR_REGEX_JSON, &node),
                     STATUS_OK);
    return node;
}

static grammar_node between(rig *r, const char *open, grammar_node x, const char *close)
{
    return grammar_then(r->b, text(r, open), grammar_then(r->b, x, text(r, close)));
}

static grammar_node characters(rig *r, uint32_t min, uint32_t max)
{
    return grammar_repeat(r->b, pattern(r, "^(?s).$"), min, max);
}

static void start(rig *r, grammar_node root)
{
    buffer_truncate(&r->program, 0);
    grammar_matcher_destroy(r->m);
    r->m = NULL;
    if (grammar_builder_finish(r->b, root, &r->program) != STATUS_OK ||
        grammar_matcher_create(rig_vocabulary(), r->program.data, r->program.size, &r->m) !=
            STATUS_OK)
        fail_msg("%s", status_message());
}

static void take(rig *r, const char *bytes)
{
    if (grammar_matcher_take_bytes(r->m, bytes, strlen(bytes)) != STATUS_OK)
        fail_msg("%s: %s", bytes, status_message());
}

static bool allows(rig *r, uint32_t token)
{
    uint32_t mask[RIG_MASK_WORDS];
    if (grammar_matcher_fill_mask(r->m, mask) != STATUS_OK)
        fail_msg("%s", status_message());
    return mask[token / 32] >> token % 32 & 1;
}

static void assert_refused(rig *r, grammar_node root, const char *words)
{
    assert_int_equal(grammar_builder_finish(r->b, root, &r->program), STATUS_INVALID);
    assert_says(words);
    assert_int_equal(r->program.size, 0);
}

static void masks_of_bounded_patterns_are_exact(void **state)
{
    static const char *const patterns[] = {
        "",   "^.*$",    "^[a-z]*$", "^[A-Za-z ]+$", "^\\S+$",      "^[^@]+@[^@]+$",
        "ab", "^(ab)+$", "é$",       "^[\\w.]+$",    "^[^a-z]*中$", "^\\p{L}+$",
    };
    static const uint32_t bounds[][2] = {{0, 3}, {4, 4}, {2, 31}, {32, 33}, {40, 90}, {0, 1 << 30}};
    rig *r = *state;
    for (size_t i = 0; i < COUNT_OF(patterns) * COUNT_OF(bounds); i++) {
        const uint32_t *bound = bounds[i % COUNT_OF(bounds)];
        const char *source = patterns[i / COUNT_OF(bounds)];
        grammar_node inside = characters(r, bound[0], bound[1]);
        if (*source)
            inside = grammar_both(r->b, inside, pattern(r, source));
        start(r, grammar_repeat(r->b, between(r, "\"", inside, "\","), 1, 3));
        buffer drawn = {0};
        const char *fault = rig_wander(r->program.data, r->program.size, i, 20, &drawn, &(bool){0});
        if (fault)
            fail_msg("%s from %u to %u, after %s: %s", source, bound[0], bound[1], drawn.data,
                     fault);
        buffer_free(&drawn);
    }
}

static void no_token_leads_where_a_bound_cannot_be_met(void **state)
{
    rig *r = *state;
    start(r, grammar_both(r->b, pattern(r, "^a*bcd$"), characters(r, 0, 5)));
    take(r, "a");
    assert_true(allows(r, 'a'));
    take(r, "a");
    assert_false(allows(r, 'a'));
    assert_true(allows(r, 'b'));

    start(r, grammar_except(r->b, characters(r, 1, 2), pattern(r, "^(é[^x]?|é..)$")));
    take(r, "é");
    assert_false(grammar_matcher_is_complete(r->m));
    assert_false(allows(r, 0xc3));
    assert_true(allows(r, 'x'));

    assert_int_equal(grammar_both(r->b, pattern(r, "^(aa)*$"), characters(r, 1001, 1001)),
                     GRAMMAR_NOTHING);
    assert_false(grammar_builder_is_spoiled(r->b));
}

static void only_tokens_with_text_fit(void **state)
{
    rig *r = *state;
    static const uint32_t textless[] = {RIG_SPECIAL, RIG_VOCAB_SIZE - 1, UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(textless); i++) {
        start(r, characters(r, 0, 9));
        assert_true(allows(r, RIG_TWIN) && allows(r, 256));
        assert_false(allows(r, RIG_SPECIAL));
        assert_int_equal(grammar_matcher_take_token(r->m, textless[i]), STATUS_INVALID);
        assert_false(grammar_matcher_is_complete(r->m));
    }

    /* A model may have fewer tokens than its tokenizer. */
    grammar_vocabulary *v = grammar_vocabulary_create(rig_tokenizer(), 36);
    grammar_matcher *m;
    uint32_t mask[2];
    assert_int_equal(grammar_matcher_create(v, r->program.data, r->program.size, &m), STATUS_OK);
    assert_int_equal(grammar_matcher_fill_mask(m, mask), STATUS_OK);
    assert_int_equal(mask[0], 0);
    assert_int_equal(mask[1], 0xb); /* The blank, ! and #. */
    grammar_matcher_destroy(m);
    grammar_vocabulary_destroy(v);
    assert_int_not_equal(grammar_digest(rig_tokenizer()), grammar_digest(byte_model()->tokenizer));
}

/* Every byte makes new states here: more in all than a store holds. */
static void a_long_output_meets_no_limit(void **state)
{
    rig *r = *state;
    grammar_node value = grammar_declare(r->b),
                 string = between(r, "\"", characters(r, 0, 5000), "\"");
    grammar_node items = grammar_repeat(r->b, grammar_then(r->b, value, text(r, ",")), 0, 1000000);
    grammar_define(r->b, value, grammar_either(r->b, string, between(r, "[", items, "]")));
    start(r, value);
    enum { DEPTH = 20000 };
    for (int i = 0; i < DEPTH; i++)
        take(r, "[");
    for (int i = 0; i < 20000; i++) {
        take(r, "\"some wörds");
        assert_true(i % 100 || (allows(r, '"') && !allows(r, '\n')));
        take(r, "\",");
        assert_true(i % 100 || (allows(r, ']') && !allows(r, 'a')));
    }
    for (int i = 1; i < DEPTH; i++)
        take(r, "],");
    assert_false(grammar_matcher_is_complete(r->m));
    take(r, "]");
    assert_true(grammar_matcher_is_complete(r->m));
}

static void members_of_a_union_may_start_alike_at_any_depth(void **state)
{
    rig *r = *state;
    grammar_node sum = grammar_declare(r->b);
    grammar_node nested =
        grammar_either(r->b, between(r, "(", sum, "+)"), between(r, "(", sum, "-)"));
    grammar_define(r->b, sum, grammar_either(r->b, nested, text(r, "1")));
    start(r, sum);
    for (int i = 0; i < 2000; i++)
        take(r, "(");
    take(r, "1");
    for (int i = 0; i < 2000; i++)
        take(r, i % 3 ? "+)" : "-)");
    assert_true(grammar_matcher_is_complete(r->m));
}

static void a_limit_on_words_is_cheap_however_they_may_be_cut(void **state)
{
    static const char *const patterns[] = {"^(\\w+\\s?){1,300}$", "^(\\S+ *){100,300}$",
                                           "^(\\w{1,20} ?){0,300}$"};
    rig *r = *state;
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        start(r, pattern(r, patterns[i]));
        for (int count = 0; count < 300; count++) {
            assert_true(allows(r, 'a'));
            take(r, "word ");
        }
        assert_true(grammar_matcher_is_complete(r->m) && !allows(r, 'a'));
    }
}

static void long_lists_need_no_deep_recursion(void **state)
{
    rig *r = *state;
    grammar_node choice = GRAMMAR_NOTHING, options = GRAMMAR_EMPTY;
    for (int i = 0; i < 20000; i++) {
        char word[16];
        snprintf(word, sizeof word, "%d;", i);
        choice = grammar_either(r->b, choice, text(r, word));
        if (i < 2000)
            options = grammar_then(r->b, options, grammar_repeat(r->b, text(r, word), 0, 1));
    }
    start(r, grammar_then(r->b, choice, options));
    take(r, "19999;5;77;1998;");
    assert_true(allows(r, '1') && !allows(r, '2'));
}

static void rules_that_cannot_work_are_refused_or_dropped(void **state)
{
    rig *r = *state;
    grammar_node endless = grammar_declare(r->b), left = grammar_declare(r->b), a = text(r, "a");
    grammar_define(r->b, endless, between(r, "(", endless, ")"));
    grammar_define(r->b, left, grammar_either(r->b, a, grammar_then(r->b, left, a)));
    assert_refused(r, endless, "no text");
    assert_refused(r, between(r, "(", left, ")"), "starts with itself");

    grammar_node deep = a;
    for (int i = 0; i < 100000; i++)
        deep = grammar_either(r->b, a, grammar_then(r->b, deep, a));
    assert_refused(r, deep, "too deeply");

    start(r, grammar_either(r->b, endless, a));
    assert_true(allows(r, 'a') && !allows(r, '('));
    buffer_truncate(&r->program, 0);
    assert_refused(r, grammar_both(r->b, left, a), "recursive");
}

static void a_search_without_end_is_cut_short(void **state)
{
    rig *r = *state;
    grammar_node none = grammar_except(r->b, pattern(r, "^[ab]*a[ab]{40}$"), pattern(r, "a.{40}$"));
    assert_refused(r, none, "too ");
}

static void a_format_that_is_costly_at_every_step_is_stopped(void **state)
{
    rig *r = *state;
    start(r, pattern(r, "a.{50000}"));
    status result = STATUS_OK;
    for (int i = 0; i < 20000 && result == STATUS_OK; i++)
        result = grammar_matcher_take_bytes(r->m, "ab", 2);
    assert_int_equal(result, STATUS_INVALID);
    assert_says("too much work");
}

static void a_damaged_program_is_refused_or_sound(void **state)
{
    rig *r = *state;
    grammar_node list = grammar_declare(r->b);
    grammar_node word = grammar_except(r->b, pattern(r, "^[a-c]{1,3}$"), text(r, "ab"));
    grammar_node items = grammar_repeat(r->b, grammar_either(r->b, word, list), 0, 3);
    grammar_define(r->b, list, between(r, "[", items, "]"));
    start(r, list);
    dice d = {1};
    uint32_t sound_count = 0, refused_count = 0;
    for (int round = 0; round < 1000; round++) {
        size_t size = round % 8 ? r->program.size : dice_below(&d, r->program.size) + 1;
        uint8_t *damaged = mem_copy(r->program.data, size, 1);
        damaged[dice_below(&d, size)] = dice_below(&d, round % 2 ? 16 : 256);
        buffer drawn = {0};
        const char *fault = rig_wander(damaged, size, round, 3, &drawn, &(bool){0});
        if (fault && fault != status_message())
            fail_msg("%s", fault);
        ++*(fault ? &refused_count : &sound_count);
        buffer_free(&drawn);
        free(damaged);
    }
    assert_true(sound_count > 100 && refused_count > 100);
    assert_int_equal(grammar_matcher_create(NULL, "BG\2\1", 4, &r->m), STATUS_INVALID);
    assert_says("version 1");
}

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(masks_of_bounded_patterns_are_exact),
        RIG_TEST(no_token_leads_where_a_bound_cannot_be_met),
        RIG_TEST(only_tokens_with_text_fit),
        RIG_TEST(a_long_output_meets_no_limit),
        RIG_TEST(members_of_a_union_may_start_alike_at_any_depth),
        RIG_TEST(a_limit_on_words_is_cheap_however_they_may_be_cut),
        RIG_TEST(long_lists_need_no_deep_recursion),
        RIG_TEST(rules_that_cannot_work_are_refused_or_dropped),
        RIG_TEST(a_search_without_end_is_cut_short),
        RIG_TEST(a_format_that_is_costly_at_every_step_is_stopped),
        RIG_TEST(a_damaged_program_is_refused_or_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

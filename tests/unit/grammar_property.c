/* Random grammars against their languages worked out as sets: no text too many, none too few, and
 * no dead end. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "grammar/edges.h"
#include "grammar/program.h"
#include "tests/support/dice.h"
#include "tests/support/says.h"

/* A text of up to five letters a and b is a number: a 1, then a bit for each letter. A language, as
 * far as those go, is a bit for each text. */
typedef uint64_t language;

enum { MAX_LENGTH = 5, ONLY_EMPTY = 1 << 1, RULE_COUNT = 2, STEP_COUNT = 16, LEAF_COUNT = 4 };

typedef struct {
    term_kind kind;
    uint32_t x, y, min, max;
    bool has_rule;
    grammar_node node;
    language texts;
} step;

static int length_of(uint32_t text)
{
    return 31 - __builtin_clz(text);
}

static language join(language x, language y)
{
    language all = 0;
    for (uint32_t i = 1; i < 64; i++)
        for (uint32_t j = 1; x >> i & 1 && length_of(i) + length_of(j) <= MAX_LENGTH; j++)
            all |= (y >> j & 1) << (((i - 1) << length_of(j)) + j);
    return all;
}

static language evaluate(const step *steps, const step *s)
{
    language x = steps[s->x].texts, y = steps[s->y].texts, all = 0, power = ONLY_EMPTY;
    switch (s->kind) {
    case TERM_THEN:
        return join(x, y);
    case TERM_EITHER:
        return x | y;
    case TERM_BOTH:
        return x & y;
    case TERM_EXCEPT:
        return x & ~y;
    case TERM_RULE:
        return x;
    case TERM_REPEAT:
        for (uint32_t count = 0; count <= MIN(s->max, MAX_LENGTH); count++, power = join(power, x))
            all |= count >= s->min ? power : 0;
        return all;
    default:
        return s->texts;
    }
}

static step random_step(dice *d, grammar_builder *b, const step *steps, uint32_t count)
{
    step s = {dice_between(d, TERM_THEN, TERM_REPEAT), dice_between(d, count / 3, count - 1),
              .y = dice_below(d, count)};
    s.has_rule = steps[s.x].has_rule || (s.kind != TERM_REPEAT && steps[s.y].has_rule);
    s.min = dice_below(d, 3);
    s.max = dice_one_in(d, 2) ? GRAMMAR_UNBOUNDED : dice_below(d, 5);
    if (s.has_rule && (s.kind == TERM_BOTH || s.kind == TERM_EXCEPT))
        s.kind -= TERM_BOTH - TERM_THEN;
    grammar_node x = steps[s.x].node, y = steps[s.y].node;
    s.node = s.kind == TERM_THEN     ? grammar_then(b, x, y)
             : s.kind == TERM_EITHER ? grammar_either(b, x, y)
             : s.kind == TERM_BOTH   ? grammar_both(b, x, y)
             : s.kind == TERM_EXCEPT ? grammar_except(b, x, y)
                                     : grammar_repeat(b, x, s.min, s.max);
    return s;
}

static status random_grammar(dice *d, buffer *program, language *texts)
{
    grammar_builder *b = grammar_builder_create();
    step steps[STEP_COUNT] = {
        [RULE_COUNT] = {.node = GRAMMAR_EMPTY, .texts = ONLY_EMPTY},
        {.node = grammar_literal(b, "a", 1), .texts = 1 << 2},
        {.node = grammar_literal(b, "b", 1), .texts = 1 << 3},
        {.node = grammar_byte_range(b, 'a', 'b'), .texts = 1 << 2 | 1 << 3},
    };
    for (uint32_t i = 0; i < RULE_COUNT; i++)
        steps[i] = (step){TERM_RULE, dice_below(d, STEP_COUNT), .has_rule = true,
                          .node = grammar_declare(b)};
    for (uint32_t i = RULE_COUNT + LEAF_COUNT; i < STEP_COUNT; i++)
        steps[i] = random_step(d, b, steps, i);
    for (uint32_t i = 0; i < RULE_COUNT; i++)
        grammar_define(b, steps[i].node, steps[steps[i].x].node);

    for (bool grew = true; grew;) { /* Rules only gain texts, and there are 63. */
        grew = false;
        for (step *s = steps; s < steps + STEP_COUNT; s++) {
            language before = s->texts;
            s->texts = evaluate(steps, s);
            grew |= s->texts != before;
        }
    }
    *texts = steps[STEP_COUNT - 1].texts;
    status result = grammar_builder_finish(b, steps[STEP_COUNT - 1].node, program);
    grammar_builder_destroy(b);
    return result;
}

static grammar_node after(term_store *s, grammar_node state, char letter)
{
    uint32_t row = edges_row(s, state);
    return edges_follow(&s->edges[row], letter);
}

/* Breadth first. A search that is cut short counts as a success. */
static bool can_end(term_store *s, grammar_node start)
{
    grammar_node queue[200] = {start};
    uint32_t count = 1;
    for (uint32_t i = 0; i < count; i++) {
        if (s->terms[queue[i]].nullable || count + 2 > COUNT_OF(queue))
            return true;
        for (int letter = 'a'; letter <= 'b'; letter++) {
            uint32_t place = 0;
            queue[count] = after(s, queue[i], (char)letter);
            while (queue[place] != queue[count])
                place++;
            count += place == count;
        }
    }
    return false;
}

static void random_grammars_have_just_their_texts(void **state)
{
    (void)state;
    dice d = {1};
    uint32_t rich_count = 0;
    for (int round = 0; round < 5000; round++) {
        buffer program = {0};
        language texts;
        if (random_grammar(&d, &program, &texts) != STATUS_OK) {
            assert_says(texts || !strstr(status_message(), "no text") ? "starts with itself"
                                                                      : "no text");
            buffer_free(&program);
            continue;
        }
        term_store s;
        grammar_node states[64];
        terms_init(&s);
        assert_int_equal(program_load(&s, program.data, program.size, &states[1]), STATUS_OK);
        if (round % 2)
            states[1] = terms_collect(&s, states[1]);
        for (uint32_t text = 1; text < 64; text++) {
            if (text > 1)
                states[text] = after(&s, states[text / 2], (char)('a' + text % 2));
            assert_int_equal(s.terms[states[text]].nullable, texts >> text & 1);
            assert_true(!states[text] || can_end(&s, states[text]));
        }
        assert_null(s.failure);
        rich_count += __builtin_popcountll(texts) > 3;
        terms_free(&s);
        buffer_free(&program);
    }
    assert_true(rich_count > 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_grammars_have_just_their_texts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

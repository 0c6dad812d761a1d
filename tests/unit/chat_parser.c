#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/json.h"
#include "base/mem.h"
#include "router/chat/calls.h"
#include "router/chat/marker.h"
#include "router/chat/reasoning.h"
#include "router/chat/syntax.h"
#include "tests/support/parse_reply.h"

#define CALLS "<｜tool▁calls▁begin｜>"
#define CALL "<｜tool▁call▁begin｜>"
#define SEP "<｜tool▁sep｜>"
#define END "<｜tool▁call▁end｜>"
#define ENDS "<｜tool▁calls▁end｜>"
#define TAGGED(json) "<tool_call>\n" json "\n</tool_call>"
#define F12 "{\"name\": \"f\", \"arguments\": {\"n\":12}}"

/* Whole, a character at a time, and in random pieces. */
static void expect(chat_parsing parsing, const char *text, const char *runs)
{
    dice d = {1};
    for (size_t most_bytes = 0; most_bytes < 12; most_bytes++) {
        buffer found = {0};
        parse_reply(&parsing, text, strlen(text), most_bytes, &d, &found);
        assert_string_equal(buffer_text(&found), runs);
        buffer_free(&found);
    }
}

static void expect_content(chat_parsing parsing, const char *text)
{
    char *runs = mem_printf("C(%s)", text);
    expect(parsing, text, runs);
    free(runs);
}

static void reasoning(void **state)
{
    (void)state;
    chat_parsing begun = {.thinking = CHAT_THINKING_BEGUN};
    expect(begun, "a</think>b", "R(a)C(b)");
    expect(begun, " \n<think>\na\n</think>\n\nb", "R(\na\n)C(\n\nb)");
    expect(begun, " a <</thin</think>b</think><think>", "R( a <</thin)C(b</think><think>)");
    expect(begun, "a<think></thi", "R(a<think></thi)");
    expect(begun, "<thi</think>", "R(<thi)");
    expect(begun, "</think>b", "C(b)");

    chat_parsing expected = {.thinking = CHAT_THINKING_EXPECTED};
    expect(expected, "\n<think>é</think>b", "R(é)C(b)");
    expect(expected, "<think>a", "R(a)");
    expect_content(expected, " a</think>b");
    expect_content(expected, " <thin");
    expect_content((chat_parsing){0}, "<think>a</think>b");

    begun.hides_reasoning = true;
    expect(begun, "a</think>b", "C(b)");
}

static void a_grammars_text_comes_out_exactly(void **state)
{
    (void)state;
    chat_parsing parsing = {.thinking = CHAT_THINKING_BEGUN, .is_constrained = true};
    expect(parsing, "a</think>\n\n\n b", "R(a)C(\n b)");
    expect(parsing, "a</think>\n", "R(a)");
    parsing.function = "f";
    expect(parsing, "a</think>\n\n{}", "R(a)F(f)A({})");
    expect(parsing, "a", "R(a)");

    parsing = (chat_parsing){.tools = CHAT_TOOLS_HERMES, .calls_first = true};
    expect_content(parsing, " '" TAGGED(F12) "' ");
    expect(parsing, TAGGED(F12) TAGGED(F12), "F(f)A({\"n\":12})F(f)A({\"n\":12})");
}

static void push(chat_parser *parser, const char *piece, chat_text *text, const char *told)
{
    chat_text_forget(text);
    chat_parser_push(parser, piece, strlen(piece), text);
    assert_string_equal(buffer_text(&text->bytes), told);
}

static void only_the_gate_ends_gated_reasoning(void **state)
{
    (void)state;
    chat_parsing parsing = {.thinking = CHAT_THINKING_BEGUN, .has_gate = true, .gate = 7};
    chat_parser *parser = chat_parser_create(&parsing);
    chat_text text = {0};
    chat_parser_see(parser, 6);
    push(parser, "a</think>b", &text, "a</think>b");
    assert_true(chat_parser_needs(parser, "</think>", 8));
    chat_parser_see(parser, 7);
    push(parser, "</think>c", &text, "c");
    assert_int_equal(text.runs[0].kind, CHAT_CONTENT);
    assert_false(chat_parser_needs(parser, "</think>", 8));
    chat_parser_destroy(parser);
    chat_text_free(&text);
}

static void the_prompts_end_says_how_a_reply_starts(void **state)
{
    (void)state;
    enum { NONE, POSSIBLE, EXPECTED, BEGUN };
    static const struct {
        const char *prompt, *continued;
        bool is_tool_result, wants_no_thinking;
        int r1, qwen3;
    } cases[] = {
        {"U:hi A:<think>\n", NULL, false, true, BEGUN, BEGUN},
        {"U:hi A:", NULL, false, false, BEGUN, EXPECTED},
        {"U:</think> A:", NULL, false, false, BEGUN, EXPECTED},
        {"U:hi A:<think>\n\n</think>\n\n", NULL, false, false, NONE, NONE},
        {"U:hi A:", NULL, false, true, POSSIBLE, POSSIBLE},
        {"T:1 ", NULL, true, false, POSSIBLE, EXPECTED},
        {"U:<think> A:So", " So ", false, false, NONE, NONE},
        {"U:hi A:<think>\nSo ", "So ", false, false, BEGUN, BEGUN},
        {"U:hi A:<think></think><think>a>b", "<think>a>b", false, false, BEGUN, BEGUN},
        {"U:hi A:<think>a</think>b", "<think>a</think>b", false, false, NONE, NONE},
        {"U:hi A:", "", false, false, BEGUN, EXPECTED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer prompt = {0}, said = {0};
        buffer_puts(&prompt, cases[i].prompt);
        buffer_puts(&said, cases[i].continued ? cases[i].continued : "");
        chat_turn turn = {cases[i].continued ? &said : NULL, cases[i].is_tool_result,
                          cases[i].wants_no_thinking};
        assert_int_equal(chat_reasoning_foresee(CHAT_REASONING_R1, &prompt, &turn), cases[i].r1);
        assert_int_equal(chat_reasoning_foresee(CHAT_REASONING_QWEN3, &prompt, &turn),
                         cases[i].qwen3);
        assert_int_equal(chat_reasoning_foresee(CHAT_REASONING_NONE, &prompt, &turn), NONE);
        buffer_free(&prompt);
        buffer_free(&said);
    }
}

static void hermes(void **state)
{
    (void)state;
    chat_parsing p = {.tools = CHAT_TOOLS_HERMES};
    expect(p, "So <\n" TAGGED(F12) "\nand " TAGGED(F12) "\n",
           "C(So <)F(f)A({\"n\":12})C(\nand)F(f)A({\"n\":12})");
    expect(p, TAGGED("{\"name\":\"f\",\"arguments\":{\"s\":\"}</tool_call>\\\\\"}}"),
           "F(f)A({\"s\":\"}</tool_call>\\\\\"})");
    expect(p, TAGGED("{\"arguments\":{\"n\":1.0},\"name\":\"\\u00e9\"}"), "F(é)A({\"n\":1.0})");
    expect(p, TAGGED("{\"name\":\"f\",\"arguments\":\"{\\\"n\\\": 1}\"}"), "F(f)A({\"n\": 1})");
    expect(p, TAGGED("{\"name\":\"f\"}") TAGGED("{\"name\":\"g\",\"arguments\":null}"),
           "F(f)A({})F(g)A({})");
    expect(p, TAGGED("{\"name\":\"f\",\"x\":{},\"parameters\":{\"a\":1}}"), "F(f)A({\"a\":1})");
    expect(p, TAGGED("{\"name\":\"f\",\"arguments\":{},\"x\":{\"y\":\"}\"}}") "z", "F(f)A({})C(z)");
    p.one_call = true;
    expect(p, TAGGED(F12) "<tool_call>{\"name\":\"g\",\"arguments\":{", "F(f)A({\"n\":12})");
    p.thinking = CHAT_THINKING_BEGUN;
    expect(p, TAGGED("1") "</think>\n\n" TAGGED(F12), "R(" TAGGED("1") ")F(f)A({\"n\":12})");
}

static void malformed_calls_are_not_lost(void **state)
{
    (void)state;
    chat_parsing p = {.tools = CHAT_TOOLS_HERMES};
    expect(p, TAGGED("{\"name\":\"f\",\"arguments\":{}") "a", "F(f)A({})C(a)");
    expect(p, TAGGED(F12 "}"), "F(f)A({\"n\":12})");
    expect(p, TAGGED("{\"name\":\"f\",\"arguments\":{n: 1") "a", "F(f)A({n: 1\n)C(a)");
    expect(p, "<tool_call>" TAGGED(F12), "C(<tool_call>)F(f)A({\"n\":12})");
    expect(p, "<tool_call>" F12, "F(f)A({\"n\":12})");
    expect(p, "<tool_call>{\"name\":\"f\",\"arguments\":{\"n", "F(f)A({\"n)!");
    expect(p, TAGGED(F12) "\n" TAGGED("x"), "F(f)A({\"n\":12})C(\n" TAGGED("x") ")");
    expect_content(p, "a\n<tool_call>\n{\"name\":\"f");
    expect_content(p, TAGGED("{'name': 'f', 'arguments': {}}"));
    expect_content(p, TAGGED("{\"name\":\"\",\"arguments\":{}}"));
    expect_content(p, TAGGED("{\"name\":\"a\\u0000\",\"arguments\":{}}"));
    expect_content(p, F12 "</tool_call> ");
}

static void deepseek(void **state)
{
    (void)state;
    chat_parsing v3 = {.tools = CHAT_TOOLS_DEEPSEEK_V3}, v31 = {.tools = CHAT_TOOLS_DEEPSEEK_V31};
    expect(v3,
           "a" CALLS CALL "function" SEP "f\n```json\n{\"s\":\"```\"}\n```" END "\n" CALL
           "function" SEP "g\n```json\n```" END ENDS,
           "C(a)F(f)A({\"s\":\"```\"})F(g)A({})");
    expect(v3, CALL "function" SEP "f {\"n\":1\n```" END "b", "F(f)A({\"n\":1\n)C(b)");
    expect(v31, CALLS CALL "f" SEP "{\"n\":{}}" END CALL " g " SEP END ENDS,
           "F(f)A({\"n\":{}})F(g)A({})");
    expect_content(v3, "```json\n{}\n``` <｜tool▁x｜>" CALLS " no");
    expect_content(v31, CALLS CALL "f{}" END ENDS);
    expect_content(v31, CALLS CALL "f" SEP "[1]" END ENDS);
}

static void llama(void **state)
{
    (void)state;
    chat_parsing p = {.tools = CHAT_TOOLS_LLAMA3_JSON};
    expect(p, "\n{\"type\":\"function\",\"name\":\"f\",\"parameters\":{}}; " F12 "\n" F12 " a",
           "F(f)A({})F(f)A({\"n\":12})F(f)A({\"n\":12})C( a)");
    expect(p, "So <|python_tag|>" F12, "C(So)F(f)A({\"n\":12})");
    expect_content(p, "{\"name\": \"Ann\", \"age\": 3, \"pet\": {}}");
    expect_content(p, "{\"a\": " F12 "}");
    expect_content(p, "{} {é");
    expect_content(p, "Write " F12);
    expect_content(p, "<|python_tag|>print(1)");
}

static void little_is_held_back(void **state)
{
    (void)state;
    chat_parsing parsing = {.thinking = CHAT_THINKING_BEGUN, .tools = CHAT_TOOLS_LLAMA3_JSON};
    chat_parser *parser = chat_parser_create(&parsing);
    chat_text text = {0};
    push(parser, "a </", &text, "a ");
    push(parser, "think>{\"name\": \"f\", \"parameters\": ", &text, "");
    push(parser, "{\"a", &text, "f{\"a");
    push(parser, "\": 1}} {\"age\"", &text, "\": 1} {\"age\"");
    chat_parser_destroy(parser);
    chat_text_free(&text);
}

/* Each of these would be held for ever, or read again and again, by a careless parser. */
static void endless_openings_are_given_up(void **state)
{
    (void)state;
    static const struct {
        chat_tool_style style;
        const char *start, *again;
        size_t most_held;
    } cases[] = {
        {CHAT_TOOLS_HERMES, "", " ", 2 * CHAT_MAX_BLANKS + 2},
        {CHAT_TOOLS_HERMES, "", "<tool_call>{", 12},
        {CHAT_TOOLS_HERMES, "<tool_call>{\"é", "é", CHAT_MAX_HELD_BYTES},
        {CHAT_TOOLS_HERMES, "<tool_call>{", "\"a\":{},", CHAT_MAX_HELD_BYTES},
        {CHAT_TOOLS_DEEPSEEK_V3, "", CALLS, 2 * CHAT_MAX_BLANKS},
        {CHAT_TOOLS_DEEPSEEK_V31, CALL, "é", 2048},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        chat_parsing parsing = {.thinking = CHAT_THINKING_POSSIBLE, .tools = cases[i].style};
        chat_parser *parser = chat_parser_create(&parsing);
        chat_text text = {0};
        size_t pushed = 0;
        for (const char *piece = cases[i].start; pushed < 300000; piece = cases[i].again) {
            chat_parser_push(parser, piece, strlen(piece), &text);
            pushed += strlen(piece);
            assert_in_range(pushed - text.bytes.size, 0, cases[i].most_held);
        }
        chat_parser_finish(parser, &text);
        assert_int_equal(text.bytes.size, pushed);
        chat_parser_destroy(parser);
        chat_text_free(&text);
    }
}

static const char *const SCRAPS[] = {
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<|python_tag|>",
    CALLS,
    CALL,
    SEP,
    END,
    ENDS,
    "```",
    "{",
    "}",
    "\"",
    "\\",
    "<",
    ",",
    "[",
    " ",
    "\n",
    "é",
    "f",
    F12,
    "{\"name\":\"f\",\"parameters\":{",
};

static void add_scraps(dice *d, uint32_t most, buffer *out)
{
    buffer_puts(out, "");
    for (uint32_t left = dice_below(d, most); left > 0; left--)
        buffer_puts(out, SCRAPS[dice_below(d, COUNT_OF(SCRAPS))]);
}

static void any_text_parses_the_same_in_any_pieces(void **state)
{
    (void)state;
    enum { ROUNDS = 10000 };
    dice d = {2};
    size_t with_call = 0;
    for (int round = 0; round < ROUNDS; round++) {
        chat_parsing parsing = {.thinking = dice_below(&d, CHAT_THINKING_BEGUN + 1),
                                .tools = dice_below(&d, CHAT_TOOLS_LIST + 1),
                                .is_constrained = dice_one_in(&d, 4),
                                .one_call = dice_one_in(&d, 4)};
        buffer text = {0}, whole = {0}, split = {0};
        add_scraps(&d, 24, &text);
        parse_reply(&parsing, text.data, text.size, 0, &d, &whole);
        parse_reply(&parsing, text.data, text.size, dice_between(&d, 1, 9), &d, &split);
        assert_string_equal(split.data, whole.data);
        with_call += strstr(whole.data, "F(") != NULL;
        if (!parsing.thinking && text.size && !strstr(whole.data, "F("))
            expect_content(parsing, text.data);
        buffer_free(&text);
        buffer_free(&whole);
        buffer_free(&split);
    }
    assert_in_range(with_call, ROUNDS / 100, ROUNDS / 2);
}

static void add_call(dice *d, const chat_syntax *s, buffer *text, buffer *runs)
{
    static const char *const names[] = {"f", "json", "a.b/c: d", "天気"};
    const char *name = names[dice_below(d, COUNT_OF(names))];
    buffer value = {0}, quoted = {0};
    add_scraps(d, 6, &value);
    json_write_text(&quoted, value.data);
    buffer_printf(text, "%s%s%s{\"a\": [{\"b\": %s}]}%s", s->before_name, name, s->after_name,
                  quoted.data, s->after_arguments);
    buffer_printf(runs, "F(%s)A({\"a\": [{\"b\": %s}]})", name, quoted.data);
    buffer_free(&value);
    buffer_free(&quoted);
}

static void what_a_grammar_writes_is_read_back(void **state)
{
    (void)state;
    dice d = {3};
    for (int round = 0; round < 500; round++) {
        chat_parsing parsing = {.tools = dice_between(&d, CHAT_TOOLS_HERMES, CHAT_TOOLS_LIST),
                                .calls_first = dice_one_in(&d, 2)};
        const chat_syntax *s = chat_syntax_of(parsing.tools);
        buffer text = {0}, runs = {0};
        buffer_puts(&text, s->first);
        for (uint32_t left = dice_between(&d, 1, 3); left > 0; left--) {
            add_call(&d, s, &text, &runs);
            buffer_puts(&text, left > 1 ? s->between : s->last);
        }
        expect(parsing, text.data, runs.data);
        buffer_free(&text);
        buffer_free(&runs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning),
        cmocka_unit_test(a_grammars_text_comes_out_exactly),
        cmocka_unit_test(only_the_gate_ends_gated_reasoning),
        cmocka_unit_test(the_prompts_end_says_how_a_reply_starts),
        cmocka_unit_test(hermes),
        cmocka_unit_test(malformed_calls_are_not_lost),
        cmocka_unit_test(deepseek),
        cmocka_unit_test(llama),
        cmocka_unit_test(little_is_held_back),
        cmocka_unit_test(endless_openings_are_given_up),
        cmocka_unit_test(any_text_parses_the_same_in_any_pieces),
        cmocka_unit_test(what_a_grammar_writes_is_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

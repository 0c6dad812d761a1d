/* The interpreter's messages and bounds. tests/e2e/test_templates.py compares its output with
 * Jinja2's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/mem.h"
#include "router/chat/jinja/jinja.h"

static const jinja_limits small = {
    .steps = 5000000, .memory_bytes = 32 << 20, .string_bytes = 4 << 20};

/* `json` becomes the variable x. */
static status render(const char *source, const char *json, buffer *out)
{
    jinja_program *program;
    cJSON *x;
    TRY(jinja_compile(source, strlen(source), &program));
    assert_int_equal(json_parse(json, strlen(json), SIZE_MAX, &x), STATUS_OK);
    status s = jinja_render(program, &(jinja_variable){"x", x}, 1, &small, out);
    cJSON_Delete(x);
    jinja_destroy(program);
    return s;
}

static void assert_renders(const char *source, const char *json, const char *expected)
{
    buffer out = {0};
    if (render(source, json, &out) != STATUS_OK)
        fail_msg("%.200s: %s", source, status_message());
    assert_string_equal(buffer_text(&out), expected);
    buffer_free(&out);
}

static void assert_fails(const char *source, const char *message)
{
    buffer out = {0};
    if (render(source, "null", &out) != STATUS_INVALID || !strstr(status_message(), message))
        fail_msg("%.200s: expected \"%s\", last failure \"%s\"", source, message, status_message());
    assert_int_equal(out.size, 0);
}

static void repeat(buffer *b, const char *text, int times)
{
    for (int i = 0; i < times; i++)
        buffer_puts(b, text);
}

static void line_ends_are_read_as_newlines(void **state)
{
    (void)state;
    assert_renders("", "0", "");
    assert_renders("a\n\n", "0", "a\n");
    assert_renders("  {% if x %}\r\na\rb{{ 'c\r\nd' }}\r\n  {% endif %}\r\n", "1", "a\nbc\nd\n");
    assert_renders("{{ x }}", "\"{{ 1 }}\\r\\n\"", "{{ 1 }}\r\n");
}

static void errors_name_the_construct_and_the_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a\n{% include 'b' %}", "line 2: unknown tag 'include'"},
        {"{% if 0 %}\r\n\r\n{{ x|wordwrap }}{% endif %}", "line 3: unknown filter 'wordwrap'"},
        {"{#\n#}{{ '\n' }}{{ x is\n escaped }}", "line 4: unknown test 'escaped'"},
        {"\n{{ 'a'.zfill(3) }}", "line 2: unknown method 'zfill' of a string"},
        {"a\n{{ lipsum() }}", "line 2: 'lipsum' is undefined"},
        {"{% for a in x recursive %}{% endfor %}", "expected '%}', found 'recursive'"},
        {"{% if x %}\n{% endfor %}", "line 2: expected 'endif', found 'endfor'"},
        {"{% if x %}\na", "line 2: expected 'endif', found 'the end of the template'"},
        {"{% if x %}{% else %}{% else %}{% endif %}", "expected 'endif', found 'else'"},
        {"{% endif %}", "'endif' belongs to no open tag"},
        {"{% break %}", "'break' is not directly inside a loop"},
        {"{% for a in x %}{% macro m() %}{% continue %}", "'continue' is not directly inside"},
        {"\n{{ x\n\n", "line 2: '{{' is never closed"},
        {"\n{{ 'a }}\n\n", "line 2: the string is never closed"},
        {"{# a", "'{#' is never closed"},
        {"{% raw %}a", "'raw' is never closed"},
        {"{{ }}", "expected an expression, found '}}'"},
        {"{{ f(*x) }}", "expected an expression, found '*'"},
        {"{{ f(a=1, 2) }}", "expected a keyword argument"},
        {"{{ \u201ca\u201d }}", "unexpected character '\u201c'"},
        {"{{ '\\ud800' }}", "'d800' is not a character"},
        {"\ncaf\xe9", "line 2: the text is not UTF-8"},
        {"{{ '%5.1f' % 1 }}", "unknown format '%5'"},
        {"{{ '{:>3}'.format(1) }}", "unknown format '{:>3}'"},
        {"{{ 'a' +\n x }}", "cannot apply '+' to a string and none"},
        {"{{ 99999999999999999999 }}", "does not fit in 64 bits"},
        {"{{ 2 ** 63 }}", "does not fit in 64 bits"},
        {"{{ (-9223372036854775807 - 1) // -1 }}", "does not fit in 64 bits"},
        {"{{ [1]|select }}", "cannot print a generator"},
        {"a\n\n{{ raise_exception('100%s') }}", "line 3: 100%s"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(cases[i][0], cases[i][1]);
}

static void deep_syntax_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"{{ ", "(", " }}"},         {"{{ ", "[", " }}"},
        {"{{ ", "-", "1 }}"},        {"{{ ", "not ", "1 }}"},
        {"{{ ", "x(", " }}"},        {"{{ ", "x[", " }}"},
        {"{{ ", "x is in [", " }}"}, {"{{ ", "1 if 0 else ", "1 }}"},
        {"{% set ", "(", " %}"},     {"", "{% if 1 %}", ""},
        {"{{ 1", "+1", " }}"},       {"{{ 1", " and 1", " }}"},
        {"{{ 1", " if 1", " }}"},    {"{{ 1", "|string", " }}"},
        {"{{ 'a'", "[0]", " }}"},    {"{{ 'a'", ".strip()", " }}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer source = {0};
        buffer_puts(&source, cases[i][0]);
        repeat(&source, cases[i][1], 30000);
        buffer_puts(&source, cases[i][2]);
        assert_fails(source.data, "nesting is deeper than");
        buffer_free(&source);
    }
}

static void long_chains_and_the_deepest_json_render(void **state)
{
    (void)state;
    buffer text = {0};
    buffer_puts(&text, "{% if 0 %}");
    repeat(&text, "{% elif 0 %}", 5000);
    buffer_puts(&text, "{% else %}{{ 0");
    repeat(&text, " + 1", 1000);
    buffer_puts(&text, " }}{% endif %}");
    assert_renders(text.data, "0", "1000");

    buffer_truncate(&text, 0);
    repeat(&text, "[", JSON_MAX_DEPTH);
    repeat(&text, "]", JSON_MAX_DEPTH);
    assert_renders("{% macro m(v) %}[{% for w in v %}{% if 1 %}{{ '' + m(w)|trim + '' }}{% endif %}"
                   "{% endfor %}]{% endmacro %}{{ m(x) }}",
                   text.data, text.data);
    buffer_free(&text);
}

#define REPEATED(start, step, end)                                                                 \
    "{% set n = namespace(" start ") %}{% for i in range(20000) %}" step "{% endfor %}" end

static void runaway_templates_are_stopped(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nesting"},
        {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "nesting"},
        {"{% set n = namespace() %}{% set n.n = n %}{{ n }}", "nesting"},
        {REPEATED("v=[]", "{% set n.v = [n.v] %}", "{{ n.v|tojson }}"), "nesting"},
        {REPEATED("v=[]", "{% set n.v = [n.v] %}", "{{ n.v < [n.v] }}"), "nesting"},
        {REPEATED("v=1, w=1", "{% set n.v = {1: n.v} %}{% set n.w = {1: n.w} %}",
                  "{{ n.v == n.w }}"),
         "nesting"},
        {REPEATED("l=range(9999)", "{% for j in n.l %}{% endfor %}", ""),
         "more than 5000000 steps"},
        {REPEATED("s='a' * 1000000", "{{ 'b' in n.s }}", ""), "steps"},
        {REPEATED("s='a'", "{% set n.s = n.s + n.s %}", ""), "grows beyond 4 MiB"},
        {REPEATED("s='a' * 1000", "{{ n.s }}", ""), "grows beyond 4 MiB"},
        {"{{ [1] * 9223372036854775807 }}", "grows beyond"},
        {REPEATED("s='a' * 9999", "{% set t = n.s[:-1] + 'b' %}", ""),
         "more than 32 MiB of memory"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(cases[i][0], cases[i][1]);

    buffer source = {0};
    repeat(&source, "a", JINJA_MAX_SOURCE_BYTES + 1);
    assert_fails(source.data, "the limit is 1048576");
    buffer_free(&source);
}

/* Copying on each turn would take hundreds of times the steps and the memory that are allowed. */
static void growing_a_value_is_linear(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {REPEATED("s=''", "{% set n.s = n.s + x + '.' %}", "{{ n.s|length }}"), "1000000"},
        {REPEATED("s=''", "{% set n.s = x ~ '.' ~ n.s %}", "{{ n.s|length }}"), "1000000"},
        {REPEATED("s=''", "{% set n.s = '.' + n.s + x %}", "{{ n.s|length }}"), "1000000"},
        {REPEATED("s=''", "{% set n.s %}{{ n.s }}{{ x }}.{% endset %}", "{{ n.s|length }}"),
         "1000000"},
        {REPEATED("s=x", "{% set n.s = n.s + x + n.s[-1] if n.s.endswith('z') %}",
                  "{{ n.s[-2:] }}"),
         "zz"},
        {REPEATED("l=[]", "{% set n.l = n.l + [i] %}", "{{ n.l|sum }}"), "199990000"},
        {REPEATED("l=range(20001)", "{% set n.l = n.l[1:] %}", "{{ n.l }}"), "[20000]"},
        {"{{ range(20000)|map('string')|unique(true)|list|length }}", "20000"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_renders(cases[i][0], "\"abcdefghijklmnopqrstuvwxyabcdefghijklmnopqrstuvwz\"",
                       cases[i][1]);
}

static void macros_and_loops_may_outlive_their_scope(void **state)
{
    (void)state;
    assert_renders("{% set n = namespace() %}{% with a = 1 %}{% macro m() %}{{ a }}{% endmacro %}"
                   "{% set n.m = m %}{% endwith %}{% with a = 2 %}{{ n.m() }}{% endwith %}",
                   "0", "1");
    assert_renders("{% set n = namespace() %}{% with a = 1 %}{% for i in x if a %}"
                   "{% set n.l = loop %}{% endfor %}{% endwith %}{{ n.l.index, n.l.previtem }}",
                   "[7, 8]", "(2, 7)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(line_ends_are_read_as_newlines),
        cmocka_unit_test(errors_name_the_construct_and_the_line),
        cmocka_unit_test(deep_syntax_is_refused),
        cmocka_unit_test(long_chains_and_the_deepest_json_render),
        cmocka_unit_test(runaway_templates_are_stopped),
        cmocka_unit_test(growing_a_value_is_linear),
        cmocka_unit_test(macros_and_loops_may_outlive_their_scope),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

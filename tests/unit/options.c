/* The command-line parser. tests/e2e/test_commands.py checks the programs' --help. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "base/options.h"

typedef struct {
    bool cache, eager;
    uint32_t length;
    uint64_t timeout_ns, linger_ns;
    const char *host;
    option_list keys;
    int mode;
} settings;

#define FIELD(name) .offset = offsetof(settings, name)

static const option table[] = {
    {"use-cache", NULL, "true", "", OPTION_SWITCH, FIELD(cache)},
    {"eager", NULL, NULL, "", OPTION_SWITCH, FIELD(eager)},
    {"max-len", "N", "7", "", OPTION_COUNT, FIELD(length), 2, 1 << 24},
    {"timeout", "SECONDS", "30", "", OPTION_SECONDS, FIELD(timeout_ns)},
    {"linger", "SECONDS", "1", "", OPTION_WAIT, FIELD(linger_ns)},
    {"host", "HOST", NULL, "", OPTION_TEXT, FIELD(host)},
    {"key", "KEY...", NULL, "", OPTION_LIST, FIELD(keys)},
    {"mode", "auto|always|never", "never", "", OPTION_CHOICE, FIELD(mode)},
    {0},
};

static settings plain, pool;
static buffer given;
static const char *model;

/* Splits the line at its blanks. Returns the exit status, or -1 to carry on. */
static int parse(const char *line)
{
    static char words[1024];
    char *argv[128] = {"test"};
    int argc = 1;
    assert_true(strlen(line) < sizeof words);
    for (char *rest = memcpy(words, line, strlen(line) + 1); rest;)
        argv[argc++] = strsep(&rest, " ");

    plain = pool = (settings){0};
    buffer_truncate(&given, 0);
    const option_group groups[] = {
        {.title = "Plain", .options = table, .target = &plain},
        {.title = "Pool", .options = table, .target = &pool, .prefix = "pool-", .given = &given},
    };
    option_command command = {"test MODEL", "A test.",        &model, NULL,
                              groups,       COUNT_OF(groups), NULL};
    int exit_status;
    return options_parse(&command, argc, argv, &exit_status) ? -1 : exit_status;
}

static void accepts(const char *line)
{
    assert_int_equal(parse(line), -1);
}

static void refuses(const char *line, const char *message)
{
    assert_int_equal(parse(line), EXIT_USAGE);
    if (!strstr(status_message(), message))
        fail_msg("%s: \"%s\" lacks \"%s\"", line, status_message(), message);
}

static void initial_values_apply(void **state)
{
    (void)state;
    accepts("m");
    assert_string_equal(model, "m");
    assert_true(plain.cache && !plain.eager);
    assert_int_equal(plain.length, 7);
    assert_int_equal(plain.timeout_ns, 30000000000);
    assert_null(plain.host);
    assert_int_equal(plain.mode, 2);
}

static void all_forms_are_equal(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "m_1 --max-len 9 --no-use-cache --host a_b=c",
        "--max_len 9 --no_use_cache --host=a_b=c m_1",
        "--max-len=9 --model m_1 --use-cache --no-use-cache --host a_b=c",
        "--model=m_1 --max-len 3 --max_len=9 --no-use_cache --host x --host a_b=c",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        accepts(lines[i]);
        assert_string_equal(model, "m_1");
        assert_int_equal(plain.length, 9);
        assert_false(plain.cache);
        assert_string_equal(plain.host, "a_b=c");
    }
}

static void numbers_are_read_exactly(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        uint32_t length;
    } cases[] = {{"m --max-len 32k", 32000},   {"m --max-len 32K", 32768},
                 {"m --max-len 25.6k", 25600}, {"m --max-len 1m", 1000000},
                 {"m --max-len 16M", 1 << 24}, {"m --max-len 010", 10}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        accepts(cases[i].line);
        assert_int_equal(plain.length, cases[i].length);
    }
    accepts("m --timeout .25");
    assert_int_equal(plain.timeout_ns, 250000000);
    accepts("m --linger 0");
    assert_int_equal(plain.linger_ns, 0);
}

static void bad_values_are_named_with_the_remedy(void **state)
{
    (void)state;
    static const char *const counts[] = {"1",    "17M", "-1",  "2.5", "4294967298",
                                         "0x10", "nan", "1e3", "8kb", "k"};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        char *line = mem_printf("m --max-len %s", counts[i]);
        char *message = mem_printf("%s: give a whole number from 2 to 16777216", line + 2);
        refuses(line, message);
        free(line);
        free(message);
    }
    refuses("m --timeout 0", "--timeout 0: give a number of seconds");
    refuses("m --linger -1", "--linger -1: give a number of seconds from 0");
    refuses("m --timeout inf", "--timeout inf: give a number of seconds");
    refuses("m --timeout 5s", "--timeout 5s: give a number of seconds");
    refuses("m --mode al", "--mode al: give one of auto|always|never");
    refuses("m --mode auto|always", "give one of");
    refuses("m --host", "--host needs a value: --host HOST");
    refuses("m --host= --eager", "--host needs a value");
    refuses("m --host --eager", "--host needs a value");
    refuses("m --eager=false", "write --eager or --no-eager");
}

static void typos_get_the_nearest_flag(void **state)
{
    (void)state;
    refuses("m --max-lne 3", "unknown flag --max-lne; did you mean --max-len?");
    refuses("m -host x", "did you mean --host?");
    refuses("m --HOST x", "did you mean --host?");
    refuses("m --no-usecache", "did you mean --no-use-cache?");
    refuses("m --pool-mod auto", "did you mean --pool-mode?");
    refuses("m --no-host", "unknown flag --no-host");
    assert_int_equal(parse("m --quantization=secret"), EXIT_USAGE);
    assert_string_equal(status_message(), "unknown flag --quantization");
}

static void lists_take_words_up_to_the_next_flag(void **state)
{
    (void)state;
    accepts("--key -a b --eager --key=c m");
    assert_int_equal(plain.keys.count, 3);
    assert_string_equal(plain.keys.items[0], "-a");
    assert_string_equal(plain.keys.items[2], "c");
    assert_string_equal(model, "m");
    refuses("m --key a  b", "is empty");

    buffer line = {0};
    buffer_puts(&line, "m --key");
    for (int i = 0; i < OPTION_LIST_MAX; i++)
        buffer_puts(&line, " secret");
    accepts(line.data);
    buffer_puts(&line, " secret");
    refuses(line.data, "--key ...: give at most 64 values");
    buffer_free(&line);
}

static void there_is_exactly_one_model(void **state)
{
    (void)state;
    refuses("--eager", "MODEL is missing");
    refuses("", "MODEL is missing");
    refuses("--key k m", "put it before --key");
    refuses("m n", "unexpected word 'n' after the model 'm'");
    refuses("m --model n", "unexpected word 'n'");
}

static void prefixed_flags_are_handed_on_without_the_prefix(void **state)
{
    (void)state;
    accepts("m --max-len 3 --pool_max_len 1k --no-pool-use-cache --pool-no-eager --pool-eager");
    assert_int_equal(plain.length, 3);
    assert_int_equal(pool.length, 1000);
    assert_true(plain.cache && !pool.cache);
    static const char words[] = "--max-len=1k\0--no-use-cache\0--no-eager\0--eager";
    assert_int_equal(given.size, sizeof words);
    assert_memory_equal(given.data, words, sizeof words);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(initial_values_apply),
        cmocka_unit_test(all_forms_are_equal),
        cmocka_unit_test(numbers_are_read_exactly),
        cmocka_unit_test(bad_values_are_named_with_the_remedy),
        cmocka_unit_test(typos_get_the_nearest_flag),
        cmocka_unit_test(lists_take_words_up_to_the_next_flag),
        cmocka_unit_test(there_is_exactly_one_model),
        cmocka_unit_test(prefixed_flags_are_handed_on_without_the_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

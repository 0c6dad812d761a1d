#include "bench/cluster/settings.h"

#include <string.h>

#include "base/mem.h"
#include "bench/cluster/cells.h"
#include "bench/items.h"

enum { MAX_TOKENS = 1 << 20, MAX_REQUESTS = 1000000 };

typedef struct {
    rig_settings settings;
    const char *short_shape, *long_shape, *longest_shape;
} typed;

#define TYPED(name) .offset = offsetof(typed, name)
#define FIELD(name) TYPED(settings.name)

static const option run_options[] = {
    {"only", "PATTERN[,...]", "*",
     "The rows or cells to run, such as failover,split/mixed or 'split/*/shaped/auto'. The rows "
     "are failover, overload, aged, split and equal.",
     OPTION_TEXT, FIELD(only)},
    {"seed", "N", "1", "Draws the prompts and the arrivals.", OPTION_COUNT, FIELD(seed), 0,
     INT32_MAX},
    {"json", NULL, NULL, "Print JSON instead of tables.", OPTION_SWITCH, FIELD(json)},
    {0},
};

static const option size_options[] = {
    {"short", "IN/OUT", "32/512", "Tokens of a short prompt and of its reply.", OPTION_TEXT,
     TYPED(short_shape)},
    {"long", "IN/OUT", "2048/64", "The same for a long one.", OPTION_TEXT, TYPED(long_shape)},
    {"longest", "IN/OUT", "8192/64", "The same for the rows aged and equal.", OPTION_TEXT,
     TYPED(longest_shape)},
    {"requests", "N", "60", "Requests in a cell.", OPTION_COUNT, FIELD(request_count), 2, 1000},
    {"rounds", "N", "5", "Take the median of so many, where one thing is timed at a time.",
     OPTION_COUNT, FIELD(round_count), 1, RIG_MAX_ROUNDS},
    {"link-mbit", "N", "10", "The shaped link's rate, in Mb/s.", OPTION_COUNT,
     FIELD(link_megabits_per_s), 1, 1000},
    {"overload-seconds", "SECONDS", "30", "How long the overload lasts.", OPTION_SECONDS,
     FIELD(overload_ns)},
    {"aging-requests", "N", "10000", "Requests that age a pool.", OPTION_COUNT, FIELD(aging_count),
     1, MAX_REQUESTS},
    {0},
};

static status read_shape(const char *flag, const char *text, rig_shape *out)
{
    static const option length = {.name = "length", .min = 2, .max = MAX_TOKENS};
    char *input = mem_printf("%s", text), *output = input;
    strsep(&output, "/");
    bool read = output &&
                options_parse_count(&length, bench_trim(input), &out->input) == STATUS_OK &&
                options_parse_count(&length, bench_trim(output), &out->output) == STATUS_OK;
    free(input);
    if (!read)
        return FAIL(STATUS_INVALID, "%s %s: give two numbers of tokens from 2 to %d, as in 2048/64",
                    flag, text, MAX_TOKENS);
    return STATUS_OK;
}

static status read_typed(typed *t)
{
    rig_settings *s = &t->settings;
    TRY(read_shape("--short", t->short_shape, &s->short_shape));
    TRY(read_shape("--long", t->long_shape, &s->long_shape));
    TRY(read_shape("--longest", t->longest_shape, &s->longest_shape));
    return rig_cells_check(s->only);
}

bool rig_settings_parse(int argc, char **argv, rig_settings *out, int *exit_status)
{
    typed t = {0};
    const option_group groups[] = {
        {.title = "Flags", .options = run_options, .target = &t},
        {.title = "Sizes", .options = size_options, .target = &t},
        {.title = "For every worker. These win over what a row sets",
         .options = worker_engine_options,
         .target = &t.settings.worker,
         .given = &t.settings.worker_words},
    };
    const option_command command = {
        .usage = "baton-bench cluster MODEL [FLAG...]",
        .about = "Starts routers and workers on this host's CPU, and measures how they meet a dead "
                 "worker, an overload and a well-used pool, and when splitting pays. With "
                 "--load-format dummy, MODEL needs only a config and a tokenizer.",
        .model = &t.settings.model,
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    bool parsed = options_parse(&command, argc, argv, exit_status) &&
                  options_accept(&command, read_typed(&t), exit_status);
    *out = t.settings;
    return parsed;
}

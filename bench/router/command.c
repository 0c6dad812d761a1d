/* baton-bench router: what the router itself costs, in first-token time, CPU and memory. */
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/options.h"
#include "base/signals.h"
#include "bench/commands.h"
#include "bench/router/measure.h"

enum {
    MAX_EVENTS = 1 << 27,  /* Read at a stretch. Each leaves a sample of 8 bytes. */
    FILES_PER_WORKER = 16, /* ZeroMQ's, with room to spare. */
    OTHER_FILES = 64,
};

#define FIELD(name) .offset = offsetof(front_settings, name)

static const option options[] = {
    {"streams", "N", "5000", "Streams that are read.", OPTION_COUNT, FIELD(stream_count), 1, 20000},
    {"unread", "N", "250", "Further streams, which nobody reads.", OPTION_COUNT,
     FIELD(unread_count), 0, 5000},
    {"workers", "N", "20", "Stand-in decode workers.", OPTION_COUNT, FIELD(worker_count), 1, 256},
    {"gap", "SECONDS", "0.2", "Between two tokens of a stream; at most 10.", OPTION_SECONDS,
     FIELD(gap_ns)},
    {"tokens", "N", "20", "For each stream in a pass.", OPTION_COUNT, FIELD(token_count), 2, 10000},
    {"passes", "N", "3", "Passes in each phase.", OPTION_COUNT, FIELD(pass_count), 1,
     FRONT_MAX_PASSES},
    {"json", NULL, NULL, "Print JSON instead of a table.", OPTION_SWITCH, FIELD(json)},
    {0},
};

static status check(const front_settings *s)
{
    if (s->gap_ns < NS_PER_MS || s->gap_ns > 10 * NS_PER_S)
        return FAIL(STATUS_INVALID, "--gap must be from 0.001 to 10 seconds");
    if ((uint64_t)s->stream_count * s->token_count * s->pass_count > MAX_EVENTS)
        return FAIL(STATUS_INVALID, "--streams x --tokens x --passes must be at most %d",
                    MAX_EVENTS);
    return STATUS_OK;
}

/* A stream takes one socket towards the router, and both ends of the bare sender's. */
static status allow_files(const front_settings *s)
{
    uint32_t needed =
        3 * s->stream_count + s->unread_count + FILES_PER_WORKER * s->worker_count + OTHER_FILES;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_max < needed)
        return FAIL(STATUS_SYSTEM,
                    "this run needs %u open files, and `ulimit -Hn` allows %lu; raise that, or "
                    "lower --streams",
                    needed, files.rlim_max);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    return STATUS_OK;
}

int bench_router(int argc, char **argv)
{
    front_settings s = {0};
    const option_command command = {
        .usage = "baton-bench router MODEL [FLAG...]",
        .about = "Runs a real router between stand-in workers and thousands of clients, on "
                 "loopback. Gives its share of first-token time, its CPU time for each token "
                 "beside that of a bare send, and its memory. MODEL needs a chat template, and no "
                 "weights.",
        .model = &s.model,
        .groups = &(option_group){.title = "Flags", .options = options, .target = &s},
        .group_count = 1,
    };
    int exit_status;
    if (!options_parse(&command, argc, argv, &exit_status))
        return exit_status;
    if (check(&s) != STATUS_OK)
        return options_refuse(&command);

    signals_exit_at_once();
    unsetenv("VLLM_API_KEY"); /* It is not meant for a router that lives for a minute. */
    front_report report;
    if (allow_files(&s) != STATUS_OK || front_measure(&s, &report) != STATUS_OK) {
        log_error("%s", status_message());
        return EXIT_FAILURE;
    }
    (s.json ? front_print_json : front_print_table)(&s, &report);
    return EXIT_SUCCESS;
}

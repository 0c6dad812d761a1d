/* baton: finds the subcommand and runs it. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/options.h"
#include "router/commands.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *help;
} commands[] = {
    {"serve", command_serve, "Serve a model: a router, and this host's workers."},
    {"router", command_router, "Run a router alone, for workers that you start yourself."},
    {"pull", command_pull, "Download a model, and print its folder."},
    {"bench", command_bench, "Run baton-bench."},
};

static const option_command baton = {.usage = "baton COMMAND [ARGUMENT...]"};

static void print_help(FILE *out)
{
    fprintf(out,
            "Usage: %s\n\n"
            "An OpenAI-compatible LLM server. One process computes each prompt's KV, and streams\n"
            "it to another that generates.\n\nCommands:\n",
            baton.usage);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-9s%s\n", commands[i].name, commands[i].help);
    fputs("\n`baton COMMAND --help` lists its flags, and `baton --version` prints the version.\n"
          "To begin: baton serve HuggingFaceTB/SmolLM2-360M-Instruct\n",
          out);
}

static int unknown_command(const char *name)
{
    status_set_message("unknown command '%s'; the command comes first, as in `baton serve MODEL`",
                       name);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (options_distance(name, commands[i].name) <= strlen(commands[i].name) / 3)
            status_set_message("unknown command '%s'; did you mean %s?", name, commands[i].name);
    return options_refuse(&baton);
}

/* Until the event loop takes the signals over there is nothing to wind down: a download resumes. */
static void exit_at_once(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[1], "--version")) {
        options_print_version();
        return EXIT_SUCCESS;
    }

    signal(SIGINT, exit_at_once);
    signal(SIGTERM, exit_at_once);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(argv[1], commands[i].name))
            return commands[i].run(argc - 1, argv + 1);
    return unknown_command(argv[1]);
}

/* baton-bench: finds the subcommand and runs it. */
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/options.h"
#include "bench/commands.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *help;
} commands[] = {
    {"kernels", bench_kernels, "Time the CPU kernels, as shares of this machine's peak."},
};

static const option_command bench = {.usage = "baton-bench COMMAND [FLAG...]"};

static void print_help(FILE *out)
{
    fprintf(out, "Usage: %s\n\nMeasures baton's parts on this machine.\n\nCommands:\n",
            bench.usage);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-9s%s\n", commands[i].name, commands[i].help);
    fputs("\n`baton-bench COMMAND --help` lists its flags.\n", out);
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
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(argv[1], commands[i].name))
            return commands[i].run(argc - 1, argv + 1);
    status_set_message("unknown command '%s'", argv[1]);
    return options_refuse(&bench);
}

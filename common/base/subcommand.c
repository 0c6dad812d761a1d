#include "base/subcommand.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/completion.h"
#include "base/manual.h"
#include "base/options.h"

static void print_help(const subcommand_program *program, const char *usage, FILE *out)
{
    fprintf(out, "Usage: %s\n\n%s\n\nCommands:\n", usage, program->about);
    size_t width = 0;
    for (const subcommand *c = program->commands; c->name; c++)
        if (strlen(c->name) > width)
            width = strlen(c->name);
    for (const subcommand *c = program->commands; c->name; c++)
        fprintf(out, "  %-*s  %s\n", (int)width, c->name, c->help);
    fprintf(out,
            "\n`%s COMMAND --help` lists its flags, and `%s --version` prints the version.\n"
            "To begin: %s\n",
            program->name, program->name, program->example);
}

static void print_manual(const subcommand_program *program, const char *usage)
{
    manual_begin(usage, program->about);
    manual_section("COMMANDS");
    for (const subcommand *c = program->commands; c->name; c++)
        manual_entry(c->name, c->help, NULL);
    manual_section("EXAMPLE");
    manual_paragraph(program->example);
    manual_section("SEE ALSO");
    for (const subcommand *c = program->commands; c->name; c++)
        manual_refer(program->name, c->name, c[1].name != NULL);
}

static void offer(const subcommand_program *program, const char *begun)
{
    for (const subcommand *c = program->commands; c->name; c++)
        completion_offer(begun, c->name, c->help);
    if (*begun == '-')
        completion_offer_options(&(option_command){0}, "", begun);
}

static int refuse(const subcommand_program *program, const char *usage, const char *typed)
{
    status_set_message("unknown command '%s'; the command comes first, as in `%s`", typed,
                       program->example);
    for (const subcommand *c = program->commands; c->name; c++)
        if (options_distance(typed, c->name) <= strlen(c->name) / 3)
            status_set_message("unknown command '%s'; did you mean %s?", typed, c->name);
    return options_refuse(&(option_command){.usage = usage});
}

int subcommand_run(const subcommand_program *program, int argc, char **argv)
{
    char usage[64];
    snprintf(usage, sizeof usage, "%s COMMAND [ARGUMENT...]", program->name);
    if (argc < 2) {
        print_help(program, usage, stderr);
        return EXIT_USAGE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(program, usage, stdout);
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[1], "--help=man")) {
        print_manual(program, usage);
        return EXIT_SUCCESS;
    }
    const char *begun = completion_asked(2, argv);
    if (begun) {
        offer(program, begun);
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[1], "--version")) {
        options_print_version();
        if (program->print_parts)
            program->print_parts();
        return EXIT_SUCCESS;
    }
    for (const subcommand *c = program->commands; c->name; c++)
        if (!strcmp(argv[1], c->name))
            return c->run(argc - 1, argv + 1);
    return refuse(program, usage, argv[1]);
}

/* The text of --help and --version. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/options.h"
#include "base/version.h"

enum { HELP_COLUMN = 32, LINE_WIDTH = 100 };

/* Goes on from `indent`, where the cursor is, and returns the column at which it stops. */
static int print_wrapped(const char *text, int indent)
{
    int width = LINE_WIDTH - indent;
    for (const char *blank; (int)strlen(text) > width && (blank = memrchr(text, ' ', width + 1));
         text = blank + 1)
        printf("%.*s\n%*s", (int)(blank - text), text, indent, "");
    return indent + printf("%s", text);
}

/* Goes on from `column`, where a flag has ended. `initial` may be NULL. */
static void print_meaning(int column, const char *meaning, const char *initial)
{
    if (column + 2 > HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    printf("%*s", HELP_COLUMN - column, "");
    column = print_wrapped(meaning, HELP_COLUMN);
    if (initial) {
        if (column + strlen(" [default: ]") + strlen(initial) > LINE_WIDTH)
            printf("\n%*s", HELP_COLUMN - 1, "");
        printf(" [default: %s]", initial);
    }
    putchar('\n');
}

static void print_option(const option *row)
{
    if (row->type == OPTION_SWITCH)
        print_meaning(printf("  --[no-]%s", row->name), row->help, row->initial ? "on" : "off");
    else
        print_meaning(printf("  --%s %s", row->name, row->value), row->help, row->initial);
}

void options_print_help(const option_command *command)
{
    printf("Usage: %s\n\n", command->usage);
    print_wrapped(command->about, 0);
    putchar('\n');
    if (command->model)
        puts("\nMODEL is a folder or a Hugging Face name. It may also follow --model.");

    for (size_t i = 0; i < command->group_count; i++) {
        const option_group *group = &command->groups[i];
        if (!group->title)
            continue;
        if (group->prefix) {
            print_meaning(printf("  --%sFLAG", group->prefix), group->title, NULL);
            continue;
        }
        printf("\n%s:\n", group->title);
        for (const option *row = group->options; row->name; row++)
            print_option(row);
    }
    putchar('\n');
    print_meaning(printf("  -h, --help"), "Print this text.", NULL);
    print_meaning(printf("  --version"), "Print the version.", NULL);
}

void options_print_version(void)
{
    printf("%s %s\n", program_invocation_short_name, BATON_VERSION);
}

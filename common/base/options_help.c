/* The text of --help and --version. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/options.h"
#include "base/version.h"

enum { HELP_COLUMN = 32, LINE_WIDTH = 100 };

/* Goes on from `indent`, where the cursor is, and ends the last line. */
static void print_wrapped(const char *text, int indent)
{
    while (*text) {
        int size = (int)strcspn(text, "\n");
        if (indent + size > LINE_WIDTH) {
            const char *blank = memrchr(text, ' ', LINE_WIDTH - indent + 1);
            size = blank ? (int)(blank - text) : size;
        }
        printf("%.*s\n", size, text);
        text += size + (text[size] != '\0');
        if (*text)
            printf("%*s", indent, "");
    }
}

static void print_option(const option *row)
{
    bool is_switch = row->type == OPTION_SWITCH;
    int column =
        is_switch ? printf("  --[no-]%s", row->name) : printf("  --%s %s", row->name, row->value);
    if (column + 2 > HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    printf("%*s", HELP_COLUMN - column, "");

    buffer help = {0};
    buffer_puts(&help, row->help);
    if (is_switch)
        buffer_printf(&help, " [default: %s]", row->initial ? "on" : "off");
    else if (row->initial)
        buffer_printf(&help, " [default: %s]", row->initial);
    print_wrapped(help.data, HELP_COLUMN);
    buffer_free(&help);
}

void options_print_help(const option_command *command)
{
    printf("Usage: %s\n\n", command->usage);
    print_wrapped(command->about, 0);
    if (command->model)
        puts("\nMODEL is a folder or a Hugging Face name. It may also follow --model.");

    for (size_t i = 0; i < command->group_count; i++) {
        const option_group *group = &command->groups[i];
        if (!group->title)
            continue;
        if (group->prefix) {
            printf("  --%sFLAG%*s", group->prefix,
                   HELP_COLUMN - (int)(strlen("  --FLAG") + strlen(group->prefix)), "");
            print_wrapped(group->title, HELP_COLUMN);
            continue;
        }
        printf("\n%s:\n", group->title);
        for (const option *row = group->options; row->name; row++)
            print_option(row);
    }
    printf("\n%-*sPrint this text.\n", HELP_COLUMN, "  -h, --help");
    printf("%-*sPrint the version.\n", HELP_COLUMN, "  --version");
}

void options_print_version(void)
{
    printf("%s %s\n", program_invocation_short_name, BATON_VERSION);
}

/* The walk over a command line. */
#include "base/options.h"
#include "base/completion.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/options_private.h"

typedef struct {
    const option_command *command;
    char **next, **end;
    const char *last_list; /* The list flag that may have swallowed MODEL. */
    const char *config;
    option_match *typed; /* The flags on the command line so far. */
    size_t typed_count;
} parser;

static bool takes_several(const option *row)
{
    return row->type == OPTION_LIST ||
           (option_is_foreign(row) && row->value && strstr(row->value, "..."));
}

static status take_model(parser *p, const char *word)
{
    const char **model = p->command->model;
    if ((!model || *model) && p->typed_count && p->typed[p->typed_count - 1].row->is_secret)
        return FAIL(
            STATUS_INVALID,
            "there is an unexpected word after --%s; for several values, write it without =",
            p->typed[p->typed_count - 1].row->name);
    if (!model)
        return FAIL(STATUS_INVALID, "unexpected word '%s'; a flag starts with --", word);
    if (*model)
        return FAIL(STATUS_INVALID,
                    "unexpected word '%s' after the model '%s'; a flag starts with --", word,
                    *model);
    *model = word;
    return STATUS_OK;
}

static status take_word(parser *p, const char *word)
{
    const char **model = p->command->model, **operand = p->command->operand;
    if ((model && !*model) || !operand || *operand)
        return take_model(p, word);
    *operand = word;
    return STATUS_OK;
}

/* `attached` is the value that was in the flag's own word, or NULL. */
static status next_value(parser *p, const option_flag *f, const char *attached,
                         const char *placeholder, const char **out)
{
    const char *value = attached;
    if (!value && p->next < p->end && strncmp(*p->next, "--", 2) != 0)
        value = *p->next++;
    if (!value || !*value)
        return FAIL(STATUS_INVALID, "%s needs a value: %s %s", f->shown, f->shown, placeholder);
    *out = value;
    return STATUS_OK;
}

static status take_row(parser *p, const option_flag *f, const char *attached)
{
    const option *row = f->match.row;
    if (option_is_switch(row)) {
        if (attached)
            return FAIL(STATUS_INVALID, "%s takes no value; write --%s or --no-%s", f->shown,
                        row->name, row->name);
        return options_take(p->command, f, f->match.negated ? "false" : "true");
    }

    const char *value;
    TRY(next_value(p, f, attached, row->value, &value));
    TRY(options_take(p->command, f, value));
    while (takes_several(row) && !attached && p->next < p->end && **p->next != '-') {
        if (!**p->next)
            return FAIL(STATUS_INVALID, "one of the values of %s is empty; leave it out", f->shown);
        if (!option_is_foreign(row))
            TRY(options_take(p->command, f, *p->next));
        p->next++;
        p->last_list = row->name;
    }
    return STATUS_OK;
}

static status take_flag(parser *p, const char *word)
{
    /* A short flag's number needs no blank, as in -O3. */
    bool is_short = isalpha((uint8_t)word[1]) && !strchr(word, '.');
    size_t size = strcspn(word, is_short ? "=0123456789" : "=");
    const char *attached = word[size] ? word + size + (word[size] == '=') : NULL;
    size_t name_size = strcspn(word, OPTION_SEPARATORS);
    if (name_size < size) /* What follows may be a key, so it is not shown. */
        return FAIL(STATUS_INVALID,
                    "%.*s has more in its word; give a flag and its value as two words, or join "
                    "them with =",
                    (int)name_size, word);
    option_flag f = options_read_flag(word, size);

    if (p->command->model && !strcmp(f.shown, "--model")) {
        TRY(next_value(p, &f, attached, "MODEL", &attached));
        return take_model(p, attached);
    }
    if (p->command->memory && !strcmp(f.shown, "--config")) {
        if (p->config)
            return FAIL(STATUS_INVALID, "--config is given twice; put the flags in one file");
        return next_value(p, &f, attached, "FILE", &p->config);
    }
    TRY(options_look_up(p->command, &f));
    p->typed[p->typed_count++] = f.match;
    return take_row(p, &f, attached);
}

static status store_initial(const option_command *command, const option_group *group)
{
    for (const option *row = group->options; row->name; row++)
        if (row->initial && !option_is_foreign(row))
            TRY(options_store(row, row->initial, command->memory,
                              option_field(&(option_match){.group = group, .row = row})));
    return STATUS_OK;
}

static status parse(parser *p)
{
    const option_command *command = p->command;
    for (size_t i = 0; i < command->group_count; i++)
        TRY(store_initial(command, &command->groups[i]));
    if (command->model)
        *command->model = NULL;
    if (command->operand)
        *command->operand = NULL;

    while (p->next < p->end) {
        const char *word = *p->next++;
        TRY(word[0] == '-' ? take_flag(p, word) : take_word(p, word));
    }
    if (p->config)
        TRY(options_read_config(command, p->config, p->typed, p->typed_count));

    bool is_optional = strstr(command->usage, "[MODEL]");
    if (!command->model || (*command->model ? **command->model : is_optional))
        return STATUS_OK;
    if (p->last_list)
        return FAIL(STATUS_INVALID,
                    "MODEL is missing; put it before --%s, which takes every word that follows",
                    p->last_list);
    return FAIL(STATUS_INVALID, "MODEL is missing; give a folder or a Hugging Face name, such as "
                                "HuggingFaceTB/SmolLM2-360M-Instruct");
}

int options_name_size(const char *usage)
{
    int size = (int)strcspn(usage, " ");
    while (usage[size] == ' ' && islower((uint8_t)usage[size + 1]))
        size += 1 + (int)strcspn(usage + size + 1, " ");
    return size;
}

int options_refuse(const option_command *command)
{
    const char *usage = command->usage;
    int size = options_name_size(usage);
    fprintf(stderr, "%.*s: %s\nSee `%.*s --help`.\n", size, usage, status_message(), size, usage);
    return EXIT_USAGE;
}

bool options_accept(const option_command *command, status checked, int *exit_status)
{
    if (checked != STATUS_OK)
        *exit_status = options_refuse(command);
    return checked == STATUS_OK;
}

bool options_parse(const option_command *command, int argc, char **argv, int *exit_status)
{
    const char *begun = completion_asked(argc, argv);
    if (begun) {
        completion_offer_options(command, argc > 2 ? argv[argc - 2] : "", begun);
        *exit_status = EXIT_SUCCESS;
        return false;
    }
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
            options_print_help(command, "");
        else if (!strncmp(argv[i], "--help=", strlen("--help=")))
            options_print_help(command, argv[i] + strlen("--help="));
        else if (!strcmp(argv[i], "--version"))
            options_print_version();
        else
            continue;
        *exit_status = EXIT_SUCCESS;
        return false;
    }

    parser p = {.command = command, .next = argv + 1, .end = argv + argc};
    p.typed = mem_alloc(argc, sizeof *p.typed);
    status result = parse(&p);
    free(p.typed);
    return options_accept(command, result, exit_status);
}

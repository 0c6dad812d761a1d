#include "base/options.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"

enum { NAME_SIZE = 64, MAX_SECONDS = 1000000 };

typedef struct {
    const option_command *command;
    char **next, **end;
    const char *last_list; /* The list flag that may have swallowed MODEL. */
} parser;

typedef struct {
    const option_group *group;
    const option *row;
    bool negated;
} match;

/* Returns what follows a plain decimal number, or NULL. strtod alone would also take "nan", hex
 * and leading blanks. */
static const char *read_decimal(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end > text && end == text + strspn(text, "0123456789.") ? end : NULL;
}

status options_parse_count(const option *row, const char *text, uint32_t *out)
{
    static const struct {
        const char *suffix;
        double factor;
    } units[] = {{"", 1}, {"k", 1e3}, {"K", 1 << 10}, {"m", 1e6}, {"M", 1 << 20}};

    double number;
    const char *suffix = read_decimal(text, &number);
    for (size_t i = 0; suffix && i < COUNT_OF(units); i++) {
        double exact = number * units[i].factor, whole = round(exact);
        if (!strcmp(suffix, units[i].suffix) && fabs(exact - whole) < 1e-6 && whole >= row->min &&
            whole <= row->max) {
            *out = (uint32_t)whole;
            return STATUS_OK;
        }
    }
    return FAIL(STATUS_INVALID, "give a whole number from %u to %u", row->min, row->max);
}

static status parse_limit(const option *row, const char *text, uint32_t *out)
{
    if (!strcmp(text, "auto") || !strcmp(text, "-1"))
        *out = OPTION_AUTO;
    else if (options_parse_count(row, text, out) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s, or auto", status_message());
    return STATUS_OK;
}

static status parse_seconds(const char *text, bool takes_zero, uint64_t *out_ns)
{
    double seconds;
    const char *rest = read_decimal(text, &seconds);
    if (!rest || *rest || seconds < (takes_zero ? 0 : 1e-9) || seconds > MAX_SECONDS)
        return FAIL(STATUS_INVALID, "give a number of seconds %s up to %d, such as 2.5",
                    takes_zero ? "from 0" : "above 0 and", MAX_SECONDS);
    *out_ns = (uint64_t)llround(seconds * NS_PER_S);
    return STATUS_OK;
}

static status parse_share(const char *text, double *out)
{
    double share;
    const char *rest = read_decimal(text, &share);
    if (!rest || *rest || share <= 0 || share > 1)
        return FAIL(STATUS_INVALID, "give a fraction above 0 and up to 1, such as 0.9");
    *out = share;
    return STATUS_OK;
}

static status parse_choice(const char *choices, const char *text, int *out)
{
    const char *choice = choices;
    for (int index = 0; *choice; index++) {
        size_t size = strcspn(choice, "|");
        if (strlen(text) == size && !memcmp(choice, text, size)) {
            *out = index;
            return STATUS_OK;
        }
        choice += size + (choice[size] == '|');
    }
    return FAIL(STATUS_INVALID, "give one of %s", choices);
}

static status store(const option_group *group, const option *row, const char *text)
{
    void *field = (char *)group->target + row->offset;
    option_list *list = field;
    switch (row->type) {
    case OPTION_SWITCH:
        *(bool *)field = !strcmp(text, "true");
        break;
    case OPTION_COUNT:
        return options_parse_count(row, text, field);
    case OPTION_LIMIT:
        return parse_limit(row, text, field);
    case OPTION_SECONDS:
    case OPTION_WAIT:
        return parse_seconds(text, row->type == OPTION_WAIT, field);
    case OPTION_SHARE:
        return parse_share(text, field);
    case OPTION_TEXT:
        *(const char **)field = text;
        break;
    case OPTION_LIST:
        if (list->count == OPTION_LIST_MAX)
            return FAIL(STATUS_INVALID, "give at most %d values", OPTION_LIST_MAX);
        list->items[list->count++] = text;
        break;
    case OPTION_CHOICE:
        return parse_choice(row->value, text, field);
    }
    return STATUS_OK;
}

static bool skip(const char **text, const char *start)
{
    size_t size = strlen(start);
    if (strncmp(*text, start, size) != 0)
        return false;
    *text += size;
    return true;
}

static bool find(const option_command *command, const char *name, match *out)
{
    for (size_t i = 0; i < command->group_count; i++) {
        const option_group *group = &command->groups[i];
        const char *rest = name;
        bool negated = skip(&rest, "no-");
        if (group->prefix && !skip(&rest, group->prefix))
            continue;
        negated = negated || skip(&rest, "no-");
        for (const option *row = group->options; row->name; row++) {
            if (!strcmp(row->name, rest) && (!negated || row->type == OPTION_SWITCH)) {
                *out = (match){group, row, negated};
                return true;
            }
        }
    }
    return false;
}

unsigned options_distance(const char *typed, const char *known)
{
    size_t rows = strnlen(typed, NAME_SIZE), columns = strnlen(known, NAME_SIZE);
    uint8_t cost[NAME_SIZE + 1][NAME_SIZE + 1] = {0};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (tolower((uint8_t)typed[i - 1]) != known[j - 1]));
            if (i > 1 && j > 1 && typed[i - 1] == known[j - 2] && typed[i - 2] == known[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

static status unknown_flag(const option_command *command, const char *flag, const char *name)
{
    char nearest[NAME_SIZE] = "";
    unsigned least = strlen(name) / 4 + 2;
    for (size_t i = 0; i < command->group_count; i++) {
        const option_group *group = &command->groups[i];
        for (const option *row = group->options; row->name; row++) {
            char known[NAME_SIZE];
            bool negated = row->type == OPTION_SWITCH && !strncmp(name, "no", 2);
            snprintf(known, sizeof known, "%s%s%s", negated ? "no-" : "",
                     group->prefix ? group->prefix : "", row->name);
            unsigned distance = options_distance(name, known);
            if (distance < least) {
                least = distance;
                memcpy(nearest, known, sizeof known);
            }
        }
    }
    if (*nearest)
        return FAIL(STATUS_INVALID, "unknown flag %s; did you mean --%s?", flag, nearest);
    return FAIL(STATUS_INVALID, "unknown flag %s", flag);
}

static status take_model(parser *p, const char *word)
{
    const char **model = p->command->model;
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
    const char **operand = p->command->operand;
    if (!operand || *operand)
        return take_model(p, word);
    *operand = word;
    return STATUS_OK;
}

static status take_value(const match *m, const char *flag, const char *value)
{
    if (store(m->group, m->row, value) != STATUS_OK) {
        const char *shown = m->row->type == OPTION_LIST ? "..." : value; /* It may be a key. */
        return FAIL(STATUS_INVALID, "%s %s: %s", flag, shown, status_message());
    }
    if (m->group->given) {
        if (m->row->type == OPTION_SWITCH)
            buffer_printf(m->group->given, "--%s%s", m->negated ? "no-" : "", m->row->name);
        else
            buffer_printf(m->group->given, "--%s=%s", m->row->name, value);
        buffer_putc(m->group->given, '\0');
    }
    return STATUS_OK;
}

static status take_flag(parser *p, const char *word)
{
    char flag[NAME_SIZE], dashed[NAME_SIZE];
    size_t size = strcspn(word, "=");
    snprintf(flag, sizeof flag, "%.*s", (int)size, word);
    memcpy(dashed, flag, sizeof flag);
    for (char *c = dashed; (c = strchr(c, '_'));)
        *c = '-';
    const char *name = dashed + strspn(dashed, "-");
    const char *value = word[size] ? word + size + 1 : NULL;

    match m = {0};
    bool is_model = p->command->model && !strcmp(dashed, "--model");
    if (!is_model && (name != dashed + 2 || !find(p->command, name, &m)))
        return unknown_flag(p->command, flag, name);
    if (!is_model && m.row->type == OPTION_SWITCH) {
        if (value)
            return FAIL(STATUS_INVALID, "%s takes no value; write --%s or --no-%s", flag,
                        m.row->name, m.row->name);
        return take_value(&m, flag, m.negated ? "false" : "true");
    }

    if (!value && p->next < p->end && strncmp(*p->next, "--", 2) != 0)
        value = *p->next++;
    if (!value || !*value)
        return FAIL(STATUS_INVALID, "%s needs a value: %s %s", flag, flag,
                    is_model ? "MODEL" : m.row->value);
    if (is_model)
        return take_model(p, value);
    TRY(take_value(&m, flag, value));
    while (m.row->type == OPTION_LIST && !word[size] && p->next < p->end && **p->next != '-') {
        if (!**p->next)
            return FAIL(STATUS_INVALID, "one of the values of %s is empty; leave it out", flag);
        TRY(take_value(&m, flag, *p->next++));
        p->last_list = m.row->name;
    }
    return STATUS_OK;
}

static status parse(parser *p)
{
    const option_command *command = p->command;
    for (size_t i = 0; i < command->group_count; i++)
        for (const option *row = command->groups[i].options; row->name; row++)
            if (row->initial)
                TRY(store(&command->groups[i], row, row->initial));
    if (command->model)
        *command->model = NULL;
    if (command->operand)
        *command->operand = NULL;

    while (p->next < p->end) {
        const char *word = *p->next++;
        TRY(word[0] == '-' ? take_flag(p, word) : take_word(p, word));
    }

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

int options_refuse(const option_command *command)
{
    /* The command's name is the words of its usage, up to the first placeholder or flag. */
    const char *usage = command->usage;
    int size = (int)strcspn(usage, " ");
    while (usage[size] == ' ' && islower((uint8_t)usage[size + 1]))
        size += 1 + (int)strcspn(usage + size + 1, " ");
    fprintf(stderr, "%.*s: %s\nSee `%.*s --help`.\n", size, usage, status_message(), size, usage);
    return EXIT_USAGE;
}

bool options_parse(const option_command *command, int argc, char **argv, int *exit_status)
{
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
            options_print_help(command);
        else if (!strcmp(argv[i], "--version"))
            options_print_version();
        else
            continue;
        *exit_status = EXIT_SUCCESS;
        return false;
    }

    parser p = {.command = command, .next = argv + 1, .end = argv + argc};
    if (parse(&p) == STATUS_OK)
        return true;
    *exit_status = options_refuse(command);
    return false;
}

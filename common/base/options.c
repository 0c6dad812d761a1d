/* The walk over a command line, and then over its --config file. */
#include "base/options.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/options_private.h"
#include "base/yaml_map.h"

typedef struct {
    const option_command *command;
    char **next, **end;
    const char *last_list; /* The list flag that may have swallowed MODEL. */
    const char *config;
    bool has_typed_model;
    option_match *typed; /* The flags on the command line, which hide those in the file. */
    size_t typed_count;
} parser;

/* A flag as it was written: "--a_b.c" is the name "a-b" and the path "c". */
typedef struct {
    char shown[2 * OPTION_NAME_SIZE], name[OPTION_NAME_SIZE];
    const char *path; /* Or NULL. It runs to the end of the word, or to its "=". */
    size_t dash_count;
    option_match match;
} flag;

static flag read_flag(const char *word, size_t size)
{
    flag f = {.dash_count = strspn(word, "-")};
    const char *name = word + f.dash_count, *dot = memchr(word, '.', size);
    snprintf(f.shown, sizeof f.shown, "%.*s", (int)size, word);
    snprintf(f.name, sizeof f.name, "%.*s", (int)((dot ? dot : word + size) - name), name);
    for (char *c = f.name; (c = strchr(c, '_'));)
        *c = '-';
    f.path = dot ? dot + 1 : NULL;
    return f;
}

static status look_up(const parser *p, flag *f)
{
    if (f->dash_count > 2 || !options_find(p->command, f->name, f->dash_count == 1, &f->match))
        return options_unknown(p->command, f->shown, f->name);
    const option *row = f->match.row;
    if (f->path && row->type != OPTION_OBJECT && !(option_is_foreign(row) && row->value))
        return FAIL(STATUS_INVALID, "%s: --%s is no JSON object, so no dot may follow it", f->shown,
                    row->name);
    return STATUS_OK;
}

static void *field_of(const option_match *m)
{
    return (char *)m->group->target + m->row->offset;
}

/* Values. That of a switch is "true" or "false". */

static status take_foreign(const flag *f, const char *value)
{
    const option *row = f->match.row;
    bool passes =
        options_word_index(row->initial, value) >= 0 ||
        (row->type == OPTION_IGNORED ? !row->initial : !row->value && !strcmp(value, "false"));
    if (!passes && row->initial)
        return FAIL(STATUS_INVALID, "%s %.100s is not supported, only %s. %s", f->shown, value,
                    row->initial, row->help);
    if (!passes)
        return FAIL(STATUS_INVALID, "%s is not supported. %s", f->shown, row->help);
    if (row->type == OPTION_IGNORED)
        log_info("--%s%s is ignored. %s", f->match.negated ? "no-" : "", row->name, row->help);
    return STATUS_OK;
}

/* `ours` is room for the result. */
static const char *translate(const option *row, const char *value, char ours[OPTION_NAME_SIZE])
{
    for (const char *pair = row->alike; pair && *pair;) {
        int size = (int)strcspn(pair, "|"), theirs = (int)strcspn(pair, "=");
        if (!strncmp(pair, value, theirs) && !value[theirs]) {
            snprintf(ours, OPTION_NAME_SIZE, "%.*s", size - theirs - 1, pair + theirs + 1);
            log_info("--%s %s is taken as %s", row->name, value, ours);
            return ours;
        }
        pair += size + (pair[size] == '|');
    }
    return value;
}

static status store(const parser *p, const flag *f, const char *value)
{
    if (!f->path)
        return options_store(f->match.row, value, p->command->memory, field_of(&f->match));
    char *path = mem_printf("%.*s", (int)strcspn(f->path, "="), f->path);
    status result = options_store_member(path, value, field_of(&f->match));
    free(path);
    return result;
}

static void hand_on(const flag *f, const char *value, buffer *words)
{
    const option *row = f->match.row;
    if (row->type == OPTION_SWITCH)
        buffer_printf(words, "--%s%s", strcmp(value, "true") ? "no-" : "", row->name);
    else if (f->path)
        buffer_printf(words, "--%s.%.*s=%s", row->name, (int)strcspn(f->path, "="), f->path, value);
    else
        buffer_printf(words, "--%s=%s", row->name, value);
    buffer_putc(words, '\0');
}

static status take_value(const parser *p, const flag *f, const char *value)
{
    const option *row = f->match.row;
    if (option_is_foreign(row))
        return take_foreign(f, value);
    char ours[OPTION_NAME_SIZE];
    value = translate(row, value, ours);
    if (store(p, f, value) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s %.200s: %s", f->shown,
                    row->is_secret || row->type == OPTION_LIST ? "..." : value, status_message());
    if (f->match.group->given && !row->is_secret)
        hand_on(f, value, f->match.group->given);
    return STATUS_OK;
}

static bool takes_several(const option *row)
{
    return row->type == OPTION_LIST ||
           (option_is_foreign(row) && row->value && strstr(row->value, "..."));
}

/* The command line */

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

/* `attached` is the value that was in the flag's own word, or NULL. */
static status next_value(parser *p, const flag *f, const char *attached, const char *placeholder,
                         const char **out)
{
    const char *value = attached;
    if (!value && p->next < p->end && strncmp(*p->next, "--", 2) != 0)
        value = *p->next++;
    if (!value || !*value)
        return FAIL(STATUS_INVALID, "%s needs a value: %s %s", f->shown, f->shown, placeholder);
    *out = value;
    return STATUS_OK;
}

static status take_row(parser *p, const flag *f, const char *attached)
{
    const option *row = f->match.row;
    if (option_is_switch(row)) {
        if (attached)
            return FAIL(STATUS_INVALID, "%s takes no value; write --%s or --no-%s", f->shown,
                        row->name, row->name);
        return take_value(p, f, f->match.negated ? "false" : "true");
    }

    const char *value;
    TRY(next_value(p, f, attached, row->value, &value));
    TRY(take_value(p, f, value));
    while (takes_several(row) && !attached && p->next < p->end && **p->next != '-') {
        if (!**p->next)
            return FAIL(STATUS_INVALID, "one of the values of %s is empty; leave it out", f->shown);
        if (!option_is_foreign(row))
            TRY(take_value(p, f, *p->next));
        p->next++;
        p->last_list = row->name;
    }
    return STATUS_OK;
}

static status take_flag(parser *p, const char *word)
{
    /* A short flag's number needs no blank, as in -O3. */
    size_t size = strcspn(word, word[1] == '-' || strchr(word, '.') ? "=" : "=0123456789");
    const char *attached = word[size] ? word + size + (word[size] == '=') : NULL;
    flag f = read_flag(word, size);

    if (p->command->model && !strcmp(f.shown, "--model")) {
        TRY(next_value(p, &f, attached, "MODEL", &attached));
        return take_model(p, attached);
    }
    if (p->command->memory && !strcmp(f.shown, "--config")) {
        if (p->config)
            return FAIL(STATUS_INVALID, "--config is given twice; put the flags in one file");
        return next_value(p, &f, attached, "FILE", &p->config);
    }
    TRY(look_up(p, &f));
    p->typed[p->typed_count++] = f.match;
    return take_row(p, &f, attached);
}

/* The file */

static bool was_typed(const parser *p, const option_match *m)
{
    for (const option_match *t = p->typed; t < p->typed + p->typed_count; t++)
        if (t->row == m->row && t->group->target == m->group->target)
            return true;
    return false;
}

/* A scalar as it was written, and anything else as JSON. */
static const char *keep_text(const parser *p, const cJSON *value)
{
    char *json = value->valuestring ? NULL : cJSON_PrintUnformatted(value);
    const char *text = json ? json : value->valuestring;
    text = text ? arena_copy(p->command->memory, text, strlen(text)) : "";
    cJSON_free(json);
    return text;
}

static status check_scalar(const flag *f, const cJSON *value)
{
    if (!value->valuestring)
        return FAIL(STATUS_INVALID, "%s takes a plain value here, not a list or a map", f->shown);
    if (!*value->valuestring || cJSON_IsNull(value))
        return FAIL(STATUS_INVALID, "%s has an empty value; give one, or leave it out", f->shown);
    return STATUS_OK;
}

static status take_file_switch(const parser *p, flag *f, const cJSON *value)
{
    bool is_on;
    if (!value->valuestring || !yaml_map_read_bool(value->valuestring, &is_on))
        return FAIL(STATUS_INVALID, "%s is a switch; give true or false", f->shown);
    f->match.negated = f->match.negated == is_on;
    return take_value(p, f, f->match.negated ? "false" : "true");
}

static status take_file_list(const parser *p, const flag *f, const cJSON *value)
{
    bool is_array = cJSON_IsArray(value);
    if (is_array && !value->child && f->match.row->is_secret)
        return FAIL(STATUS_INVALID, "%s has an empty list; give a value, or leave it out",
                    f->shown);
    ((option_list *)field_of(&f->match))->count = 0;
    for (const cJSON *item = is_array ? value->child : value; item;
         item = is_array ? item->next : NULL) {
        TRY(check_scalar(f, item));
        TRY(take_value(p, f, keep_text(p, item)));
    }
    return STATUS_OK;
}

static status take_entry(void *user, const char *key, const cJSON *value)
{
    const parser *p = user;
    flag f = read_flag(key, strlen(key));
    if (p->command->model && !f.path && !strcmp(f.name, "model")) {
        if (p->has_typed_model)
            return STATUS_OK;
        TRY(check_scalar(&f, value));
        *p->command->model = keep_text(p, value);
        return STATUS_OK;
    }
    if (!strcmp(f.name, "config") || strchr(key, '='))
        return FAIL(STATUS_INVALID, "%s cannot stand in this file; give each flag as `name: value`",
                    f.shown);
    TRY(look_up(p, &f));
    const option *row = f.match.row;
    /* A key that a template left blank must not leave the server open. */
    if (was_typed(p, &f.match) || (cJSON_IsNull(value) && !row->is_secret))
        return STATUS_OK;
    if (option_is_switch(row))
        return take_file_switch(p, &f, value);
    if (row->type == OPTION_LIST)
        return take_file_list(p, &f, value);
    if (row->type != OPTION_OBJECT && row->type != OPTION_ARRAY && !option_is_foreign(row))
        TRY(check_scalar(&f, value));
    if (f.path && cJSON_IsBool(value)) /* Which may be spelled "off". */
        return take_value(p, &f, cJSON_IsTrue(value) ? "true" : "false");
    return take_value(p, &f, keep_text(p, value));
}

static status take_file(parser *p)
{
    buffer text = {0};
    p->has_typed_model = p->command->model && *p->command->model;
    status result = file_read_text(NULL, p->config, &text);
    if (result != STATUS_OK)
        status_set_message("--config: %s", status_message());
    else if ((result = yaml_map_read(buffer_text(&text), text.size, take_entry, p)) != STATUS_OK)
        status_set_message("%s: %s", p->config, status_message());
    buffer_free(&text);
    return result;
}

/* Both */

static status store_initial(const option_command *command, const option_group *group)
{
    for (const option *row = group->options; row->name; row++)
        if (row->initial && !option_is_foreign(row))
            TRY(options_store(row, row->initial, command->memory,
                              field_of(&(option_match){.group = group, .row = row})));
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
        TRY(take_file(p));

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
    if (result == STATUS_OK)
        return true;
    *exit_status = options_refuse(command);
    return false;
}

/* One flag and its value, from the command line or from a file. */
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/options_private.h"

option_flag options_read_flag(const char *word, size_t size)
{
    option_flag f = {.dash_count = strspn(word, "-")};
    const char *name = word + f.dash_count, *dot = memchr(word, '.', size);
    snprintf(f.shown, sizeof f.shown, "%.*s", (int)size, word);
    snprintf(f.name, sizeof f.name, "%.*s", (int)((dot ? dot : word + size) - name), name);
    for (char *c = f.name; (c = strchr(c, '_'));)
        *c = '-';
    f.path = dot ? dot + 1 : NULL;
    return f;
}

status options_look_up(const option_command *command, option_flag *f)
{
    if (f->dash_count > 2 || !options_find(command, f->name, f->dash_count == 1, &f->match))
        return options_unknown(command, f->shown, f->name);
    const option *row = f->match.row;
    if (f->path && row->type != OPTION_OBJECT && !(option_is_foreign(row) && row->value))
        return FAIL(STATUS_INVALID, "%s: --%s is no JSON object, so no dot may follow it", f->shown,
                    row->name);
    return STATUS_OK;
}

static status take_foreign(const option_flag *f, const char *value)
{
    const option *row = f->match.row;
    bool passes =
        options_word_index(row->initial, value) >= 0 ||
        (row->type == OPTION_IGNORED ? !row->initial : !row->value && !strcmp(value, "false"));
    if (row->unless && (strstr(f->shown, row->unless) || strstr(value, row->unless)))
        return FAIL(STATUS_INVALID, "%s in --%s is not supported. %s", row->unless, row->name,
                    row->help);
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

static status store(const option_command *command, const option_flag *f, const char *value)
{
    if (!f->path)
        return options_store(f->match.row, value, command->memory, option_field(&f->match));
    char *path = mem_printf("%.*s", (int)strcspn(f->path, "="), f->path);
    status result = options_store_member(path, value, option_field(&f->match));
    free(path);
    return result;
}

static void hand_on(const option_flag *f, const char *value, buffer *words)
{
    const option *row = f->match.row;
    if (row->type == OPTION_SWITCH)
        buffer_add_word(words, "--%s%s", strcmp(value, "true") ? "no-" : "", row->name);
    else if (f->path)
        buffer_add_word(words, "--%s.%.*s=%s", row->name, (int)strcspn(f->path, "="), f->path,
                        value);
    else
        buffer_add_word(words, "--%s=%s", row->name, value);
}

status options_take(const option_command *command, const option_flag *f, const char *value)
{
    const option *row = f->match.row;
    if (option_is_foreign(row))
        return take_foreign(f, value);
    char ours[OPTION_NAME_SIZE];
    value = translate(row, value, ours);
    if (store(command, f, value) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s %.200s: %s", f->shown,
                    row->is_secret || row->type == OPTION_LIST ? "..." : value, status_message());
    if (f->match.group->given && !row->is_secret)
        hand_on(f, value, f->match.group->given);
    return STATUS_OK;
}

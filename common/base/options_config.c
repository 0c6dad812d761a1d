/* From the entries of --config FILE to flags. */
#include <string.h>

#include "base/file.h"
#include "base/options_private.h"
#include "base/yaml_map.h"

typedef struct {
    const option_command *command;
    const option_match *typed;
    size_t typed_count;
    bool has_typed_model;
} config;

static bool was_typed(const config *c, const option_match *m)
{
    for (const option_match *t = c->typed; t < c->typed + c->typed_count; t++)
        if (t->row == m->row && t->group->target == m->group->target)
            return true;
    return false;
}

/* A scalar as it was written, and anything else as JSON. */
static const char *keep_text(const config *c, const cJSON *value)
{
    char *json = value->valuestring ? NULL : cJSON_PrintUnformatted(value);
    const char *text = json ? json : value->valuestring;
    text = text ? arena_copy(c->command->memory, text, strlen(text)) : "";
    cJSON_free(json);
    return text;
}

static status check_scalar(const option_flag *f, const cJSON *value)
{
    if (!value->valuestring)
        return FAIL(STATUS_INVALID, "%s takes a plain value here, not a list or a map", f->shown);
    if (!*value->valuestring || cJSON_IsNull(value))
        return FAIL(STATUS_INVALID, "%s has an empty value; give one, or leave it out", f->shown);
    return STATUS_OK;
}

static status take_switch(const config *c, option_flag *f, const cJSON *value)
{
    bool is_on;
    if (!value->valuestring || !yaml_map_read_bool(value->valuestring, &is_on))
        return FAIL(STATUS_INVALID, "%s is a switch; give true or false", f->shown);
    f->match.negated = f->match.negated == is_on;
    return options_take(c->command, f, f->match.negated ? "false" : "true");
}

static status take_list(const config *c, const option_flag *f, const cJSON *value)
{
    bool is_array = cJSON_IsArray(value);
    if (is_array && !value->child && f->match.row->is_secret)
        return FAIL(STATUS_INVALID, "%s has an empty list; give a value, or leave it out",
                    f->shown);
    ((option_list *)option_field(&f->match))->count = 0;
    for (const cJSON *item = is_array ? value->child : value; item;
         item = is_array ? item->next : NULL) {
        TRY(check_scalar(f, item));
        TRY(options_take(c->command, f, keep_text(c, item)));
    }
    return STATUS_OK;
}

static status take_entry(void *user, const char *key, const cJSON *value)
{
    const config *c = user;
    option_flag f = options_read_flag(key, strlen(key));
    if (c->command->model && !f.path && !strcmp(f.name, "model")) {
        if (c->has_typed_model)
            return STATUS_OK;
        TRY(check_scalar(&f, value));
        *c->command->model = keep_text(c, value);
        return STATUS_OK;
    }
    if (!strcmp(f.name, "config") || strchr(key, '='))
        return FAIL(STATUS_INVALID, "%s cannot stand in this file; give each flag as `name: value`",
                    f.shown);
    TRY(options_look_up(c->command, &f));
    const option *row = f.match.row;
    /* A key that a template left blank must not leave the server open. */
    if (was_typed(c, &f.match) || (cJSON_IsNull(value) && !row->is_secret))
        return STATUS_OK;
    if (option_is_switch(row))
        return take_switch(c, &f, value);
    if (row->type == OPTION_LIST)
        return take_list(c, &f, value);
    if (row->type != OPTION_OBJECT && row->type != OPTION_ARRAY && !option_is_foreign(row))
        TRY(check_scalar(&f, value));
    if (f.path && cJSON_IsBool(value)) /* Which may be spelled "off". */
        return options_take(c->command, &f, cJSON_IsTrue(value) ? "true" : "false");
    return options_take(c->command, &f, keep_text(c, value));
}

status options_read_config(const option_command *command, const char *path,
                           const option_match *typed, size_t typed_count)
{
    config c = {command, typed, typed_count, command->model && *command->model};
    buffer text = {0};
    status result = file_read_text(NULL, path, &text);
    if (result != STATUS_OK)
        status_set_message("--config: %s", status_message());
    else if ((result = yaml_map_read(buffer_text(&text), text.size, take_entry, &c)) != STATUS_OK)
        status_set_message("%s: %s", path, status_message());
    buffer_free(&text);
    return result;
}

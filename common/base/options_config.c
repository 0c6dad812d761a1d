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

static const char *keep(const config *c, const char *text)
{
    return arena_copy(c->command->memory, text, strlen(text));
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
        TRY(options_take(c->command, f, keep(c, item->valuestring)));
    }
    return STATUS_OK;
}

/* A scalar is the JSON's own text, unless it is one member of it. */
static status take_json(const config *c, const option_flag *f, const cJSON *value)
{
    if (value->valuestring && !f->path)
        return options_take(c->command, f, value->valuestring);
    char *json = cJSON_PrintUnformatted(value);
    status result = json ? options_take(c->command, f, json) : FAIL(STATUS_SYSTEM, "out of memory");
    cJSON_free(json);
    return result;
}

static status take_entry(void *user, const char *key, const cJSON *value)
{
    const config *c = user;
    option_flag f = options_read_flag(key, strlen(key));
    if (c->command->model && !f.path && !strcmp(f.name, "model")) {
        if (c->has_typed_model)
            return STATUS_OK;
        TRY(check_scalar(&f, value));
        *c->command->model = keep(c, value->valuestring);
        return STATUS_OK;
    }
    if (!strcmp(f.name, "config") || strchr(key, '='))
        return FAIL(STATUS_INVALID, "%s cannot stand in this file; give each flag as `name: value`",
                    f.shown);
    TRY(options_look_up(c->command, &f));
    const option *row = f.match.row;
    /* A key that a template left blank must not leave the server open. */
    if (was_typed(c, &f.match) || (cJSON_IsNull(value) && !row->is_secret && !f.path))
        return STATUS_OK;
    if (option_is_switch(row))
        return take_switch(c, &f, value);
    if (row->type == OPTION_LIST)
        return take_list(c, &f, value);
    if (row->type == OPTION_OBJECT || row->type == OPTION_ARRAY || option_is_foreign(row))
        return take_json(c, &f, value);
    TRY(check_scalar(&f, value));
    return options_take(c->command, &f, keep(c, value->valuestring));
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

#include "router/dialects/rewrite.h"

#include <string.h>

#include "router/openai/prompt.h"

void dialect_put(cJSON *to, const char *name, const cJSON *value)
{
    if (value)
        cJSON_AddItemToObject(to, name, cJSON_Duplicate(value, true));
}

void dialect_copy_all(const cJSON *from, const char *const *names, cJSON *to)
{
    for (; *names; names++)
        dialect_put(to, *names, json_get(from, *names));
}

bool dialect_is(const cJSON *object, const char *type)
{
    return strcmp(json_get_text(object, "type"), type) == 0;
}

status dialect_read_string(const cJSON *object, const char *name, const char **out)
{
    *out = cJSON_GetStringValue(json_get(object, name));
    return *out ? STATUS_OK : FAIL(STATUS_INVALID, ".%s must be a string", name);
}

status dialect_read_each(const cJSON *array, dialect_reader *read, void *user)
{
    if (array && !cJSON_IsArray(array))
        return FAIL(STATUS_INVALID, " must be an array");
    int count = cJSON_GetArraySize(array);
    if (count > OPENAI_MAX_MESSAGES)
        return FAIL(STATUS_INVALID, " has %d entries, and the limit is %d", count,
                    OPENAI_MAX_MESSAGES);
    size_t index = 0;
    for (const cJSON *item = array ? array->child : NULL; item; item = item->next, index++) {
        status result =
            cJSON_IsObject(item) ? read(item, user) : FAIL(STATUS_INVALID, " must be an object");
        if (result != STATUS_OK)
            return FAIL(result, "[%zu]%s", index, status_message());
    }
    return STATUS_OK;
}

status dialect_append_part(const cJSON *part, buffer *text)
{
    const char *type = json_get_text(part, "type"), *piece = cJSON_GetStringValue(part);
    const char *key = strcmp(type, "refusal") == 0 ? "refusal" : "text";
    if (!piece && *type && !strstr(type, key))
        return FAIL(STATUS_UNSUPPORTED,
                    " has the type '%.40s', and this server reads only text. Leave it out", type);
    if (!piece)
        TRY(dialect_read_string(part, key, &piece));
    buffer_puts(text, text->size ? "\n" : "");
    buffer_puts(text, piece);
    return STATUS_OK;
}

static status read_part(const cJSON *part, void *text)
{
    return dialect_append_part(part, text);
}

status dialect_read_text(const cJSON *object, const char *name, buffer *text)
{
    const cJSON *value = json_get(object, name);
    if (cJSON_IsString(value))
        return dialect_append_part(value, text);
    if (value && !cJSON_IsArray(value))
        return FAIL(STATUS_INVALID, ".%s must be a string or an array", name);
    status result = dialect_read_each(value, read_part, text);
    return result == STATUS_OK ? result : FAIL(result, ".%s%s", name, status_message());
}

void dialect_blame(status result, const char *name, openai_error *error)
{
    if (result != STATUS_OK)
        openai_refuse(error, 400, name, "%s%s.", name, status_message());
}

status dialect_add_tool(cJSON *chat, const cJSON *tool, const char *parameters)
{
    const char *name;
    TRY(dialect_read_string(tool, "name", &name));
    const cJSON *schema = json_get(tool, parameters);
    if (schema && !cJSON_IsObject(schema))
        return FAIL(STATUS_INVALID, ".%s must be a JSON schema", parameters);

    cJSON *tools = (cJSON *)json_get(chat, "tools"), *entry = cJSON_CreateObject();
    cJSON_AddItemToArray(tools ? tools : cJSON_AddArrayToObject(chat, "tools"), entry);
    cJSON_AddStringToObject(entry, "type", "function");
    cJSON *function = cJSON_AddObjectToObject(entry, "function");
    cJSON_AddStringToObject(function, "name", name);
    dialect_put(function, "description", json_get(tool, "description"));
    dialect_put(function, "parameters", schema);
    dialect_put(function, "strict", json_get(tool, "strict"));
    return STATUS_OK;
}

void dialect_choose_tool(cJSON *chat, const char *name)
{
    cJSON *choice = cJSON_AddObjectToObject(chat, "tool_choice");
    cJSON_AddStringToObject(choice, "type", "function");
    cJSON_AddStringToObject(cJSON_AddObjectToObject(choice, "function"), "name", name);
}

void dialect_set_format(cJSON *chat, const cJSON *format, const char *path, openai_error *error)
{
    if (!format || dialect_is(format, "text"))
        return;
    cJSON *out = cJSON_AddObjectToObject(chat, "response_format");
    dialect_put(out, "type", json_get(format, "type"));
    if (dialect_is(format, "json_object"))
        return;
    if (!dialect_is(format, "json_schema") || !json_get(format, "schema"))
        openai_refuse(error, 400, path,
                      "'%s' must have the 'type' \"text\" or \"json_object\", or \"json_schema\" "
                      "and a 'schema'.",
                      path);
    dialect_copy_all(format, (const char *const[]){"name", "schema", NULL},
                     cJSON_AddObjectToObject(out, "json_schema"));
}

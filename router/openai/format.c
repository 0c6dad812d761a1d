#include "router/openai/format.h"

#include <string.h>

#include "base/mem.h"
#include "grammar/regex.h"
#include "grammar/schema.h"

enum { MAX_CHOICES = 100000 };

typedef status format_reader(grammar_builder *b, const cJSON *value, grammar_node *out);

static status read_schema(grammar_builder *b, const cJSON *value, grammar_node *out)
{
    if (!cJSON_IsString(value))
        return grammar_schema(b, value, out);

    cJSON *parsed;
    status result = json_parse_string(value->valuestring, OPENAI_MAX_VALUES, &parsed);
    if (result != STATUS_OK)
        return FAIL(result, "the string cannot be read as JSON: %s", status_message());
    result = grammar_schema(b, parsed, out);
    cJSON_Delete(parsed);
    return result;
}

static status read_json_object(grammar_builder *b, const cJSON *value, grammar_node *out)
{
    if (!cJSON_IsTrue(value))
        return FAIL(STATUS_INVALID, "it must be true or false");
    return grammar_schema_object(b, NULL, out);
}

static status read_regex(grammar_builder *b, const cJSON *value, grammar_node *out)
{
    if (!cJSON_IsString(value))
        return FAIL(STATUS_INVALID, "it must be a string");
    buffer text = {0};
    json_append_bytes(&text, value->valuestring);
    status result = grammar_regex(b, buffer_text(&text), text.size, GRAMMAR_REGEX_WHOLE, out);
    buffer_free(&text);
    return result;
}

static status read_choice(grammar_builder *b, const cJSON *value, grammar_node *out)
{
    int count = cJSON_IsArray(value) ? cJSON_GetArraySize(value) : 0;
    if (count == 0 || count > MAX_CHOICES)
        return FAIL(STATUS_INVALID, "it must be an array of 1 to %d strings", MAX_CHOICES);
    *out = GRAMMAR_NOTHING;
    for (const cJSON *item = value->child; item; item = item->next) {
        if (!cJSON_IsString(item))
            return FAIL(STATUS_INVALID, "each choice must be a string");
        buffer text = {0};
        json_append_bytes(&text, item->valuestring);
        *out = grammar_either(b, *out, grammar_literal(b, buffer_text(&text), text.size));
        buffer_free(&text);
    }
    return STATUS_OK;
}

static status read_unsupported(grammar_builder *b, const cJSON *value, grammar_node *out)
{
    (void)b, (void)value, (void)out;
    return FAIL(STATUS_INVALID, "it is not supported; use a JSON schema, a regex or a choice");
}

static status read_response_format(grammar_builder *b, const cJSON *value, grammar_node *out)
{
    const char *type = cJSON_GetStringValue(json_get(value, "type"));
    if (type && strcmp(type, "json_object") == 0)
        return grammar_schema_object(b, NULL, out);
    if (!type || strcmp(type, "json_schema") != 0)
        return FAIL(STATUS_INVALID,
                    "it must be an object whose 'type' is text, json_object or json_schema");
    const cJSON *schema = json_get(json_get(value, "json_schema"), "schema");
    if (!schema)
        return FAIL(STATUS_INVALID, "it needs \"json_schema\": {\"name\": ..., \"schema\": {...}}");
    return read_schema(b, schema, out);
}

#define OUTPUTS "structured_outputs"

static const struct {
    const char *name;
    format_reader *read;
} formats[] = {
    {"response_format", read_response_format},
    {OUTPUTS ".json", read_schema},
    {OUTPUTS ".json_object", read_json_object},
    {OUTPUTS ".regex", read_regex},
    {OUTPUTS ".choice", read_choice},
    {OUTPUTS ".grammar", read_unsupported},
    {OUTPUTS ".structural_tag", read_unsupported},
    {"guided_json", read_schema},
    {"guided_regex", read_regex},
    {"guided_choice", read_choice},
    {"guided_grammar", read_unsupported},
};

static bool asks_nothing(format_reader *read, const cJSON *value)
{
    const char *type = cJSON_GetStringValue(json_get(value, "type"));
    return !value || (read == read_json_object && cJSON_IsFalse(value)) ||
           (read == read_response_format && type && strcmp(type, "text") == 0);
}

const char *openai_format_read(const cJSON *body, grammar_builder *b, grammar_node *out,
                               openai_error *error)
{
    const cJSON *outputs = openai_field(body, OUTPUTS, cJSON_Object, error), *asked = NULL;
    const char *name = NULL, *field = NULL;
    format_reader *read = NULL;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const char *dot = strchr(formats[i].name, '.');
        const cJSON *value = dot ? json_get(outputs, dot + 1) : json_get(body, formats[i].name);
        if (asks_nothing(formats[i].read, value))
            continue;
        field = dot ? OUTPUTS : formats[i].name;
        if (asked)
            openai_refuse(error, 400, field, "'%s' and '%s' each ask for a format: keep one.", name,
                          formats[i].name);
        asked = value;
        name = formats[i].name;
        read = formats[i].read;
    }
    if (asked && !error->code && read(b, asked, out) != STATUS_OK)
        openai_refuse(error, 400, field, "'%s' cannot be used: %s.", name, status_message());
    return error->code ? NULL : field;
}

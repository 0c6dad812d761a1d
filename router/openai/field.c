#include "router/openai/field.h"

#include <float.h>
#include <inttypes.h>

#include "base/mem.h"

cJSON *openai_parse_body(const char *text, size_t size, openai_error *error)
{
    cJSON *body;
    if (json_parse(text, size, OPENAI_MAX_VALUES, &body) != STATUS_OK) {
        openai_refuse(error, 400, NULL, "The body cannot be read as JSON: %s.", status_message());
        return NULL;
    }
    if (!cJSON_IsObject(body)) {
        openai_refuse(error, 400, NULL, "The body must be a JSON object.");
        cJSON_Delete(body);
        return NULL;
    }
    return body;
}

static const char *type_name(int type)
{
    switch (type & 0xff) {
    case cJSON_NULL:
        return "null";
    case cJSON_String:
        return "a string";
    case cJSON_Array:
        return "an array";
    case cJSON_Object:
        return "an object";
    default:
        return "a boolean";
    }
}

static const char *describe(const cJSON *value)
{
    return cJSON_IsNumber(value) ? value->valuestring : type_name(value->type);
}

static void refuse_value(const char *name, const char *wanted, const cJSON *value,
                         openai_error *error)
{
    openai_refuse(error, 400, name, "'%s' must be %s, not %.40s.", name, wanted, describe(value));
}

const cJSON *openai_field(const cJSON *object, const char *name, int type, openai_error *error)
{
    const cJSON *value = json_get(object, name);
    if (!value || value->type & type)
        return value;
    refuse_value(name, type_name(type), value, error);
    return NULL;
}

bool openai_field_bool(const cJSON *object, const char *name, bool fallback, openai_error *error)
{
    const cJSON *value = json_get(object, name);
    if (cJSON_IsBool(value))
        return cJSON_IsTrue(value);
    if (value)
        refuse_value(name, "true or false", value, error);
    return fallback;
}

int64_t openai_field_integer(const cJSON *object, const char *name, int64_t min, int64_t max,
                             int64_t fallback, openai_error *error)
{
    const cJSON *value = json_get(object, name);
    int64_t number;
    if (!value)
        return fallback;
    if (json_to_int64(value, &number) && number >= min && number <= max)
        return number;
    openai_refuse(error, 400, name,
                  "'%s' must be an integer from %" PRId64 " to %" PRId64 ", not %.40s.", name, min,
                  max, describe(value));
    return fallback;
}

bool openai_has_at_most(const cJSON *list, int limit, const char *name, openai_error *error)
{
    int count = cJSON_GetArraySize(list);
    if (count > limit)
        openai_refuse(error, 400, name, "'%s' has %d entries, and the limit is %d.", name, count,
                      limit);
    return count <= limit;
}

void openai_field_sampling(const cJSON *object, token_sampling *sampling, openai_error *error)
{
    const struct {
        const char *name;
        float *target;
        double min, max;
        const char *wanted;
    } numbers[] = {
        {"temperature", &sampling->temperature, 0, 2, "a number from 0 to 2"},
        {"top_p", &sampling->top_p, FLT_MIN, 1, "a number above 0 and at most 1"},
        {"min_p", &sampling->min_p, 0, 1, "a number from 0 to 1"},
        {"repetition_penalty", &sampling->repetition_penalty, FLT_MIN, FLT_MAX, "a number above 0"},
        {"frequency_penalty", &sampling->frequency_penalty, -2, 2, "a number from -2 to 2"},
        {"presence_penalty", &sampling->presence_penalty, -2, 2, "a number from -2 to 2"},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        const cJSON *value = json_get(object, numbers[i].name);
        if (!value)
            continue;
        if (cJSON_IsNumber(value) && value->valuedouble >= numbers[i].min &&
            value->valuedouble <= numbers[i].max)
            *numbers[i].target = (float)value->valuedouble;
        else
            refuse_value(numbers[i].name, numbers[i].wanted, value, error);
    }
    int64_t top_k = openai_field_integer(object, "top_k", -1, INT32_MAX, sampling->top_k, error);
    sampling->top_k = MAX(top_k, 0);
}

void openai_read_ids(const cJSON *array, const char *name, token_list *ids, openai_error *error)
{
    const cJSON *item;
    cJSON_ArrayForEach (item, array) {
        int64_t id;
        if (!json_to_int64(item, &id) || id < 0 || id > INT32_MAX) {
            openai_refuse(error, 400, name, "'%s' holds %.40s, which is not a token id.", name,
                          describe(item));
            return;
        }
        token_list_append(ids, id);
    }
}

void openai_check_id(uint32_t id, uint32_t vocab_size, const char *name, openai_error *error)
{
    if (id >= vocab_size)
        openai_refuse(error, 400, name,
                      "'%s' holds the token id %u, which is out of vocabulary: this model's ids "
                      "run from 0 to %u.",
                      name, id, vocab_size - 1);
}

void openai_write_ids(const token_list *ids, buffer *json)
{
    buffer_putc(json, '[');
    for (size_t i = 0; i < ids->count; i++)
        buffer_printf(json, i ? ",%u" : "%u", ids->ids[i]);
    buffer_putc(json, ']');
}

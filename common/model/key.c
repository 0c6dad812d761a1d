#include "model/key.h"

#include <math.h>

void model_key_blame(const cJSON *object, const char *key)
{
    const cJSON *node = json_get(object, key);
    char *printed = node ? cJSON_PrintUnformatted(node) : NULL;
    /* A number is shown as it was written: cJSON would print NaN as null. */
    const char *shown = node && cJSON_IsNumber(node) ? node->valuestring : printed;
    status_set_message("%s is %.100s, but %s", key, shown ? shown : "missing", status_message());
    cJSON_free(printed);
}

static status read_whole(const cJSON *object, const char *key, uint32_t min, uint32_t max,
                         uint32_t *value)
{
    const cJSON *node = json_get(object, key);
    int64_t count = *value;
    if ((node && !json_to_int64(node, &count)) || count < min || count > max)
        return MODEL_KEY_FAIL(STATUS_INVALID, object, key, "must be a whole number from %u to %u",
                              min, max);
    *value = (uint32_t)count;
    return STATUS_OK;
}

status model_key_count(const cJSON *object, const char *key, uint32_t max, uint32_t *value)
{
    return read_whole(object, key, 1, max, value);
}

status model_key_whole(const cJSON *object, const char *key, uint32_t max, uint32_t *value)
{
    return read_whole(object, key, 0, max, value);
}

status model_key_number(const cJSON *object, const char *key, double min, double max, double *value)
{
    const cJSON *node = json_get(object, key);
    double number = node ? cJSON_GetNumberValue(node) : *value;
    if (isnan(number) || number < min || number > max)
        return MODEL_KEY_FAIL(STATUS_INVALID, object, key, "must be a number from %g to %g", min,
                              max);
    *value = number;
    return STATUS_OK;
}

status model_key_flag(const cJSON *object, const char *key, bool *value)
{
    const cJSON *node = json_get(object, key);
    if (node && !cJSON_IsBool(node))
        return MODEL_KEY_FAIL(STATUS_INVALID, object, key, "must be true or false");
    if (node)
        *value = cJSON_IsTrue(node);
    return STATUS_OK;
}

status model_key_text(const cJSON *object, const char *key, const char **value)
{
    const cJSON *node = json_get(object, key);
    if (node && !cJSON_IsString(node))
        return MODEL_KEY_FAIL(STATUS_INVALID, object, key, "must be a string");
    if (node)
        *value = node->valuestring;
    return STATUS_OK;
}

bool model_key_is_null(const cJSON *object, const char *key)
{
    return cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(object, key));
}

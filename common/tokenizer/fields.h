/* fields.h: how the parts of a tokenizer read their settings. */
#ifndef TOKENIZER_FIELDS_H
#define TOKENIZER_FIELDS_H

#include <string.h>

#include "base/json.h"

static inline bool field_flag(const cJSON *object, const char *key, bool otherwise)
{
    const cJSON *value = json_get(object, key);
    return value ? cJSON_IsTrue(value) : otherwise;
}

static inline bool field_is_type(const cJSON *object, const char *type)
{
    return strcmp(json_get_text(object, "type"), type) == 0;
}

/* Refuses a part of the pipeline, such as the "normalizer", for its type. */
static inline status field_refuse_type(const cJSON *object, const char *part, const char *known)
{
    return FAIL(STATUS_UNSUPPORTED,
                "the %s \"%.80s\" is not supported; baton reads byte-level BPE tokenizers, with %s",
                part, json_get_text(object, "type"), known);
}

#endif

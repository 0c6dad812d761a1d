#include "router/openai/unsupported.h"

#include <string.h>

#include "base/mem.h"

static const struct {
    const char *name;
    const char *neutral; /* As JSON. Null is neutral for all. */
} FIELDS[] = {
    {"use_beam_search", "false"},  {"logits_processors", "[]"},  {"truncation_side", "\"left\""},
    {"prompt_embeds", "null"},     {"suffix", "\"\""},           {"functions", "[]"},
    {"function_call", "\"none\""}, {"modalities", "[\"text\"]"}, {"audio", "null"},
};

static bool equals(const cJSON *value, const char *json)
{
    cJSON *other = NULL;
    bool same = json_parse(json, strlen(json), OPENAI_MAX_VALUES, &other) == STATUS_OK &&
                cJSON_Compare(value, other, true);
    cJSON_Delete(other);
    return same;
}

void openai_refuse_unsupported(const cJSON *body, openai_error *error)
{
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++) {
        const cJSON *value = json_get(body, FIELDS[i].name);
        if (value && !equals(value, FIELDS[i].neutral))
            openai_refuse(error, 400, FIELDS[i].name,
                          "'%s' is not supported. Leave it out, or set it to %s.", FIELDS[i].name,
                          FIELDS[i].neutral);
    }
}

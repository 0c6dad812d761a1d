#include "router/openai/unsupported.h"

#include <string.h>

#include "base/mem.h"

static const struct {
    const char *name;
    const char *neutral; /* As JSON. Null is neutral for all. */
} FIELDS[] = {
    {"n", "1"},
    {"best_of", "1"},
    {"use_beam_search", "false"},
    {"min_tokens", "0"},
    {"allowed_token_ids", "null"},
    {"bad_words", "[]"},
    {"logits_processors", "[]"},
    {"prompt_logprobs", "null"},
    {"truncate_prompt_tokens", "null"},
    {"prompt_embeds", "null"},
    {"suffix", "\"\""},
    {"documents", "[]"},
    {"response_format", "{\"type\": \"text\"}"},
    {"structured_outputs", "{}"},
    {"guided_json", "null"},
    {"guided_regex", "null"},
    {"guided_choice", "null"},
    {"guided_grammar", "null"},
    {"functions", "[]"},
    {"function_call", "\"none\""},
    {"modalities", "[\"text\"]"},
    {"audio", "null"},
};

/* Null means absent within an object too, where SDKs write out every member that is unset. */
static bool has_same_members(const cJSON *object, const cJSON *wanted)
{
    int count = 0;
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        if (cJSON_IsNull(member))
            continue;
        if (!cJSON_Compare(member, json_get(wanted, member->string), true))
            return false;
        count++;
    }
    return count == cJSON_GetArraySize(wanted);
}

static bool equals(const cJSON *value, const char *json)
{
    cJSON *other = NULL;
    bool same =
        json_parse(json, strlen(json), OPENAI_MAX_VALUES, &other) == STATUS_OK &&
        (cJSON_IsObject(value) && cJSON_IsObject(other) ? has_same_members(value, other)
                                                        : cJSON_Compare(value, other, true));
    cJSON_Delete(other);
    return same;
}

static void refuse_tool_calls(const cJSON *body, openai_error *error)
{
    const cJSON *choice = json_get(body, "tool_choice");
    const char *mode = choice ? cJSON_GetStringValue(choice) : "auto";
    if (mode && strcmp(mode, "none") == 0)
        return;
    const cJSON *tools = json_get(body, "tools");
    if (tools && tools->child)
        openai_refuse(error, 400, "tools",
                      "Calling 'tools' is not supported. Leave them out, or set 'tool_choice' to "
                      "\"none\".");
    else if (!mode || strcmp(mode, "auto") != 0)
        openai_refuse(error, 400, "tool_choice",
                      "'tool_choice' is not supported. Leave it out, or set it to \"none\".");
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
    refuse_tool_calls(body, error);
}

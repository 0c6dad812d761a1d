#include "router/chat/history.h"

#include <assert.h>
#include <string.h>

#include "base/mem.h"

#define PROBE_ARGUMENT "probe-argument"

/* Mistral's templates insist on an id of nine characters. */
static const char probe[] =
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"d\","
    "   \"parameters\": {\"type\": \"object\", \"required\": [\"p\"],"
    "     \"properties\": {\"p\": {\"type\": \"string\", \"description\": \"d\"}}}}}],"
    " \"messages\": [{\"role\": \"user\", \"content\": \"u\"},"
    "   {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": ["
    "     {\"id\": \"123456789\", \"type\": \"function\","
    "      \"function\": {\"name\": \"f\", \"arguments\": {\"p\": \"" PROBE_ARGUMENT "\"}}}]},"
    "   {\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"content\": \"t\"}]}";

static bool shows_call(const jinja_program *program, chat_history_form form,
                       const jinja_variable *tokens, size_t token_count, const jinja_limits *limits)
{
    cJSON *request;
    status s = json_parse(probe, sizeof probe - 1, sizeof probe, &request);
    assert(s == STATUS_OK);
    cJSON *messages = cJSON_GetObjectItemCaseSensitive(request, "messages");
    jinja_variable *variables = mem_alloc(token_count + 2, sizeof *variables);
    variables[0] = (jinja_variable){"messages", messages};
    variables[1] = (jinja_variable){"tools", json_get(request, "tools")};
    memcpy(variables + 2, tokens, token_count * sizeof *tokens);

    buffer prompt = {0};
    bool shown = chat_history_rewrite(messages, form, limits) == STATUS_OK &&
                 jinja_render(program, variables, token_count + 2, limits, &prompt) == STATUS_OK &&
                 strstr(buffer_text(&prompt), PROBE_ARGUMENT);
    buffer_free(&prompt);
    free(variables);
    cJSON_Delete(request);
    return shown;
}

chat_history_form chat_history_probe(const jinja_program *program, const jinja_variable *tokens,
                                     size_t token_count, const jinja_limits *limits)
{
    for (int form = 0; form <= (CHAT_HISTORY_TEXT_ARGUMENTS | CHAT_HISTORY_NULL_CONTENT); form++)
        if (shows_call(program, form, tokens, token_count, limits))
            return form;
    return 0;
}

static status encode_arguments(cJSON *calls, const jinja_limits *limits)
{
    for (cJSON *call = calls->child; call; call = call->next) {
        cJSON *function = cJSON_GetObjectItemCaseSensitive(call, "function");
        const cJSON *arguments = cJSON_GetObjectItemCaseSensitive(function, "arguments");
        if (!arguments)
            continue;
        buffer text = {0};
        TRY(jinja_tojson(arguments, limits, &text));
        cJSON_ReplaceItemInObjectCaseSensitive(function, "arguments",
                                               cJSON_CreateString(text.data));
        buffer_free(&text);
    }
    return STATUS_OK;
}

status chat_history_rewrite(cJSON *messages, chat_history_form form, const jinja_limits *limits)
{
    cJSON *message;
    cJSON_ArrayForEach (message, messages) {
        cJSON *calls = cJSON_GetObjectItemCaseSensitive(message, "tool_calls");
        if (!cJSON_IsArray(calls))
            continue;
        const char *content = cJSON_GetStringValue(json_get(message, "content"));
        if (form & CHAT_HISTORY_NULL_CONTENT && content && !*content)
            cJSON_ReplaceItemInObjectCaseSensitive(message, "content", cJSON_CreateNull());
        if (form & CHAT_HISTORY_TEXT_ARGUMENTS)
            TRY(encode_arguments(calls, limits));
    }
    return STATUS_OK;
}

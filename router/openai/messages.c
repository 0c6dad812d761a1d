#include "router/openai/messages.h"

#include <string.h>

#include "base/mem.h"
#include "router/openai/tools.h"

/* These helpers fail with a message that reads on from "messages[N]". */

static cJSON *member(cJSON *object, const char *key)
{
    return (cJSON *)json_get(object, key);
}

static void set_string(cJSON *object, const char *key, const char *text)
{
    json_set(object, key, cJSON_CreateString(text));
}

/* Templates ask whether a key is there, so a null or a stranger's key could change the prompt. */
static void drop_unused(cJSON *message)
{
    static const char *const known[] = {
        "role", "content", "name", "tool_calls", "reasoning", "reasoning_content", "tool_call_id"};
    for (cJSON *item = message->child, *next; item; item = next) {
        next = item->next;
        bool used = false;
        for (size_t i = 0; i < COUNT_OF(known); i++)
            used |= strcmp(item->string, known[i]) == 0;
        if (!used || cJSON_IsNull(item))
            cJSON_Delete(cJSON_DetachItemViaPointer(message, item));
    }
}

static status append_part(const cJSON *part, buffer *text)
{
    const char *type = cJSON_GetStringValue(json_get(part, "type"));
    const char *key = type && strcmp(type, "refusal") == 0 ? "refusal" : "text";
    const char *piece = cJSON_GetStringValue(cJSON_IsString(part) ? part : json_get(part, key));
    if (!piece)
        return FAIL(STATUS_INVALID,
                    ".content has a part of type '%.40s' with no 'text'; only text is supported",
                    type ? type : "");
    buffer_puts(text, piece);
    return STATUS_OK;
}

static status flatten_content(cJSON *message)
{
    const cJSON *content = json_get(message, "content"), *part;
    if (cJSON_IsString(content))
        return STATUS_OK;
    if (content && !cJSON_IsArray(content))
        return FAIL(STATUS_INVALID, ".content must be a string or an array of text parts");

    buffer text = {0};
    status result = STATUS_OK;
    cJSON_ArrayForEach (part, content) {
        buffer_puts(&text, part == content->child ? "" : "\n");
        if ((result = append_part(part, &text)) != STATUS_OK)
            break;
    }
    set_string(message, "content", buffer_text(&text));
    buffer_free(&text);
    return result;
}

/* The API carries arguments as JSON in a string, and templates encode them again. */
static status parse_arguments(cJSON *function, size_t *values_left)
{
    const cJSON *arguments = json_get(function, "arguments");
    if (arguments && !cJSON_IsString(arguments))
        return STATUS_OK;

    const char *text = json_get_text(function, "arguments");
    cJSON *parsed;
    status result = json_parse_string(*text ? text : "{}", *values_left, &parsed);
    if (result != STATUS_OK)
        return FAIL(result, ".tool_calls has 'arguments' that are not JSON: %s", status_message());
    *values_left -= MIN(json_count_values(parsed), *values_left);
    json_set(function, "arguments", parsed);
    return STATUS_OK;
}

static status parse_tool_calls(cJSON *message, size_t *values_left)
{
    cJSON *calls = member(message, "tool_calls"), *call;
    if (calls && !cJSON_IsArray(calls))
        return FAIL(STATUS_INVALID, ".tool_calls must be an array");
    cJSON_ArrayForEach (call, calls) {
        cJSON *function = member(call, "function");
        if (!cJSON_IsString(json_get(function, "name")))
            return FAIL(STATUS_INVALID, ".tool_calls has a call with no 'function.name'");
        TRY(parse_arguments(function, values_left));
    }
    if (calls && !calls->child)
        cJSON_Delete(cJSON_DetachItemViaPointer(message, calls));
    return STATUS_OK;
}

static status normalise(cJSON *message, size_t *values_left)
{
    const char *role = cJSON_GetStringValue(json_get(message, "role"));
    if (!role)
        return FAIL(STATUS_INVALID, " must be an object with a 'role', such as \"user\"");
    if (strcmp(role, "developer") == 0)
        set_string(message, "role", "system");
    drop_unused(message);

    /* Clients and templates each know the reasoning by one of two names. */
    const char *reasoning = cJSON_GetStringValue(json_get(message, "reasoning"));
    const char *other = cJSON_GetStringValue(json_get(message, "reasoning_content"));
    if (reasoning)
        set_string(message, "reasoning_content", reasoning);
    else if (other)
        set_string(message, "reasoning", other);

    TRY(flatten_content(message));
    return parse_tool_calls(message, values_left);
}

static void normalise_all(cJSON *messages, openai_error *error)
{
    if (!cJSON_IsArray(messages) || !messages->child) {
        openai_refuse(error, 400, "messages",
                      "'messages' must be an array of at least one message.");
        return;
    }
    size_t index = 0, values_left = OPENAI_MAX_VALUES;
    for (cJSON *message = messages->child; message && !error->code; message = message->next) {
        if (normalise(message, &values_left) != STATUS_OK)
            openai_refuse(error, 400, "messages", "messages[%zu]%s.", index, status_message());
        index++;
    }
}

static void supply(cJSON *variables, const char *name, const cJSON *value)
{
    if (value && !json_get(variables, name))
        json_set(variables, name, cJSON_Duplicate(value, true));
}

void openai_set_thinking(cJSON *chat, bool on)
{
    cJSON *variables = (cJSON *)json_get(chat, "chat_template_kwargs");
    if (!variables)
        variables = cJSON_AddObjectToObject(chat, "chat_template_kwargs");
    /* Qwen's templates read the first name, and DeepSeek's the second. */
    if (cJSON_IsObject(variables) &&
        !cJSON_GetObjectItemCaseSensitive(variables, "enable_thinking") &&
        !cJSON_GetObjectItemCaseSensitive(variables, "thinking")) {
        cJSON_AddBoolToObject(variables, "enable_thinking", on);
        cJSON_AddBoolToObject(variables, "thinking", on);
    }
}

/* Fills in `chat_template_kwargs`: from the request's other fields, then from the server's. */
static const cJSON *read_variables(const openai_model *model, cJSON *body, openai_error *error)
{
    cJSON *variables = (cJSON *)openai_field(body, "chat_template_kwargs", cJSON_Object, error);
    if (!variables) {
        variables = cJSON_CreateObject();
        json_set(body, "chat_template_kwargs", variables);
    }
    supply(variables, "documents", openai_field(body, "documents", cJSON_Array, error));
    const cJSON *effort = openai_field(body, "reasoning_effort", cJSON_String, error), *item;
    if (effort) {
        supply(variables, "reasoning_effort", effort);
        openai_set_thinking(body, strcmp(effort->valuestring, "none") != 0);
    }
    cJSON_ArrayForEach (item, model->template_variables)
        supply(variables, item->string, item);
    return variables;
}

void openai_render_messages(const openai_model *model, cJSON *body, buffer *prompt,
                            openai_error *error)
{
    normalise_all(member(body, "messages"), error);
    chat_input input = {.messages = json_get(body, "messages")};
    input.tools = openai_tools_read(body, error);
    input.variables = read_variables(model, body, error);
    input.continue_final_message = openai_field_bool(body, "continue_final_message", false, error);
    input.add_generation_prompt =
        openai_field_bool(body, "add_generation_prompt", !input.continue_final_message, error);

    if (input.add_generation_prompt && input.continue_final_message)
        openai_refuse(error, 400, "continue_final_message",
                      "'continue_final_message' and 'add_generation_prompt' cannot both be true.");
    if (json_get(body, "chat_template"))
        openai_refuse(error, 400, "chat_template",
                      "A request cannot bring its own 'chat_template'. Start the server with "
                      "--chat-template.");
    if (!model->template)
        openai_refuse(error, 400, "messages",
                      "This model has no chat template, so it cannot take 'messages'. Use "
                      "/v1/completions, or start the server with --chat-template.");
    if (!error->code && chat_template_render(model->template, &input, prompt) != STATUS_OK)
        openai_refuse(error, 400, "messages", "The chat template cannot render 'messages': %s",
                      status_message());
}

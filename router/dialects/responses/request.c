#include "router/dialects/responses/request.h"

#include <string.h>

#include "base/mem.h"
#include "router/dialects/rewrite.h"
#include "router/dialects/turn.h"

enum { MAX_ECHO_BYTES = 4 << 20 }; /* A stream sends it three times, from the router's loop. */

/* What we lack */

static void refuse_stored(const cJSON *body, openai_error *error)
{
    static const char *const names[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (json_get(body, names[i]))
            openai_refuse(error, i == 0 ? 404 : 400, names[i],
                          "This server stores nothing, so '%s' cannot be found. Send the whole "
                          "conversation in 'input'.",
                          names[i]);
    if (openai_field_bool(body, "background", false, error))
        openai_refuse(error, 400, "background",
                      "This server stores nothing, so 'background' is not supported. Set 'stream' "
                      "for a long reply.");
}

static void refuse_logprobs(const cJSON *body, openai_error *error)
{
    const cJSON *includes = openai_field(body, "include", cJSON_Array, error), *item;
    cJSON_ArrayForEach (item, includes)
        if (cJSON_IsString(item) && strcmp(item->valuestring, "message.output_text.logprobs") == 0)
            openai_refuse(error, 400, "include",
                          "'include' cannot have log-probabilities. Use /v1/chat/completions.");
}

/* The conversation */

typedef struct {
    dialect_turn turn;
    size_t values_left; /* For the arguments of all calls. */
    bool is_unfinished; /* The last item says so. */
} history;

static status read_message(const cJSON *item, dialect_turn *turn)
{
    const char *role;
    TRY(dialect_read_string(item, "role", &role));
    if (strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0 &&
        strcmp(role, "system") != 0 && strcmp(role, "developer") != 0)
        return FAIL(STATUS_INVALID, ".role must be user, assistant, system or developer");
    /* Text belongs with the reasoning or the calls before it, but not with other text. */
    if (!turn->calls && (turn->text.size || !turn->reasoning.size))
        dialect_turn_end(turn);
    dialect_turn_as(turn, role);
    return dialect_read_text(item, "content", &turn->text);
}

static status read_reasoning(const cJSON *item, dialect_turn *turn)
{
    const cJSON *content = json_get(item, "content");
    const char *name = content && content->child ? "content" : "summary";
    if (turn->text.size && !turn->calls)
        dialect_turn_end(turn);
    dialect_turn_as(turn, "assistant");
    return dialect_read_text(item, name, &turn->reasoning);
}

/* A chat would parse them too, but could not say where in the input a fault is. */
static status parse_arguments(const char *arguments, history *h, cJSON **out)
{
    status result = json_parse_string(*arguments ? arguments : "{}", h->values_left, out);
    if (result != STATUS_OK)
        return FAIL(result, ".arguments cannot be read as JSON: %s", status_message());
    h->values_left -= MIN(json_count_values(*out), h->values_left);
    if (cJSON_IsString(*out)) { /* Or the chat would take the string for JSON in turn. */
        cJSON_Delete(*out);
        *out = cJSON_CreateString(arguments);
    }
    return STATUS_OK;
}

static status read_call(const cJSON *item, history *h)
{
    const char *id, *name, *text;
    cJSON *arguments;
    TRY(dialect_read_string(item, "call_id", &id));
    TRY(dialect_read_string(item, "name", &name));
    TRY(dialect_read_string(item, "arguments", &text));
    TRY(parse_arguments(text, h, &arguments));
    dialect_turn_call(&h->turn, id, name, arguments);
    return STATUS_OK;
}

static status read_item(const cJSON *item, void *user)
{
    history *h = user;
    const char *state = json_get_text(item, "status");
    h->is_unfinished = strcmp(state, "incomplete") == 0 || strcmp(state, "in_progress") == 0;

    if (dialect_is(item, "") || dialect_is(item, "message"))
        return read_message(item, &h->turn);
    if (dialect_is(item, "reasoning"))
        return read_reasoning(item, &h->turn);
    if (dialect_is(item, "function_call"))
        return read_call(item, h);
    if (dialect_is(item, "function_call_output"))
        return dialect_turn_result(&h->turn, item, "call_id", "output");
    return FAIL(STATUS_UNSUPPORTED,
                " has the type '%.40s'. This server stores nothing and runs no tool, so send only "
                "message, reasoning, function_call and function_call_output items",
                json_get_text(item, "type"));
}

static void read_input(const cJSON *body, cJSON *chat, openai_error *error)
{
    history h = {.turn = dialect_turn_start(chat), .values_left = OPENAI_MAX_VALUES};
    const cJSON *instructions = openai_field(body, "instructions", cJSON_String, error);
    if (instructions && *instructions->valuestring) {
        dialect_turn_as(&h.turn, "system");
        buffer_puts(&h.turn.text, instructions->valuestring);
    }
    const cJSON *input = json_get(body, "input");
    if (cJSON_IsString(input)) {
        dialect_turn_as(&h.turn, "user");
        buffer_puts(&h.turn.text, input->valuestring);
    } else if (cJSON_IsArray(input) && (input->child || h.turn.role)) {
        dialect_blame(dialect_read_each(input, read_item, &h), "input", error);
    } else {
        openai_refuse(error, 400, "input",
                      "'input' must be a string, or an array of at least one item.");
    }
    dialect_turn_finish(&h.turn, h.is_unfinished);
}

/* Tools */

static status read_tool(const cJSON *tool, void *chat)
{
    if (!dialect_is(tool, "function"))
        return FAIL(STATUS_UNSUPPORTED,
                    " has the type '%.40s', and only 'function' is supported. Leave it out",
                    json_get_text(tool, "type"));
    if (json_get(tool, "function") && !json_get(tool, "name"))
        return FAIL(STATUS_INVALID,
                    " has a chat's shape. Put 'name' and 'parameters' beside 'type'");
    return dialect_add_tool(chat, tool, "parameters");
}

static void read_tools(const cJSON *body, cJSON *chat, openai_error *error)
{
    dialect_blame(dialect_read_each(json_get(body, "tools"), read_tool, chat), "tools", error);
    const cJSON *choice = json_get(body, "tool_choice");
    if (!choice || cJSON_IsString(choice))
        dialect_put(chat, "tool_choice", choice);
    else if (dialect_is(choice, "function") && *json_get_text(choice, "name"))
        dialect_choose_tool(chat, json_get_text(choice, "name"));
    else
        openai_refuse(error, 400, "tool_choice",
                      "'tool_choice' must be \"auto\", \"none\", \"required\" or "
                      "{\"type\": \"function\", \"name\": NAME}.");
}

/* The rest */

static void read_effort(const cJSON *body, cJSON *chat, openai_error *error)
{
    const cJSON *reasoning = openai_field(body, "reasoning", cJSON_Object, error);
    dialect_put(chat, "reasoning_effort", openai_field(reasoning, "effort", cJSON_String, error));
}

static void write_echo(const cJSON *body, buffer *echo, openai_error *error)
{
    static const struct {
        const char *name, *fallback;
    } fields[] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
        {"parallel_tool_calls", "true"},
        {"reasoning", "null"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tool_choice", "\"auto\""},
        {"tools", "[]"},
        {"truncation", "\"disabled\""},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        buffer_printf(echo, ",\"%s\":", fields[i].name);
        const cJSON *value = json_get(body, fields[i].name);
        if (value)
            json_write_value(echo, value);
        else
            buffer_puts(echo, fields[i].fallback);
        if (echo->size > MAX_ECHO_BYTES)
            openai_refuse(
                error, 400, fields[i].name,
                "With '%s', the fields that a reply repeats are over the limit of %d MiB.",
                fields[i].name, MAX_ECHO_BYTES >> 20);
    }
}

void responses_translate(const cJSON *body, cJSON *chat, dialect_reply *reply, openai_error *error)
{
    refuse_stored(body, error);
    refuse_logprobs(body, error);
    read_input(body, chat, error);
    read_tools(body, chat, error);
    read_effort(body, chat, error);
    const cJSON *text = openai_field(body, "text", cJSON_Object, error);
    dialect_set_format(chat, json_get(text, "format"), "text.format", error);
    dialect_put(chat, "max_tokens", json_get(body, "max_output_tokens"));
    dialect_copy_all(body, (const char *const[]){"stop", "parallel_tool_calls", NULL}, chat);
    if (strcmp(json_get_text(body, "truncation"), "auto") == 0)
        cJSON_AddNumberToObject(chat, "truncate_prompt_tokens", -1);
    openai_field(body, "metadata", cJSON_Object, error);
    write_echo(body, &reply->echo, error);
}

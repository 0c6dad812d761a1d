#include "router/dialects/anthropic/request.h"

#include <string.h>

#include "base/mem.h"
#include "router/dialects/rewrite.h"
#include "router/dialects/turn.h"
#include "router/openai/messages.h"

/* The conversation */

typedef struct {
    dialect_turn turn;
    const char *role; /* Of the message whose blocks are being read. */
} history;

/* Claude Code puts a line for Anthropic's accounts first. It changes from one request to the next,
 * so it would keep the whole conversation out of the prefix cache. */
static bool is_billing_line(const history *h, const cJSON *block)
{
    static const char start[] = "x-anthropic-billing-header:";
    const char *text = json_get_text(block, "text");
    return strcmp(h->role, "system") == 0 && strncmp(text, start, strlen(start)) == 0 &&
           !strchr(text, '\n');
}

static status read_thinking(const cJSON *block, dialect_turn *turn)
{
    const char *text;
    TRY(dialect_read_string(block, "thinking", &text));
    dialect_turn_as(turn, "assistant");
    return dialect_read_text(block, "thinking", &turn->reasoning);
}

static status read_call(const cJSON *block, dialect_turn *turn)
{
    const char *id, *name;
    TRY(dialect_read_string(block, "id", &id));
    TRY(dialect_read_string(block, "name", &name));
    const cJSON *input = json_get(block, "input");
    if (input && !cJSON_IsObject(input))
        return FAIL(STATUS_INVALID, ".input must be an object");
    dialect_turn_call(turn, id, name, input ? cJSON_Duplicate(input, true) : cJSON_CreateObject());
    return STATUS_OK;
}

static status read_block(const cJSON *block, void *user)
{
    history *h = user;
    if (dialect_is(block, "redacted_thinking") || is_billing_line(h, block))
        return STATUS_OK;
    if (dialect_is(block, "thinking"))
        return read_thinking(block, &h->turn);
    if (dialect_is(block, "tool_use"))
        return read_call(block, &h->turn);
    if (dialect_is(block, "tool_result"))
        return dialect_turn_result(&h->turn, block, "tool_use_id", "content");
    dialect_turn_as(&h->turn, h->role);
    return dialect_append_part(block, &h->turn.text);
}

static status read_content(const cJSON *content, history *h)
{
    if (cJSON_IsArray(content))
        return dialect_read_each(content, read_block, h);
    if (!cJSON_IsString(content))
        return FAIL(STATUS_INVALID, " must be a string or an array of blocks");
    dialect_turn_as(&h->turn, h->role);
    return dialect_append_part(content, &h->turn.text);
}

/* Neighbours that have one role become one message, as they do at Anthropic. */
static status read_message(const cJSON *message, void *user)
{
    history *h = user;
    h->role = json_get_text(message, "role");
    if (strcmp(h->role, "user") != 0 && strcmp(h->role, "assistant") != 0 &&
        strcmp(h->role, "system") != 0)
        return FAIL(STATUS_INVALID, ".role must be user, assistant or system");
    status result = read_content(json_get(message, "content"), h);
    return result == STATUS_OK ? result : FAIL(result, ".content%s", status_message());
}

static void read_messages(const cJSON *body, cJSON *chat, openai_error *error)
{
    history h = {dialect_turn_start(chat), "system"};
    const cJSON *system = json_get(body, "system"), *messages = json_get(body, "messages");
    if (system && !(cJSON_IsString(system) && !*system->valuestring))
        dialect_blame(read_content(system, &h), "system", error);
    if (!messages || !messages->child)
        openai_refuse(error, 400, "messages",
                      "'messages' must be an array of at least one message.");
    dialect_blame(dialect_read_each(messages, read_message, &h), "messages", error);
    dialect_turn_finish(&h.turn, true);
}

/* Tools */

static status read_tool(const cJSON *tool, void *chat)
{
    if (!dialect_is(tool, "") && !dialect_is(tool, "custom"))
        return FAIL(STATUS_UNSUPPORTED,
                    " has the type '%.40s', and this server has no tools of its own. Give a 'name' "
                    "and an 'input_schema', with no 'type'",
                    json_get_text(tool, "type"));
    return dialect_add_tool(chat, tool, "input_schema");
}

static void read_choice(const cJSON *choice, cJSON *chat, openai_error *error)
{
    if (dialect_is(choice, "auto") || dialect_is(choice, "none"))
        dialect_put(chat, "tool_choice", json_get(choice, "type"));
    else if (dialect_is(choice, "any"))
        cJSON_AddStringToObject(chat, "tool_choice", "required");
    else if (dialect_is(choice, "tool") && *json_get_text(choice, "name"))
        dialect_choose_tool(chat, json_get_text(choice, "name"));
    else if (choice)
        openai_refuse(error, 400, "tool_choice",
                      "'tool_choice' must be an object whose 'type' is \"auto\", \"any\" or "
                      "\"none\", or \"tool\" with a 'name'.");
    if (openai_field_bool(choice, "disable_parallel_tool_use", false, error))
        cJSON_AddFalseToObject(chat, "parallel_tool_calls");
}

static void read_tools(const cJSON *body, cJSON *chat, dialect_reply *reply, openai_error *error)
{
    const cJSON *tools = json_get(body, "tools"), *tool;
    dialect_blame(dialect_read_each(tools, read_tool, chat), "tools", error);
    cJSON_ArrayForEach (tool, tools)
        reply->has_eager_tool |= openai_field_bool(tool, "eager_input_streaming", false, error);
    read_choice(json_get(body, "tool_choice"), chat, error);

    static const char *const hosted[] = {"mcp_servers", "container"};
    for (size_t i = 0; i < COUNT_OF(hosted); i++) {
        const cJSON *value = json_get(body, hosted[i]);
        if (value && (value->child || !cJSON_IsArray(value)))
            openai_refuse(error, 400, hosted[i],
                          "This server runs no tool, so '%s' is not supported. Leave it out.",
                          hosted[i]);
    }
}

/* The rest */

static void read_output(const cJSON *body, cJSON *chat, openai_error *error)
{
    const cJSON *thinking = openai_field(body, "thinking", cJSON_Object, error);
    if (thinking)
        openai_set_thinking(chat, !dialect_is(thinking, "disabled"));

    const cJSON *config = openai_field(body, "output_config", cJSON_Object, error);
    if (json_get(config, "format"))
        dialect_set_format(chat, json_get(config, "format"), "output_config.format", error);
    else
        dialect_set_format(chat, json_get(body, "output_format"), "output_format", error);
}

void anthropic_translate(const cJSON *body, cJSON *chat, dialect_reply *reply, openai_error *error)
{
    read_messages(body, chat, error);
    read_tools(body, chat, reply, error);
    read_output(body, chat, error);
    dialect_put(chat, "max_tokens", json_get(body, "max_tokens"));
    dialect_put(chat, "stop", json_get(body, "stop_sequences"));
}

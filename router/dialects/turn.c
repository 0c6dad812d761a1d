#include "router/dialects/turn.h"

#include <string.h>

#include "router/dialects/rewrite.h"

dialect_turn dialect_turn_start(cJSON *chat)
{
    return (dialect_turn){chat, .messages = cJSON_AddArrayToObject(chat, "messages")};
}

static bool has_role(const dialect_turn *t, const char *role)
{
    return t->role && strcmp(t->role, role) == 0;
}

void dialect_turn_as(dialect_turn *t, const char *role)
{
    if (!has_role(t, role))
        dialect_turn_end(t);
    t->role = role;
}

cJSON *dialect_turn_end(dialect_turn *t)
{
    if (!t->role)
        return NULL;
    cJSON *message = cJSON_CreateObject();
    cJSON_AddItemToArray(t->messages, message);
    cJSON_AddStringToObject(message, "role", t->role);
    cJSON_AddStringToObject(message, "content", buffer_text(&t->text));
    if (t->reasoning.size)
        cJSON_AddStringToObject(message, "reasoning", t->reasoning.data);
    if (t->calls)
        cJSON_AddItemToObject(message, "tool_calls", t->calls);
    buffer_truncate(&t->text, 0);
    buffer_truncate(&t->reasoning, 0);
    t->role = NULL;
    t->calls = NULL;
    return message;
}

void dialect_turn_call(dialect_turn *t, const char *id, const char *name, cJSON *arguments)
{
    dialect_turn_as(t, "assistant");
    if (!t->calls)
        t->calls = cJSON_CreateArray();
    cJSON *call = cJSON_CreateObject();
    cJSON_AddItemToArray(t->calls, call);
    cJSON_AddStringToObject(call, "id", id);
    cJSON_AddStringToObject(call, "type", "function");
    cJSON *function = cJSON_AddObjectToObject(call, "function");
    cJSON_AddStringToObject(function, "name", name);
    cJSON_AddItemToObject(function, "arguments", arguments);
}

status dialect_turn_result(dialect_turn *t, const cJSON *result, const char *id_name,
                           const char *text_name)
{
    const char *id;
    TRY(dialect_read_string(result, id_name, &id));
    dialect_turn_as(t, "tool");
    TRY(dialect_read_text(result, text_name, &t->text));
    cJSON_AddStringToObject(dialect_turn_end(t), "tool_call_id", id);
    return STATUS_OK;
}

void dialect_turn_finish(dialect_turn *t, bool may_continue)
{
    if (may_continue && has_role(t, "assistant") && !t->calls) {
        if (t->text.size)
            cJSON_AddTrueToObject(t->chat, "continue_final_message");
        else if (!t->reasoning.size)
            t->role = NULL; /* To go on from nothing is to begin. */
    }
    dialect_turn_end(t);
    buffer_free(&t->text);
    buffer_free(&t->reasoning);
}

#include "router/openai/tools.h"

#include <string.h>

#include "base/mem.h"
#include "grammar/schema.h"

static bool is_word(const cJSON *value, const char *word)
{
    return cJSON_IsString(value) && strcmp(value->valuestring, word) == 0;
}

static const char *name_of(const cJSON *function)
{
    return cJSON_GetStringValue(json_get(function, "name"));
}

/* Templates print tools whole, so a null that an SDK wrote out would change the prompt. */
static void drop_nulls(cJSON *object)
{
    for (cJSON *item = object->child, *next; item; item = next) {
        next = item->next;
        if (cJSON_IsNull(item))
            cJSON_Delete(cJSON_DetachItemViaPointer(object, item));
    }
}

/* Fails with a message that reads on from "tools[N]". */
static status check_tool(cJSON *tool)
{
    static const struct {
        const char *key, *wanted;
        int type;
    } members[] = {
        {"description", "a string", cJSON_String},
        {"parameters", "a JSON Schema, as an object", cJSON_Object},
        {"strict", "true or false", cJSON_True | cJSON_False},
    };
    const cJSON *type = json_get(tool, "type");
    if (type && !is_word(type, "function"))
        return FAIL(STATUS_INVALID, ".type must be \"function\"; no other kind is supported");
    cJSON *function = (cJSON *)json_get(tool, "function");
    const char *name = name_of(function);
    if (!name)
        return FAIL(STATUS_INVALID, " must be an object with a 'function' that has a 'name'");
    if (!chat_is_function_name(name, strlen(name)))
        return FAIL(STATUS_INVALID,
                    ".function.name must have 1 to %d bytes, no blank at either end, no control "
                    "character, and none of \" \\ < { `",
                    CHAT_MAX_NAME_BYTES);
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        const cJSON *value = json_get(function, members[i].key);
        if (value && !(value->type & members[i].type))
            return FAIL(STATUS_INVALID, ".function.%s must be %s", members[i].key,
                        members[i].wanted);
    }
    drop_nulls(tool);
    drop_nulls(function);
    return STATUS_OK;
}

const cJSON *openai_tools_read(cJSON *body, openai_error *error)
{
    const cJSON *tools = openai_field(body, "tools", cJSON_Array, error);
    if (!tools || !tools->child || !openai_has_at_most(tools, OPENAI_MAX_TOOLS, "tools", error))
        return NULL;
    int index = 0;
    for (cJSON *tool = tools->child; tool && !error->code; tool = tool->next) {
        if (check_tool(tool) != STATUS_OK)
            openai_refuse(error, 400, "tools", "In 'tools', tools[%d]%s.", index, status_message());
        index++;
    }
    return error->code ? NULL : tools;
}

openai_tool_choice openai_tool_choice_read(const openai_model *model, const cJSON *body,
                                           openai_error *error)
{
    const cJSON *asked = json_get(body, "tool_choice"), *type = json_get(asked, "type"), *tool;
    const char *name = name_of(json_get(asked, "function"));
    openai_tool_choice choice = {
        .tools = json_get(body, "tools"),
        .is_parallel = openai_field_bool(body, "parallel_tool_calls", true, error),
    };
    cJSON_ArrayForEach (tool, choice.tools) {
        const cJSON *function = json_get(tool, "function");
        choice.has_strict |= cJSON_IsTrue(json_get(function, "strict"));
        if (name && !choice.named && strcmp(name_of(function), name) == 0)
            choice.named = function;
    }

    bool has_tools = choice.tools && choice.tools->child;
    if (!asked || is_word(asked, "auto"))
        choice.mode = has_tools ? OPENAI_TOOLS_AUTO : OPENAI_TOOLS_NONE;
    else if (is_word(asked, "required"))
        choice.mode = OPENAI_TOOLS_REQUIRED;
    else if (name && (!type || is_word(type, "function")))
        choice.mode = OPENAI_TOOLS_NAMED;
    else if (!is_word(asked, "none"))
        openai_refuse(error, 400, "tool_choice",
                      "'tool_choice' must be \"none\", \"auto\", \"required\" or {\"type\": "
                      "\"function\", \"function\": {\"name\": NAME}}.");

    if (choice.mode != OPENAI_TOOLS_NONE && !has_tools)
        openai_refuse(error, 400, "tool_choice",
                      "'tool_choice' asks for a call, but the request has no 'tools'.");
    if (choice.mode == OPENAI_TOOLS_NAMED && !choice.named)
        openai_refuse(error, 400, "tool_choice",
                      "'tool_choice' names \"%.100s\", which is not one of 'tools'.", name);
    if (choice.mode == OPENAI_TOOLS_AUTO &&
        (!model->auto_tool_choice || model->tool_style == CHAT_TOOLS_NONE))
        openai_refuse(error, 400, "tool_choice",
                      "A 'tool_choice' of \"auto\", the default with 'tools', needs a server that "
                      "was started with --enable-auto-tool-choice and --tool-call-parser. Without "
                      "those, set it to \"required\", \"none\" or a function.");
    return choice;
}

static grammar_node words(grammar_builder *b, const char *text)
{
    return grammar_literal(b, text, strlen(text));
}

grammar_node openai_arguments_grammar(const cJSON *function, grammar_builder *b,
                                      openai_error *error)
{
    const cJSON *schema = json_get(function, "parameters");
    grammar_node arguments = GRAMMAR_NOTHING;
    if (!schema)
        return words(b, "{}");
    if (grammar_schema_object(b, schema, &arguments) != STATUS_OK)
        openai_refuse(error, 400, "tools",
                      "In 'tools', the 'parameters' of \"%s\" are refused: %s.", name_of(function),
                      status_message());
    else if (arguments == GRAMMAR_NOTHING && !grammar_builder_is_spoiled(b))
        openai_refuse(error, 400, "tools", "In 'tools', no object fits the 'parameters' of \"%s\".",
                      name_of(function));
    return arguments;
}

/* Each schema is compiled apart, as the root for its own `$ref`s. */
static grammar_node any_call(const openai_tool_choice *choice, const chat_syntax *syntax,
                             grammar_builder *b, openai_error *error)
{
    grammar_node any = GRAMMAR_NOTHING, loose = GRAMMAR_NOTHING;
    if (choice->mode == OPENAI_TOOLS_AUTO && grammar_schema_object(b, NULL, &loose) != STATUS_OK)
        openai_refuse(error, 400, "tools", "'tools' are refused: %s.", status_message());
    for (const cJSON *tool = choice->tools->child; tool && !error->code; tool = tool->next) {
        const cJSON *function = json_get(tool, "function");
        bool is_held =
            choice->mode != OPENAI_TOOLS_AUTO || cJSON_IsTrue(json_get(function, "strict"));
        grammar_node head =
            grammar_then(b, words(b, name_of(function)), words(b, syntax->after_name));
        grammar_node arguments = is_held ? openai_arguments_grammar(function, b, error) : loose;
        any = grammar_either(b, any, grammar_then(b, head, arguments));
    }
    return grammar_then(b, words(b, syntax->before_name),
                        grammar_then(b, any, words(b, syntax->after_arguments)));
}

grammar_node openai_calls_grammar(const openai_tool_choice *choice, const chat_syntax *syntax,
                                  grammar_builder *b, openai_error *error)
{
    grammar_node call = any_call(choice, syntax, b, error), rest = words(b, syntax->last);
    if (choice->is_parallel) {
        grammar_node next = grammar_then(b, words(b, syntax->between), call);
        rest = grammar_then(b, grammar_repeat(b, next, 0, GRAMMAR_UNBOUNDED), rest);
    }
    return grammar_then(b, words(b, syntax->first), grammar_then(b, call, rest));
}

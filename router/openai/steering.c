#include "router/openai/steering.h"

#include <sodium.h>

#include "base/mem.h"
#include "router/chat/marker.h"
#include "router/chat/reasoning.h"
#include "router/openai/format.h"
#include "router/openai/tools.h"

/* Rendering has made each message's role and content a string, and filled in the variables. */
static chat_thinking foresee_thinking(const openai_model *model, const cJSON *body,
                                      const openai_prompt *prompt)
{
    const cJSON *last = json_get(body, "messages")->child->prev;
    const cJSON *variables = json_get(body, "chat_template_kwargs");
    chat_turn turn = {
        .is_tool_result = strcmp(json_get(last, "role")->valuestring, "tool") == 0,
        .wants_no_thinking = cJSON_IsFalse(json_get(variables, "enable_thinking")) ||
                             cJSON_IsFalse(json_get(variables, "thinking")),
    };
    buffer continued = {0};
    if (cJSON_IsTrue(json_get(body, "continue_final_message"))) {
        json_append_bytes(&continued, json_get(last, "content")->valuestring);
        turn.continued = &continued;
    }
    chat_thinking thinking = chat_reasoning_foresee(model->reasoning_style, &prompt->text, &turn);
    buffer_free(&continued);
    return thinking;
}

static grammar_node any_text(grammar_builder *b)
{
    return grammar_repeat(b, grammar_byte_range(b, 0, UINT8_MAX), 0, GRAMMAR_UNBOUNDED);
}

static grammar_node text_without(grammar_builder *b, const char *marker)
{
    grammar_node any = any_text(b);
    grammar_node from_marker = grammar_then(b, grammar_literal(b, marker, strlen(marker)), any);
    return grammar_except(b, any, grammar_then(b, any, from_marker));
}

/* Text in which the parser finds no call, or calls, with such text before them if it can have it.
 */
static grammar_node prose_or_calls(grammar_builder *b, const chat_syntax *syntax,
                                   grammar_node calls)
{
    grammar_node prose = text_without(b, syntax->open);
    if (!syntax->is_bare)
        return grammar_then(b, prose, grammar_either(b, GRAMMAR_EMPTY, calls));
    grammar_node blanks = grammar_repeat(b, grammar_byte_range(b, 0, ' '), 0, GRAMMAR_UNBOUNDED);
    grammar_node object = grammar_then(b, grammar_literal(b, "{", 1), any_text(b));
    return grammar_either(b, grammar_except(b, prose, grammar_then(b, blanks, object)), calls);
}

/* Sets how calls are parsed. Where the tools need a grammar, returns "tools" and replaces the
 * language; else returns `field`, which is the one that asked for a format, or NULL. */
static const char *steer_calls(const openai_model *model, const cJSON *body, const char *field,
                               grammar_builder *b, grammar_node *language, chat_parsing *parsing,
                               openai_error *error)
{
    openai_tool_choice choice = openai_tool_choice_read(model, body, error);
    if (error->code || choice.mode == OPENAI_TOOLS_NONE)
        return field;
    if (choice.mode == OPENAI_TOOLS_NAMED) {
        parsing->function = mem_printf("%s", json_get(choice.named, "name")->valuestring);
        *language = openai_arguments_grammar(choice.named, b, error);
        return "tools";
    }

    bool is_auto = choice.mode == OPENAI_TOOLS_AUTO;
    parsing->tools = model->tool_style != CHAT_TOOLS_NONE ? model->tool_style : CHAT_TOOLS_LIST;
    parsing->one_call = !choice.is_parallel;
    parsing->calls_first = field != NULL; /* A marker within a formatted answer is its text. */
    if (is_auto && !field && !choice.has_strict)
        return NULL;

    const chat_syntax *syntax = chat_syntax_of(parsing->tools);
    grammar_node calls = openai_calls_grammar(&choice, syntax, b, error);
    if (!is_auto)
        *language = calls;
    else if (field)
        *language = grammar_either(b, *language, calls);
    else
        *language = prose_or_calls(b, syntax, calls);
    return "tools";
}

static uint32_t find_gate(const tokenizer *t)
{
    token_list ids = {0};
    status s = tokenizer_encode(t, CHAT_THINK_CLOSE, strlen(CHAT_THINK_CLOSE), false, &ids);
    uint32_t gate = s == STATUS_OK && ids.count == 1 ? ids.ids[0] : TOKENIZER_NONE;
    free(ids.ids);
    return gate;
}

/* The mask cannot wait to see whether the model will think, so that is settled here. */
static grammar_node after_reasoning(const openai_model *model, grammar_builder *b,
                                    grammar_node language, chat_parsing *parsing)
{
    parsing->is_constrained = true;
    if (parsing->thinking < CHAT_THINKING_EXPECTED) {
        parsing->thinking = CHAT_THINKING_NONE;
        return language;
    }
    parsing->thinking = CHAT_THINKING_BEGUN;
    language =
        grammar_then(b, grammar_literal(b, CHAT_THINK_GAP, strlen(CHAT_THINK_GAP)), language);

    uint32_t gate = find_gate(model->tokenizer);
    if (gate != TOKENIZER_NONE) {
        parsing->has_gate = true;
        parsing->gate = gate;
        return language;
    }
    /* With no one token to wait for, the grammar has to watch the reasoning for its end. */
    grammar_node close = grammar_literal(b, CHAT_THINK_CLOSE, strlen(CHAT_THINK_CLOSE));
    return grammar_then(b, text_without(b, CHAT_THINK_CLOSE), grammar_then(b, close, language));
}

static void constrain(const openai_model *model, const char *field, grammar_builder *b,
                      grammar_node language, openai_steering *steering, token_rules *rules,
                      openai_error *error)
{
    language = after_reasoning(model, b, language, &steering->parsing);
    if (grammar_builder_finish(b, language, &steering->program) != STATUS_OK) {
        openai_refuse(error, 400, field, "'%s' cannot be enforced: %s.", field, status_message());
        return;
    }
    rules->grammar = (const uint8_t *)steering->program.data;
    rules->grammar_bytes = steering->program.size;
    rules->grammar_digest = model->grammar_digest;
    rules->has_gate = steering->parsing.has_gate;
    rules->gate = steering->parsing.gate;
}

void openai_steering_read(const openai_model *model, const cJSON *body, const openai_prompt *prompt,
                          openai_steering *steering, token_rules *rules, openai_error *error)
{
    if (error->code)
        return;
    chat_parsing *parsing = &steering->parsing;
    grammar_builder *b = grammar_builder_create();
    grammar_node language = GRAMMAR_NOTHING;
    const char *field = openai_format_read(body, b, &language, error);
    if (prompt) {
        parsing->thinking = foresee_thinking(model, body, prompt);
        parsing->hides_reasoning = !openai_field_bool(body, "include_reasoning", true, error);
        field = steer_calls(model, body, field, b, &language, parsing, error);
    }
    if (field && !error->code)
        constrain(model, field, b, language, steering, rules, error);
    if (parsing->function || parsing->tools != CHAT_TOOLS_NONE)
        randombytes_buf(steering->call_seed, sizeof steering->call_seed);
    grammar_builder_destroy(b);
}

void openai_steering_free(openai_steering *steering)
{
    buffer_free(&steering->program);
    free(steering->parsing.function);
}

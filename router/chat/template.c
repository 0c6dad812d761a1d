#include "router/chat/template.h"

#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "router/chat/history.h"

#define CONFIG_FILE "tokenizer_config.json"

/* To continue a message, transformers puts this word and a space after it, and cuts there. */
#define CONTINUE_MARK "CONTINUE_FINAL_MESSAGE_TAG"

static const jinja_limits limits = {
    .steps = 200000000, .memory_bytes = 512 << 20, .string_bytes = 64 << 20};

static const char *const special_tokens[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

typedef struct {
    buffer source;
    jinja_program *program;
    chat_history_form form;
} variant;

struct chat_template {
    variant plain, tool_use;   /* One of them may have no program. */
    cJSON *config, *token_map; /* Or NULL. They own the tokens. */
    jinja_variable tokens[COUNT_OF(special_tokens)];
    size_t token_count;
};

static status optional(status s)
{
    return s == STATUS_NOT_FOUND ? STATUS_OK : s;
}

static status compile(const char *origin, variant *v)
{
    status s = jinja_compile(buffer_text(&v->source), v->source.size, &v->program);
    if (s != STATUS_OK)
        return FAIL(s, "the chat template in %s: %s; give another with --chat-template", origin,
                    status_message());
    return STATUS_OK;
}

static status compile_file(const char *folder, const char *name, variant *v)
{
    TRY(file_read_text(folder, name, &v->source));
    return compile(name, v);
}

/* The config holds one template, or a list of {"name", "template"}. */
static const cJSON *configured_template(const cJSON *config, const char *name)
{
    const cJSON *templates = json_get(config, "chat_template"), *entry;
    if (!cJSON_IsArray(templates))
        return strcmp(name, "default") == 0 ? templates : NULL;
    cJSON_ArrayForEach (entry, templates) {
        const char *entry_name = cJSON_GetStringValue(json_get(entry, "name"));
        if (entry_name && strcmp(entry_name, name) == 0)
            return json_get(entry, "template");
    }
    return NULL;
}

static status compile_configured(const cJSON *config, const char *name, variant *v)
{
    const cJSON *text = configured_template(config, name);
    if (!text)
        return STATUS_OK;
    if (!cJSON_IsString(text))
        return FAIL(STATUS_INVALID, "chat_template in " CONFIG_FILE " must be a string, or a list "
                                    "of objects with the strings \"name\" and \"template\"");
    json_append_bytes(&v->source, text->valuestring);
    return compile(CONFIG_FILE, v);
}

static status compile_given(const char *given, variant *v)
{
    if (!strstr(given, "{{") && !strstr(given, "{%"))
        return compile_file(NULL, given, v);
    buffer_puts(&v->source, given);
    return compile("the flag", v);
}

static status find_programs(chat_template *t, const char *folder, const char *path)
{
    if (path)
        return compile_given(path, &t->plain);
    TRY(optional(compile_file(folder, "chat_template.jinja", &t->plain)));
    TRY(optional(compile_file(folder, "additional_chat_templates/tool_use.jinja", &t->tool_use)));
    if (!t->plain.program && !t->tool_use.program) {
        TRY(compile_configured(t->config, "default", &t->plain));
        TRY(compile_configured(t->config, "tool_use", &t->tool_use));
    }
    if (!t->plain.program && !t->tool_use.program)
        return FAIL(STATUS_NOT_FOUND, "the model has no chat template; give one with "
                                      "--chat-template, or use /v1/completions");
    return STATUS_OK;
}

static status find_tokens(chat_template *t, const char *folder)
{
    TRY(json_load_optional(folder, CONFIG_FILE, &t->config));
    if (!json_get(t->config, "added_tokens_decoder")) /* The older layout, where this file wins. */
        TRY(json_load_optional(folder, "special_tokens_map.json", &t->token_map));
    for (size_t i = 0; i < COUNT_OF(special_tokens); i++) {
        const cJSON *token = json_get(t->token_map, special_tokens[i]);
        if (!token)
            token = json_get(t->config, special_tokens[i]);
        if (cJSON_IsObject(token))
            token = json_get(token, "content");
        if (cJSON_IsString(token))
            t->tokens[t->token_count++] = (jinja_variable){special_tokens[i], token};
    }
    return STATUS_OK;
}

static void find_form(const chat_template *t, variant *v)
{
    if (v->program)
        v->form = chat_history_probe(v->program, t->tokens, t->token_count, &limits);
}

status chat_template_load(const char *folder, const char *path, chat_template **out)
{
    chat_template *t = mem_alloc(1, sizeof *t);
    status s = find_tokens(t, folder);
    if (s == STATUS_OK)
        s = find_programs(t, folder, path);
    if (s != STATUS_OK) {
        chat_template_destroy(t);
        return s;
    }
    find_form(t, &t->plain);
    find_form(t, &t->tool_use);
    *out = t;
    return STATUS_OK;
}

void chat_template_destroy(chat_template *t)
{
    if (!t)
        return;
    jinja_destroy(t->plain.program);
    jinja_destroy(t->tool_use.program);
    buffer_free(&t->plain.source);
    buffer_free(&t->tool_use.source);
    cJSON_Delete(t->config);
    cJSON_Delete(t->token_map);
    free(t);
}

const buffer *chat_template_source(const chat_template *t)
{
    return t->plain.program ? &t->plain.source : &t->tool_use.source;
}

static status run_program(const chat_template *t, const jinja_program *program,
                          const chat_input *input, buffer *prompt)
{
    /* Later variables win: the request's may replace the tokens, but not the conversation. */
    const cJSON add_prompt = {.type = input->add_generation_prompt ? cJSON_True : cJSON_False};
    const cJSON *variable;
    size_t count = t->token_count;
    jinja_variable *variables =
        mem_alloc(count + cJSON_GetArraySize(input->variables) + 4, sizeof *variables);
    memcpy(variables, t->tokens, count * sizeof *variables);
    variables[count++] = (jinja_variable){"documents", NULL};
    cJSON_ArrayForEach (variable, input->variables)
        variables[count++] = (jinja_variable){variable->string, variable};
    variables[count++] = (jinja_variable){"messages", input->messages};
    variables[count++] = (jinja_variable){"tools", input->tools};
    variables[count++] = (jinja_variable){"add_generation_prompt", &add_prompt};

    status s = jinja_render(program, variables, count, &limits, prompt);
    free(variables);
    return s;
}

/* Also gives the message's text as it was. */
static status mark_final_message(cJSON *messages, buffer *original)
{
    cJSON *last = cJSON_GetArrayItem(messages, cJSON_GetArraySize(messages) - 1);
    cJSON *content = cJSON_GetObjectItemCaseSensitive(last, "content");
    if (!cJSON_IsString(content))
        return FAIL(STATUS_INVALID, "continue_final_message needs a final message with text");
    json_append_bytes(original, content->valuestring);
    char *marked = mem_printf("%s" CONTINUE_MARK " ", content->valuestring);
    cJSON_SetValuestring(content, marked);
    free(marked);
    return STATUS_OK;
}

static bool holds_message(const char *text, const char *end, const buffer *message)
{
    const char *from = buffer_text(message), *to = from + message->size;
    jinja_trim(&from, &to);
    return memmem(text, end - text, from, to - from);
}

static status cut_at_mark(buffer *prompt, size_t start, const buffer *message)
{
    const char *text = buffer_text(prompt) + start, *end = buffer_text(prompt) + prompt->size;
    const char *mark = NULL;
    size_t size = strlen(CONTINUE_MARK);
    for (const char *p = text; (p = memmem(p, end - p, CONTINUE_MARK, size)); p += size)
        mark = p;
    if (!mark || !holds_message(text, end, message)) {
        buffer_truncate(prompt, start);
        return FAIL(STATUS_INVALID, "continue_final_message is set, but the template leaves out "
                                    "some or all of the final message");
    }
    /* A template that trimmed the mark's space would have trimmed the message too. */
    if (mark[size] != ' ')
        jinja_trim(&text, &mark);
    buffer_truncate(prompt, mark - prompt->data);
    return STATUS_OK;
}

status chat_template_render(const chat_template *t, const chat_input *input, buffer *prompt)
{
    const variant *v = input->tools && t->tool_use.program ? &t->tool_use : &t->plain;
    bool continues = input->continue_final_message;
    if (!v->program)
        return FAIL(STATUS_INVALID, "the model has a chat template only for requests with tools; "
                                    "give another with --chat-template");
    if (!continues && !v->form)
        return run_program(t, v->program, input, prompt);

    size_t start = prompt->size;
    buffer final_message = {0};
    cJSON *messages = cJSON_Duplicate(input->messages, true);
    chat_input changed = *input;
    changed.messages = messages;
    status s = continues ? mark_final_message(messages, &final_message) : STATUS_OK;
    if (s == STATUS_OK)
        s = chat_history_rewrite(messages, v->form, &limits);
    if (s == STATUS_OK)
        s = run_program(t, v->program, &changed, prompt);
    if (s == STATUS_OK && continues)
        s = cut_at_mark(prompt, start, &final_message);
    buffer_free(&final_message);
    cJSON_Delete(messages);
    return s;
}

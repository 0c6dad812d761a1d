/* Where a template and its variables come from. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "router/chat/template.h"
#include "tests/support/says.h"
#include "tests/support/scratch.h"

#define CONFIG "tokenizer_config.json"
#define ONE_MESSAGE "\"messages\": [{\"role\": \"assistant\", \"content\": \"hi\"}]"

static void write_text(const char *folder, const char *name, const char *text)
{
    scratch_write(folder, name, text, strlen(text));
}

/* The request's members are named as chat_input's. */
static status render(const char *folder, const char *request, buffer *prompt)
{
    chat_template *t;
    cJSON *root;
    TRY(chat_template_load(folder, NULL, &t));
    assert_int_equal(json_parse(request, strlen(request), SIZE_MAX, &root), STATUS_OK);
    chat_input input = {
        .messages = json_get(root, "messages"),
        .tools = json_get(root, "tools"),
        .variables = json_get(root, "variables"),
        .continue_final_message = cJSON_IsTrue(json_get(root, "continue_final_message")),
    };
    status s = chat_template_render(t, &input, prompt);
    cJSON_Delete(root);
    chat_template_destroy(t);
    return s;
}

/* Whatever the outcome, what the buffer held before must stay. */
static void assert_outcome(const char *folder, const char *request, status wanted, const char *text)
{
    buffer prompt = {0};
    buffer_putc(&prompt, ' ');
    assert_int_equal(render(folder, request, &prompt), wanted);
    assert_int_equal(prompt.data[0], ' ');
    assert_string_equal(prompt.data + 1, wanted == STATUS_OK ? text : "");
    if (wanted != STATUS_OK)
        assert_says(text);
    buffer_free(&prompt);
}

static void tools_choose_among_named_templates(void **state)
{
    const char *folder = *state;
    write_text(folder, CONFIG,
               "{\"chat_template\": [{\"name\": \"rag\", \"template\": \"{% unused %}\"},"
               " {\"name\": \"tool_use\", \"template\": \"T\"},"
               " {\"name\": \"default\", \"template\": \"D\"}]}");
    assert_outcome(folder, "{}", STATUS_OK, "D");
    assert_outcome(folder, "{\"tools\": [1]}", STATUS_OK, "T");

    write_text(folder, CONFIG,
               "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"\"}]}");
    assert_outcome(folder, "{}", STATUS_INVALID, "only for requests with tools");

    write_text(folder, "chat_template.jinja", "file");
    assert_outcome(folder, "{\"tools\": [1]}", STATUS_OK, "file");

    char *more = mem_printf("%s/additional_chat_templates", folder);
    assert_int_equal(file_make_folder(more), STATUS_OK);
    write_text(more, "tool_use.jinja", "tool file");
    free(more);
    assert_outcome(folder, "{\"tools\": [1]}", STATUS_OK, "tool file");
    assert_outcome(folder, "{}", STATUS_OK, "file");
}

static void a_missing_template_differs_from_a_broken_one(void **state)
{
    const char *folder = *state;
    assert_outcome(folder, "{}", STATUS_NOT_FOUND, "--chat-template");
    write_text(folder, CONFIG, "{\"chat_template\": null}");
    assert_outcome(folder, "{}", STATUS_NOT_FOUND, "--chat-template");
    write_text(folder, CONFIG, "{\"chat_template\": 5}");
    assert_outcome(folder, "{}", STATUS_INVALID, "must be a string");
    write_text(folder, CONFIG, "{\"chat_template\": \"\\n{% do x %}\"}");
    assert_outcome(folder, "{}", STATUS_INVALID, CONFIG ": line 2: unknown tag 'do'");
}

static void special_tokens_are_variables(void **state)
{
    const char *folder = *state;
    write_text(folder, "chat_template.jinja", "{{ bos_token }}{{ eos_token }}{{ pad_token }}");
    write_text(folder, CONFIG,
               "{\"bos_token\": {\"content\": \"B\"}, \"eos_token\": \"E\", \"pad_token\": null}");
    assert_outcome(folder, "{}", STATUS_OK, "BE");
    assert_outcome(folder, "{\"variables\": {\"bos_token\": \"b\"}}", STATUS_OK, "bE");

    write_text(folder, "special_tokens_map.json", "{\"eos_token\": \"e\"}");
    assert_outcome(folder, "{}", STATUS_OK, "Be");
    write_text(folder, CONFIG, "{\"eos_token\": \"E\", \"added_tokens_decoder\": {}}");
    assert_outcome(folder, "{}", STATUS_OK, "E");
}

static void variables_cannot_replace_the_conversation(void **state)
{
    write_text(*state, "chat_template.jinja", "{{ messages[0].content, tools, documents, a }}");
    assert_outcome(*state,
                   "{" ONE_MESSAGE ", \"variables\": {\"messages\": 1, \"tools\": 2, \"a\": 3}}",
                   STATUS_OK, "('hi', None, None, 3)");
}

static void continuing_needs_a_final_message_that_is_printed(void **state)
{
    const char *folder = *state, *request = "{" ONE_MESSAGE ", \"continue_final_message\": true}";
    write_text(folder, "chat_template.jinja", "<{{ messages[0].content }}>hi");
    assert_outcome(folder, request, STATUS_OK, "<hi");
    assert_outcome(folder, "{\"messages\": [], \"continue_final_message\": true}", STATUS_INVALID,
                   "needs a final message");
    write_text(folder, "chat_template.jinja", "hi");
    assert_outcome(folder, request, STATUS_INVALID, "leaves out some or all");
    write_text(folder, "chat_template.jinja", "{{ messages[0].content[1:] }}");
    assert_outcome(folder, request, STATUS_INVALID, "leaves out some or all");
}

static void a_long_conversation_fits_the_limits(void **state)
{
    enum { MESSAGES = 16000, CONTENT_BYTES = 1000 };
    write_text(*state, "chat_template.jinja",
               "{% set ns = namespace(out='') %}{% for m in messages %}"
               "{% set ns.out = ns.out + m.role + m.content|trim %}{% endfor %}{{ ns.out }}");
    buffer request = {0}, prompt = {0};
    buffer_puts(&request, "{\"messages\": [");
    for (int i = 0; i < MESSAGES; i++)
        buffer_printf(&request, "%s{\"role\": \"u\", \"content\": \"%0*d\"}", i ? "," : "",
                      CONTENT_BYTES, i);
    buffer_puts(&request, "]}");
    assert_int_equal(render(*state, request.data, &prompt), STATUS_OK);
    assert_int_equal(prompt.size, MESSAGES * (1 + CONTENT_BYTES));
    assert_string_equal(prompt.data + prompt.size - 6, "015999");
    buffer_free(&request);
    buffer_free(&prompt);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(tools_choose_among_named_templates),
        SCRATCH_TEST(a_missing_template_differs_from_a_broken_one),
        SCRATCH_TEST(special_tokens_are_variables),
        SCRATCH_TEST(variables_cannot_replace_the_conversation),
        SCRATCH_TEST(continuing_needs_a_final_message_that_is_printed),
        SCRATCH_TEST(a_long_conversation_fits_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

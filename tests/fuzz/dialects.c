/* Any body gives either a refusal or a chat, and all that is then written to the client is JSON.
 * The model repeats the prompt, so the body also chooses the reasoning and calls of the reply. */
#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "router/dialects/reply.h"
#include "tests/support/byte_model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_json(const char *text, size_t size)
{
    cJSON *root = NULL;
    status result = json_parse(text, size, SIZE_MAX, &root);
    /* A reply holds a call's input and the request's tools a few levels deeper than they came. */
    assert(result == STATUS_OK || strstr(status_message(), "nesting"));
    cJSON_Delete(root);
}

static void check_events(const buffer *events)
{
    for (const char *line = buffer_text(events), *end; *line; line = end + 2) {
        assert(strncmp(line, "event: ", 7) == 0);
        line += strcspn(line, "\n") + 1;
        end = strchr(line, '\n');
        assert(end && end[1] == '\n' && strncmp(line, "data: ", 6) == 0);
        check_json(line + 6, end - line - 6);
    }
}

static void answer(const openai_request *request, dialect_reply *reply, token_finish finish)
{
    const token_request *t = &request->tokens;
    openai_response *response = openai_response_create(request, NULL);
    dialect_reply_attach(reply, response);
    buffer out = {0};
    bool more = true, ended = false;
    for (size_t i = strlen("user: "); i < t->prompt_count && more; i++) {
        token_result token = {.token = t->tokens[i]};
        more = openai_response_take(response, &(cluster_output){.token = &token});
        ended = dialect_reply_write_events(reply, SIZE_MAX, &out);
        assert(ended == !more);
    }
    if (more) {
        openai_response_take(response, &(cluster_output){.finish = finish});
        ended = dialect_reply_write_events(reply, SIZE_MAX, &out);
    }
    assert(ended);
    check_events(&out);

    buffer_truncate(&out, 0);
    dialect_reply_write(reply, &out);
    check_json(out.data, out.size);
    buffer_free(&out);
    openai_response_destroy(response);
}

static void converse(const dialect *d, const openai_model *model, const cJSON *body,
                     token_finish finish)
{
    openai_error error = {0};
    dialect_reply reply;
    cJSON *chat = dialect_translate(d, body, &reply, &error);
    openai_request *request =
        chat ? openai_request_create(model, chat, true, BYTE_MODEL_LIMITS, &error) : NULL;
    cJSON_Delete(chat);
    assert(!request == !!error.code && error.code < 500);
    if (request) {
        answer(request, &reply, finish);
        openai_request_destroy(request);
    } else {
        buffer out = {0};
        dialect_write_error(d, &error, &out);
        check_json(out.data, out.size);
        buffer_free(&out);
    }
    dialect_reply_free(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    openai_model model = *byte_model();
    model.reasoning_style = CHAT_REASONING_QWEN3;
    model.tool_style = CHAT_TOOLS_HERMES;
    model.auto_tool_choice = true;

    static const token_finish ends[] = {TOKEN_FINISH_STOP, TOKEN_FINISH_LENGTH, TOKEN_FINISH_ERROR};
    cJSON *body = openai_parse_body((const char *)data, size, &(openai_error){0});
    if (body) {
        converse(&dialect_responses, &model, body, ends[size % COUNT_OF(ends)]);
        converse(&dialect_anthropic, &model, body, ends[size % COUNT_OF(ends)]);
    }
    cJSON_Delete(body);
    return 0;
}

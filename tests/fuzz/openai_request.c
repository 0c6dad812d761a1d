/* Any body gives either a refusal or a request within the limits, and all that is then written
 * to the client is JSON. */
#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "router/openai/prompt_list.h"
#include "router/openai/response.h"
#include "router/openai/tokenize.h"
#include "tests/support/byte_model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_json(const char *text, size_t size)
{
    cJSON *root = NULL;
    status result = json_parse(text, size, SIZE_MAX, &root);
    assert(result == STATUS_OK);
    cJSON_Delete(root);
}

static void check_events(const buffer *events)
{
    const char *line = buffer_text(events);
    for (const char *end; strcmp(line, "data: [DONE]\n\n") != 0; line = end + 2) {
        end = strchr(line, '\n');
        assert(end && end[1] == '\n' && strncmp(line, "data: ", 6) == 0);
        check_json(line + 6, end - line - 6);
    }
}

static void check_limits(const token_request *t)
{
    cluster_limits limits = BYTE_MODEL_LIMITS;
    assert(t->prompt_count > 0 && t->prompt_count + t->max_tokens <= limits.pool_tokens);
    for (size_t i = 0; i < t->token_count; i++)
        assert(t->tokens[i] < limits.vocab_size);
    for (size_t i = 0; i < t->stop_count; i++)
        assert(t->stop_tokens[i] < limits.vocab_size);
    for (size_t i = 0; i < t->sampling.bias_count; i++)
        assert(t->sampling.biases[i].token < limits.vocab_size);

    const token_rules *rules = &t->rules;
    assert(rules->min_tokens <= t->max_tokens && rules->bad_count <= TOKEN_MAX_BAD_TOKENS);
    for (size_t i = 0; i < rules->allowed_count; i++)
        assert(rules->allowed[i] < limits.vocab_size);
    for (size_t i = 0; i < rules->bad_count; i += 1 + rules->bad_words[i])
        assert(rules->bad_words[i] > 0 && i + rules->bad_words[i] < rules->bad_count);
}

/* The model repeats the start of the prompt, so that stop strings can be met. */
static void answer_choice(const token_request *t, uint32_t index, openai_response *response)
{
    for (size_t i = 1; i < t->prompt_count && t->prompt_top_count != TOKEN_NO_LOGPROBS; i++) {
        token_result score = {t->tokens[i], -3, 3, 2, {{t->tokens[0], -1}, {t->tokens[1], -2}}};
        openai_response_take(response, &(cluster_output){.score = &score, .index = index});
    }
    for (size_t i = 0; i < MIN(MIN(t->max_tokens, t->prompt_count), 32); i++) {
        token_result token = {t->tokens[i], -1, 1, 1, {{t->tokens[0], -2}}};
        if (!openai_response_take(response, &(cluster_output){.token = &token, .index = index}))
            return;
    }
    cluster_output end = {.finish = TOKEN_FINISH_LENGTH, .index = index};
    openai_response_take(response, &end);
}

static void answer(const openai_request *request)
{
    openai_response *response = openai_response_create(request, NULL);
    for (size_t i = 0; i < openai_request_count(request); i++) {
        token_request choice = openai_request_choice(request, i);
        check_limits(&choice);
        answer_choice(&choice, i, response);
    }

    buffer out = {0};
    if (request->stream) {
        openai_response_write_events(response, SIZE_MAX, &out);
        check_events(&out);
    } else {
        openai_response_write(response, &out);
        check_json(out.data, out.size);
    }
    buffer_free(&out);
    openai_response_destroy(response);
}

static void complete(cJSON *body, bool chat, openai_error *error)
{
    openai_request *request =
        openai_request_create(byte_model(), body, chat, BYTE_MODEL_LIMITS, error);
    assert(!request == !!error->code);
    if (request) {
        /* The largest replies take seconds, and have nothing that smaller ones lack. */
        if (openai_prompt_list_repeats(request) + openai_request_count(request) < 4096)
            answer(request);
        openai_request_destroy(request);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { COMPLETION, CHAT, TOKENIZE, DETOKENIZE, ROUTE_COUNT };
    for (int route = 0; route < ROUTE_COUNT; route++) {
        openai_error error = {0};
        buffer out = {0};
        cJSON *body = openai_model_parse_body(byte_model(), (const char *)data, size, &error);
        if (body && route == TOKENIZE)
            openai_tokenize(byte_model(), body, BYTE_MODEL_LIMITS, &out, &error);
        else if (body && route == DETOKENIZE)
            openai_detokenize(byte_model(), body, BYTE_MODEL_LIMITS, &out, &error);
        else if (body)
            complete(body, route == CHAT, &error);
        assert(error.code < 500);
        if (error.code)
            openai_error_write(&error, &out);
        if (out.size)
            check_json(out.data, out.size);
        buffer_free(&out);
        cJSON_Delete(body);
    }
    return 0;
}

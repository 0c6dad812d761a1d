/* Replies that a real worker cannot be made to give on demand. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "router/openai/response.h"
#include "tests/support/byte_model.h"

typedef struct {
    openai_request *request;
    openai_response *response;
    buffer out;
} reply;

static reply start(const char *json)
{
    openai_error error = {0};
    cJSON *body = openai_parse_body(json, strlen(json), &error);
    reply r = {0};
    r.request = openai_request_create(byte_model(), body, false, BYTE_MODEL_LIMITS, &error);
    cJSON_Delete(body);
    assert_string_equal(error.message, "");
    r.response = openai_response_create(r.request, "x");
    return r;
}

static void finish(reply *r)
{
    openai_response_destroy(r->response);
    openai_request_destroy(r->request);
    buffer_free(&r->out);
}

static bool take(reply *r, uint32_t token, float logprob, token_finish why)
{
    token_result result = {.token = token, .logprob = logprob};
    return openai_response_take(r->response, &(cluster_output){.token = &result, .finish = why});
}

static size_t count_of(const reply *r, const char *part)
{
    size_t count = 0;
    for (const char *at = buffer_text(&r->out); (at = strstr(at, part)); at++)
        count++;
    return count;
}

static void an_error_follows_the_tokens_that_were_waiting(void **state)
{
    (void)state;
    reply r = start("{\"prompt\": \"x\", \"stream\": true, \"stop\": \"bc\", "
                    "\"stream_options\": {\"include_usage\": true}}");
    assert_true(take(&r, 'a', 0, TOKEN_FINISH_NONE));
    assert_true(take(&r, 'b', 0, TOKEN_FINISH_NONE));
    assert_true(openai_response_take(
        r.response, &(cluster_output){.finish = TOKEN_FINISH_ERROR, .error = "lost"}));

    assert_false(openai_response_write_events(r.response, 0, &r.out));
    assert_int_equal(count_of(&r, "data: "), 1);
    assert_true(openai_response_write_events(r.response, SIZE_MAX, &r.out));
    assert_int_equal(count_of(&r, "\"finish_reason\":null"), 2);
    assert_int_equal(count_of(&r, "data: "), 4);
    assert_int_equal(count_of(&r, "data: {\"error\":{\"message\":\"lost\""), 1);
    finish(&r);
}

/* The bits of the pattern say after which tokens the client has room. */
static buffer stream_at_pace(const char *json, unsigned pattern)
{
    static const char said[] = "a\xc3\xa9"
                               "bbcd";
    reply r = start(json);
    bool ended = false;
    for (unsigned i = 0; said[i]; i++) {
        take(&r, (uint8_t)said[i], -(float)i,
             said[i + 1] ? TOKEN_FINISH_NONE : TOKEN_FINISH_LENGTH);
        if (pattern >> i & 1 || !said[i + 1])
            ended = openai_response_write_events(r.response, SIZE_MAX, &r.out);
    }
    assert_true(ended);
    buffer events = r.out;
    r.out = (buffer){0};
    finish(&r);
    for (char *at = events.data; (at = strstr(at, "\"created\":"));)
        for (at += strlen("\"created\":"); *at != ','; at++)
            *at = '0';
    return events;
}

/* What has been sent is forgotten, which must change no offset, count or text. */
static void events_are_the_same_whenever_they_are_written(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "{\"prompt\": \"xy\", \"stream\": true, \"stop\": \"bd\", \"return_token_ids\": true}",
        "{\"prompt\": \"xy\", \"stream\": true, \"echo\": true, \"logprobs\": 0, "
        "\"stream_options\": {\"include_usage\": true, \"continuous_usage_stats\": true}}",
    };
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
        buffer late = stream_at_pace(requests[i], 0);
        for (unsigned pattern = 1; pattern < 64; pattern++) {
            buffer events = stream_at_pace(requests[i], pattern);
            assert_string_equal(events.data, late.data);
            buffer_free(&events);
        }
        buffer_free(&late);
    }
}

static void logprobs_are_always_numbers(void **state)
{
    (void)state;
    reply r = start("{\"prompt\": \"x\", \"logprobs\": 0}");
    take(&r, 'a', -INFINITY, TOKEN_FINISH_NONE);
    take(&r, 'b', NAN, TOKEN_FINISH_NONE);
    take(&r, 'c', nextafterf(-1, 0), TOKEN_FINISH_LENGTH);
    openai_response_write(r.response, &r.out);
    assert_int_equal(count_of(&r, "\"token_logprobs\":[-9999.0,-9999.0,-0.99999994]"), 1);
    finish(&r);
}

static void echo_has_no_bos_and_is_not_normalised(void **state)
{
    (void)state;
    reply r = start("{\"prompt\": \"ae\\u0301\", \"echo\": true, \"return_token_ids\": true}");
    take(&r, 'z', 0, TOKEN_FINISH_LENGTH);
    openai_response_write(r.response, &r.out);
    assert_int_equal(count_of(&r, "\"prompt_token_ids\":[256,97,195,169]"), 1);
    assert_int_equal(count_of(&r, "\"text\":\"ae\xcc\x81z\""), 1);
    finish(&r);
}

static void only_a_completion_s_text_gains_a_bos(void **state)
{
    (void)state;
    reply r = start("{\"prompt\": [\"a\", [97], [256, 97]]}");
    const uint32_t ids[] = {BYTE_MODEL_BOS, 'a'};
    for (size_t i = 0; i < 3; i++) {
        token_request job = openai_request_choice(r.request, i);
        assert_int_equal(job.prompt_count, i == 1 ? 1 : 2);
        assert_memory_equal(job.tokens, ids + (i == 1), job.prompt_count * sizeof *ids);
    }
    finish(&r);
}

static void a_request_is_fitted_again_to_new_limits(void **state)
{
    (void)state;
    reply r = start("{\"prompt\": [1, 2], \"max_tokens\": 100, \"stop_token_ids\": [200]}");
    const token_request *tokens = &r.request->tokens;
    assert_int_equal(tokens->max_tokens, 100);
    assert_int_equal(tokens->stop_count, 2);

    openai_error error = {0};
    openai_request_fit(r.request, (cluster_limits){BYTE_MODEL_EOS, 10, 10}, &error);
    assert_int_equal(error.code, 0);
    assert_int_equal(tokens->max_tokens, 8);
    assert_int_equal(tokens->stop_count, 1);
    openai_request_fit(r.request, (cluster_limits){200, 10, 10}, &error);
    assert_string_equal(error.param, "stop_token_ids");
    finish(&r);
}

static void only_a_large_reply_is_written_off_the_loop(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "{\"prompt\": \"some words\", \"n\": 16, \"logprobs\": 5}",
        "{\"prompt\": \"some words\", \"n\": 16, \"prompt_logprobs\": 20}",
    };
    for (size_t i = 0; i < 2; i++) {
        reply r = start(requests[i]);
        take(&r, 'a', 0, TOKEN_FINISH_NONE);
        assert_int_equal(openai_response_is_large(r.response), i);
        for (int j = 0; j < 500; j++)
            take(&r, 'a', 0, TOKEN_FINISH_NONE);
        assert_true(openai_response_is_large(r.response));
        finish(&r);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_follows_the_tokens_that_were_waiting),
        cmocka_unit_test(events_are_the_same_whenever_they_are_written),
        cmocka_unit_test(logprobs_are_always_numbers),
        cmocka_unit_test(echo_has_no_bos_and_is_not_normalised),
        cmocka_unit_test(only_a_completion_s_text_gains_a_bos),
        cmocka_unit_test(a_request_is_fitted_again_to_new_limits),
        cmocka_unit_test(only_a_large_reply_is_written_off_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

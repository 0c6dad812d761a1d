#include "router/openai/request.h"

#include <sodium.h>
#include <string.h>

#include "base/mem.h"
#include "router/openai/prompt_list.h"
#include "router/openai/unsupported.h"

enum { MAX_RULE_COPY_BYTES = 256 << 20, COMPLETION_DEFAULT_TOKENS = 16 };

static void read_stop_strings(openai_request *r, const cJSON *body, openai_error *error)
{
    const cJSON *stop = json_get(body, "stop");
    if (!stop || !openai_has_at_most(stop, OPENAI_MAX_STOPS, "stop", error))
        return;
    bool listed = cJSON_IsArray(stop);
    r->stops = mem_alloc(listed ? cJSON_GetArraySize(stop) : 1, sizeof *r->stops);
    size_t total_bytes = 0;
    for (const cJSON *item = listed ? stop->child : stop; item; item = listed ? item->next : NULL) {
        buffer *string = &r->stops[r->stop_count++];
        if (cJSON_IsString(item))
            json_append_bytes(string, item->valuestring);
        if (string->size == 0)
            openai_refuse(error, 400, "stop",
                          "'stop' must be a string or an array of strings, and none may be empty.");
        total_bytes += string->size;
    }
    if (total_bytes > OPENAI_MAX_STOP_BYTES)
        openai_refuse(error, 400, "stop", "'stop' has %zu bytes, and the limit is %d.", total_bytes,
                      OPENAI_MAX_STOP_BYTES);
}

static void read_stops(openai_request *r, const cJSON *body, openai_error *error)
{
    read_stop_strings(r, body, error);
    r->keep_stop = openai_field_bool(body, "include_stop_str_in_output", false, error);

    const cJSON *ids = openai_field(body, "stop_token_ids", cJSON_Array, error);
    if (openai_has_at_most(ids, OPENAI_MAX_STOP_IDS, "stop_token_ids", error))
        openai_read_ids(ids, "stop_token_ids", &r->stop_ids, error);
    r->asked_stop_count = r->stop_ids.count;
    r->ignore_eos = openai_field_bool(body, "ignore_eos", false, error);
}

static int32_t most_alternatives(const openai_request *r)
{
    return MIN(r->model->max_logprobs, TOKEN_MAX_TOP);
}

static int32_t read_top_count(const openai_request *r, const cJSON *body, openai_error *error)
{
    int32_t most = most_alternatives(r);
    if (!r->chat)
        return openai_field_integer(body, "logprobs", 0, most, TOKEN_NO_LOGPROBS, error);
    int32_t count = openai_field_integer(body, "top_logprobs", 0, most, 0, error);
    if (openai_field_bool(body, "logprobs", false, error))
        return count;
    if (count > 0)
        openai_refuse(error, 400, "top_logprobs", "'top_logprobs' needs 'logprobs' to be true.");
    return TOKEN_NO_LOGPROBS;
}

static void read_sampling(openai_request *r, const cJSON *body, openai_error *error)
{
    token_sampling *sampling = &r->tokens.sampling;
    *sampling = r->model->sampling;
    openai_field_sampling(body, sampling, error);
    sampling->top_count = read_top_count(r, body, error);
    int64_t seed = openai_field_integer(body, "seed", INT64_MIN, INT64_MAX, -1, error);
    r->has_seed = seed != -1;
    sampling->seed = r->has_seed ? (uint64_t)seed : openai_model_draw_seed(r->model);
}

static void read_salt(openai_request *r, const cJSON *body, openai_error *error)
{
    const char *salt = cJSON_GetStringValue(openai_field(body, "cache_salt", cJSON_String, error));
    if (salt && !*salt)
        openai_refuse(error, 400, "cache_salt", "'cache_salt' must not be empty.");
    else if (salt)
        crypto_generichash(r->tokens.salt, sizeof r->tokens.salt, (const uint8_t *)salt,
                           strlen(salt), NULL, 0);
}

static void read_id(openai_request *r, const cJSON *body, openai_error *error)
{
    const char *id = cJSON_GetStringValue(openai_field(body, "request_id", cJSON_String, error));
    if (id && strlen(id) > OPENAI_MAX_ID_BYTES)
        openai_refuse(error, 400, "request_id", "'request_id' is over %d bytes long.",
                      OPENAI_MAX_ID_BYTES);
    else if (id && *id)
        r->id = mem_printf("%s", id);
}

static void read_choice_count(openai_request *r, const cJSON *body, openai_error *error)
{
    r->choice_count = openai_field_integer(body, "n", 1, OPENAI_MAX_N, 1, error);
    /* 1 is OpenAI's default, which some clients send whatever n is. */
    size_t best_of = openai_field_integer(body, "best_of", 1, OPENAI_MAX_N, 1, error);
    if (best_of != 1 && best_of != r->choice_count)
        openai_refuse(error, 400, "best_of",
                      "'best_of' must equal 'n'. Ask for all the choices with 'logprobs', and pick "
                      "among them.");
}

static void read_reply_form(openai_request *r, const cJSON *body, openai_error *error)
{
    r->echo = !r->chat && openai_field_bool(body, "echo", false, error);
    r->skip_special = openai_field_bool(body, "skip_special_tokens", true, error);
    r->return_token_ids = openai_field_bool(body, "return_token_ids", false, error);
    r->tokens_as_ids = openai_field_bool(body, "return_tokens_as_token_ids", false, error);
    r->stream = openai_field_bool(body, "stream", false, error);
    const cJSON *options = openai_field(body, "stream_options", cJSON_Object, error);
    r->final_usage = openai_field_bool(options, "include_usage", false, error);
    r->continuous_usage = openai_field_bool(options, "continuous_usage_stats", false, error);
}

static void read_length(openai_request *r, const cJSON *body, openai_error *error)
{
    int64_t least = r->echo ? 0 : 1;
    openai_field_integer(body, "max_tokens", least, INT64_MAX, -1, error); /* Even if it loses. */
    r->length_field =
        json_get(body, "max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
    r->asked_tokens = openai_field_integer(body, r->length_field, least, INT64_MAX, -1, error);
    uint32_t fallback = MIN(r->model->max_tokens, r->chat ? UINT32_MAX : COMPLETION_DEFAULT_TOKENS);
    r->wanted_tokens = r->asked_tokens < 0 ? fallback : MIN(r->asked_tokens, UINT32_MAX);
}

static void read_scoring(openai_request *r, const cJSON *body, openai_error *error)
{
    const char *name = "prompt_logprobs";
    int32_t count =
        openai_field_integer(body, name, 0, most_alternatives(r), TOKEN_NO_LOGPROBS, error);
    if (r->stream && count > 0)
        openai_refuse(error, 400, name,
                      "A stream has no '%s'. Leave out 'stream', or use 'echo' with 'logprobs'.",
                      name);
    count = r->prompt_logprobs = r->stream ? TOKEN_NO_LOGPROBS : count;
    if (r->echo)
        count = MAX(count, r->tokens.sampling.top_count);
    /* Scoring is the only work that a worker can be given with no token to generate. */
    r->tokens.prompt_top_count = r->asked_tokens == 0 ? MAX(count, 0) : count;
}

/* A chat's echo repeats only what the assistant had begun to say. Rendering has made the content a
 * string. */
static void read_lead(openai_request *r, const cJSON *body, openai_error *error)
{
    if (!r->chat || !openai_field_bool(body, "echo", false, error) || error->code)
        return;
    const cJSON *messages = json_get(body, "messages");
    const cJSON *last = cJSON_GetArrayItem(messages, cJSON_GetArraySize(messages) - 1);
    if (strcmp(json_get(last, "role")->valuestring, "assistant") == 0)
        json_append_bytes(&r->lead, json_get(last, "content")->valuestring);
}

size_t openai_request_rule_bytes(const openai_request *r)
{
    const token_rules *rules = &r->tokens.rules;
    return ((size_t)rules->allowed_count + rules->bad_count) * sizeof(uint32_t) +
           r->tokens.sampling.bias_count * sizeof(token_value) + rules->grammar_bytes;
}

/* Each choice carries its own copy of them to its worker. */
static void check_rule_copies(const openai_request *r, openai_error *error)
{
    size_t size = openai_request_rule_bytes(r);
    if (size * openai_request_count(r) > MAX_RULE_COPY_BYTES)
        openai_refuse(error, 400, r->choice_count > 1 ? "n" : "prompt",
                      "Each of the %zu choices has %zu bytes of format, tools, biases and allowed "
                      "or bad tokens, and the limit is %d MiB in all. Split the request.",
                      openai_request_count(r), size, MAX_RULE_COPY_BYTES >> 20);
}

openai_request *openai_request_create(const openai_model *model, cJSON *body, bool chat,
                                      cluster_limits workers, openai_error *error)
{
    openai_request *r = mem_alloc(1, sizeof *r);
    r->model = model;
    r->chat = chat;
    openai_refuse_unsupported(body, error);
    read_id(r, body, error);
    read_choice_count(r, body, error);
    read_reply_form(r, body, error);
    read_sampling(r, body, error);
    openai_rules_read(model, body, &r->rules, &r->tokens, error);
    read_length(r, body, error);
    read_scoring(r, body, error);
    read_stops(r, body, error);
    read_salt(r, body, error);
    openai_prompt_list_read(r, body, openai_model_limits(model, workers).max_context, error);
    read_lead(r, body, error);
    openai_prompt_list_check_repeats(r, error);
    openai_steering_read(model, body, chat ? r->prompts : NULL, &r->steering, &r->tokens.rules,
                         error);
    openai_prompt_list_drop_texts(r);
    check_rule_copies(r, error);
    if (!error->code)
        openai_request_fit(r, workers, error);
    if (!error->code)
        return r;
    openai_request_destroy(r);
    return NULL;
}

void openai_request_destroy(openai_request *r)
{
    for (size_t i = 0; i < r->stop_count; i++)
        buffer_free(&r->stops[i]);
    free(r->stops);
    buffer_free(&r->lead);
    openai_rules_free(&r->rules);
    free(r->stop_ids.ids);
    openai_steering_free(&r->steering);
    for (size_t i = 0; i < r->prompt_count; i++)
        openai_prompt_free(&r->prompts[i]);
    free(r->prompts);
    free(r->id);
    free(r);
}

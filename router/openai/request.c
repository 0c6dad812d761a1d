#include "router/openai/request.h"

#include <sodium.h>
#include <string.h>

#include "base/mem.h"
#include "router/openai/unsupported.h"

enum { COMPLETION_DEFAULT_TOKENS = 16 };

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

static int32_t read_top_count(const openai_request *r, const cJSON *body, openai_error *error)
{
    int32_t most = r->model->max_logprobs;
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
    if (json_get(body, "seed"))
        sampling->seed = openai_field_integer(body, "seed", INT64_MIN, INT64_MAX, 0, error);
    else
        sampling->seed = openai_model_draw_seed(r->model);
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

    /* Scoring is the only work that a worker can be given with no token to generate. */
    r->tokens.prompt_top_count = r->echo ? r->tokens.sampling.top_count : TOKEN_NO_LOGPROBS;
    if (r->asked_tokens == 0)
        r->tokens.prompt_top_count = MAX(r->tokens.prompt_top_count, 0);
}

static void read_prompt(openai_request *r, cJSON *body, uint32_t max_context, openai_error *error)
{
    openai_prompt *prompt = &r->prompt;
    openai_prompt_read(r->model, body, r->chat, max_context, prompt, error);
    const char *name = openai_prompt_field(r->chat);
    if (!prompt->given_as_ids && prompt->text.size == 0)
        openai_refuse(error, 400, name, "'%s' must not be empty.", name);
    if (prompt->ids.count == 0)
        openai_refuse(error, 400, name, "This model has no token for any of '%s'.", name);
    r->tokens.tokens = prompt->ids.ids;
    r->tokens.token_count = r->tokens.prompt_count = prompt->ids.count;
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

openai_request *openai_request_create(const openai_model *model, cJSON *body, bool chat,
                                      cluster_limits workers, openai_error *error)
{
    openai_request *r = mem_alloc(1, sizeof *r);
    r->model = model;
    r->chat = chat;
    openai_refuse_unsupported(body, error);
    read_reply_form(r, body, error);
    read_sampling(r, body, error);
    openai_rules_read(model, body, &r->rules, &r->tokens, error);
    read_length(r, body, error);
    read_stops(r, body, error);
    read_salt(r, body, error);
    read_prompt(r, body, openai_model_limits(model, workers).max_context, error);
    read_lead(r, body, error);
    openai_steering_read(model, body, chat ? &r->prompt : NULL, &r->steering, &r->tokens.rules,
                         error);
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
    openai_prompt_free(&r->prompt);
    free(r);
}

static void fit_ids(openai_request *r, uint32_t vocab_size, openai_error *error)
{
    for (size_t i = 0; i < r->prompt.ids.count && !error->code; i++)
        openai_check_id(r->prompt.ids.ids[i], vocab_size, openai_prompt_field(r->chat), error);
    openai_rules_check_ids(&r->tokens, vocab_size, error);
    for (size_t i = 0; i < r->asked_stop_count; i++)
        openai_check_id(r->stop_ids.ids[i], vocab_size, "stop_token_ids", error);

    const token_list *eos = &r->model->eos;
    r->stop_ids.count = r->asked_stop_count;
    for (size_t i = 0; i < eos->count && !r->ignore_eos; i++)
        if (eos->ids[i] < vocab_size)
            token_list_append(&r->stop_ids, eos->ids[i]);
    r->tokens.stop_tokens = r->stop_ids.ids;
    r->tokens.stop_count = r->stop_ids.count;
}

static void fit_length(openai_request *r, cluster_limits limits, openai_error *error)
{
    uint32_t prompt = r->tokens.prompt_count;
    if (prompt >= limits.max_context) {
        openai_prompt_refuse_length(r->chat, "", prompt, limits.max_context, error);
        return;
    }
    bool asked = r->asked_tokens >= 0;
    uint32_t fallback = MIN(r->model->max_tokens, r->chat ? UINT32_MAX : COMPLETION_DEFAULT_TOKENS);
    uint32_t output = MIN(asked ? r->asked_tokens : fallback, limits.max_context - prompt);

    /* A default shrinks to the pool, but what the client asked for is never cut silently. */
    uint32_t needed = asked ? MAX(output, 1) : 1;
    if (prompt + needed > limits.pool_tokens) {
        bool prompt_fits = prompt < limits.pool_tokens;
        const char *name = prompt_fits ? r->length_field : openai_prompt_field(r->chat);
        openai_refuse(error, 400, name,
                      "The KV pool holds %u tokens, and this request needs %u for its prompt and "
                      "%u for its reply. Reduce '%s', or start the workers with a larger pool.",
                      limits.pool_tokens, prompt, needed, name);
        return;
    }
    r->tokens.max_tokens = MIN(output, limits.pool_tokens - prompt);
}

void openai_request_fit(openai_request *r, cluster_limits workers, openai_error *error)
{
    if (workers.max_context == 0) {
        openai_refuse_not_ready(error);
        return;
    }
    fit_length(r, workers, error);
    fit_ids(r, workers.vocab_size, error);
}

void openai_refuse_not_ready(openai_error *error)
{
    openai_refuse(error, 503, NULL,
                  "No decode worker is ready. Try again when /health gives 200; /cluster lists the "
                  "workers.");
}

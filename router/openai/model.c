#include "router/openai/model.h"

#include <sodium.h>
#include <stdatomic.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "grammar/grammar.h"

static const char GENERATION_FILE[] = "generation_config.json";

static const token_sampling NEUTRAL = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};

/* The nth seed is a keyed hash of n. */
struct openai_seeds {
    uint8_t key[crypto_shorthash_KEYBYTES];
    _Atomic uint64_t drawn_count;
};

static status blame(const char *folder, const char *name, const openai_error *error)
{
    return error->code ? FAIL(STATUS_INVALID, "%s/%s: %s", folder, name, error->message)
                       : STATUS_OK;
}

static void read_eos(openai_model *model, const cJSON *config, openai_error *error)
{
    const cJSON *eos = json_get(config, "eos_token_id");
    if (cJSON_IsArray(eos))
        openai_read_ids(eos, "eos_token_id", &model->eos, error);
    else if (eos)
        token_list_append(&model->eos,
                          openai_field_integer(config, "eos_token_id", 0, INT32_MAX, 0, error));
}

static void read_defaults(openai_model *model, const cJSON *config, openai_error *error)
{
    openai_field_sampling(config, &model->sampling, error);
    model->max_tokens =
        openai_field_integer(config, "max_new_tokens", 1, UINT32_MAX, UINT32_MAX, error);
}

static void log_defaults(const openai_model *model, bool from_file, bool from_flag)
{
    const token_sampling *s = &model->sampling;
    buffer length = {0};
    if (model->max_tokens != UINT32_MAX)
        buffer_printf(&length, ", max_tokens %u", model->max_tokens);
    log_info("sampling defaults from %s%s%s: temperature %g, top_k %u, top_p %g, min_p %g, "
             "repetition_penalty %g, frequency_penalty %g, presence_penalty %g%s%s",
             from_file ? GENERATION_FILE : "", from_file && from_flag ? " and " : "",
             from_flag ? "--override-generation-config" : "", s->temperature, s->top_k, s->top_p,
             s->min_p, s->repetition_penalty, s->frequency_penalty, s->presence_penalty,
             buffer_text(&length),
             from_file ? " (--generation-config vllm ignores the file's)" : "");
    buffer_free(&length);
}

/* `config` may be NULL. */
static void take_defaults(openai_model *model, const cJSON *config, const cJSON *overrides,
                          openai_error *error)
{
    cJSON *merged = config ? cJSON_Duplicate(config, true) : cJSON_CreateObject();
    json_update(merged, overrides);
    read_defaults(model, merged, error);
    cJSON_Delete(merged);
    if (!error->code && (config || overrides))
        log_defaults(model, config, overrides);
}

/* Any such file gives stop tokens, but only the one that the flag names gives defaults. */
static status load_generation_config(openai_model *model, const openai_model_options *options,
                                     const char *folder, bool is_checkpoint)
{
    cJSON *config = NULL;
    TRY((is_checkpoint ? json_load_optional : json_load)(folder, GENERATION_FILE, &config));
    openai_error error = {0};
    read_eos(model, config, &error);
    if (!is_checkpoint || strcmp(options->generation_config, "auto") == 0)
        take_defaults(model, config, options->generation_overrides, &error);
    else if (strcmp(options->generation_config, "vllm") == 0)
        take_defaults(model, NULL, options->generation_overrides, &error);
    cJSON_Delete(config);
    return blame(folder, GENERATION_FILE, &error);
}

/* The architecture may be any, so a key that is not as expected only goes unused. */
static uint32_t declared_count(const cJSON *config, const char *key)
{
    openai_error ignored = {0};
    return openai_field_integer(config, key, 1, UINT32_MAX, 0, &ignored);
}

static status load_config(openai_model *model, const char *folder, const cJSON *overrides)
{
    cJSON *config = NULL;
    TRY(json_load_optional(folder, "config.json", &config));
    if (!config)
        config = cJSON_CreateObject();
    json_update(config, overrides);
    openai_error error = {0};
    if (model->eos.count == 0)
        read_eos(model, config, &error);
    model->declared.vocab_size = declared_count(config, "vocab_size");
    model->declared.max_context = declared_count(config, "max_position_embeddings");
    cJSON_Delete(config);
    return blame(folder, "config.json", &error);
}

static status load_tokenizer(openai_model *model, const char *folder)
{
    TRY(tokenizer_load(folder, &model->tokenizer));
    model->grammar_digest = grammar_digest(model->tokenizer);
    uint32_t eos = tokenizer_role(model->tokenizer, "eos_token");
    if (eos != TOKENIZER_NONE)
        token_list_append(&model->eos, eos);
    model->longest_token_bytes = 1;
    for (uint32_t id = 0, count = tokenizer_size(model->tokenizer); id < count; id++) {
        size_t size;
        tokenizer_bytes(model->tokenizer, id, &size);
        model->longest_token_bytes = MAX(model->longest_token_bytes, size);
    }
    return STATUS_OK;
}

static status load(openai_model *model, const openai_model_options *options, const char *folder,
                   const char *tokenizer_folder)
{
    const char *defaults = options->generation_config;
    TRY(load_generation_config(model, options, folder, true));
    TRY(load_config(model, folder, options->config_overrides));
    if (strcmp(defaults, "auto") != 0 && strcmp(defaults, "vllm") != 0 &&
        load_generation_config(model, options, defaults, false) != STATUS_OK)
        return FAIL(STATUS_INVALID, "--generation-config takes auto, vllm or a folder: %s",
                    status_message());
    TRY(load_tokenizer(model, tokenizer_folder));

    status result = chat_template_load(tokenizer_folder, options->chat_template, &model->template);
    if (result != STATUS_NOT_FOUND || options->chat_template)
        return result;
    log_info("the checkpoint has no chat template; to chat, give one with --chat-template");
    return STATUS_OK;
}

status openai_model_check_options(const openai_model_options *options)
{
    if (options->auto_tool_choice && options->tool_style == CHAT_TOOLS_NONE)
        return FAIL(STATUS_INVALID, "--enable-auto-tool-choice needs --tool-call-parser, which "
                                    "says how the model writes a call: hermes for Qwen");
    openai_error error = {0};
    read_defaults(&(openai_model){.sampling = NEUTRAL}, options->generation_overrides, &error);
    if (error.code)
        return FAIL(STATUS_INVALID, "--override-generation-config: %s", error.message);
    if (options->max_logprobs > TOKEN_MAX_TOP)
        log_warning("--max-logprobs is taken as %d, the most that baton reports; a request for "
                    "more gets 400",
                    TOKEN_MAX_TOP);
    return STATUS_OK;
}

static struct openai_seeds *create_seeds(uint32_t seed)
{
    struct openai_seeds *seeds = mem_alloc(1, sizeof *seeds);
    if (seed == OPTION_AUTO)
        crypto_shorthash_keygen(seeds->key);
    else
        memcpy(seeds->key, &seed, sizeof seed);
    return seeds;
}

status openai_model_load(const openai_model_options *options, const char *folder,
                         const char *tokenizer_folder, openai_model **out)
{
    if (sodium_init() < 0)
        return FAIL(STATUS_SYSTEM, "libsodium cannot start");
    openai_model *model = mem_alloc(1, sizeof *model);
    *model = (openai_model){
        .root = options->root,
        .names = &options->names,
        .created = time(NULL),
        .sampling = NEUTRAL,
        .reasoning_style = options->reasoning_style,
        .tool_style = options->tool_style,
        .auto_tool_choice = options->auto_tool_choice,
        .template_variables = options->template_variables,
        .max_logprobs = MIN(options->max_logprobs, TOKEN_MAX_TOP),
        .seeds = create_seeds(options->seed),
    };
    status result = load(model, options, folder, tokenizer_folder);
    if (result == STATUS_OK)
        *out = model;
    else
        openai_model_destroy(model);
    return result;
}

void openai_model_destroy(openai_model *model)
{
    if (model->template)
        chat_template_destroy(model->template);
    if (model->tokenizer)
        tokenizer_destroy(model->tokenizer);
    free(model->eos.ids);
    free(model->seeds);
    free(model);
}

uint64_t openai_model_draw_seed(const openai_model *model)
{
    uint64_t seed, index = atomic_fetch_add(&model->seeds->drawn_count, 1);
    crypto_shorthash((uint8_t *)&seed, (const uint8_t *)&index, sizeof index, model->seeds->key);
    return seed;
}

cluster_limits openai_model_limits(const openai_model *model, cluster_limits workers)
{
    return workers.max_context ? workers : model->declared;
}

void openai_model_check_name(const openai_model *model, const char *name, openai_error *error)
{
    for (uint32_t i = 0; i < model->names->count; i++)
        if (strcmp(name, model->names->items[i]) == 0)
            return;
    openai_refuse(error, 404, "model",
                  "The model `%.200s` does not exist. This server's model is `%s`.", name,
                  model->names->items[0]);
}

cJSON *openai_model_parse_body(const openai_model *model, const char *text, size_t size,
                               openai_error *error)
{
    cJSON *body = openai_parse_body(text, size, error);
    const cJSON *name = openai_field(body, "model", cJSON_String, error);
    if (name && name->valuestring[0])
        openai_model_check_name(model, name->valuestring, error);
    if (!error->code)
        return body;
    cJSON_Delete(body);
    return NULL;
}

void openai_model_write_length(const openai_model *model, cluster_limits workers, buffer *json)
{
    uint32_t length = openai_model_limits(model, workers).max_context;
    if (length)
        buffer_printf(json, "\"max_model_len\":%u", length);
    else
        buffer_puts(json, "\"max_model_len\":null");
}

void openai_model_write_card(const openai_model *model, const char *name, cluster_limits workers,
                             buffer *json)
{
    buffer_puts(json, "{\"id\":");
    json_write_text(json, name);
    buffer_printf(json, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"baton\",\"root\":",
                  (long long)model->created);
    json_write_text(json, model->root);
    buffer_puts(json, ",\"parent\":null,\"permission\":[],");
    openai_model_write_length(model, workers, json);
    buffer_putc(json, '}');
}

void openai_model_write_list(const openai_model *model, cluster_limits workers, buffer *json)
{
    buffer_puts(json, "{\"object\":\"list\",\"data\":[");
    for (uint32_t i = 0; i < model->names->count; i++) {
        buffer_puts(json, i ? "," : "");
        openai_model_write_card(model, model->names->items[i], workers, json);
    }
    buffer_puts(json, "]}");
}

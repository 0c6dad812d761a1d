#include "router/openai/model.h"

#include <sodium.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"

static const char GENERATION_FILE[] = "generation_config.json";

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

static status load_generation_config(openai_model *model, const char *folder, bool required,
                                     bool take_defaults)
{
    cJSON *config = NULL;
    TRY((required ? json_load : json_load_optional)(folder, GENERATION_FILE, &config));
    openai_error error = {0};
    read_eos(model, config, &error);
    if (config && take_defaults) {
        token_sampling *s = &model->sampling;
        openai_field_sampling(config, s, &error);
        model->max_tokens =
            openai_field_integer(config, "max_new_tokens", 1, UINT32_MAX, UINT32_MAX, &error);
        buffer length = {0};
        if (model->max_tokens != UINT32_MAX)
            buffer_printf(&length, ", max_tokens %u", model->max_tokens);
        if (!error.code)
            log_info("sampling defaults from %s: temperature %g, top_k %u, top_p %g, min_p %g, "
                     "repetition_penalty %g, frequency_penalty %g, presence_penalty %g%s "
                     "(--generation-config vllm ignores the file's)",
                     GENERATION_FILE, s->temperature, s->top_k, s->top_p, s->min_p,
                     s->repetition_penalty, s->frequency_penalty, s->presence_penalty,
                     buffer_text(&length));
        buffer_free(&length);
    }
    cJSON_Delete(config);
    return blame(folder, GENERATION_FILE, &error);
}

/* The architecture may be any, so a key that is not as expected only goes unused. */
static uint32_t declared_count(const cJSON *config, const char *key)
{
    openai_error ignored = {0};
    return openai_field_integer(config, key, 1, UINT32_MAX, 0, &ignored);
}

static status load_config(openai_model *model, const char *folder)
{
    cJSON *config = NULL;
    TRY(json_load_optional(folder, "config.json", &config));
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

static status load(openai_model *model, const char *folder, const char *template_path,
                   const char *generation_config)
{
    bool automatic = strcmp(generation_config, "auto") == 0;
    TRY(load_generation_config(model, folder, false, automatic));
    TRY(load_config(model, folder));
    if (!automatic && strcmp(generation_config, "vllm") != 0 &&
        load_generation_config(model, generation_config, true, true) != STATUS_OK)
        return FAIL(STATUS_INVALID, "--generation-config takes auto, vllm or a folder: %s",
                    status_message());
    TRY(load_tokenizer(model, folder));

    status result = chat_template_load(folder, template_path, &model->template);
    if (result != STATUS_NOT_FOUND || template_path)
        return result;
    log_info("the checkpoint has no chat template; to chat, give one with --chat-template");
    return STATUS_OK;
}

status openai_model_load(const char *root, const option_list *names, const char *folder,
                         const char *template_path, const char *generation_config,
                         openai_model **out)
{
    if (sodium_init() < 0)
        return FAIL(STATUS_SYSTEM, "libsodium cannot start");
    openai_model *model = mem_alloc(1, sizeof *model);
    *model = (openai_model){
        .root = root,
        .names = names,
        .created = time(NULL),
        .sampling = {.temperature = 1, .top_p = 1, .repetition_penalty = 1},
        .max_tokens = UINT32_MAX,
        .max_logprobs = TOKEN_MAX_TOP,
    };
    status result = load(model, folder, template_path, generation_config);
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
    free(model);
}

uint64_t openai_model_draw_seed(const openai_model *model)
{
    (void)model;
    uint64_t seed;
    randombytes_buf(&seed, sizeof seed);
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

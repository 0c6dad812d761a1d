#include "model/config.h"

#include <string.h>

#include "base/mem.h"
#include "model/architecture.h"
#include "model/key.h"

/* Each is several times the largest published, and small enough that a fused matrix's rows and
 * columns fit 32 bits. */
enum {
    MAX_VOCAB_SIZE = 1 << 22,
    MAX_HIDDEN_SIZE = 1 << 17,
    MAX_INTERMEDIATE_SIZE = 1 << 20,
    MAX_HEADS = 1024,
};

static status refuse_other_mathematics(const cJSON *json)
{
    const char *activation = "silu";
    TRY(model_key_text(json, "hidden_act", &activation));
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return MODEL_KEY_FAIL(STATUS_UNSUPPORTED, json, "hidden_act", "baton runs only silu");

    bool causal = true;
    TRY(model_key_flag(json, "is_causal", &causal));
    if (!causal)
        return MODEL_KEY_FAIL(STATUS_UNSUPPORTED, json, "is_causal",
                              "baton runs only causal attention");
    return STATUS_OK;
}

static status read_heads(const cJSON *json, model_config *config)
{
    TRY(model_key_count(json, "num_attention_heads", MAX_HEADS, &config->query_head_count));
    config->kv_head_count = config->latent.size ? 1 : config->query_head_count;
    if (config->latent.size)
        return STATUS_OK;
    TRY(model_key_count(json, "num_key_value_heads", MAX_HEADS, &config->kv_head_count));
    if (config->query_head_count % config->kv_head_count != 0)
        return MODEL_KEY_FAIL(STATUS_INVALID, json, "num_key_value_heads",
                              "must divide num_attention_heads, %u", config->query_head_count);

    if (config->head_size == 0 && !json_get(json, "head_dim")) {
        if (config->hidden_size % config->query_head_count != 0)
            return MODEL_KEY_FAIL(STATUS_INVALID, json, "num_attention_heads",
                                  "without head_dim it must divide hidden_size, %u",
                                  config->hidden_size);
        config->head_size = config->hidden_size / config->query_head_count;
    }
    TRY(model_key_count(json, "head_dim", MODEL_MAX_HEAD_SIZE, &config->head_size));
    if (config->head_size % 2 != 0)
        return FAIL(STATUS_INVALID, "head_dim is %u, but RoPE needs it even", config->head_size);
    return STATUS_OK;
}

/* Qwen's configs all name a sliding_window, and nearly all leave it switched off. */
static status refuse_sliding_window(const cJSON *json, const model_config *config)
{
    const cJSON *types = json_get(json, "layer_types"), *type;
    if (types && (!cJSON_IsArray(types) || cJSON_GetArraySize(types) != (int)config->layer_count))
        return FAIL(STATUS_INVALID,
                    "layer_types must list one type for each of the %u layers of "
                    "num_hidden_layers",
                    config->layer_count);
    cJSON_ArrayForEach (type, types) {
        const char *name = cJSON_IsString(type) ? type->valuestring : "no name";
        if (strcmp(name, "full_attention") != 0)
            return FAIL(STATUS_UNSUPPORTED,
                        "layer_types has %.40s, but baton runs only "
                        "full_attention",
                        name);
    }

    bool used = false;
    TRY(model_key_flag(json, "use_sliding_window", &used));
    if (types || !used || model_key_is_null(json, "sliding_window"))
        return STATUS_OK;
    double window = 4096, full_layers = 28;
    TRY(model_key_number(json, "sliding_window", 1, UINT32_MAX, &window));
    TRY(model_key_number(json, "max_window_layers", 0, UINT32_MAX, &full_layers));
    if (config->mixture.routing.expert_count) /* Qwen3-MoE windows every layer. */
        full_layers = 0;
    if (window < config->max_context && full_layers < config->layer_count)
        return MODEL_KEY_FAIL(STATUS_UNSUPPORTED, json, "use_sliding_window",
                              "baton runs only full attention; to serve sequences that fit the "
                              "window, set max_position_embeddings to %.0f",
                              window);
    return STATUS_OK;
}

/* RoPE has two spellings, and an override in one must also displace the file's other. */
void model_config_override(cJSON *json, const cJSON *overrides)
{
    static const char *const sections[] = {"rope_parameters", "rope_scaling"};
    bool has_section = false, has_theta = json_get(overrides, "rope_theta");
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        has_section |= cJSON_GetObjectItemCaseSensitive(overrides, sections[i]) != NULL;
        has_theta |= json_get(json_get(overrides, sections[i]), "rope_theta") != NULL;
    }
    for (size_t i = 0; i < COUNT_OF(sections) && (has_section || has_theta); i++) {
        cJSON *section = cJSON_GetObjectItemCaseSensitive(json, sections[i]);
        cJSON *theta = cJSON_DetachItemFromObjectCaseSensitive(section, "rope_theta");
        if (theta || has_theta)
            cJSON_DeleteItemFromObjectCaseSensitive(json, "rope_theta");
        if (has_theta || !cJSON_AddItemToObject(json, "rope_theta", theta))
            cJSON_Delete(theta);
        if (has_section)
            cJSON_DeleteItemFromObjectCaseSensitive(json, sections[i]);
    }
    json_update(json, overrides);
}

status model_config_read(const cJSON *json, model_config *config)
{
    model_config c = {.norm_epsilon = 1e-6};
    TRY(model_architecture_find(json, &c.architecture));
    TRY(refuse_other_mathematics(json));
    TRY(model_quantization_read(json, &c.quantization));
    TRY(c.architecture->configure(json, &c));
    TRY(model_key_count(json, "vocab_size", MAX_VOCAB_SIZE, &c.vocab_size));
    TRY(model_key_count(json, "hidden_size", MAX_HIDDEN_SIZE, &c.hidden_size));
    TRY(model_key_count(json, "intermediate_size", MAX_INTERMEDIATE_SIZE, &c.intermediate_size));
    TRY(model_key_count(json, "num_hidden_layers", MODEL_MAX_LAYERS, &c.layer_count));
    TRY(model_key_count(json, "max_position_embeddings", MODEL_MAX_CONTEXT, &c.max_context));
    TRY(model_key_number(json, "rms_norm_eps", 1e-30, 1, &c.norm_epsilon));
    TRY(model_key_flag(json, "tie_word_embeddings", &c.tied_head));
    TRY(read_heads(json, &c));
    TRY(model_rope_read(json, &c.max_context, &c.rope));
    TRY(refuse_sliding_window(json, &c));
    *config = c;
    return STATUS_OK;
}

compute_kv_group model_config_kv(const model_config *c, compute_type type)
{
    const uint32_t value_size = c->latent.size ? c->latent.size : c->head_size;
    return (compute_kv_group){c->layer_count, c->kv_head_count,  c->head_size, value_size,
                              type,           c->latent.size > 0};
}

void model_config_describe(const model_config *c, buffer *out)
{
    buffer_printf(out, "architecture=%s\nvocab_size=%u\nhidden_size=%u\nintermediate_size=%u\n",
                  c->architecture->name, c->vocab_size, c->hidden_size, c->intermediate_size);
    buffer_printf(out, "num_hidden_layers=%u\nnum_attention_heads=%u\nnum_key_value_heads=%u\n",
                  c->layer_count, c->query_head_count, c->kv_head_count);
    buffer_printf(out, "head_dim=%u\nrms_norm_eps=%.9g\ntie_word_embeddings=%d\n", c->head_size,
                  c->norm_epsilon, c->tied_head);
    buffer_printf(out, "qkv_bias=%d\noutput_bias=%d\nmlp_bias=%d\n", c->qkv_bias, c->output_bias,
                  c->mlp_bias);
    model_rope_describe(&c->rope, out);
    model_mixture_describe(&c->mixture, c->layer_count, out);
    if (c->latent.size)
        buffer_printf(out,
                      "kv_lora_rank=%u\nq_lora_rank=%u\nqk_nope_head_dim=%u\nv_head_dim=%u\n"
                      "rope_score_gain=%.9g\n",
                      c->latent.size, c->latent.query_rank, c->latent.plain_size,
                      c->latent.value_size, c->rope.score_gain);
    if (c->quantization.method != MODEL_PLAIN)
        buffer_printf(out, "quantization=%s\n", model_quantization_name(&c->quantization));
}

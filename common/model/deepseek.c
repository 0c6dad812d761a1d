/* deepseek.c: DeepSeek V2, V3 and R1: latent attention, and after the first layers a mixture of
 * routed and shared experts. */
#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "model/architecture.h"
#include "model/key.h"
#include "model/mlp.h"

/* The norms of the two latents have this, whatever rms_norm_eps says. */
#define LATENT_EPSILON 1e-6

enum { MAX_LATENT_SIZE = 1 << 13, MAX_SHARED_EXPERTS = 16 };

/* The config */

static status read_latent(const cJSON *json, model_config *config)
{
    model_latent *l = &config->latent;
    *l = (model_latent){.size = 512, .query_rank = 1536, .plain_size = 128, .value_size = 128};
    config->head_size = 64;
    TRY(model_key_count(json, "kv_lora_rank", MAX_LATENT_SIZE, &l->size));
    TRY(model_key_count(json, "q_lora_rank", MAX_LATENT_SIZE, &l->query_rank));
    TRY(model_key_count(json, "qk_nope_head_dim", MODEL_MAX_HEAD_SIZE, &l->plain_size));
    TRY(model_key_count(json, "v_head_dim", MODEL_MAX_HEAD_SIZE, &l->value_size));
    TRY(model_key_count(json, "qk_rope_head_dim", MODEL_MAX_HEAD_SIZE, &config->head_size));
    if (config->head_size % 2 != 0)
        return MODEL_KEY_FAIL(STATUS_INVALID, json, "qk_rope_head_dim", "RoPE needs it even");
    if (model_key_is_null(json, "q_lora_rank"))
        l->query_rank = 0;

    bool interleaved = true;
    TRY(model_key_flag(json, "rope_interleave", &interleaved));
    if (!interleaved)
        return MODEL_KEY_FAIL(STATUS_UNSUPPORTED, json, "rope_interleave",
                              "baton runs DeepSeek only with interleaved RoPE, as published");
    return model_read_attention_bias(json, config);
}

/* `method` and `scoring` are the defaults. */
static status read_routing(const cJSON *json, const char *method, const char *scoring,
                           model_mixture *mixture)
{
    compute_routing *r = &mixture->routing;
    TRY(model_key_text(json, "scoring_func", &scoring));
    r->sigmoid = strcmp(scoring, "sigmoid") == 0;
    if (!r->sigmoid && strcmp(scoring, "softmax") != 0)
        return MODEL_KEY_FAIL(STATUS_UNSUPPORTED, json, "scoring_func",
                              "baton runs only sigmoid and softmax");
    double scale = r->scale;
    TRY(model_key_number(json, "routed_scaling_factor", 1e-3, 1e3, &scale));
    r->scale = (float)scale;

    TRY(model_key_text(json, "topk_method", &method));
    mixture->biased = strcmp(method, "noaux_tc") == 0;
    r->group_best_count = mixture->biased ? 2 : 1;
    if (strcmp(method, "greedy") == 0) {
        r->group_count = r->kept_group_count = 1;
        return STATUS_OK;
    }
    if (!mixture->biased && strcmp(method, "group_limited_greedy") != 0)
        return MODEL_KEY_FAIL(STATUS_UNSUPPORTED, json, "topk_method",
                              "baton runs only noaux_tc, group_limited_greedy and greedy");
    TRY(model_key_count(json, "n_group", COMPUTE_MAX_GROUPS, &r->group_count));
    return model_key_count(json, "topk_group", r->group_count, &r->kept_group_count);
}

static status read_mixture(const cJSON *json, uint32_t dense_count, model_mixture *mixture)
{
    TRY(model_mixture_read(json, "n_routed_experts", mixture));
    TRY(model_key_whole(json, "n_shared_experts", MAX_SHARED_EXPERTS, &mixture->shared_count));
    if (model_key_is_null(json, "n_shared_experts"))
        mixture->shared_count = 0;

    uint32_t step = 1;
    TRY(model_key_whole(json, "first_k_dense_replace", MODEL_MAX_LAYERS, &dense_count));
    TRY(model_key_count(json, "moe_layer_freq", MODEL_MAX_LAYERS, &step));
    for (uint32_t i = 0; i < MODEL_MAX_LAYERS; i++)
        mixture->layers[i] = i >= dense_count && i % step == 0;
    return STATUS_OK;
}

status model_deepseek_v2_configure(const cJSON *json, model_config *config)
{
    config->max_context = 2048;
    config->mixture.routing = (compute_routing){.expert_count = 64, .scale = 1};
    config->mixture.shared_count = 2;
    TRY(read_latent(json, config));
    TRY(read_routing(json, "greedy", "softmax", &config->mixture));
    TRY(read_mixture(json, 0, &config->mixture));
    /* No published model has it, and the publisher, transformers and vLLM each do another thing. */
    if (config->mixture.routing.normalize)
        return MODEL_KEY_FAIL(STATUS_UNSUPPORTED, json, "norm_topk_prob",
                              "baton runs DeepSeek-V2 only without it");
    return STATUS_OK;
}

status model_deepseek_v3_configure(const cJSON *json, model_config *config)
{
    config->max_context = 4096;
    config->mixture.routing = (compute_routing){256, 8, 8, 4, .normalize = true, .scale = 2.5f};
    config->mixture.expert_size = 2048;
    config->mixture.shared_count = 1;
    config->draft_layer_count = 1;
    TRY(model_key_whole(json, "num_nextn_predict_layers", 16, &config->draft_layer_count));
    TRY(read_latent(json, config));
    TRY(read_routing(json, "noaux_tc", "sigmoid", &config->mixture));
    return read_mixture(json, 3, &config->mixture);
}

/* The layers */

typedef struct {
    const compute_weight *attention_norm, *query_norm, *latent_norm, *key_up, *value_up;
    model_projection query_down, query, kv, output;
    model_mlp mlp;
} deepseek_layer;

typedef struct {
    const model_config *config;
    const model_shard *shard;
    uint32_t kv_size;
    compute_range own_queries, own_values; /* The elements of the rank's heads. */
    float frequency_values[MODEL_MAX_HEAD_SIZE / 2];
    const compute_weight *frequencies;
    compute_rows kv, query_latent, queries;
    compute_rows inner; /* Attention's result, and then the MLP's middle. */
    deepseek_layer layers[];
} deepseek;

static void *deepseek_create(const model_config *c, const model_shard *shard)
{
    deepseek *d = mem_alloc(1, sizeof *d + c->layer_count * sizeof *d->layers);
    d->config = c;
    d->shard = shard;
    d->kv_size = c->latent.size + c->head_size;
    d->own_queries = model_spread(shard->query_heads, c->latent.plain_size + c->head_size);
    d->own_values = model_spread(shard->query_heads, c->latent.value_size);
    model_rope_frequencies(&c->rope, c->head_size, d->frequency_values);
    return d;
}

/* Every rank makes both latents whole. */
static status plan_latent(const model_config *c, model_plan *plan, const char *module,
                          uint32_t size, model_projection *out)
{
    const model_projection_shape shape = {
        .modules = {{module, .output_size = size}},
        .input_size = c->hidden_size,
        .bias = c->qkv_bias,
    };
    return model_plan_projection(plan, &shape, out);
}

static status plan_queries(const deepseek *d, model_plan *plan, deepseek_layer *layer)
{
    const model_config *c = d->config;
    const uint32_t rank = c->latent.query_rank;
    const model_projection_shape query = {
        .modules = {{rank ? "self_attn.q_b_proj" : "self_attn.q_proj",
                     c->query_head_count * (c->latent.plain_size + c->head_size), d->own_queries}},
        .input_size = rank ? rank : c->hidden_size,
    };
    if (rank) {
        TRY(plan_latent(c, plan, "self_attn.q_a_proj", rank, &layer->query_down));
        TRY(model_plan_norm(plan, "self_attn.q_a_layernorm", rank, &layer->query_norm));
    }
    return model_plan_projection(plan, &query, &layer->query);
}

static status plan_attention(const deepseek *d, model_plan *plan, deepseek_layer *layer)
{
    const model_config *c = d->config;
    const model_heads_shape heads = {"self_attn.kv_b_proj", c->query_head_count, c->latent.size,
                                     c->latent.plain_size, c->latent.value_size};
    const model_projection_shape output = {
        .modules = {{"self_attn.o_proj", .output_size = c->hidden_size}},
        .input_size = c->query_head_count * c->latent.value_size,
        .own_inputs = d->own_values,
        .bias = c->output_bias,
    };
    TRY(model_plan_norm(plan, "input_layernorm", c->hidden_size, &layer->attention_norm));
    TRY(plan_latent(c, plan, "self_attn.kv_a_proj_with_mqa", d->kv_size, &layer->kv));
    TRY(model_plan_norm(plan, "self_attn.kv_a_layernorm", c->latent.size, &layer->latent_norm));
    TRY(plan_queries(d, plan, layer));
    TRY(model_plan_heads(plan, &heads, &layer->key_up, &layer->value_up));
    return model_plan_projection(plan, &output, &layer->output);
}

static status deepseek_plan(void *state, model_plan *plan)
{
    deepseek *d = state;
    model_plan_constants(plan, d->frequency_values, d->config->head_size / 2, &d->frequencies);
    for (uint32_t i = 0; i < d->config->layer_count; i++) {
        model_plan_enter_layer(plan, i);
        TRY(plan_attention(d, plan, &d->layers[i]));
        TRY(model_mlp_plan(d->config, i, plan, &d->layers[i].mlp));
    }
    return STATUS_OK;
}

static status deepseek_allocate(void *state, compute *device, uint32_t max_rows)
{
    deepseek *d = state;
    const size_t rows = max_rows, rank = d->config->latent.query_rank;
    const size_t inner_size = MAX(d->own_values.count, model_mlp_inner_size(d->shard));
    if (rank)
        TRY(device->ops->allocate(device, rows * rank, COMPUTE_WIDE, &d->query_latent));
    TRY(device->ops->allocate(device, rows * d->kv_size, COMPUTE_NARROW, &d->kv));
    TRY(device->ops->allocate(device, rows * d->own_queries.count, COMPUTE_NARROW, &d->queries));
    return device->ops->allocate(device, rows * inner_size, COMPUTE_NARROW, &d->inner);
}

static compute_latent_attention attention_of(const deepseek *d, uint32_t layer)
{
    const model_config *c = d->config;
    return (compute_latent_attention){
        .kv = d->kv,
        .queries = d->queries,
        .layer = layer - d->shard->layers.first,
        .latent_norm = d->layers[layer].latent_norm,
        .epsilon = (float)LATENT_EPSILON,
        .key_up = d->layers[layer].key_up,
        .value_up = d->layers[layer].value_up,
        .frequencies = d->frequencies,
        .rope_scale = (float)c->rope.scale,
        .score_scale = (float)(c->rope.score_gain / sqrt(c->latent.plain_size + c->head_size)),
    };
}

/* The queries wait for the second half, which a prefill worker's last layer never runs. */
static void deepseek_store_kv(const void *state, const model_stream *stream, uint32_t index)
{
    compute *device = stream->device;
    const deepseek *d = state;
    const deepseek_layer *layer = &d->layers[index];
    const compute_latent_attention attention = attention_of(d, index);
    model_branch(device, layer->attention_norm, d->config->norm_epsilon, layer->kv, stream->hidden,
                 d->kv);
    device->ops->latent_store(device, &attention);
}

static void deepseek_finish_layer(const void *state, const model_stream *stream, uint32_t index)
{
    compute *device = stream->device;
    const compute_rows hidden = stream->hidden;
    const deepseek *d = state;
    const deepseek_layer *layer = &d->layers[index];
    const double epsilon = d->config->norm_epsilon;
    const compute_latent_attention attention = attention_of(d, index);
    if (layer->query_down.weight) {
        model_branch(device, layer->attention_norm, epsilon, layer->query_down, hidden,
                     d->query_latent);
        model_branch(device, layer->query_norm, LATENT_EPSILON, layer->query, d->query_latent,
                     d->queries);
    } else {
        model_branch(device, layer->attention_norm, epsilon, layer->query, hidden, d->queries);
    }
    device->ops->latent_attend(device, &attention, d->inner);
    model_contribute(stream, layer->output, d->inner, true);
    model_rejoin(stream);
    model_mlp_run(d->config, &layer->mlp, stream, d->inner);
}

const model_decoder model_deepseek_decoder = {
    .create = deepseek_create,
    .plan = deepseek_plan,
    .allocate = deepseek_allocate,
    .store_kv = deepseek_store_kv,
    .finish_layer = deepseek_finish_layer,
};

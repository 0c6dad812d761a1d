/* config.h: config.json, checked and resolved. Where a key is optional, the default is that of
 * transformers. The weights' type is not here, because each tensor states its own. */
#ifndef MODEL_CONFIG_H
#define MODEL_CONFIG_H

#include "model/rope.h"

enum { MODEL_MAX_HEAD_SIZE = 1024 };

typedef struct model_architecture model_architecture;

typedef struct {
    const model_architecture *architecture;
    uint32_t vocab_size, hidden_size, intermediate_size, layer_count, max_context;
    uint32_t query_head_count, kv_head_count, head_size;
    double norm_epsilon;
    bool tied_head;
    bool qkv_bias, output_bias, mlp_bias;
    bool head_norm; /* RMSNorm on each head of the queries and keys. */
    model_rope rope;
} model_config;

/* Takes any JSON. A failure names the key. */
status model_config_read(const cJSON *json, model_config *config);

/* Replaces members of config.json by those of `overrides`, which may be NULL. */
void model_config_override(cJSON *json, const cJSON *overrides);

/* Appends a "field=value\n" line for all that decides the model's output, given its weights. */
void model_config_describe(const model_config *config, buffer *out);

#endif

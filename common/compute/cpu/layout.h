/* layout.h: how weights and KV lie in memory. It is the same for every kernel set.
 *
 * Both are made of blocks. A block holds 16 inputs (one "step") of 16 outputs (one "panel"), with
 * the outputs side by side, so that a vector lane is an output and no product needs a sum across
 * lanes. A bf16 block is [input / 2][output][input % 2], as vdpbf16ps wants it; the other types
 * are [input][output]. */
#ifndef COMPUTE_CPU_LAYOUT_H
#define COMPUTE_CPU_LAYOUT_H

#include "compute/compute.h"

enum {
    CPU_LAYOUT_VERSION = 1, /* Raise it with any change here: processes share packed weights. */
    CPU_BLOCK = 16,
    CPU_BLOCK_ELEMENTS = CPU_BLOCK * CPU_BLOCK,
    CPU_STRIP_PANELS = 4,
    CPU_STRIP = CPU_STRIP_PANELS * CPU_BLOCK,
    CPU_CACHE_LINE = 64,
};

static inline size_t cpu_block_index(compute_type type, size_t input, size_t output)
{
    return type == COMPUTE_BF16 ? input / 2 * 2 * CPU_BLOCK + output * 2 + input % 2
                                : input * CPU_BLOCK + output;
}

/* A vector is plain f32. A matrix is [strip][step][panel][block], padded with zeros, so a product
 * reads it front to back. The first half of a gated strip is gate, and the second half is up. */
struct compute_weight {
    compute_weight_kind kind;
    compute_type type;
    uint32_t outputs, inputs;
    uint32_t strip_count, step_count;
    const void *data;
};

static inline uint32_t cpu_strip_outputs(compute_weight_kind kind)
{
    return kind == COMPUTE_GATED ? CPU_STRIP / 2 : CPU_STRIP;
}

static inline size_t cpu_strip_bytes(const compute_weight *weight)
{
    return (size_t)weight->step_count * CPU_STRIP_PANELS * CPU_BLOCK_ELEMENTS *
           compute_type_bytes(weight->type);
}

/* The KV pool is [page][layer][head][keys, values], in bf16. Keys are [token / 16][element / 16]
 * blocks whose outputs are tokens; values are the same, but their inputs are tokens. */
typedef struct {
    uint16_t *data;
    compute_kv_group shape;
    uint32_t page_tokens;
} cpu_kv;

/* The keys of one head in one page. */
static inline uint16_t *cpu_kv_keys(const cpu_kv *kv, uint32_t page, uint32_t layer, uint32_t head)
{
    size_t index = ((size_t)page * kv->shape.layer_count + layer) * kv->shape.head_count + head;
    return kv->data + index * kv->page_tokens * (kv->shape.key_size + kv->shape.value_size);
}

static inline uint16_t *cpu_kv_values(const cpu_kv *kv, uint32_t page, uint32_t layer,
                                      uint32_t head)
{
    return cpu_kv_keys(kv, page, layer, head) + (size_t)kv->page_tokens * kv->shape.key_size;
}

#endif

/* layout.h: how weights and KV lie in memory. It is the same for every kernel set.
 *
 * Both are matrices with their outputs side by side, so that a vector lane is an output and no
 * product needs a sum across lanes. 16 neighbouring outputs are a panel. */
#ifndef COMPUTE_CPU_LAYOUT_H
#define COMPUTE_CPU_LAYOUT_H

#include "compute/compute.h"

enum {
    CPU_LAYOUT_VERSION = 3, /* Raise it with any change here: processes share packed weights. */
    CPU_PANEL = 16,
    CPU_STRIP_PANELS = 4,
    CPU_STRIP = CPU_STRIP_PANELS * CPU_PANEL,
    CPU_CACHE_LINE = 64,
};

/* Where an element lies in a matrix of `width` outputs. bf16 is [input / 2][output][input % 2], as
 * vdpbf16ps wants it; the other types are [input][output]. */
static inline size_t cpu_matrix_index(compute_type type, size_t width, size_t input, size_t output)
{
    return type == COMPUTE_BF16 ? (input / 2 * width + output) * 2 + input % 2
                                : input * width + output;
}

/* A vector is plain f32. Any other weight is a run of panels, each a matrix of its own, padded with
 * zeros. Four panels are a strip, which a product reads as four streams: on Zen 3 that brings a
 * third more bandwidth than one. The first half of a gated strip is gate, and the rest is up. */
struct compute_weight {
    compute_weight_kind kind;
    compute_type type;
    uint32_t outputs, inputs;
    uint32_t strip_count, padded_inputs; /* The latter is a multiple of 16. */
    const void *data;
};

static inline uint32_t cpu_strip_outputs(compute_weight_kind kind)
{
    return kind == COMPUTE_GATED ? CPU_STRIP / 2 : CPU_STRIP;
}

static inline size_t cpu_panel_bytes(const compute_weight *weight)
{
    return compute_type_bytes(weight->type) * weight->padded_inputs * CPU_PANEL;
}

static inline size_t cpu_strip_bytes(const compute_weight *weight)
{
    return CPU_STRIP_PANELS * cpu_panel_bytes(weight);
}

/* The KV pool is [page][layer][head][keys, values], in bf16. Keys are one matrix for every 16
 * tokens, which are its outputs. Values are a single matrix whose inputs are the tokens. */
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

#include "compute/cuda/device.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/plugin.h"
#include "compute/cuda/kernels/latent.h"
#include "compute/cuda/kernels/rows.h"
#include "compute/cuda/kernels/sampler.h"
#include "compute/cuda/kernels/store.h"
#include "compute/cuda/state.h"
#include "compute/cuda/weights.h"

const char plugin_version[] = PLUGIN_VERSION;

static void destroy(compute *c)
{
    cuda_device *d = cuda_device_of(c);
    if (d->card.stream)
        cuda_card_enter(&d->card);
    cuda_group_leave(&d->group);
    cuda_watcher_destroy(d->watcher);
    cuda_handoff_destroy(d->handoff);
    cuda_rings_free(&d->rings);
    cuda_step_close(d);
    cuda_group_close(&d->group);
    cuda_linear_destroy(d->linear);
    cuda_card_close(&d->card);
    free(d->weights);
    free(d);
}

static compute_type choose_type(const cuda_device *d, bool checkpoint_is_f16)
{
    if (d->options.dtype != COMPUTE_DTYPE_AUTO)
        return d->options.dtype == COMPUTE_DTYPE_F16 ? COMPUTE_F16 : COMPUTE_BF16;
    /* bf16 has f32's range, but would drop three bits of a checkpoint in f16. */
    return d->card.arch < 80 || checkpoint_is_f16 ? COMPUTE_F16 : COMPUTE_BF16;
}

static status load(compute *c, const compute_weight_source *sources, size_t count, const char *key)
{
    (void)key;
    cuda_device *d = cuda_device_of(c);
    bool is_f16 = cuda_weights_are_f16(sources, count);
    TRY(cuda_group_agree(&d->group, &is_f16)); /* A stage may lack the tensors that tell. */
    d->card.type = choose_type(d, is_f16);
    snprintf(c->description, sizeof c->description, "%s, %s", d->card.name,
             d->card.type == COMPUTE_F16 ? "f16 with an f32 residual" : "bf16");
    d->weight_count = cuda_weights_count(sources, count);
    d->weights = mem_alloc(d->weight_count, sizeof *d->weights);
    return cuda_weights_load(&d->card, sources, count, d->options.tally, d->weights);
}

static status allocate(compute *c, size_t count, compute_width width, compute_rows *out)
{
    cuda_card *card = &cuda_device_of(c)->card;
    out->type = width == COMPUTE_WIDE ? COMPUTE_F32 : card->type;
    return cuda_card_take(card, count * compute_type_bytes(out->type), "activations", &out->data);
}

static status reserve(compute *c, const compute_limits *limits)
{
    cuda_device *d = cuda_device_of(c);
    cuda_card *card = &d->card;
    d->limits = *limits;
    TRY(cuda_attention_open(&d->attention, card, limits));
    TRY(cuda_linear_create(card, d->weights, d->weight_count, limits->max_rows, &d->linear));
    TRY(cuda_latent_open(&d->latent, card, &d->attention, cuda_linear_blas(d->linear)));
    TRY(cuda_experts_open(&d->experts, card, limits));
    if (cuda_device_draws(d))
        TRY(cuda_card_take(card, cuda_sampler_scratch_bytes(card, limits->vocab_size),
                           "the sampler", &d->sampler_scratch));
    TRY(cuda_step_open(d));
    TRY(cuda_watcher_create(card, &d->watcher));
    TRY(cuda_handoff_create(card, &d->attention.pool, &d->handoff));
    TRY(cuda_twins_compare(d));

    TRY(cuda_attention_take_pool(&d->attention, card, limits));
    c->page_count = d->attention.pool.page_count - 1;
    return STATUS_OK;
}

static void embed(compute *c, const compute_weight *table, compute_rows out)
{
    cuda_device *d = cuda_device_of(c);
    cuda_group_embed(&d->group, &d->step, table, out.data);
}

static void linear(compute *c, const compute_linear *op)
{
    cuda_device *d = cuda_device_of(c);
    cuda_linear_run(d->linear, &d->step, op);
}

static void kv_store(compute *c, const compute_attention *op)
{
    cuda_device *d = cuda_device_of(c);
    cuda_store_launch(&d->card, &d->step, &d->attention.pool, op);
}

static void attend(compute *c, const compute_attention *op, compute_rows out)
{
    cuda_device *d = cuda_device_of(c);
    cuda_attention_run(&d->attention, &d->step, op, 0, out.data);
}

static void latent_store(compute *c, const compute_latent_attention *op)
{
    cuda_device *d = cuda_device_of(c);
    cuda_latent_rows_store(&d->card, &d->step, &d->attention.pool, op);
}

static void latent_attend(compute *c, const compute_latent_attention *op, compute_rows out)
{
    cuda_device *d = cuda_device_of(c);
    cuda_latent_attend(&d->latent, &d->step, op, out.data);
}

static void experts(compute *c, const compute_experts *op)
{
    cuda_device *d = cuda_device_of(c);
    cuda_experts_run(&d->experts, d->linear, &d->step, op);
}

static void notify(compute *c, void (*reached)(void *user), void *user)
{
    cuda_watcher_add(cuda_device_of(c)->watcher, reached, user);
}

static status kv_pack(compute *c, compute_kv_frame *frames, uint32_t count)
{
    return cuda_handoff_pack(cuda_device_of(c)->handoff, frames, count);
}

static status kv_unpack(compute *c, compute_kv_frame *frames, uint32_t count)
{
    return cuda_handoff_unpack(cuda_device_of(c)->handoff, frames, count);
}

static const compute_ops ops = {
    .destroy = destroy,
    .load = load,
    .allocate = allocate,
    .reserve = reserve,
    .rehearse = cuda_step_rehearse,
    .begin = cuda_step_begin,
    .embed = embed,
    .linear = linear,
    .kv_store = kv_store,
    .attend = attend,
    .latent_store = latent_store,
    .latent_attend = latent_attend,
    .experts = experts,
    .sample = cuda_step_sample,
    .end = cuda_step_end,
    .notify = notify,
    .finish = cuda_step_finish,
    .kv_pack = kv_pack,
    .kv_unpack = kv_unpack,
    .rings = &cuda_ring_ops,
    .group = &cuda_group_ops,
};

static status configure(cuda_device *d)
{
    if (d->options.dtype == COMPUTE_DTYPE_BF16 && d->card.arch < 80)
        return FAIL(STATUS_UNSUPPORTED, "%s has no bf16; use --dtype auto or float16",
                    d->card.name);
    const char *kernels = getenv("BATON_CUDA");
    if (kernels && *kernels && strcmp(kernels, "plain") != 0)
        return FAIL(STATUS_INVALID, "BATON_CUDA is \"%s\"; use plain, or leave it unset", kernels);
    const bool plain = kernels && *kernels;
    d->card.tuned = plain ? 0 : CUDA_TUNED_ALL;
    d->card.in_turn = plain;
    return STATUS_OK;
}

status cuda_device_open(const compute_options *options, compute **out)
{
    cuda_device *d = mem_alloc(1, sizeof *d);
    d->base = (compute){
        .ops = &ops, .depth = CUDA_DEPTH, .moves_by_itself = true, .gpu = (int)options->gpu};
    d->options = *options;
    d->group.place = COMPUTE_ALONE;
    d->group.card = &d->card;
    status result = cuda_card_open(&d->card, options);
    if (result == STATUS_OK)
        result = configure(d);
    if (result == STATUS_OK)
        *out = &d->base;
    else
        destroy(&d->base);
    return result;
}

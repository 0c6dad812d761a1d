/* The workers that the devices have room for, sized as --dry-run sizes them. */
#include <math.h>

#include "base/cgroup.h"
#include "base/grouped.h"
#include "base/mem.h"
#include "bench/plan/plan.h"
#include "compute/limits.h"
#include "worker/environment.h"

enum { GPU_DEPTH = 2, GPU_MOST_PAGES = 1 << 18 };

/* A division of the model, and what came of sizing it. */
typedef struct {
    const plan *plan;
    const char *folder;
    model_division division;

    status result;
    char *message;                   /* Of a failure... */
    bool has_small_pool;             /* ...which then rules out only this one. */
    plan_shape shape;                /* Its rank_count is 0 if it does not fit... */
    double needed_bytes, room_bytes; /* ...and these say by how much, on its fullest GPU. */
} candidate;

static status refuse_longest(const plan *p)
{
    const plan_workload *w = &p->workload;
    status_set_message(
        "the longest request has %s tokens of prompt and output, but the model's "
        "context is %s; shorten it, or raise max_position_embeddings in --hf-overrides",
        grouped(w->longest).text, grouped(p->config.max_context).text);
    if (w->longest_line)
        status_set_message("%s: line %u: %s", p->settings.load.flags.dataset_path, w->longest_line,
                           status_message());
    return STATUS_INVALID;
}

static status read_config(plan *p, const char *folder)
{
    const worker_options *options = &p->settings.worker;
    cJSON *json;
    TRY(json_load(folder, "config.json", &json));
    model_config_override(json, options->source.overrides);
    status result = model_config_read(json, &p->config);
    cJSON_Delete(json);
    if (result == STATUS_OK)
        result = model_quantization_demand(&p->config.quantization, options->quantization);
    if (result != STATUS_OK)
        return FAIL(result, "%s: %s", options->model, status_message());
    if (p->workload.longest > p->config.max_context)
        return refuse_longest(p);
    p->model = plan_model_describe(&p->config, worker_kv_type(options->kv_dtype));
    return STATUS_OK;
}

static worker_options options_of(const candidate *c)
{
    const model_division *d = &c->division;
    worker_options options = c->plan->settings.worker;
    options.model = c->folder;
    options.source.revision = NULL;
    options.load_format = WORKER_LOAD_DUMMY;
    options.tensor_size = d->tensor_size;
    options.stage_count = d->stage_count;
    options.expert_parallel = d->expert_parallel;
    return options;
}

static status make_shape(candidate *c, const worker_replica *replica, uint64_t page_count)
{
    const plan *p = c->plan;
    const model_division *d = &c->division;
    const model_info *info = model_get_info(replica->model);
    plan_shape shape = {
        .architecture = info->architecture,
        .division = *d,
        .rank_count = d->tensor_size * d->stage_count,
        .engine = replica->config,
        .costs = worker_costs(info, replica->config.stall_rows),
        .guess = p->on_gpus ? worker_guess_gpu(info) : worker_guess_cpu(info, p->device_count),
    };
    shape.engine.depth = p->on_gpus ? GPU_DEPTH : 1;
    shape.engine.page_count = MIN(page_count, p->on_gpus ? GPU_MOST_PAGES : WORKER_MAX_PAGES);
    shape.pool_tokens = (uint64_t)shape.engine.page_count * shape.engine.page_tokens;
    c->has_small_pool = shape.pool_tokens < p->workload.longest;
    if (c->has_small_pool)
        return FAIL(STATUS_INVALID,
                    "a KV pool of %s tokens cannot hold the longest request, of %s; raise "
                    "--kv-cache-memory-bytes",
                    grouped(shape.pool_tokens).text, grouped(p->workload.longest).text);
    for (uint32_t stage = 0; stage < d->stage_count; stage++)
        for (uint32_t i = 0; i < d->stages[stage].count; i++)
            shape.mixture_counts[stage] += p->config.mixture.layers[d->stages[stage].first + i];
    c->shape = shape;
    return STATUS_OK;
}

/* GPUs */

static void note_shortfall(candidate *c, uint32_t page_tokens, const worker_fit *fit)
{
    const double tokens = MAX(roundup(c->plan->workload.longest, page_tokens), fit->asked_tokens);
    for (const worker_footprint *f = fit->ranks; f < fit->ranks + fit->rank_count; f++)
        c->needed_bytes = fmax(c->needed_bytes, f->weight_bytes + f->scratch_bytes +
                                                    page_tokens * f->token_bytes +
                                                    tokens * (f->token_bytes + f->context_bytes));
    c->room_bytes = fit->room_bytes;
}

static status fit_gpus(candidate *c, const worker_options *options, worker_replica *replica)
{
    worker_fit fit;
    TRY(worker_replica_survey(replica, options, c->folder));
    TRY(worker_fit_find(replica, options, &(worker_devices){&c->plan->gpus.card, 0}, &fit));
    const uint32_t page_tokens = replica->config.page_tokens;
    if (fit.room_tokens >= MAX(c->plan->workload.longest, fit.asked_tokens))
        return make_shape(c, replica,
                          (options->pool_bytes ? fit.asked_tokens : fit.room_tokens) / page_tokens);
    note_shortfall(c, page_tokens, &fit);
    return STATUS_OK;
}

static void weigh(void *candidates, uint32_t index)
{
    candidate *c = (candidate *)candidates + index;
    const worker_options options = options_of(c);
    worker_replica replica = {.on_gpu = true};
    c->result = fit_gpus(c, &options, &replica);
    if (c->result != STATUS_OK)
        c->message = mem_printf("%s", status_message());
    worker_replica_free(&replica);
}

/* Whether runs of so many GPUs lie within hosts, or take whole ones. */
static bool suits_hosts(const plan *p, uint32_t count)
{
    const uint32_t per_host = p->gpus.per_host;
    return plan_host_count(p) == 1 || per_host % count == 0 || count % per_host == 0;
}

/* Experts are sliced unless the slices would be too thin. Their cost is taken to be the same. */
static bool divide(const plan *p, model_division *d)
{
    if (model_divide(&p->config, worker_environment_stage_layers(), d) == STATUS_OK)
        return true;
    d->expert_parallel = true;
    return model_divide(&p->config, worker_environment_stage_layers(), d) == STATUS_OK;
}

static bool is_hopeless(const plan *p, uint32_t rank_count)
{
    double bytes = 0;
    for (uint32_t layer = 0; layer < p->config.layer_count; layer++)
        bytes += model_cost_layer_bytes(&p->config, layer, INFINITY);
    return bytes / rank_count > ldexp(p->gpus.card.memory_mib, 20);
}

/* The largest are listed even if they are hopeless, to say how much they lack. */
static void list_candidates(const plan *p, const char *folder, buffer *list)
{
    for (uint32_t ranks = MIN(p->device_count, COMPUTE_MAX_RANKS); ranks > 0; ranks--) {
        if (list->size && is_hopeless(p, ranks))
            break;
        if (!suits_hosts(p, ranks))
            continue;
        for (uint32_t tensor = ranks; tensor > 0; tensor--) {
            candidate c = {p, folder,
                           .division = {.tensor_size = tensor, .stage_count = ranks / tensor}};
            if (ranks % tensor == 0 && suits_hosts(p, tensor) && divide(p, &c.division))
                buffer_append(list, &c, sizeof c);
        }
    }
}

static double missing_bytes(const candidate *c)
{
    return c->needed_bytes - c->room_bytes;
}

static status refuse(const candidate *nearest)
{
    const plan *p = nearest->plan;
    const model_division *d = &nearest->division;
    const double missing_gb = missing_bytes(nearest) / 1e9;
    return FAIL(
        STATUS_INVALID,
        "nothing fits: %.4g GB are missing on a GPU, or about %.4g GB in all. The nearest "
        "is tensor %u, pipeline %u, where a rank needs %.4g GB for weights, scratch and %s, "
        "and its %s has %.4g GB for those. Use more or larger GPUs, or a quantised model",
        missing_gb, missing_gb * d->tensor_size * d->stage_count, d->tensor_size, d->stage_count,
        nearest->needed_bytes / 1e9,
        p->settings.worker.pool_bytes ? "--kv-cache-memory-bytes" : "the longest request's KV",
        p->gpus.name, nearest->room_bytes / 1e9);
}

static status gather(plan *p, const candidate *all, uint32_t count)
{
    if (!count) /* Even one rank was refused, and the message says why. */
        return STATUS_INVALID;
    const candidate *nearest = all, *small = NULL;
    p->shapes = mem_alloc(count, sizeof *p->shapes);
    for (const candidate *c = all; c < all + count; c++) {
        if (c->has_small_pool)
            small = small ? small : c;
        else if (c->result != STATUS_OK)
            return FAIL(c->result, "%s", c->message);
        if (c->shape.rank_count)
            p->shapes[p->shape_count++] = c->shape;
        nearest = missing_bytes(c) < missing_bytes(nearest) ? c : nearest;
    }
    if (p->shape_count)
        return STATUS_OK;
    return small ? FAIL(small->result, "%s", small->message) : refuse(nearest);
}

static status find_on_gpus(plan *p, const char *folder)
{
    buffer list = {0};
    list_candidates(p, folder, &list);
    candidate *all = (candidate *)list.data;
    const uint32_t count = list.size / sizeof *all;
    plan_spread(count, weigh, all);
    status result = gather(p, all, count);
    for (uint32_t i = 0; i < count; i++)
        free(all[i].message);
    buffer_free(&list);
    return result;
}

/* This host */

static status fit_host(candidate *c, const worker_replica *replica)
{
    const plan *p = c->plan;
    const double token_bytes = p->model.kv.layer_count * compute_kv_row_bytes(&p->model.kv);
    const double room_bytes = cgroup_memory_bytes();
    const double needed_bytes =
        model_get_info(replica->model)->all_bytes + p->workload.longest * token_bytes;
    if (needed_bytes > room_bytes)
        return FAIL(STATUS_INVALID,
                    "nothing fits: %.4g GB are missing. The weights and the longest request's KV "
                    "need %.4g GB, and this host has %.4g GB. To plan for GPUs, give --devices",
                    (needed_bytes - room_bytes) / 1e9, needed_bytes / 1e9, room_bytes / 1e9);
    if (p->config.max_context < PLAN_HOST_CONTEXT)
        return FAIL(STATUS_UNSUPPORTED,
                    "timing this host takes a context of %d tokens, and the model's is %u; raise "
                    "max_position_embeddings in --hf-overrides",
                    PLAN_HOST_CONTEXT, p->config.max_context);

    const compute_limits limits = {.kv = p->model.kv,
                                   .page_tokens = replica->config.page_tokens,
                                   .max_context = replica->config.max_context};
    uint64_t pool_bytes = p->settings.worker.pool_bytes;
    if (!pool_bytes)
        TRY(worker_environment_pool_bytes(&pool_bytes));
    return make_shape(c, replica,
                      pool_bytes ? pool_bytes / (uint64_t)token_bytes / limits.page_tokens
                                 : compute_default_cpu_pages(&limits, 1));
}

static status find_on_host(plan *p, const char *folder)
{
    candidate c = {p, folder, .division = {1, 1, .stages = {{0, p->config.layer_count}}}};
    const worker_options options = options_of(&c);
    worker_replica replica = {0};
    status result = worker_replica_survey(&replica, &options, folder);
    if (result == STATUS_OK)
        result = fit_host(&c, &replica);
    worker_replica_free(&replica);
    TRY(result);
    p->shapes = mem_copy(&c.shape, 1, sizeof c.shape);
    p->shape_count = 1;
    return plan_host_measure(&options, p->device_count, &p->host);
}

status plan_find_shapes(plan *p, const char *folder)
{
    TRY(read_config(p, folder));
    return p->on_gpus ? find_on_gpus(p, folder) : find_on_host(p, folder);
}

void plan_time_step(const plan *p, const plan_shape *shape, double core_count,
                    const plan_work *work, double *stages_s)
{
    if (p->on_gpus)
        plan_gpus_time_step(&p->gpus, &p->model, &shape->division, shape->mixture_counts, work,
                            stages_s);
    else
        *stages_s = plan_host_step_s(&p->host, core_count, work) + PLAN_HOST_STEP_S +
                    work->samples * PLAN_HOST_TOKEN_S;
}

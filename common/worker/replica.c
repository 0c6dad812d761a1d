#include "worker/replica.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "compute/gpus.h"
#include "compute/limits.h"
#include "hub/hub.h"
#include "wire/identity.h"
#include "worker/budget.h"
#include "worker/environment.h"
#include "worker/seat.h"
#include "worker/shape.h"
#include "worker/speculation.h"

/* Enough rows to run the matrix kernels near their peak, and few enough that the streams in the
 * same step barely pause. On Zen 3 a weight that meets 32 rows is within 5% of its speed at 512. */
enum { STALL_ROWS = 256, CPU_STALL_ROWS = 32 };

enum { MOST_DEFAULT_CPU_ROWS = 2048, DEFAULT_GPU_ROWS = 4096 };

/* A pipeline cuts a prompt no finer than this, as fewer rows leave the matrix kernels idle. */
enum { CPU_CUT_ROWS = 64, GPU_CUT_ROWS = 256 };

/* A step of so many rows takes about as long as reading the weights does. The CPU's is one tile of
 * its products. The GPU's is a guess, well below where its arithmetic should begin to tell. */
enum { CPU_FREE_ROWS = 6, GPU_FREE_ROWS = 64 };

/* Opening */

static status open_device(worker_replica *replica, const worker_options *options)
{
    compute_options device = {
        .thread_count = options->thread_count,
        .cpus = options->cpus,
        .board_fd = options->board_fd,
        .board_seat = options->board_seat,
        .gpu = options->gpu,
        .memory_share = options->gpu_share,
        .dtype = options->dtype == WORKER_DTYPE_AUTO       ? COMPUTE_DTYPE_AUTO
                 : options->dtype == WORKER_DTYPE_BFLOAT16 ? COMPUTE_DTYPE_BF16
                                                           : COMPUTE_DTYPE_F16,
        .kv_only = options->kv_only,
        .eager = options->eager,
        .tally = &replica->tally,
    };
    replica->on_gpu = options->device == WORKER_DEVICE_CUDA ||
                      (options->device == WORKER_DEVICE_AUTO && compute_gpus_find() > 0);
    buffer cpus = {0};
    status result = worker_seat_take(options, replica->on_gpu, &device, &cpus);
    if (result == STATUS_OK)
        result =
            (replica->on_gpu ? compute_open_cuda : compute_open_cpu)(&device, &replica->device);
    buffer_free(&cpus);
    if (result != STATUS_OK && replica->on_gpu)
        return FAIL(result, "%s (--device cpu does without a GPU)", status_message());
    return result;
}

static status open_model(worker_replica *replica, const worker_options *options,
                         worker_group *group, const char *folder)
{
    const model_options checkpoint = {
        .folder = folder,
        .overrides = options->source.overrides,
        .dummy = options->load_format == WORKER_LOAD_DUMMY,
        .share = options->share_weights,
        .place = worker_shape_place(options),
        .expert_parallel = options->expert_parallel,
        .stage_layers = worker_environment_stage_layers(),
        .exchange = group ? worker_group_exchange : NULL,
        .exchange_user = group,
        .host_count = options->host_count,
        .quantization = options->quantization,
        .kv_type = worker_kv_type(options->kv_dtype),
    };
    return model_open(&checkpoint, &replica->model);
}

static status find_model(worker_replica *replica, const worker_options *options,
                         worker_group *group)
{
    bool dummy = options->load_format == WORKER_LOAD_DUMMY;
    char *folder;
    const hub_source *source = &options->source;
    TRY(hub_find(options->model, source->revision, dummy ? HUB_METADATA : HUB_WEIGHTS, &folder));
    status result = open_model(replica, options, group, folder);
    if (result == STATUS_OK && !options->kv_only && options->rank == 0)
        result =
            hub_source_find_tokenizer(source, options->model, folder, &replica->tokenizer_folder);
    free(folder);
    return result;
}

/* A host's first rank downloads, while the others are still to come or wait. */
static status find_model_in_turn(worker_replica *replica, const worker_options *options,
                                 worker_group *group)
{
    if (!worker_shape_is_first(options)) {
        worker_group_await(group);
        return find_model(replica, options, group);
    }
    worker_group_set_downloading(group, true);
    TRY(find_model(replica, options, group));
    worker_group_set_downloading(group, false);
    worker_group_await(group);
    return STATUS_OK;
}

/* Sizes */

static compute_limits limits_of(const worker_replica *replica)
{
    const engine_config *config = &replica->config;
    compute_limits limits = model_get_limits(replica->model);
    limits.page_tokens = config->page_tokens;
    limits.page_count = config->page_count;
    limits.max_rows = config->max_rows;
    limits.max_sequences = config->max_sequences;
    limits.max_context = config->max_context;
    return limits;
}

/* What arrives during a step waits for its end, and on the CPU more rows than these only make it
 * longer. */
static uint32_t default_cpu_rows(const worker_options *options)
{
    return MIN(STALL_ROWS + options->max_sequences, MOST_DEFAULT_CPU_ROWS);
}

/* Shorter steps fill a pipeline sooner, and leave more memory to cards that are short of it. */
static uint32_t default_gpu_rows(const worker_options *options)
{
    return options->stage_count > 1 ? DEFAULT_GPU_ROWS / 2 : DEFAULT_GPU_ROWS;
}

/* An expert meets only its share of a step's rows. */
static uint32_t cpu_stall_rows(const model *m)
{
    const compute_limits limits = model_get_limits(m);
    const uint32_t sparsity = limits.expert_count ? limits.expert_count / limits.chosen_count : 1;
    return MIN(CPU_STALL_ROWS * sparsity, STALL_ROWS);
}

static status configure(worker_replica *replica, const worker_options *options)
{
    const model_info *info = model_get_info(replica->model);
    bool fits_pool = options->max_context == OPTION_AUTO;
    uint32_t max_context =
        options->max_context && !fits_pool ? options->max_context : info->max_context;
    if (max_context > info->max_context)
        return FAIL(STATUS_INVALID,
                    "--max-model-len %u is more than the %u positions that the model's config.json "
                    "allows; lower it, or raise max_position_embeddings there or in "
                    "--hf-overrides, with a rope_scaling",
                    max_context, info->max_context);

    uint32_t max_rows = options->max_rows;
    if (!max_rows)
        max_rows = replica->on_gpu ? default_gpu_rows(options) : default_cpu_rows(options);
    engine_config *config = &replica->config;
    *config = (engine_config){
        .page_tokens = worker_page_tokens(options),
        .max_sequences = options->max_sequences,
        .max_context = max_context,
        .vocab_size = info->vocab_size,
        .max_rows = max_rows,
        .stall_rows = MIN(replica->on_gpu ? STALL_ROWS : cpu_stall_rows(replica->model), max_rows),
        .prefix_caching = options->prefix_caching,
        .stage_count = worker_shape_place(options).stage_count,
        .cut_rows = replica->on_gpu ? GPU_CUT_ROWS : CPU_CUT_ROWS,
    };
    if (!options->kv_only)
        TRY(worker_speculation_read(options->speculation, &config->speculation));
    config->speculation.free_rows = replica->on_gpu ? GPU_FREE_ROWS : CPU_FREE_ROWS;
    replica->kv = info->kv;
    const compute_limits limits = limits_of(replica);
    return compute_check_limits(&limits);
}

/* Leaves no pages if the device is to decide. */
static status size_pool(worker_replica *replica, const worker_options *options)
{
    engine_config *config = &replica->config;
    config->page_count = options->page_count;
    replica->pool_flag = "--num-gpu-blocks-override";
    if (options->page_count)
        return STATUS_OK;

    uint64_t size_bytes = options->pool_bytes;
    replica->pool_flag =
        replica->on_gpu && !size_bytes ? "--gpu-memory-utilization" : "--kv-cache-memory-bytes";
    if (!size_bytes && !replica->on_gpu) {
        TRY(worker_environment_pool_bytes(&size_bytes));
        if (size_bytes)
            replica->pool_flag = WORKER_POOL_VARIABLE;
    }
    const compute_limits limits = limits_of(replica);
    uint64_t page_bytes =
        compute_kv_row_bytes(&limits.kv) * limits.kv.layer_count * config->page_tokens;
    if (!size_bytes && !replica->on_gpu) {
        replica->is_pool_default = true;
        config->page_count = compute_default_cpu_pages(&limits, worker_shape_host_ranks(options));
        return STATUS_OK;
    }
    if (size_bytes && size_bytes < page_bytes)
        return FAIL(STATUS_INVALID,
                    "%s gives the KV pool %" PRIu64 " bytes, but one page takes %" PRIu64
                    "; raise it",
                    replica->pool_flag, size_bytes, page_bytes);
    config->page_count = MIN(size_bytes / page_bytes, WORKER_MAX_PAGES);
    return STATUS_OK;
}

static status reserve(worker_replica *replica, const worker_options *options)
{
    engine_config *config = &replica->config;
    const compute_limits limits = limits_of(replica);
    status result = replica->device->ops->reserve(replica->device, &limits);
    if (result != STATUS_OK && config->page_count && !options->page_count &&
        !replica->is_pool_default)
        return FAIL(result, "%s (%s set the pool to %u pages)", status_message(),
                    replica->pool_flag, config->page_count);
    TRY(result);
    config->page_count = replica->device->page_count;
    config->depth = replica->device->depth;
    return STATUS_OK;
}

/* With the other ranks */

/* Before any weights are read, which is also when the ranks compare those. */
static status agree_on_model(const worker_replica *replica, worker_group *group)
{
    const compute_place place = worker_group_place(group);
    buffer identity = {0};
    model_describe(replica->model, &identity);
    char mine[COMPUTE_MAX_EXCHANGE_BYTES] = "";
    snprintf(mine, sizeof mine, "device=%s\n%s", replica->on_gpu ? "cuda" : "cpu", identity.data);
    buffer_free(&identity);

    char *all = mem_alloc(compute_rank_count(place), sizeof mine);
    status result = worker_group_exchange(group, mine, sizeof mine, all);
    for (uint32_t rank = 1; !place.rank && rank < compute_rank_count(place) && !result; rank++) {
        char *theirs = all + rank * sizeof mine;
        theirs[sizeof mine - 1] = '\0';
        if (wire_identity_compare(mine, theirs) != STATUS_OK)
            result = FAIL(STATUS_INVALID,
                          "rank %u on host %u differs in %s. Give every host the same weights, "
                          "--hf-overrides, --quantization and --device",
                          rank, worker_group_host(group, rank), status_message());
    }
    free(all);
    return result;
}

static status join(worker_replica *replica, const worker_options *options, worker_group *group)
{
    TRY(agree_on_model(replica, group));
    model_get_group(replica->model, &replica->group);
    worker_group_describe(group, &replica->group);
    replica->group.max_rows = replica->config.max_rows;
    compute_link_costs mine = {0}, all[COMPUTE_MAX_RANKS];
    TRY(replica->device->ops->group->join(replica->device, &replica->group, &mine));
    worker_group_set_device(group, replica->device);

    TRY(worker_group_exchange(group, &mine, sizeof mine, all));
    compute_link_costs *slowest = all;
    for (uint32_t rank = 1; rank < compute_rank_count(replica->group.place); rank++)
        slowest = all[rank].row_ns > slowest->row_ns ? &all[rank] : slowest;
    slowest->via[sizeof slowest->via - 1] = '\0';
    if (options->rank == 0)
        worker_shape_judge_link(options, replica->kv.layer_count, slowest);
    return STATUS_OK;
}

/* A page has the same number on every rank. */
static status agree_on_pool(worker_replica *replica, worker_group *group)
{
    uint32_t *page_count = &replica->config.page_count, all[COMPUTE_MAX_RANKS];
    TRY(worker_group_exchange(group, page_count, sizeof *page_count, all));
    for (uint32_t rank = 0; rank < compute_rank_count(replica->group.place); rank++)
        *page_count = MIN(*page_count, all[rank]);
    return STATUS_OK;
}

/* Loading */

static void describe_shape(const model_info *info, const worker_options *options, buffer *out)
{
    if (compute_rank_count(info->place) == 1)
        return;
    buffer_printf(out, ", as rank 0 of tensor %u, pipeline %u%s", info->place.tensor_size,
                  info->place.stage_count, info->expert_parallel ? ", expert parallel" : "");
    if (options->host_count > 1)
        buffer_printf(out, ", on %u hosts", options->host_count);
}

static void announce(const worker_replica *replica, const worker_options *options, uint64_t load_ns)
{
    const model_info *info = model_get_info(replica->model);
    const engine_config *config = &replica->config;
    uint64_t pool_tokens = (uint64_t)config->page_count * config->page_tokens;
    if (options->rank > 0) {
        const compute_range layers = model_get_kv_part(replica->model, options->rank).layers;
        log_info("loaded its part of layers %u to %u (%.0f MB) in %.2f s on %s", layers.first,
                 layers.first + layers.count - 1, info->weight_bytes / 1e6, clock_seconds(load_ns),
                 replica->device->description);
        return;
    }
    buffer shape = {0};
    describe_shape(info, options, &shape);
    log_info("loaded %s (%s; %.0f MB) in %.2f s on %s%s; the KV pool holds %" PRIu64
             " tokens in %s",
             info->architecture, info->format, info->weight_bytes / 1e6, clock_seconds(load_ns),
             replica->device->description, buffer_text(&shape), pool_tokens,
             worker_kv_type_name(replica->kv.type));
    buffer_free(&shape);
    if (info->skipped)
        log_info("left %u tensors unused: %s", info->skipped_count, info->skipped);
    if (pool_tokens < config->max_context)
        log_warning("the KV pool is smaller than the context of %u tokens, so longer requests are "
                    "refused; raise %s or lower --max-model-len",
                    config->max_context, replica->pool_flag);
}

status worker_replica_load(worker_replica *replica, const worker_options *options,
                           worker_group *group)
{
    engine_config *config = &replica->config;
    if (worker_shape_is_alone(options))
        group = NULL;
    TRY(open_device(replica, options));
    TRY((group ? find_model_in_turn : find_model)(replica, options, group));
    TRY(configure(replica, options));
    TRY(size_pool(replica, options));
    if (!replica->on_gpu)
        TRY(worker_budget_apply(replica, options));
    if (group)
        TRY(join(replica, options, group));

    uint64_t start_ns = clock_now_ns();
    TRY(model_load(replica->model, replica->device, config->max_rows));
    TRY(reserve(replica, options));
    if (group)
        TRY(agree_on_pool(replica, group));
    if (options->max_context == OPTION_AUTO)
        config->max_context =
            MIN(config->max_context, (uint64_t)config->page_count * config->page_tokens);
    TRY(model_rehearse(replica->model));
    model_describe(replica->model, &replica->identity);
    announce(replica, options, clock_now_ns() - start_ns);
    return STATUS_OK;
}

status worker_replica_check(const worker_options *options)
{
    char *folder;
    TRY(hub_find(options->model, options->source.revision, HUB_METADATA, &folder));
    worker_replica replica = {0};
    status result = open_model(&replica, options, NULL, folder);
    if (result == STATUS_OK)
        result = configure(&replica, options);
    worker_replica_free(&replica);
    free(folder);
    return result;
}

status worker_replica_survey(worker_replica *replica, const worker_options *options,
                             const char *folder)
{
    TRY(open_model(replica, options, NULL, folder));
    TRY(configure(replica, options));
    return model_survey(replica->model);
}

void worker_replica_free(worker_replica *replica)
{
    if (replica->model)
        model_destroy(replica->model);
    if (replica->device)
        replica->device->ops->destroy(replica->device);
    free(replica->tokenizer_folder);
    buffer_free(&replica->identity);
}

#include "worker/shape.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"
#include "worker/environment.h"

/* A reduce of one row takes less than this over RDMA, and more over TCP. */
enum { SLOW_REDUCE_NS = 50 * 1000 };

status worker_shape_check(const worker_options *o)
{
    const uint32_t rank_count = compute_rank_count(worker_shape_place(o));
    if (rank_count > COMPUTE_MAX_RANKS)
        return FAIL(STATUS_INVALID,
                    "--tensor-parallel-size %u times --pipeline-parallel-size %u is %u ranks, and "
                    "a worker has at most %d; lower one of them, and start more workers",
                    o->tensor_size, o->stage_count, rank_count, COMPUTE_MAX_RANKS);
    if (rank_count % o->host_count)
        return FAIL(STATUS_INVALID,
                    "%u rank%s cannot be spread evenly over --nnodes %u; make "
                    "--tensor-parallel-size times --pipeline-parallel-size a multiple of %u, as "
                    "with --pipeline-parallel-size %u",
                    rank_count, rank_count == 1 ? "" : "s", o->host_count, o->host_count,
                    o->host_count);
    if (o->host >= o->host_count)
        return FAIL(STATUS_INVALID,
                    "--node-rank %u is not below --nnodes %u; hosts count from 0, and each needs "
                    "the same --nnodes",
                    o->host, o->host_count);
    return STATUS_OK;
}

static void add_count(buffer *terms, const char *flag, uint32_t count)
{
    if (count == 0 || count == OPTION_AUTO)
        buffer_printf(terms, "--%s=%s\n", flag, count ? "auto" : "left out");
    else
        buffer_printf(terms, "--%s=%u\n", flag, count);
}

static void add_switch(buffer *terms, const char *flag, bool is_on)
{
    buffer_printf(terms, "--%s=%s\n", flag, is_on ? "given" : "left out");
}

void worker_shape_terms(const worker_options *o, buffer *terms)
{
    static const char *const dtypes[] = {"auto", "bfloat16", "float16", "float16"};
    const char *stage_layers = worker_environment_stage_layers();
    buffer_printf(terms, "the program=%s " BATON_VERSION "\n", o->kv_only ? "prefilld" : "decoded");
    add_count(terms, "nnodes", o->host_count);
    add_count(terms, "tensor-parallel-size", o->tensor_size);
    add_count(terms, "pipeline-parallel-size", o->stage_count);
    add_switch(terms, "enable-expert-parallel", o->expert_parallel);
    add_count(terms, "block-size", worker_page_tokens(o));
    add_count(terms, "max-model-len", o->max_context);
    add_count(terms, "max-num-seqs", o->max_sequences);
    add_count(terms, "max-num-batched-tokens", o->max_rows);
    add_switch(terms, "enforce-eager", o->eager);
    add_switch(terms, "load-format dummy", o->load_format == WORKER_LOAD_DUMMY);
    buffer_printf(terms, "--dtype=%s\n--kv-cache-dtype=%s\n", dtypes[o->dtype],
                  worker_kv_type_name(worker_kv_type(o->kv_dtype)));
    buffer_printf(terms, WORKER_STAGES_VARIABLE "=%.200s\n", stage_layers ? stage_layers : "unset");
}

void worker_shape_judge_link(const worker_options *o, uint32_t layer_count,
                             const compute_link_costs *costs)
{
    const uint32_t host_ranks = worker_shape_host_ranks(o);
    if (host_ranks % o->tensor_size == 0)
        return;

    /* Two in each layer, and one for the embeddings. */
    const uint32_t reduce_count = 2 * layer_count + 1;
    const double token_s = clock_seconds(costs->row_ns * reduce_count);
    status_set_message("tensor parallelism crosses hosts, over %s: a token waits %.1f ms for its "
                       "%u reduces of %.0f us, so no stream can pass %.0f tokens a second",
                       costs->via, token_s * 1e3, reduce_count, costs->row_ns / 1e3, 1 / token_s);

    uint32_t tensor_size = o->tensor_size;
    while (o->tensor_size % tensor_size || host_ranks % tensor_size)
        tensor_size--;
    const uint32_t stage_count = o->tensor_size / tensor_size * o->stage_count;
    if (stage_count > MIN(layer_count, COMPUTE_MAX_STAGES))
        log_info("%s", status_message());
    else
        log_line(costs->row_ns >= SLOW_REDUCE_NS ? "warning" : "info",
                 "%s. With --tensor-parallel-size %u --pipeline-parallel-size %u it would cross "
                 "from one host to the next only once",
                 status_message(), tensor_size, stage_count);
}

#include "router/lineup.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/cores.h"
#include "base/lending.h"
#include "base/log.h"
#include "base/mem.h"
#include "compute/gpus.h"
#include "worker/environment.h"
#include "worker/shape.h"

/* Devices */

/* A pool without workers needs none. */
static worker_device device_of(const serve_options *options, wire_role role)
{
    return options->counts[role] ? options->pools[role].values.device : WORKER_DEVICE_CPU;
}

static status count_gpus(const serve_options *options, uint32_t *count)
{
    worker_device prefill = device_of(options, WIRE_ROLE_PREFILL);
    worker_device decode = device_of(options, WIRE_ROLE_DECODE);
    if (prefill == WORKER_DEVICE_CUDA || decode == WORKER_DEVICE_CUDA)
        return compute_gpus_count(count);
    *count =
        prefill == WORKER_DEVICE_AUTO || decode == WORKER_DEVICE_AUTO ? compute_gpus_find() : 0;
    return STATUS_OK;
}

static seats_pool describe_pool(const serve_options *options, wire_role role, uint32_t gpu_count)
{
    const serve_flags *own = &options->pools[role];
    bool names_gpu =
        serve_flags_have(own, "--gpu=") || serve_flags_have(&options->shared, "--gpu=");
    bool has_share = serve_flags_have(own, "--gpu-memory-utilization=");
    bool on_gpu = gpu_count && device_of(options, role) != WORKER_DEVICE_CPU;
    return (seats_pool){
        .count = options->counts[role],
        .on_gpu = on_gpu,
        .gpu = names_gpu ? own->values.gpu : OPTION_AUTO,
        .memory_share = has_share ? own->values.gpu_share : 0,
        .rank_count =
            on_gpu && worker_environment_shares_gpu() ? 1 : worker_shape_host_ranks(&own->values),
    };
}

static bool has_cores(uint32_t count)
{
    cpu_set_t allowed;
    cores_share all = {0};
    bool is_known = count > 1 && cores_parse(NULL, &allowed) == STATUS_OK &&
                    cores_deal(&allowed, 1, &all) == STATUS_OK;
    buffer_free(&all.cpus);
    return !is_known || count <= all.core_count;
}

static bool exceeds_host(const seats_plan *plan, uint32_t gpu_count)
{
    uint32_t cpu_ranks = 0;
    for (const seat *s = plan->seats; s < plan->seats + plan->count; s++) {
        if (s->on_gpu && s->rank_count > gpu_count)
            return true;
        cpu_ranks = MAX(cpu_ranks, s->on_gpu ? 0 : s->rank_count);
    }
    return !has_cores(cpu_ranks);
}

status lineup_seat(const serve_options *options, seats_plan *plan)
{
    const worker_options *all = &options->shared.values;
    seats_request request = {.memory_share = all->gpu_share, .host_count = all->host_count};
    if (count_gpus(options, &request.gpu_count) != STATUS_OK) {
        plan->exceeds_host = true;
        return FAIL(STATUS_NOT_FOUND, "%s (--device cpu does without a GPU)", status_message());
    }
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++)
        request.pools[role] = describe_pool(options, role, request.gpu_count);
    status dealt = seats_deal(&request, plan);
    plan->exceeds_host = exceeds_host(plan, request.gpu_count);
    TRY(dealt);

    if (request.gpu_count) {
        buffer line = {0};
        seats_describe(plan, request.gpu_count, &line);
        log_info("%s", line.data);
        buffer_free(&line);
    }
    return STATUS_OK;
}

/* Cores, for the workers on the CPU */

typedef struct {
    uint32_t worker_count, rank_count;
    cores_share *shares; /* One for each rank, in the order of the seats. */
    bool pin;
    int board_fd; /* Or 0, if they lend no cores. It stays open, for workers that start again. */
} cpu_ranks;

static uint32_t fewest_cores(const cores_share *shares, uint32_t count)
{
    uint32_t fewest = UINT32_MAX;
    for (uint32_t i = 0; i < count; i++)
        fewest = MIN(fewest, shares[i].core_count);
    return fewest;
}

/* Pinning is all or nothing: a worker that roams would land on a pinned one. */
static bool can_pin(const serve_options *options, const seats_plan *plan, const cores_share *shares)
{
    for (const seat *s = plan->seats; s < plan->seats + plan->count; s++) {
        if (s->on_gpu)
            continue;
        const worker_options *pool = &options->pools[s->role].values;
        if (pool->cpus || MAX(pool->thread_count, 1) > fewest_cores(shares, s->rank_count))
            return false;
        shares += s->rank_count;
    }
    return true;
}

/* Ranks compute in step, and whoever gives --threads or --cpus has said what a worker may use. */
static bool can_lend(const serve_options *options, const seats_plan *plan, const cpu_ranks *cpu)
{
    for (const seat *s = plan->seats; s < plan->seats + plan->count; s++) {
        const worker_options *pool = &options->pools[s->role].values;
        if (!s->on_gpu && (pool->cpus || pool->thread_count || !worker_shape_is_alone(pool)))
            return false;
    }
    return options->lend_cores && cpu->worker_count > 1 &&
           fewest_cores(cpu->shares, cpu->worker_count) > 0;
}

static status make_board(cpu_ranks *cpu)
{
    lending_seat *seats = mem_alloc(cpu->worker_count, sizeof *seats);
    for (uint32_t i = 0; i < cpu->worker_count; i++) {
        seats[i].thread_count = cpu->shares[i].core_count;
        if (cpu->pin)
            snprintf(seats[i].cpus, sizeof seats[i].cpus, "%s", cpu->shares[i].cpus.data);
    }
    status result = lending_create(seats, cpu->worker_count, &cpu->board_fd);
    free(seats);
    return result;
}

static status deal_cores(const serve_options *options, const seats_plan *plan, cpu_ranks *cpu)
{
    for (const seat *s = plan->seats; s < plan->seats + plan->count; s++) {
        cpu->worker_count += !s->on_gpu;
        cpu->rank_count += s->on_gpu ? 0 : s->rank_count;
    }
    cpu->shares = mem_alloc(cpu->rank_count, sizeof *cpu->shares);
    if (cpu->rank_count == 0)
        return STATUS_OK;

    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return FAIL(STATUS_SYSTEM, "cannot learn which CPUs to use: %s", strerror(errno));
    TRY(cores_deal(&allowed, cpu->rank_count, cpu->shares));
    cpu->pin = !cpu->shares[0].roams && can_pin(options, plan, cpu->shares);
    return can_lend(options, plan, cpu) ? make_board(cpu) : STATUS_OK;
}

/* Command lines. The later of two flags wins. So the pool's flags follow the shared ones and our
 * defaults, and the seat, which was worked out from them all, comes last. */

static void write_defaults(const serve_options *options, const seat *s, buffer *words)
{
    const service_options *router = &options->service;
    buffer_add_word(words, "--model=%s", router->model.root);
    if (options->shared.values.host == 0)
        buffer_add_word(words, "--router=%s", router->cluster_at.text);
    if (router->key_file)
        buffer_add_word(words, "--cluster-key-file=/proc/self/fd/%d", router->key_fd);
    /* Whoever can join can then reach our decode workers. */
    if (s->role == WIRE_ROLE_DECODE && address_is_wildcard(&router->cluster_at))
        buffer_add_word(words, "--kv-listen=%s", address_with_port(&router->cluster_at, 0).text);
    buffer_append(words, buffer_text(&options->source_words), options->source_words.size);
    buffer_add_word(words, "--shutdown-timeout=%.9f", clock_seconds(router->shutdown_timeout_ns));
}

/* The worker divides --cpus among its ranks again, while --threads is for each. */
static void write_cores(const serve_options *options, const cpu_ranks *cpu, const seat *s,
                        const cores_share *shares, buffer *words)
{
    if (cpu->worker_count == 1)
        buffer_add_word(words, "--no-share-weights");
    else
        buffer_add_word(words, "--cpu-workers=%u", cpu->worker_count);
    if (cpu->board_fd) {
        buffer_add_word(words, "--board-fd=%d", cpu->board_fd);
        buffer_add_word(words, "--board-seat=%td", shares - cpu->shares);
    }
    if (cpu->pin) {
        for (uint32_t i = 0; i < s->rank_count; i++)
            buffer_printf(words, "%s%s", i ? "," : "--cpus=", shares[i].cpus.data);
        buffer_putc(words, '\0');
    } else if (!options->pools[s->role].values.cpus) {
        buffer_add_word(words, "--threads=%u", MAX(fewest_cores(shares, s->rank_count), 1));
    }
}

static void write_typed(const serve_options *options, const seat *s, buffer *words)
{
    const buffer *shared = &options->shared.words, *own = &options->pools[s->role].words;
    buffer_append(words, buffer_text(shared), shared->size);
    buffer_append(words, buffer_text(own), own->size);
}

static void write_seat(const serve_options *options, const seat *s, uint32_t index, buffer *words)
{
    const worker_options *all = &options->shared.values;
    if (all->host_count > 1)
        buffer_add_word(words, "--master-port=%u", all->master_port + index);
    buffer_add_word(words, "--device=%s", s->on_gpu ? "cuda" : "cpu");
    if (s->on_gpu) {
        buffer_add_word(words, "--gpu=%u", s->gpu);
        buffer_add_word(words, "--gpu-memory-utilization=%f", s->memory_share);
    }
}

status lineup_enlist(const serve_options *options, const seats_plan *plan, children *workers)
{
    cpu_ranks cpu = {0};
    status result = deal_cores(options, plan, &cpu);
    const cores_share *shares = cpu.shares;
    for (uint32_t i = 0; i < plan->count && result == STATUS_OK; i++) {
        const seat *s = &plan->seats[i];
        buffer words = {0};
        write_defaults(options, s, &words);
        if (!s->on_gpu) {
            write_cores(options, &cpu, s, shares, &words);
            shares += s->rank_count;
        }
        write_typed(options, s, &words);
        write_seat(options, s, i, &words);
        result = children_add(workers, s->role, &words);
        buffer_free(&words);
    }
    for (uint32_t i = 0; i < cpu.rank_count; i++)
        buffer_free(&cpu.shares[i].cpus);
    free(cpu.shares);
    return result;
}

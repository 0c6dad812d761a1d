#include "router/serve_options.h"

#include <argz.h>
#include <string.h>

#include "base/mem.h"
#include "router/seats.h"
#include "worker/foreign.h"
#include "worker/master.h"
#include "worker/shape.h"
#include "worker/speculation.h"

#define FIELD(name) .offset = offsetof(serve_options, name)

static const option pool_options[] = {
    {"prefill", "N|auto", "auto",
     "Prefill workers. With 0, decode workers compute every prompt. auto is 1, or 0 if it would "
     "share a GPU or if there are several hosts.",
     OPTION_LIMIT, FIELD(counts[WIRE_ROLE_PREFILL]), 0, SEATS_MAX_POOL},
    {"decode", "N", NULL, "Decode workers, each a whole copy of the model. By default 1.",
     OPTION_COUNT, FIELD(counts[WIRE_ROLE_DECODE]), 1, SEATS_MAX_POOL},
    {"data-parallel-size", "N", NULL, "The same, but not with --enable-expert-parallel.",
     OPTION_COUNT, FIELD(data_parallel_size), 1, SEATS_MAX_POOL, .also = "dp"},
    {"lend-cores", NULL, "true",
     "Let workers on the CPU compute on each other's cores while those are idle.", OPTION_SWITCH,
     FIELD(lend_cores)},
    {"distributed-executor-backend", "auto|mp|ray|uni", "auto",
     "ray has a running Ray cluster place the workers; mp and uni keep them on this host. auto is "
     "ray if a worker's ranks exceed this host's GPUs, or on the CPU its cores.",
     OPTION_CHOICE, FIELD(backend)},
    {"print-plan", NULL, NULL,
     "Print the flags of the router and of each pool as JSON, for a program that places them, and "
     "exit.",
     OPTION_SWITCH, FIELD(print_plan)},
    {0},
};

bool serve_flags_have(const serve_flags *flags, const char *start)
{
    const buffer *words = &flags->words;
    for (size_t at = 0; at < words->size; at += strlen(words->data + at) + 1)
        if (strncmp(words->data + at, start, strlen(start)) == 0)
            return true;
    return false;
}

/* The pools */

static status count_workers(serve_options *options)
{
    const worker_options *pool = &options->pools[WIRE_ROLE_DECODE].values;
    uint32_t *counts = options->counts, copies = options->data_parallel_size;
    if (copies && counts[WIRE_ROLE_DECODE] && copies != counts[WIRE_ROLE_DECODE])
        return FAIL(STATUS_INVALID,
                    "--data-parallel-size %u and --decode %u both count the decode workers; give "
                    "one of them",
                    copies, counts[WIRE_ROLE_DECODE]);
    if (copies > 1 && pool->expert_parallel)
        return FAIL(STATUS_INVALID,
                    "--data-parallel-size %u makes separate workers, which cannot share out their "
                    "experts. To spread experts over the same %u devices, leave it out and give "
                    "--tensor-parallel-size %u --enable-expert-parallel; for %u whole copies, "
                    "give --decode %u",
                    copies, copies * pool->tensor_size * pool->stage_count,
                    copies * pool->tensor_size, copies, copies);
    counts[WIRE_ROLE_DECODE] = MAX(MAX(copies, counts[WIRE_ROLE_DECODE]), 1);
    /* Each host must come to the same count, whatever devices it has. */
    if (counts[WIRE_ROLE_PREFILL] == OPTION_AUTO && pool->host_count > 1)
        counts[WIRE_ROLE_PREFILL] = 0;
    return STATUS_OK;
}

static status check_pairing(const worker_options *prefill, const worker_options *decode)
{
    kvx_transport sends = prefill->transfer.transport, receives = decode->transfer.transport;
    if (sends != receives && sends != KVX_AUTO && receives != KVX_AUTO)
        return FAIL(STATUS_INVALID,
                    "prefill workers demand %s and decode workers %s, so they could never pair; "
                    "give one --kv-transport for both",
                    kvx_transport_name(sends), kvx_transport_name(receives));
    compute_type sent = worker_kv_type(prefill->kv_dtype), kept = worker_kv_type(decode->kv_dtype);
    if (sent != kept)
        return FAIL(STATUS_INVALID,
                    "prefill workers would keep KV in %s and decode workers in %s, so they could "
                    "never pair; give one --kv-cache-dtype for both",
                    worker_kv_type_name(sent), worker_kv_type_name(kept));
    return STATUS_OK;
}

static bool has_fixed_port(const char *text)
{
    address parsed;
    return text && address_parse(text, &parsed) == STATUS_OK && address_port(&parsed) != 0;
}

static status check_pools(const serve_options *options)
{
    const worker_options *decode = &options->pools[WIRE_ROLE_DECODE].values;
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++)
        TRY(worker_speculation_read(options->pools[role].values.speculation,
                                    &(engine_speculation){0}));
    if (options->counts[WIRE_ROLE_DECODE] > 1 &&
        (has_fixed_port(decode->kv_listen) || has_fixed_port(decode->kv_advertise)))
        return FAIL(STATUS_INVALID,
                    "several decode workers cannot share one --kv-listen or --kv-advertise port; "
                    "give port 0, or start each decoded yourself");
    if (options->counts[WIRE_ROLE_PREFILL] == 0)
        return STATUS_OK;
    return check_pairing(&options->pools[WIRE_ROLE_PREFILL].values, decode);
}

/* The hosts */

static status check_spread(const serve_options *options, wire_role role)
{
    static const char *const common[] = {"--nnodes=",      "--node-rank=", "--master-addr=",
                                         "--master-port=", "--headless",   "--join-timeout="};
    const serve_flags *flags = &options->pools[role];
    const char *name = cluster_role_name(role);
    for (size_t i = 0; i < COUNT_OF(common); i++)
        if (serve_flags_have(flags, common[i]))
            return FAIL(STATUS_INVALID, "%.*s holds for both pools, so it takes no --%s- before it",
                        (int)strcspn(common[i], "="), common[i], name);

    if (options->counts[role] && worker_shape_check(&flags->values) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s workers: %s", name, status_message());
    return STATUS_OK;
}

static status check_hosts(serve_options *options)
{
    const worker_options *all = &options->shared.values;
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++)
        TRY(check_spread(options, role));
    if (all->headless && all->host == 0)
        return FAIL(
            STATUS_INVALID,
            "host 0 serves the API, so --headless needs a --node-rank above 0. To add whole "
            "workers to a router, run `decoded MODEL --router HOST:PORT`");
    if (all->host_count == 1 || all->dry_run || all->devices)
        return STATUS_OK;

    uint32_t count = options->counts[WIRE_ROLE_PREFILL] + options->counts[WIRE_ROLE_DECODE];
    if (all->master_port < 2 || all->master_port + count - 1 > UINT16_MAX)
        return FAIL(STATUS_INVALID,
                    "--master-port %u: the hosts also use the port below it, and one above it for "
                    "each further worker; give 2 to %u",
                    all->master_port, UINT16_MAX + 1 - count);
    /* A name may come only with its host. */
    return worker_master_resolve(all, &(address){0}) == STATUS_INVALID ? STATUS_INVALID : STATUS_OK;
}

/* Placement by another program */

static const char *find_placing_flag(const serve_options *options)
{
    static const char *const flags[] = {"--gpu=", "--cpus=", "--kv-listen=", "--kv-advertise="};
    if (options->shared.values.host_count > 1)
        return "--nnodes=";
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (serve_flags_have(&options->shared, flags[i]) ||
            serve_flags_have(&options->pools[WIRE_ROLE_PREFILL], flags[i]) ||
            serve_flags_have(&options->pools[WIRE_ROLE_DECODE], flags[i]))
            return flags[i];
    return NULL;
}

status serve_options_movable(const serve_options *options)
{
    const char *flag = find_placing_flag(options);
    if (flag)
        return FAIL(STATUS_INVALID,
                    "%.*s says where workers run, which is for Ray to decide; leave it out",
                    (int)strcspn(flag, "="), flag);
    return STATUS_OK;
}

/* Parsing */

static option_group worker_group(const char *title, const option *table, const char *prefix,
                                 serve_flags *flags)
{
    void *target = table == kvx_flags ? (void *)&flags->values.transfer : &flags->values;
    return (option_group){title, table, target, prefix, &flags->words};
}

/* Reads a pool's flags as its workers will: the shared ones, and then its own. */
static bool resolve(serve_options *options, serve_flags *pool, int *exit_status)
{
    const buffer *shared = &options->shared.words, *own = &pool->words;
    size_t shared_count = argz_count(shared->data, shared->size);
    size_t count = 1 + shared_count + argz_count(own->data, own->size);
    char **argv = mem_alloc(count + 1, sizeof *argv);
    argz_extract(shared->data, shared->size, argv + 1);
    argz_extract(own->data, own->size, argv + 1 + shared_count);

    worker_options *values = &pool->values;
    cJSON_Delete(values->speculation);
    *values = options->shared.values;
    values->speculation = NULL;
    values->model = options->service.model.root;
    values->source = options->service.source;
    values->kv_only = pool == &options->pools[WIRE_ROLE_PREFILL];
    const option_group groups[] = {
        {.options = worker_engine_options, .target = values},
        {.options = worker_group_options, .target = values},
        {.options = worker_leave_options, .target = values},
        {.options = worker_decode_options, .target = values},
        {.options = kvx_flags, .target = &values->transfer},
    };
    const option_command command = {
        .usage = "baton serve", .groups = groups, .group_count = COUNT_OF(groups)};
    bool parsed = options_parse(&command, (int)count, argv, exit_status);
    free(argv);
    return parsed;
}

static status check(serve_options *options)
{
    options->shared.values.key_file = options->service.key_file;
    options->has_cluster_listen = options->service.cluster_listen != NULL;
    if (!options->has_cluster_listen)
        options->service.cluster_listen = "127.0.0.1:0";
    TRY(count_workers(options));
    TRY(check_pools(options));
    TRY(check_hosts(options));
    if (options->print_plan && (options->shared.values.dry_run || options->shared.values.devices))
        return FAIL(STATUS_INVALID, "give only one of --print-plan and --dry-run");
    if (options->print_plan)
        TRY(serve_options_movable(options));
    return service_check_options(&options->service);
}

bool serve_options_parse(serve_options *options, int argc, char **argv, int *exit_status)
{
    service_options *service = &options->service;
    serve_flags *prefill = &options->pools[WIRE_ROLE_PREFILL];
    serve_flags *decode = &options->pools[WIRE_ROLE_DECODE];
    const option_group groups[] = {
        {"HTTP", service_http_options, service, .given = &options->router_words},
        {"Model", hub_source_flags, &service->source, .given = &options->source_words},
        {.title = "Checking", .options = worker_check_options, .target = &options->shared.values},
        {"Replies", service_reply_options, service, .given = &options->router_words},
        {.title = "Pools", .options = pool_options, .target = options},
        {"Cluster", service_cluster_options, service, .given = &options->router_words},
        worker_group("Workers", worker_engine_options, NULL, &options->shared),
        worker_group("Ranks", worker_group_options, NULL, &options->shared),
        worker_group("Moving KV", kvx_flags, NULL, &options->shared),
        worker_group("One of these flags for prefill workers alone, as in --prefill-threads 4.",
                     worker_engine_options, "prefill-", prefill),
        worker_group("The same for decode workers.", worker_engine_options, "decode-", decode),
        worker_group(NULL, worker_group_options, "prefill-", prefill),
        worker_group(NULL, worker_group_options, "decode-", decode),
        worker_group(NULL, kvx_flags, "prefill-", prefill),
        worker_group(NULL, kvx_flags, "decode-", decode),
        worker_group(NULL, worker_leave_options, "prefill-", prefill),
        worker_group(NULL, worker_leave_options, "decode-", decode),
        worker_group("Decode workers", worker_decode_options, NULL, decode),
        worker_group(NULL, worker_decode_options, "decode-", decode),
        WORKER_FOREIGN_GROUPS,
        {.options = worker_planned_options, .target = prefill, .prefix = "prefill-"},
        {.options = worker_planned_options, .target = decode, .prefix = "decode-"},
    };
    const option_command command = {
        .usage = "baton serve MODEL [FLAG...]",
        .about = "Serves a model through OpenAI's API. Runs a router, starts the workers, deals "
                 "this host's GPUs or cores among them, and starts again any that dies.",
        .model = &service->model.root,
        .groups = groups,
        .group_count = COUNT_OF(groups),
        .memory = &service->memory,
    };
    return options_parse(&command, argc, argv, exit_status) &&
           resolve(options, prefill, exit_status) && resolve(options, decode, exit_status) &&
           options_accept(&command, check(options), exit_status);
}

void serve_options_free(serve_options *options)
{
    service_free_options(&options->service);
    buffer_free(&options->source_words);
    buffer_free(&options->router_words);
    buffer_free(&options->shared.words);
    cJSON_Delete(options->shared.values.speculation);
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++) {
        buffer_free(&options->pools[role].words);
        cJSON_Delete(options->pools[role].values.speculation);
    }
}

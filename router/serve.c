/* baton serve */
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "router/children.h"
#include "router/commands.h"
#include "router/cores.h"
#include "router/service.h"
#include "worker/options.h"

enum { MAX_POOL_WORKERS = 256 };

/* The worker flags that were typed for some of the workers. */
typedef struct {
    worker_options values;
    buffer words;
} worker_flags;

typedef struct {
    service_options service;
    worker_flags shared, pools[WIRE_ROLE_COUNT];
} serve_options;

static const option pool_options[] = {
    {"prefill", "N", "1", "Prefill workers. With 0, decode workers compute every prompt.",
     OPTION_COUNT, offsetof(cluster_config, expected[WIRE_ROLE_PREFILL]), 0, MAX_POOL_WORKERS},
    {"decode", "N", "1", "Decode workers.", OPTION_COUNT,
     offsetof(cluster_config, expected[WIRE_ROLE_DECODE]), 1, MAX_POOL_WORKERS},
    {0},
};

static uint32_t count_workers(const serve_options *options)
{
    const uint32_t *counts = options->service.cluster.expected;
    return counts[WIRE_ROLE_PREFILL] + counts[WIRE_ROLE_DECODE];
}

static wire_role role_of(const serve_options *options, uint32_t index)
{
    bool prefill = index < options->service.cluster.expected[WIRE_ROLE_PREFILL];
    return prefill ? WIRE_ROLE_PREFILL : WIRE_ROLE_DECODE;
}

static status check_options(serve_options *options)
{
    const worker_options *decode = &options->pools[WIRE_ROLE_DECODE].values;
    const char *port = strrchr(decode->kv_listen, ':');
    if (options->service.cluster.expected[WIRE_ROLE_DECODE] > 1 &&
        (decode->kv_advertise || (port && strcmp(port, ":0") != 0)))
        return FAIL(STATUS_INVALID,
                    "several decode workers cannot share one --kv-listen port or --kv-advertise "
                    "address; leave these out, or start each decoded yourself");
    return service_check_options(&options->service);
}

static bool has_cpus(const serve_options *options, wire_role role)
{
    return options->shared.values.cpus || options->pools[role].values.cpus;
}

/* Pinning is all or nothing: a worker that roams would land on a pinned one. */
static bool can_pin(const serve_options *options, const cores_share *shares)
{
    for (uint32_t i = 0; i < count_workers(options); i++) {
        wire_role role = role_of(options, i);
        uint32_t thread_count = options->pools[role].values.thread_count;
        if (thread_count == 0)
            thread_count = options->shared.values.thread_count;
        if (has_cpus(options, role) || MAX(thread_count, 1) > shares[i].core_count)
            return false;
    }
    return true;
}

/* Our choices come first and the pool's flags last, as the later of two flags wins. */
static void write_arguments(const serve_options *options, wire_role role, const cores_share *share,
                            bool pin, buffer *words)
{
    const service_options *router = &options->service;
    buffer_printf(words, "--model=%s%c", router->http.model, '\0');
    buffer_printf(words, "--router=%s%c", router->cluster_at.text, '\0');
    if (router->revision)
        buffer_printf(words, "--revision=%s%c", router->revision, '\0');
    if (count_workers(options) == 1)
        buffer_printf(words, "--no-share-weights%c", '\0');
    if (pin)
        buffer_printf(words, "--cpus=%s%c", share->cpus.data, '\0');
    else if (!has_cpus(options, role))
        buffer_printf(words, "--threads=%u%c", MAX(share->core_count, 1), '\0');

    const buffer *shared = &options->shared.words, *own = &options->pools[role].words;
    buffer_append(words, buffer_text(shared), shared->size);
    buffer_append(words, buffer_text(own), own->size);
}

static status start_workers(const serve_options *options, children *workers)
{
    static const char *const programs[WIRE_ROLE_COUNT] = {"prefilld", "decoded"};
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return FAIL(STATUS_SYSTEM, "cannot learn which CPUs to use: %s", strerror(errno));
    cores_share shares[WIRE_ROLE_COUNT * MAX_POOL_WORKERS] = {0};
    TRY(cores_deal(&allowed, count_workers(options), shares));
    bool pin = can_pin(options, shares);

    status result = STATUS_OK;
    for (uint32_t i = 0; i < count_workers(options); i++) {
        wire_role role = role_of(options, i);
        buffer words = {0};
        write_arguments(options, role, &shares[i], pin, &words);
        if (result == STATUS_OK)
            result = children_start(workers, programs[role], &words);
        buffer_free(&words);
        buffer_free(&shares[i].cpus);
    }
    return result;
}

/* What fails before it has ever worked would only fail again. */
static bool on_worker_ended(void *user, int exit_status)
{
    service *s = user;
    if (!s->was_healthy) {
        log_error("%s before the server was ready", status_message());
        service_stop(s, exit_status == EXIT_USAGE ? EXIT_USAGE : EXIT_FAILURE);
    }
    return s->was_healthy;
}

static int serve(serve_options *options)
{
    service s = {0};
    status result = service_open(&s, &options->service);
    if (result == STATUS_OK) {
        /* The workers load their weights while the router loads its tokenizer. */
        children *workers = children_create(s.loop, on_worker_ended, &s);
        result = start_workers(options, workers);
        if (result == STATUS_OK)
            result = service_run(&s);
        children_destroy(workers);
    }
    return service_close(&s, result);
}

static option_group worker_group(const char *title, const option *table, const char *prefix,
                                 worker_flags *flags)
{
    return (option_group){title, table, &flags->values, prefix, &flags->words};
}

int command_serve(int argc, char **argv)
{
    serve_options options = {.service.cluster_listen = "127.0.0.1:0"};
    worker_flags *prefill = &options.pools[WIRE_ROLE_PREFILL];
    worker_flags *decode = &options.pools[WIRE_ROLE_DECODE];
    const option_group groups[] = {
        {.title = "HTTP", .options = service_http_options, .target = &options.service},
        {.title = "Pools", .options = pool_options, .target = &options.service.cluster},
        {.title = "Cluster", .options = service_cluster_options, .target = &options.service},
        worker_group("Workers", worker_engine_options, NULL, &options.shared),
        worker_group("One of these flags for prefill workers alone, as in --prefill-threads 4.",
                     worker_engine_options, "prefill-", prefill),
        worker_group("The same for decode workers.", worker_engine_options, "decode-", decode),
        worker_group("Decode workers", worker_decode_options, NULL, decode),
        worker_group(NULL, worker_decode_options, "decode-", decode),
    };
    const option_command command = {
        .usage = "baton serve MODEL [FLAG...]",
        .about = "Serves a model through OpenAI's API. Runs a router, starts the workers, deals "
                 "this host's cores among them, and starts again any that dies.",
        .model = &options.service.http.model,
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    int exit_status;
    if (options_parse(&command, argc, argv, &exit_status))
        exit_status =
            check_options(&options) == STATUS_OK ? serve(&options) : options_refuse(&command);
    buffer_free(&options.shared.words);
    buffer_free(&prefill->words);
    buffer_free(&decode->words);
    return exit_status;
}

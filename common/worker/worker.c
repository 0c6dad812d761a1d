/* A worker's command line, and all that is checked before its loop starts. */
#include "worker/worker.h"

#include <sodium.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/signals.h"
#include "kvtransfer/transport.h"
#include "worker/dry_run.h"
#include "worker/environment.h"
#include "worker/foreign.h"
#include "worker/master.h"
#include "worker/process.h"
#include "worker/seat.h"
#include "worker/shape.h"
#include "worker/speculation.h"

/* Only baton gives these: the first to the ranks that a host's first one starts, and the others to
 * the workers of `baton serve`. */
static const option kin_options[] = {
    {"as-rank", "N", NULL, "", OPTION_COUNT, .offset = offsetof(worker_options, rank), 1,
     COMPUTE_MAX_RANKS - 1},
    {"board-fd", "N", NULL, "", OPTION_COUNT, .offset = offsetof(worker_options, board_fd), 1,
     INT32_MAX},
    {"board-seat", "N", NULL, "", OPTION_COUNT, .offset = offsetof(worker_options, board_seat), 0,
     INT32_MAX},
    {0},
};

/* The file may be a pipe, or be replaced, so other ranks get a copy. */
static status load_key(worker_process *p, const worker_options *options)
{
    int fd;
    const bool has_kin = !options->rank && worker_shape_host_ranks(options) > 1;
    TRY(wire_key_load_and_keep(options->key_file, &p->key, has_kin ? &fd : NULL));
    if (has_kin)
        buffer_add_word(&p->arguments, "--cluster-key-file=/proc/self/fd/%d", fd);
    p->worker.transfer.key = &p->key;
    return STATUS_OK;
}

static status check_options(worker_process *p, worker_options *options)
{
    TRY(worker_shape_check(options));
    TRY(worker_speculation_read(options->speculation, &(engine_speculation){0}));
    if (options->key_file)
        TRY(load_key(p, options));
    if (p->role->role == WIRE_ROLE_DECODE)
        TRY(worker_environment_address(options));
    if (!options->rank)
        options->rank = options->host * worker_shape_host_ranks(options);
    if (options->rank / worker_shape_host_ranks(options) != options->host)
        return FAIL(STATUS_INVALID, "--as-rank is for baton's own use; give --node-rank");
    if (!worker_shape_is_alone(options))
        log_set_rank(options->rank);
    return options->host == 0 ? worker_routers_parse(p, options->routers) : STATUS_OK;
}

/* The ranks of one host meet on loopback, whatever the flags say. */
static status find_ranks(worker_process *p, const worker_options *options)
{
    worker *w = &p->worker;
    if (options->host_count == 1) {
        TRY(address_resolve("127.0.0.1", options->rank ? options->master_port : 0, &p->master));
        p->home = address_with_port(&p->master, 0);
        return STATUS_OK;
    }
    TRY(worker_master_find(options, &p->master));
    if (!w->far_router || (address_is_loopback(w->far_router) && !address_is_loopback(&p->master)))
        w->far_router = &p->master;
    return worker_find_way(w, &p->master, "--master-addr", &p->home);
}

/* STATUS_INVALID: the command line is at fault. */
static status check(worker_process *p, worker_options *options)
{
    if (check_options(p, options) != STATUS_OK)
        return STATUS_INVALID;
    if (options->probe_listen)
        TRY(worker_probes_start(options->probe_listen, options->stall_timeout_ns, &p->probes));
    if (!worker_shape_is_alone(options)) {
        TRY(worker_seat_check(options));
        TRY(find_ranks(p, options));
    }
    TRY(p->role->check(&p->worker, &p->local));

    /* Now, so that it is said once, and before any wait for another host. */
    if (worker_shape_is_alone(options) || !worker_shape_is_first(options))
        return STATUS_OK;
    return worker_replica_check(options) == STATUS_OK ? STATUS_OK : STATUS_UNSUPPORTED;
}

/* Returns true if there is a worker to run. */
static bool parse_command_line(worker_process *p, worker_options *options, int argc, char **argv)
{
    const worker_role *role = p->role;
    buffer *given = &p->arguments;
    const option_group groups[] = {
        {"Joining", worker_join_options, options, .given = given},
        {.title = "Probes", .options = worker_probe_options, .target = options},
        {"Model", hub_source_flags, &options->source, .given = given},
        {"Checking", worker_check_options, options, .given = given},
        {"Leaving", worker_leave_options, options, .given = given},
        {"Workers", worker_engine_options, options, .given = given},
        {"Ranks", worker_group_options, options, .given = given},
        {.options = kin_options, .target = options},
        {"Moving KV", kvx_flags, &options->transfer, .given = given},
        WORKER_FOREIGN_GROUPS,
        {"Decode workers", role->options, options, .given = given},
    };
    const option_command command = {
        .usage = role->usage,
        .about = role->about,
        .model = &options->model,
        .groups = groups,
        .group_count = COUNT_OF(groups) - !role->options,
        .memory = &options->memory,
    };
    if (!options_parse(&command, argc, argv, &p->exit_status))
        return false;
    buffer_add_word(given, "--model=%s", options->model);
    hub_source_export(&options->source);
    if (options->dry_run || options->devices) {
        p->exit_status = worker_shape_check(options) == STATUS_OK
                             ? worker_dry_run(&(worker_pool){"this worker", *options}, 1)
                             : options_refuse(&command);
        return false;
    }
    status result = check(p, options);
    if (result == STATUS_INVALID) {
        p->exit_status = options_refuse(&command);
    } else if (result != STATUS_OK) {
        log_error("%s", status_message());
        p->exit_status = EXIT_FAILURE;
    }
    return result == STATUS_OK;
}

/* It blocks, so it comes before the loop has the signals. */
static status prepare_transfer(worker_process *p)
{
    kvx_config *transfer = &p->worker.transfer;
    if (sodium_init() < 0)
        return FAIL(STATUS_SYSTEM, "libsodium cannot start");
    transfer->worker = worker_environment_id();
    if (!transfer->worker)
        randombytes_buf(&transfer->worker, sizeof transfer->worker);
    transfer->worker |= 1; /* 0 means no worker. */
    transfer->options = p->worker.options->transfer;
    kvx_prepare_environment();
    return kvx_check(&transfer->options, &p->local);
}

int worker_main(const worker_role *role, int argc, char **argv)
{
    worker_options options = {.kv_only = role->role == WIRE_ROLE_PREFILL};
    worker_process p = {.worker.options = &options, .role = role};
    signals_exit_at_once();
    signal(SIGPIPE, SIG_IGN);
    if (parse_command_line(&p, &options, argc, argv)) {
        if (prepare_transfer(&p) != STATUS_OK) {
            log_error("%s", status_message());
            _exit(EXIT_FAILURE); /* A library's thread may be stuck. */
        }
        worker_life_run(&p);
    }
    cJSON_Delete(options.source.overrides);
    cJSON_Delete(options.speculation);
    buffer_free(&p.arguments);
    arena_free(&options.memory);
    return p.exit_status;
}

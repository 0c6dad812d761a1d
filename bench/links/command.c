/* baton-bench links: the same hand-offs through each link, and a page that compares them. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/cpus.h"
#include "base/log.h"
#include "base/mem.h"
#include "bench/commands.h"
#include "bench/kv/shape.h"
#include "bench/lab.h"
#include "bench/links/output.h"
#include "bench/links/serving.h"
#include "bench/links/settings.h"
#include "bench/links/words.h"
#include "bench/reports.h"
#include "hub/hub.h"
#include "kvtransfer/transport.h"

enum { GPU_CHUNK_TOKENS = 4096, MAX_SCHEDULE_STEPS = 1 << 22, MAX_POOL_BYTES = 1 << 30 };

typedef struct {
    links_settings settings;
    links_report report;
    arena names;
    wire_key key;
    char *folder; /* Of the model that is served, or NULL. */
    links_worker worker;
    load_words words;
    bench_lab lab;
    bench_far lab_far;
    bench_process decoded; /* In a far end's process. */
} run;

static bool is_shaped(const run *r)
{
    return !r->settings.listen && !r->settings.peer;
}

/* Preparing */

static bool has_weights(const char *given)
{
    struct stat info;
    if (stat(given, &info) != 0)
        return true; /* The hub will say. */
    bool found = false;
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = mem_printf("%s/%s", given, names[i]);
        found |= access(path, F_OK) == 0 || errno == EACCES;
        free(path);
    }
    return found;
}

/* This comes before the namespaces, from which no hub can be reached. */
static status find_model(run *r)
{
    const links_settings *s = &r->settings;
    bool dummy = s->worker.load_format == WORKER_LOAD_DUMMY;
    if (!s->model)
        return STATUS_OK;
    if (!dummy && !has_weights(s->model)) {
        log_info("%s has no weights, so nothing is served end to end", s->model);
        return STATUS_OK;
    }
    return hub_find(s->model, NULL, dummy ? HUB_METADATA : HUB_WEIGHTS, &r->folder);
}

static status load_key(run *r, int *fd)
{
    if (!is_shaped(r))
        return r->settings.key_file ? wire_key_load_and_keep(r->settings.key_file, &r->key, fd)
                                    : STATUS_OK;
    TRY(bench_make_key(fd));
    return wire_key_load(links_say("/proc/self/fd/%d", *fd).text, &r->key);
}

static status prepare_worker(run *r)
{
    int key_fd = -1;
    TRY(load_key(r, &key_fd));
    TRY(find_model(r));
    if (!r->folder)
        return STATUS_OK;
    buffer_add_word(&r->worker.model_words, "--model=%s", r->folder);
    if (key_fd >= 0)
        buffer_add_word(&r->worker.model_words, "--cluster-key-file=/proc/self/fd/%d", key_fd);

    /* The user's flags come last, and so win. */
    buffer *words = &r->worker.engine_words;
    buffer_add_word(words, "--no-enable-prefix-caching");
    if (is_shaped(r)) {
        buffer_add_word(words, "--threads=%u", MAX(cpus_allowed_count(2) / 2, 1));
        buffer_add_word(words, "--gpu-memory-utilization=0.46");
    }
    buffer_append(words, r->settings.worker_words.data, r->settings.worker_words.size);
    return STATUS_OK;
}

/* A page gets passed around, so it has the last part of a path and no more. */
static const char *name_of(run *r, const char *given)
{
    if (!given || access(given, F_OK) != 0)
        return given;
    bool is_config = !strcmp(basename(given), "config.json");
    char *typed = is_config ? mem_printf("%.*s.", (int)(basename(given) - given), given)
                            : mem_printf("%s", given);
    char *path = realpath(typed, NULL);
    const char *last = basename(path ? path : given);
    const char *name = arena_copy(&r->names, last, strlen(last));
    free(typed);
    free(path);
    return name;
}

static void describe_host(const run *r, links_report *report)
{
    buffer name = {0};
    if (is_shaped(r))
        buffer_puts(&name, BENCH_LAB_CONGESTION_CONTROL);
    else if (!bench_read_congestion_control(&name))
        buffer_puts(&name, "unknown");
    snprintf(report->congestion_control, sizeof report->congestion_control, "%s",
             buffer_text(&name));
    buffer_free(&name);
    report->cpu_count = cpus_allowed_count(CPU_SETSIZE);
    strftime(report->date, sizeof report->date, "%F", gmtime(&(time_t){time(NULL)}));
}

static status start_report(run *r)
{
    const links_settings *s = &r->settings;
    const char *shape = s->shape ? s->shape : s->model;
    links_report *report = &r->report;
    report->shape_name = shape ? name_of(r, shape) : "Qwen3-8B";
    report->cost = (model_cost){links_qwen3_8b, s->gpu, s->efficiency, s->tokens_per_s,
                                worker_kv_type(s->worker.kv_dtype)};
    report->chunk_tokens = s->worker.max_rows ? s->worker.max_rows : GPU_CHUNK_TOKENS;
    report->page_tokens = worker_page_tokens(&s->worker);
    report->link_share = s->link_share;
    report->lengths = s->lengths;
    report->rank_count = s->rank_count;
    report->served_name = r->folder ? name_of(r, s->model) : NULL;
    report->served_lengths = s->served_lengths;
    describe_host(r, report);
    for (uint32_t i = 0; i < s->measured.count; i++)
        report->links[report->link_count++].spec = s->measured.items[i];
    for (uint32_t i = 0; i < s->computed.count; i++)
        report->links[report->link_count++].spec = s->computed.items[i];
    if (shape)
        TRY(bench_config_of_model(shape, &report->cost.config));
    if (report->cost.config.quantization.method == MODEL_PLAIN)
        report->cost.config.quantization.method = s->worker.quantization;

    uint64_t chunk_count = howmany(s->lengths.items[s->lengths.count - 1], report->chunk_tokens);
    if (chunk_count * report->cost.config.layer_count > MAX_SCHEDULE_STEPS)
        return FAIL(STATUS_INVALID,
                    "the longest prompt has over %d layers in all its chunks; give "
                    "a larger --max-num-batched-tokens",
                    MAX_SCHEDULE_STEPS);
    return STATUS_OK;
}

/* The far end */

static status on_request(void *user, const char *request, buffer *reply)
{
    (void)reply;
    run *r = user;
    return links_decoder_answer(&r->worker, &r->decoded, request);
}

static status on_fork(void *user)
{
    return bench_lab_enter_far(&((run *)user)->lab);
}

static bench_listener listener_of(run *r)
{
    return (bench_listener){r->key, kvx_default_options, MAX_POOL_BYTES, .answer = on_request,
                            .user = r};
}

static status be_listener(run *r)
{
    int fd;
    bench_listener listener = listener_of(r);
    TRY(bench_listener_bind(&r->settings.at, &fd));
    log_info("listening on %s; on the other host, give that port and one of this host's addresses "
             "to `baton-bench links --peer`",
             r->settings.at.text);
    return bench_listener_serve(&listener, fd);
}

static status open_lab(run *r)
{
    bench_listener listener = listener_of(r);
    if (bench_lab_open(&r->lab) != STATUS_OK)
        return FAIL(STATUS_SYSTEM,
                    "%s. Links between two hosts need neither: see --listen and --peer",
                    status_message());
    TRY(address_parse(BENCH_LAB_FAR_HOST ":0", &r->settings.at));
    TRY(bench_far_start(&listener, on_fork, &r->settings.at, &r->lab_far));
    r->settings.at = r->lab_far.at;
    return STATUS_OK;
}

/* This end */

static status reach(const run *r, const links_spec *spec, bench_far *far)
{
    address at = r->settings.at;
    if (*spec->host) {
        TRY(address_resolve(spec->host, address_port(&at), &at));
        TRY(wire_key_require(is_shaped(r) || r->settings.key_file, "address=", &at));
    }
    return bench_far_reach(&at, &r->key, far);
}

/* Finds a mistake in the last link before minutes have gone on the first. */
static status check_link(run *r, bench_far *far, links_link *link)
{
    address local;
    kvx_options options = links_spec_options(&link->spec);
    TRY(address_towards(&far->at, &local));
    TRY(kvx_check(&options, &local));
    return r->folder ? links_decoder_check_model(far) : STATUS_OK;
}

static status time_link(run *r, bench_far *far, links_link *link)
{
    if (is_shaped(r))
        TRY(bench_lab_shape(&r->lab, BENCH_NEAR, link->spec.bits_per_s, LINKS_BURST_BYTES));
    TRY(links_measure(&r->report, far, &r->settings.rounds, link));
    if (!r->folder)
        return STATUS_OK;
    return links_serve(&r->report, &r->worker, &r->words, r->settings.request_count, far, link);
}

static status visit_links(run *r, status (*visit)(run *, bench_far *, links_link *))
{
    for (uint32_t i = 0; i < r->settings.measured.count; i++) {
        links_link *link = &r->report.links[i];
        bench_far far = {0};
        status result = reach(r, &link->spec, &far);
        if (result == STATUS_OK)
            result = visit(r, &far, link);
        bench_far_close(&far);
        if (result != STATUS_OK)
            return FAIL(result, "%s: %s", link->spec.name, status_message());
    }
    return STATUS_OK;
}

static pid_t measuring_pid; /* Or 0 in a listener. Children inherit the handler. */

/* Our processes and namespaces go with us. */
static void on_stop(int number)
{
    (void)number;
    static const char note[] = "baton-bench: interrupted; nothing was written\n";
    if (getpid() == measuring_pid)
        (void)!write(STDERR_FILENO, note, sizeof note - 1);
    _exit(EXIT_SUCCESS);
}

static status compare_links(run *r)
{
    links_report *report = &r->report;
    TRY(start_report(r));
    TRY(links_output_prepare(r->settings.output));
    if (r->folder)
        TRY(load_words_of_model(r->folder, &r->words));
    if (is_shaped(r))
        TRY(open_lab(r));
    TRY(visit_links(r, check_link));
    TRY(visit_links(r, time_link));
    for (uint32_t i = r->settings.measured.count; i < report->link_count; i++)
        for (uint32_t j = 0; j < report->lengths.count; j++)
            report->links[i].rows[j] =
                links_compute_row(report, &report->links[i], report->lengths.items[j]);
    /* From here on, finishing is as quick as stopping. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    return links_output_write(report, r->settings.output);
}

int bench_links(int argc, char **argv)
{
    static run r;
    int exit_status;
    if (!links_settings_parse(argc, argv, &r.settings, &exit_status))
        return exit_status;
    kvx_prepare_environment();
    measuring_pid = r.settings.listen ? 0 : getpid();
    signal(SIGINT, on_stop);
    signal(SIGTERM, on_stop);
    signal(SIGPIPE, SIG_IGN);

    status result = prepare_worker(&r);
    if (result == STATUS_OK)
        result = r.settings.listen ? be_listener(&r) : compare_links(&r);
    if (result != STATUS_OK)
        log_error("%s", status_message());
    bench_far_close(&r.lab_far);
    return result == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

#include "bench/router/measure.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "bench/ask.h"
#include "bench/process.h"
#include "bench/router/bare.h"
#include "bench/router/client.h"
#include "bench/router/workers.h"

enum {
    POLL_US = 20000,
    UNREAD_WINDOW_BYTES = 4096, /* Or the client's kernel would hold most of a run's tokens. */
};

typedef struct {
    const front_settings *settings;
    front_report report;
    load_words words;
    address http, cluster;
    bench_process router;
    front_workers *workers;
    front_readers *readers;
    front_bare *bare;
    int *unread;
    uint32_t unread_count;
} run;

typedef struct {
    front_pass router, bare;
    double ratio;
} round_result;

static status start_router(run *r)
{
    TRY(address_parse("127.0.0.1:0", &r->http));
    r->cluster = r->http;
    TRY(bench_find_port(&r->http));
    TRY(bench_find_port(&r->cluster));
    buffer words = {0};
    buffer_add_word(&words, "router");
    buffer_add_word(&words, "--model=%s", r->settings->model);
    buffer_add_word(&words, "--port=%u", address_port(&r->http));
    buffer_add_word(&words, "--cluster-listen=%s", r->cluster.text);
    status result = bench_process_start(&r->router, "baton", &words);
    buffer_free(&words);
    return result;
}

static bool have_all_joined(const run *r)
{
    cJSON *view = NULL;
    bench_ask_view(&r->http, &view);
    uint32_t count = cJSON_GetArraySize(json_get(view, "workers"));
    cJSON_Delete(view);
    return count == r->settings->worker_count;
}

static status start(run *r)
{
    TRY(load_words_of_model(r->settings->model, &r->words));
    setenv("no_proxy", "*", 1); /* Only now, as the words may have needed the hub. */
    TRY(start_router(r));
    TRY(front_workers_start(r->settings, &r->words, &r->cluster, &r->workers));
    for (uint64_t end_ns = clock_now_ns() + FRONT_SILENCE_S * NS_PER_S; !have_all_joined(r);) {
        TRY(bench_process_check(&r->router));
        if (clock_now_ns() > end_ns)
            return FAIL(STATUS_SYSTEM, "the stand-in workers could not join the router");
        usleep(POLL_US);
    }
    return STATUS_OK;
}

static status weigh(run *r, front_phase phase)
{
    front_holdings *held = &r->report.held[phase];
    TRY(front_gauge_memory(r->router.pid, &held->memory));
    TRY(front_gauge_connections(&r->cluster, &held->workers));
    return front_gauge_connections(&r->http, &held->clients);
}

static status time_idle(run *r)
{
    front_probe *probe;
    TRY(front_probe_start(&r->http, &probe));
    clock_sleep(r->settings->token_count * r->settings->gap_ns);
    TRY(front_probe_finish(probe, &r->report.idle));
    return weigh(r, FRONT_IDLE);
}

/* One more than all the run's phases take, so that no stream ends. */
static uint32_t stream_length(const front_settings *s)
{
    return s->token_count * (3 * s->pass_count + 2) + 2;
}

static status open_streams(run *r)
{
    const front_settings *s = r->settings;
    TRY(front_readers_create(s->stream_count, &r->readers));
    for (uint32_t i = 0; i < s->stream_count; i++) {
        int fd;
        TRY(front_connect(&r->http, 0, &fd));
        TRY(front_readers_add(r->readers, fd));
        TRY(front_ask(fd, stream_length(s), false));
    }
    return STATUS_OK;
}

static status run_passes(run *r, uint32_t pass_count, front_pass *out)
{
    uint32_t token_count = pass_count * r->settings->token_count;
    double before_s, after_s;
    TRY(front_gauge_cpu(r->router.pid, &before_s));
    front_workers_step(r->workers, token_count);
    TRY(front_readers_read(r->readers, token_count, &out->tally));
    TRY(front_gauge_cpu(r->router.pid, &after_s));
    out->cpu_s = after_s - before_s;
    return STATUS_OK;
}

static status run_round(run *r, round_result *out)
{
    TRY(run_passes(r, 1, &out->router));
    const buffer *event = front_readers_sample(r->readers);
    TRY(front_bare_pass(r->bare, event, &out->bare.tally, &out->bare.cpu_s));
    out->ratio = out->router.cpu_s / out->bare.cpu_s;
    return STATUS_OK;
}

/* A pass may start up to a gap late. */
static bool kept_pace(const front_settings *s, const front_tally *t)
{
    return t->seconds < 1.1 * (s->token_count + 1) * clock_seconds(s->gap_ns) &&
           (double)t->segment_count > 0.99 * (double)t->event_count;
}

static int by_ratio(const void *a, const void *b)
{
    double first = ((const round_result *)a)->ratio, second = ((const round_result *)b)->ratio;
    return (first > second) - (first < second);
}

/* The senders take turns, so that a change in the host's speed touches both. */
static status compare_with_bare(run *r)
{
    uint32_t count = r->settings->pass_count;
    round_result rounds[FRONT_MAX_PASSES] = {0};
    TRY(front_bare_create(r->settings, &r->bare));
    TRY(run_round(r, rounds)); /* To warm up. */
    for (uint32_t i = 0; i < count; i++)
        TRY(run_round(r, &rounds[i]));
    qsort(rounds, count, sizeof *rounds, by_ratio);
    r->report.router = rounds[count / 2].router;
    r->report.bare = rounds[count / 2].bare;
    r->report.lowest_ratio = rounds[0].ratio;
    r->report.highest_ratio = rounds[count - 1].ratio;
    if (!kept_pace(r->settings, &r->report.router.tally) ||
        !kept_pace(r->settings, &r->report.bare.tally))
        log_warning("a sender fell behind, so the two did not do the same work; raise --gap");
    return STATUS_OK;
}

static status time_loaded(run *r)
{
    front_probe *probe;
    TRY(front_probe_start(&r->http, &probe));
    status streamed = run_passes(r, r->settings->pass_count, &(front_pass){0});
    TRY(front_probe_finish(probe, &r->report.loaded));
    TRY(streamed);
    return weigh(r, FRONT_LOADED);
}

/* They ask for 20 log-probabilities, which makes the largest events that a token can. */
static status time_beside_unread(run *r)
{
    const front_settings *s = r->settings;
    r->unread = mem_alloc(s->unread_count, sizeof *r->unread);
    while (r->unread_count < s->unread_count) {
        TRY(front_connect(&r->http, UNREAD_WINDOW_BYTES, &r->unread[r->unread_count]));
        TRY(front_ask(r->unread[r->unread_count++], stream_length(s), true));
    }
    TRY(run_passes(r, 1, &(front_pass){0}));
    TRY(weigh(r, FRONT_FILLED));
    TRY(run_passes(r, s->pass_count, &r->report.beside_unread));
    return weigh(r, FRONT_UNREAD);
}

static status measure(run *r)
{
    TRY(start(r));
    log_info("timing first tokens from an idle router");
    TRY(time_idle(r));
    log_info("opening %u streams", r->settings->stream_count);
    TRY(open_streams(r));
    log_info("comparing the router with a bare sender");
    TRY(compare_with_bare(r));
    log_info("timing first tokens beside the streams");
    TRY(time_loaded(r));
    log_info("adding %u streams that nobody reads", r->settings->unread_count);
    return time_beside_unread(r);
}

status front_measure(const front_settings *settings, front_report *out)
{
    run r = {.settings = settings};
    status result = measure(&r);
    if (result == STATUS_OK)
        *out = r.report;
    else if (r.router.pid)
        bench_process_check(&r.router); /* If it has ended, that is the better message. */
    if (r.workers)
        front_workers_stop(r.workers);
    bench_process_stop(&r.router);
    if (r.readers)
        front_readers_destroy(r.readers);
    if (r.bare)
        front_bare_destroy(r.bare);
    for (uint32_t i = 0; i < r.unread_count; i++)
        close(r.unread[i]);
    free(r.unread);
    load_words_free(&r.words);
    return result;
}

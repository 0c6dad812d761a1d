#include "bench/links/serving.h"

#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "bench/links/probe.h"
#include "bench/links/words.h"
#include "bench/serve/run.h"

#define SERVED_NAME "links"

/* Loading a large model takes minutes, and so does a long prompt on a CPU. */
static const uint64_t READY_NS = 900 * NS_PER_S, REQUEST_NS = 3600 * NS_PER_S;
static const uint64_t POLL_NS = 50 * NS_PER_MS, REMINDER_NS = 15 * NS_PER_S;

typedef struct {
    const links_worker *worker;
    const load_words *words;
    bench_far *far;
    links_link *link;
    const char *transport;
    address http, cluster;
    bench_process router, prefilld;
} serving;

static status start_router(serving *s)
{
    TRY(address_parse("127.0.0.1:0", &s->http));
    TRY(address_towards(&s->far->at, &s->cluster));
    TRY(bench_find_port(&s->http));
    TRY(bench_find_port(&s->cluster));
    buffer words = {0};
    buffer_add_word(&words, "router");
    buffer_append(&words, s->worker->model_words.data, s->worker->model_words.size);
    buffer_add_word(&words, "--port=%u", address_port(&s->http));
    buffer_add_word(&words, "--cluster-listen=%s", s->cluster.text);
    buffer_add_word(&words, "--split=always");
    buffer_add_word(&words, "--served-model-name=" SERVED_NAME);
    status result = bench_process_start(&s->router, "baton", &words);
    buffer_free(&words);
    return result;
}

static void add_link_words(const serving *s, const char *devices, buffer *words)
{
    const links_spec *spec = &s->link->spec;
    buffer_add_word(words, "--router=%s", s->cluster.text);
    buffer_add_word(words, "--kv-transport=%s", s->transport);
    if (*devices)
        buffer_add_word(words, "--kv-device=%s", devices);
    if (spec->stream_count != OPTION_AUTO)
        buffer_add_word(words, "--kv-streams=%u", spec->stream_count);
    if (spec->gid_index != OPTION_AUTO)
        buffer_add_word(words, "--kv-gid-index=%u", spec->gid_index);
}

static status start_workers(serving *s)
{
    buffer near = {0}, far = {0};
    buffer_append(&near, s->worker->model_words.data, s->worker->model_words.size);
    buffer_append(&near, s->worker->engine_words.data, s->worker->engine_words.size);
    add_link_words(s, s->link->spec.devices, &near);
    add_link_words(s, s->link->spec.peer_devices, &far);
    buffer_add_word(&far, "--kv-listen=%s", address_with_port(&s->far->at, 0).text);
    status result = bench_process_start(&s->prefilld, "prefilld", &near);
    if (result == STATUS_OK)
        result = links_decoder_start(s->far, &far);
    buffer_free(&near);
    buffer_free(&far);
    return result;
}

static status wait_for_pair(serving *s)
{
    uint64_t start_ns = clock_now_ns(), reminded_ns = start_ns;
    for (;;) {
        TRY(bench_process_check(&s->router));
        TRY(bench_process_check(&s->prefilld));
        TRY(links_decoder_check(s->far));
        status result = links_probe_pair(&s->http, s->transport);
        if (result != STATUS_AGAIN)
            return result;
        bench_process_quote(&s->prefilld);
        uint64_t now_ns = clock_now_ns();
        if (now_ns - start_ns > READY_NS)
            return FAIL(STATUS_SYSTEM, "gave up waiting: %s. The far end must be able to dial %s",
                        status_message(), s->cluster.text);
        if (now_ns - reminded_ns > REMINDER_NS) {
            log_info("still waiting: %s", status_message());
            reminded_ns = now_ns;
        }
        clock_sleep(POLL_NS);
    }
}

static status read_first_tokens(const load_result *result, uint32_t count, links_timing *out)
{
    if (result->interrupted)
        raise(SIGINT); /* The load generator has given the command its handler back. */
    double seconds[LINKS_MAX_ROUNDS];
    for (uint32_t i = 0; i < count; i++) {
        const load_reply *reply = i < result->count ? &result->replies[i] : NULL;
        if (!reply || reply->state != LOAD_COMPLETED)
            return FAIL(STATUS_SYSTEM, "a request failed: %s",
                        reply && reply->error ? reply->error : "it got no reply");
        seconds[i] = clock_seconds(reply->chunk_ns[0]);
    }
    *out = links_timing_of(seconds, count);
    return STATUS_OK;
}

/* The prompts depend on the seed alone, so every link gets the same ones. */
static status send_requests(const serving *s, uint64_t seed, uint32_t token_count, uint32_t count,
                            links_timing *out)
{
    links_words url = links_say("http://%s/v1/completions", s->http.text);
    load_target target = {
        .url = url.text, .model = SERVED_NAME, .as_ids = true, .ignore_eos = true};
    load_traffic traffic = load_traffic_make(
        &(load_shape){.seed = seed, .count = count, .input_len = token_count, .output_len = 1});
    load_plan plan = {&target, &traffic, s->words, .concurrency = 1,
                      .request_timeout_ns = REQUEST_NS};
    load_result replies;
    status result = load_run(&plan, &replies);
    if (result == STATUS_OK) {
        result = read_first_tokens(&replies, count, out);
        load_result_free(&replies);
    }
    load_traffic_free(&traffic);
    return result;
}

static status serve_length(const serving *s, uint32_t token_count, uint32_t count,
                           links_served *out)
{
    log_info("%s: serving prompts of %s tokens", s->link->spec.name,
             links_say_tokens(token_count).text);
    links_counts before, after;
    TRY(links_probe_counts(&s->http, s->transport, &before));
    TRY(send_requests(s, token_count, token_count, count, &out->first_token));
    TRY(links_probe_counts(&s->http, s->transport, &after));
    out->token_count = token_count;
    out->kv_bytes = (after.kv_bytes - before.kv_bytes) / count;
    if (after.split - before.split != count || after.failed > before.failed || out->kv_bytes <= 0)
        return FAIL(STATUS_SYSTEM,
                    "of %u requests, %.0f were split and %.0f of those hand-offs failed, so their "
                    "times are not the link's",
                    count, after.split - before.split, after.failed - before.failed);
    return STATUS_OK;
}

static status serve_lengths(serving *s, const links_lengths *lengths, uint32_t count)
{
    log_info("%s: starting a router and two workers", s->link->spec.name);
    TRY(start_router(s));
    TRY(start_workers(s));
    TRY(wait_for_pair(s));
    TRY(send_requests(s, 0, lengths->items[0], 1, &(links_timing){0})); /* To warm up. */
    for (uint32_t i = 0; i < lengths->count; i++)
        TRY(serve_length(s, lengths->items[i], count, &s->link->served[i]));
    return STATUS_OK;
}

status links_serve(const links_report *r, const links_worker *worker, const load_words *words,
                   uint32_t request_count, bench_far *far, links_link *link)
{
    /* Neither is meant for a router on loopback that lives for a minute. */
    setenv("no_proxy", "*", 1);
    unsetenv("VLLM_API_KEY");

    serving s = {worker, words, far, link, .transport = kvx_transport_name(link->path.transport)};
    status result = serve_lengths(&s, &r->served_lengths, request_count);
    bench_process_stop(&s.prefilld);
    bench_process_stop(&s.router);
    return result;
}

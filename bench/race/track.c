#include "bench/race/track.h"

#include <math.h>
#include <sched.h>
#include <sodium.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "bench/ask.h"
#include "bench/links/words.h"
#include "bench/percentile.h"
#include "bench/process.h"
#include "bench/serve/http.h"
#include "hub/hub.h"

static const uint64_t READY_NS = 900 * NS_PER_S, POLL_NS = 20 * NS_PER_MS;
static const uint64_t STALL_NS = 1800 * NS_PER_S;

/* The bandwidth is that of reading as much as the weights, within these bounds. */
static const double LEAST_READ_BYTES = 0x1p23, MOST_READ_BYTES = 0x1p30;

static const race_work warm_up = {.early = {4, 64, 8, 0, 0}};

typedef struct {
    const race_plan *plan;
    race_results *results;
    char *folder;
    model_config config;
    load_words words;
    bench_peak peak;
    bench_process baton;
    char *urls[RACE_MAX_SERVERS], *served_names[RACE_MAX_SERVERS];
} track;

static status read_model(track *t)
{
    TRY(hub_find(t->results->model, NULL, t->plan->urls[0] ? HUB_METADATA : HUB_WEIGHTS,
                 &t->folder));
    cJSON *json;
    TRY(json_load(t->folder, "config.json", &json));
    status result = model_config_read(json, &t->config);
    cJSON_Delete(json);
    TRY(result);
    return load_words_of_model(t->folder, &t->words);
}

/* Keeps the best so far. A pin that stayed would hold this client, and baton, to one core. */
static status measure_peak(track *t)
{
    double size = fmin(fmax(race_weight_bytes(&t->config), LEAST_READ_BYTES), MOST_READ_BYTES);
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    bench_peak now;
    TRY(bench_peak_measure(&(compute_options){0}, (size_t)size, t->plan->peak_ns, &now));
    if (known)
        sched_setaffinity(0, sizeof allowed, &allowed);
    log_info("this machine's peaks: %.1f GFLOPS, %.1f GB/s", now.flops_per_s / 1e9,
             now.bytes_per_s / 1e9);
    t->peak.flops_per_s = fmax(t->peak.flops_per_s, now.flops_per_s);
    t->peak.bytes_per_s = fmax(t->peak.bytes_per_s, now.bytes_per_s);
    return STATUS_OK;
}

static status start_baton(track *t, address *at)
{
    TRY(address_parse("127.0.0.1:0", at));
    TRY(bench_find_port(at));
    unsetenv("VLLM_API_KEY");
    buffer words = {0}, page = {0};
    buffer_add_word(&words, "serve");
    buffer_add_word(&words, "--model=%s", t->folder);
    buffer_add_word(&words, "--host=127.0.0.1");
    buffer_add_word(&words, "--port=%u", address_port(at));
    status result = bench_process_start(&t->baton, "baton", &words);
    buffer_free(&words);
    TRY(result);
    for (uint64_t end_ns = clock_now_ns() + READY_NS; clock_now_ns() < end_ns;) {
        TRY(bench_process_check(&t->baton));
        result = bench_ask(at, "/health", &page);
        buffer_free(&page);
        if (result == STATUS_OK)
            return STATUS_OK;
        clock_sleep(POLL_NS);
    }
    status_set_message("baton was not ready in %g s", clock_seconds(READY_NS));
    bench_process_quote(&t->baton);
    return STATUS_SYSTEM;
}

/* The client's advice may name flags of `baton-bench serve`, which this command lacks. */
static int size_without_flags(const char *error)
{
    const char *advice = strrchr(error, ';');
    return (int)(advice && strstr(advice, " --") ? (size_t)(advice - error) : strlen(error));
}

static status meet(track *t, uint32_t server, const char *base)
{
    char *root;
    load_target target = {.api_key = getenv("OPENAI_API_KEY")};
    if (load_http_first_model(&target, base, &t->served_names[server], &root) != STATUS_OK)
        return FAIL(STATUS_SYSTEM, "%s: %s/v1/models: %.*s. Is it running there, and ready?",
                    t->results->names[server], base, size_without_flags(status_message()),
                    status_message());
    free(root);
    t->urls[server] = mem_printf("%s/v1/completions", base);
    return STATUS_OK;
}

static status check_replies(const load_traffic *traffic, const load_result *result)
{
    if (result->interrupted)
        return FAIL(STATUS_SYSTEM, "the race was interrupted");
    for (uint32_t i = 0; i < result->count; i++) {
        const load_request *asked = &traffic->requests[i];
        const load_reply *reply = &result->replies[i];
        if (reply->error)
            return FAIL(STATUS_SYSTEM, "%.*s", size_without_flags(reply->error), reply->error);
        if (reply->output_len != asked->output_len)
            return FAIL(STATUS_INVALID,
                        "it gave %u tokens where %u were asked for; a server must honour "
                        "ignore_eos, report usage, and have a context of 4,096",
                        reply->output_len, asked->output_len);
        if (reply->input_len < asked->input_len)
            return FAIL(STATUS_INVALID,
                        "it read %u tokens of a prompt of %u; give it a context of 4,096",
                        reply->input_len, asked->input_len);
    }
    return STATUS_OK;
}

/* Fills the figures of the chosen rows that have this work. */
static status take_turn(track *t, uint32_t server, const race_work *work, double *figures)
{
    uint64_t seed; /* A peer's prefix cache may outlive a race, so no seed comes twice. */
    randombytes_buf(&seed, sizeof seed);
    load_traffic traffic = race_work_traffic(work, seed);
    load_words words = t->words;
    words.tokenizer = NULL; /* A reply's text need not encode to the tokens that made it. */
    const load_target target = {.url = t->urls[server],
                                .model = t->served_names[server],
                                .as_ids = true,
                                .ignore_eos = true,
                                .extra_body = "{\"temperature\":0}",
                                .api_key = getenv("OPENAI_API_KEY")};
    const load_plan plan = {
        .target = &target, .traffic = &traffic, .words = &words, .stall_timeout_ns = STALL_NS};
    load_result run = {0};
    status result = load_run(&plan, &run);
    if (result == STATUS_OK)
        result = check_replies(&traffic, &run);
    for (size_t row = 0; row < RACE_ROW_COUNT && result == STATUS_OK; row++) {
        if (race_rows[row].work != work || !t->plan->chosen[row])
            continue;
        figures[row] = race_row_figure(&race_rows[row], run.replies);
        if (!isnormal(figures[row]))
            result = FAIL(STATUS_INVALID, "its tokens all came at once; does a proxy hold them?");
    }
    load_result_free(&run);
    load_traffic_free(&traffic);
    if (result != STATUS_OK)
        return FAIL(result, "%s, on prompts of %u: %s", t->results->names[server],
                    work->early.input_len, status_message());
    return STATUS_OK;
}

static status run_rounds(track *t, const race_work *work)
{
    race_results *r = t->results;
    const uint32_t round_count = t->plan->round_count;
    double samples[RACE_ROW_COUNT][RACE_MAX_SERVERS][RACE_MAX_ROUNDS] = {0};
    for (uint32_t turn = 0; turn < round_count * r->server_count; turn++) {
        uint32_t round = turn / r->server_count, server = turn % r->server_count;
        double figures[RACE_ROW_COUNT] = {0};
        TRY(take_turn(t, server, work, figures));
        for (size_t row = 0; row < RACE_ROW_COUNT; row++) {
            samples[row][server][round] = figures[row];
            if (figures[row] > 0)
                log_info("%s, round %u of %u: %s: %s %s", race_rows[row].key, round + 1,
                         round_count, r->names[server], links_say_number(figures[row]).text,
                         race_rows[row].unit);
        }
    }
    for (size_t row = 0; row < RACE_ROW_COUNT; row++) {
        for (uint32_t i = 0; i < r->server_count && race_rows[row].work == work; i++) {
            bench_sort(samples[row][i], round_count);
            r->lines[row].figures[i] = bench_percentile(samples[row][i], round_count, 50);
        }
    }
    return STATUS_OK;
}

static status run_rows(track *t)
{
    TRY(read_model(t));
    setenv("no_proxy", "*", 1); /* Its delays would count against a server. */
    for (uint32_t i = 0; i < t->results->server_count; i++)
        if (t->plan->urls[i])
            TRY(meet(t, i, t->plan->urls[i]));
    TRY(measure_peak(t));
    if (!t->plan->urls[0]) {
        address at;
        TRY(start_baton(t, &at));
        TRY(meet(t, 0, links_say("http://%s", at.text).text));
    }
    for (uint32_t i = 0; i < t->results->server_count; i++)
        TRY(take_turn(t, i, &warm_up, (double[RACE_ROW_COUNT]){0}));
    for (size_t row = 0; row < RACE_ROW_COUNT; row++)
        if (t->plan->chosen[row] && t->results->lines[row].figures[0] == 0)
            TRY(run_rounds(t, race_rows[row].work));
    return measure_peak(t);
}

status race_run(const race_plan *plan, race_results *results)
{
    track t = {.plan = plan, .results = results};
    status result = run_rows(&t);
    bench_process_stop(&t.baton);
    for (size_t row = 0; row < RACE_ROW_COUNT; row++)
        if (results->lines[row].figures[0] > 0)
            results->lines[row].limit = race_row_limit(&race_rows[row], &t.config, &t.peak);
    for (uint32_t i = 0; i < results->server_count; i++) {
        free(t.urls[i]);
        free(t.served_names[i]);
    }
    load_words_free(&t.words);
    free(t.folder);
    return result;
}

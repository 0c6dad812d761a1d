#include "bench/serve/summary.h"

#include <math.h>

#include "base/clock.h"
#include "base/mem.h"
#include "bench/percentile.h"

const load_metric_name load_metric_names[] = {
    [LOAD_TTFT] = {"ttft", "TTFT", "Time to First Token"},
    [LOAD_TPOT] = {"tpot", "TPOT", "Time per Output Token (excl. 1st token)"},
    [LOAD_ITL] = {"itl", "ITL", "Inter-token Latency"},
    [LOAD_E2EL] = {"e2el", "E2EL", "End-to-end Latency"},
    [LOAD_QUEUE] = {"client_queue_time", "Client Queue Time", "Client-side Queueing"},
    [LOAD_QUEUE_AND_E2EL] = {"e2el_including_client_queue", "E2EL incl. Client Queue",
                             "Queue-inclusive End-to-end Latency"},
};

static void add(load_series *series, double span_ns)
{
    if (powerof2(series->count))
        series->sorted = mem_resize(series->sorted, MAX(2 * series->count, 1), sizeof(double));
    series->sorted[series->count++] = span_ns / NS_PER_MS;
}

static void finish(load_series *series)
{
    if (series->count == 0)
        return;
    bench_sort(series->sorted, series->count);
    double sum = 0, squares = 0;
    for (size_t i = 0; i < series->count; i++)
        sum += series->sorted[i];
    series->mean = sum / series->count;
    for (size_t i = 0; i < series->count; i++)
        squares += pow(series->sorted[i] - series->mean, 2);
    series->deviation = sqrt(squares / series->count);
}

double load_percentile(const load_series *series, double percent)
{
    return series->count ? bench_percentile(series->sorted, series->count, percent) : 0;
}

double load_mean_gap_ns(const load_reply *reply)
{
    double span_ns = reply->chunk_ns[reply->chunk_count - 1] - reply->chunk_ns[0];
    return reply->output_len > 1 ? span_ns / (reply->output_len - 1) : 0;
}

bool load_is_good(const load_reply *reply, const load_limits *limits)
{
    return reply->state == LOAD_COMPLETED &&
           (double)reply->chunk_ns[0] / NS_PER_MS <= limits->ttft_ms &&
           load_mean_gap_ns(reply) / NS_PER_MS <= limits->tpot_ms &&
           (double)reply->chunk_ns[reply->chunk_count - 1] / NS_PER_MS <= limits->e2el_ms;
}

static void count_reply(load_summary *s, const load_reply *reply)
{
    uint64_t first_ns = reply->chunk_ns[0], last_ns = reply->chunk_ns[reply->chunk_count - 1];
    s->completed++;
    s->input_tokens += reply->input_len;
    s->output_tokens += reply->output_len;
    for (uint32_t i = 1; i < reply->chunk_count; i++)
        add(&s->series[LOAD_ITL], reply->chunk_ns[i] - reply->chunk_ns[i - 1]);
    add(&s->series[LOAD_QUEUE], reply->queued_ns);
    add(&s->series[LOAD_QUEUE_AND_E2EL], reply->queued_ns + last_ns);
    add(&s->series[LOAD_TTFT], first_ns);
    add(&s->series[LOAD_E2EL], last_ns);
    if (reply->output_len > 1)
        add(&s->series[LOAD_TPOT], load_mean_gap_ns(reply));
}

/* A request counts in every second that it touches, so the peak may pass --max-concurrency. */
static void find_peaks(load_summary *s, const load_result *result)
{
    struct {
        uint32_t chunks, begun, ended;
    } * seconds;
    size_t second_count = result->duration_ns / NS_PER_S + 1;
    seconds = mem_alloc(second_count, sizeof *seconds);
    const load_reply *first = NULL;
    for (const load_reply *r = result->replies; r < result->replies + result->count; r++) {
        if (r->state != LOAD_COMPLETED)
            continue;
        first = first ? first : r;
        uint64_t sent_ns = r->sent_ns - first->sent_ns;
        seconds[sent_ns / NS_PER_S].begun++;
        for (uint32_t i = 0; i < r->chunk_count; i++)
            seconds[(sent_ns + r->chunk_ns[i]) / NS_PER_S].chunks++;
        seconds[(sent_ns + r->chunk_ns[r->chunk_count - 1]) / NS_PER_S].ended++;
    }
    uint32_t open = 0;
    for (size_t i = 0; i < second_count; i++) {
        open += seconds[i].begun;
        s->peak_requests = MAX(s->peak_requests, open);
        s->peak_chunks = MAX(s->peak_chunks, seconds[i].chunks);
        open -= seconds[i].ended;
    }
    free(seconds);
}

load_summary load_summarize(const load_result *result, const load_limits *limits)
{
    load_summary s = {.duration_s = clock_seconds(result->duration_ns)};
    uint32_t good = 0;
    for (uint32_t i = 0; i < result->count; i++) {
        const load_reply *reply = &result->replies[i];
        s.failed += reply->state == LOAD_FAILED;
        if (reply->state != LOAD_COMPLETED)
            continue;
        count_reply(&s, reply);
        good += !limits || load_is_good(reply, limits);
    }
    for (int metric = 0; metric < LOAD_METRIC_COUNT; metric++)
        finish(&s.series[metric]);
    find_peaks(&s, result);
    s.requests_per_s = s.completed / s.duration_s;
    s.good_per_s = good / s.duration_s;
    s.output_per_s = s.output_tokens / s.duration_s;
    s.tokens_per_s = (s.input_tokens + s.output_tokens) / s.duration_s;
    return s;
}

void load_summary_free(load_summary *s)
{
    for (int metric = 0; metric < LOAD_METRIC_COUNT; metric++)
        free(s->series[metric].sorted);
}

/* The requests that `baton-bench serve` would send, and their means. */
#include <math.h>

#include "base/clock.h"
#include "base/grouped.h"
#include "base/mem.h"
#include "bench/plan/plan.h"

enum { MAX_REQUESTS = 200000, MAX_TOKENS = 1000000000 };

static int by_name(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Those that a cache without end would hold. */
static double count_repeated_tokens(const load_traffic *t)
{
    buffer list = {0};
    for (const load_request *r = t->requests; t->block_len && r < t->requests + t->count; r++)
        for (uint32_t i = 0; i < MIN(r->block_count, r->input_len / t->block_len); i++)
            buffer_append(&list, &t->blocks[r->first_block + i], sizeof *t->blocks);
    uint64_t *names = (uint64_t *)list.data;
    size_t count = list.size / sizeof *names, repeat_count = 0;
    if (count)
        qsort(names, count, sizeof *names, by_name);
    for (size_t i = 1; i < count; i++)
        repeat_count += names[i] == names[i - 1];
    buffer_free(&list);
    return (double)repeat_count * t->block_len;
}

static status take_means(plan_workload *w)
{
    const load_traffic *t = &w->traffic;
    double inputs = 0, outputs = 0;
    for (const load_request *r = t->requests; r < t->requests + t->count; r++) {
        inputs += r->input_len;
        outputs += r->output_len;
        w->prompt_depth += r->input_len * (r->input_len / 2.0);
        w->stream_depth += r->output_len * (r->input_len + r->output_len / 2.0);
        if (r->input_len + r->output_len > w->longest) {
            w->longest = r->input_len + r->output_len;
            w->longest_line = r->line;
        }
    }
    if (t->count > MAX_REQUESTS || inputs + outputs > MAX_TOKENS)
        return FAIL(STATUS_INVALID,
                    "a plan takes at most %s requests and %s tokens in all; lower --num-prompts",
                    grouped(MAX_REQUESTS).text, grouped(MAX_TOKENS).text);
    w->prompt_depth /= inputs;
    w->stream_depth /= outputs;
    w->input_mean = inputs / t->count;
    w->output_mean = outputs / t->count;
    w->fresh_mean = (inputs - count_repeated_tokens(t)) / t->count;
    return STATUS_OK;
}

status plan_make_workload(load_settings *load, const buffer *given, plan_workload *w)
{
    const load_flags *f = &load->flags;
    const bool is_traced = f->dataset == LOAD_TIMED_TRACE;
    if (is_traced)
        TRY(load_settings_read_trace(load, &w->traffic));
    else
        w->traffic = load_traffic_make(&load->shape);
    TRY(take_means(w));
    load_settings_pace(load, &w->traffic);

    const double span_s = clock_seconds(w->traffic.requests[w->traffic.count - 1].due_ns);
    if (span_s > PLAN_SPAN_HOURS * PLAN_HOUR_S)
        return FAIL(
            STATUS_INVALID,
            "the requests span %.1f hours, and a plan takes at most %d; lower --num-prompts%s",
            span_s / PLAN_HOUR_S, PLAN_SPAN_HOURS,
            is_traced ? ", or correct --timed-trace-sec-multiplier" : "");
    w->rate = span_s > 0 ? w->traffic.count / span_s : INFINITY;
    w->is_sought = f->goodput.count && !f->concurrency && !(is_traced && f->self_timed) &&
                   !plan_words_have(given, "--request-rate=");
    return STATUS_OK;
}

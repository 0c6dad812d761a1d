#include "bench/cluster/offer.h"

#include <math.h>
#include <signal.h>

#include "bench/percentile.h"

/* A long prompt of a large model takes minutes on a CPU. */
static const uint64_t STALL_NS = 3600 * NS_PER_S;

void rig_draw_shaped(rig *r, load_shape shape)
{
    shape.seed = (uint64_t)r->settings.seed << 32 | r->draw_count++;
    load_traffic_free(&r->traffic);
    r->traffic = load_traffic_make(&shape);
}

void rig_draw_mix(rig *r, uint32_t count, rig_shape one, rig_shape other)
{
    /* Two empty prefixes deal the requests into two shuffled halves. */
    rig_draw_shaped(r, (load_shape){.count = count, .prefix_count = 2});
    for (load_request *each = r->traffic.requests; each < r->traffic.requests + count; each++) {
        rig_shape shape = each->first_block ? other : one;
        each->input_len = shape.input;
        each->output_len = shape.output;
    }
}

void rig_draw(rig *r, uint32_t count, rig_shape shape)
{
    rig_draw_mix(r, count, shape, shape);
}

/* The router cuts a reply short at the end of the context, which would flatter every figure. */
static status check_lengths(const rig *r)
{
    for (uint32_t i = 0; i < r->result.count; i++) {
        const load_reply *reply = &r->result.replies[i];
        uint32_t wanted = r->traffic.requests[i].output_len;
        if (reply->state == LOAD_COMPLETED && reply->output_len != wanted)
            return FAIL(STATUS_INVALID,
                        "a reply has %u of its %u tokens; take shorter requests, "
                        "or a model with a longer context",
                        reply->output_len, wanted);
    }
    return STATUS_OK;
}

status rig_offer(rig *r, load_plan plan)
{
    char *url = mem_printf("http://%s/v1/completions", r->http.text);
    load_target target = {.url = url, .model = RIG_SERVED_NAME, .as_ids = true, .ignore_eos = true};
    plan.target = &target;
    plan.traffic = &r->traffic;
    plan.words = &r->words;
    plan.stall_timeout_ns = STALL_NS;
    load_result_free(&r->result);
    r->result = (load_result){0};
    status result = load_run(&plan, &r->result);
    free(url);
    if (r->result.interrupted)
        raise(SIGINT); /* The load generator has given the command its handler back. */
    return result == STATUS_OK ? check_lengths(r) : result;
}

status rig_serve(rig *r, uint32_t concurrency)
{
    TRY(rig_offer(r, (load_plan){.concurrency = concurrency}));
    TRY(rig_check(r));
    for (uint32_t i = 0; i < r->result.count; i++)
        if (r->result.replies[i].state != LOAD_COMPLETED)
            return FAIL(STATUS_SYSTEM, "a request failed: %s", r->result.replies[i].error);
    return STATUS_OK;
}

status rig_saturate(rig *r, uint32_t concurrency, double *per_s)
{
    TRY(rig_serve(r, concurrency));
    *per_s = r->result.count / clock_seconds(r->result.duration_ns);
    return STATUS_OK;
}

status rig_time_alone(rig *r, rig_shape shape, double *first_token_ms, double *gap_ms)
{
    rig_draw(r, 1, shape);
    TRY(rig_serve(r, 1));
    rig_draw(r, r->settings.round_count, shape);
    TRY(rig_serve(r, 1));
    *first_token_ms = rig_percentile_ms(r, LOAD_TTFT, 50);
    *gap_ms = rig_percentile_ms(r, LOAD_TPOT, 50);
    return STATUS_OK;
}

double rig_percentile_ms(const rig *r, load_metric metric, double percent)
{
    load_summary summary = load_summarize(&r->result, NULL);
    double ms =
        rig_percentile(summary.series[metric].sorted, summary.series[metric].count, percent);
    load_summary_free(&summary);
    return ms;
}

double rig_percentile(double *values, size_t count, double percent)
{
    if (count == 0)
        return NAN;
    bench_sort(values, count);
    return bench_percentile(values, count, percent);
}

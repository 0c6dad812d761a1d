#include "bench/router/report.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "bench/reports.h"

enum { JSON_FORMAT = 1 };

static double per_token(const front_pass *p, double amount)
{
    return amount / (double)p->tally.event_count;
}

static void print_latency_row(const char *name, const front_latency *l)
{
    printf("%-22s %8u %10.3f %8.3f\n", name, l->count, l->p50_s * 1e3, l->p99_s * 1e3);
}

static void print_pass_row(const char *name, const front_pass *p)
{
    const front_tally *t = &p->tally;
    printf("%-22s %8.0f %10.2f %8.1f %9.3f %11.1f %8.1f\n", name,
           (double)t->event_count / t->seconds, per_token(p, p->cpu_s) * 1e6,
           per_token(p, (double)t->size_bytes), per_token(p, (double)t->segment_count),
           t->gap_p50_s * 1e3, t->gap_p99_s * 1e3);
}

void front_print_table(const front_settings *s, const front_report *r)
{
    printf("%u streams from %u stand-in workers, each with a token every %g ms.\n\n",
           s->stream_count, s->worker_count, clock_seconds(s->gap_ns) * 1e3);
    printf("first token            requests  median ms   p99 ms\n");
    print_latency_row("idle", &r->idle);
    print_latency_row("beside the streams", &r->loaded);

    printf("\n                                         for each token           gap in a stream\n"
           "sender                 tokens/s     CPU us    bytes  segments   median ms   p99 ms\n");
    print_pass_row("bare send()", &r->bare);
    print_pass_row("router", &r->router);
    print_pass_row("router, beside unread", &r->beside_unread);

    printf("\nThe router takes %.2f times the CPU of a bare send (%.2f to %.2f in %u rounds).\n",
           r->router.cpu_s / r->bare.cpu_s, r->lowest_ratio, r->highest_ratio, s->pass_count);
    printf("Its memory peaks at %.0f MB, and at %.0f MB with %u more streams that nobody reads.\n",
           (double)r->peak_bytes / 1e6, (double)r->unread_peak_bytes / 1e6, s->unread_count);
    printf("For those the kernel holds %.1f MB after %u tokens each, and %.1f MB after %u.\n",
           (double)r->early_kernel_bytes / 1e6, s->token_count, (double)r->late_kernel_bytes / 1e6,
           s->token_count * (s->pass_count + 1));
    printf("It has %u connections with workers when idle, and %u with all the streams.\n",
           r->idle_link_count, r->loaded_link_count);
}

static void add_latency(buffer *json, const char *key, const front_latency *l)
{
    buffer_printf(json, ",\n \"%s\": {\"requests\": %u, \"p50_s\": %g, \"p99_s\": %g}", key,
                  l->count, l->p50_s, l->p99_s);
}

static void add_pass(buffer *json, const char *key, const front_pass *p)
{
    const front_tally *t = &p->tally;
    buffer_printf(json,
                  ",\n \"%s\": {\"events\": %" PRIu64 ", \"segments\": %" PRIu64
                  ", \"bytes\": %" PRIu64 ", \"duration_s\": %g, \"cpu_s_per_token\": %g, "
                  "\"gap_p50_s\": %g, \"gap_p99_s\": %g}",
                  key, t->event_count, t->segment_count, t->size_bytes, t->seconds,
                  per_token(p, p->cpu_s), t->gap_p50_s, t->gap_p99_s);
}

void front_print_json(const front_settings *s, const front_report *r)
{
    buffer json = {0};
    buffer_printf(&json, "{\"format\": %d", JSON_FORMAT);
    bench_add_text(&json, "model", s->model);
    buffer_printf(&json,
                  ", \"streams\": %u, \"unread\": %u, \"workers\": %u, \"tokens\": %u, "
                  "\"passes\": %u, \"gap_s\": %g",
                  s->stream_count, s->unread_count, s->worker_count, s->token_count, s->pass_count,
                  clock_seconds(s->gap_ns));
    add_latency(&json, "first_token_idle", &r->idle);
    add_latency(&json, "first_token_loaded", &r->loaded);
    add_pass(&json, "bare", &r->bare);
    add_pass(&json, "router", &r->router);
    add_pass(&json, "beside_unread", &r->beside_unread);
    buffer_printf(&json,
                  ",\n \"cpu_ratio\": %g, \"lowest_cpu_ratio\": %g, \"highest_cpu_ratio\": %g",
                  r->router.cpu_s / r->bare.cpu_s, r->lowest_ratio, r->highest_ratio);
    buffer_printf(&json,
                  ",\n \"peak_bytes\": %" PRIu64 ", \"unread_peak_bytes\": %" PRIu64
                  ", \"early_kernel_bytes\": %" PRIu64 ", \"late_kernel_bytes\": %" PRIu64,
                  r->peak_bytes, r->unread_peak_bytes, r->early_kernel_bytes, r->late_kernel_bytes);
    buffer_printf(&json, ",\n \"idle_worker_connections\": %u, \"loaded_worker_connections\": %u}",
                  r->idle_link_count, r->loaded_link_count);
    puts(json.data);
    buffer_free(&json);
}

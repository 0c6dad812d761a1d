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

static void print_held_row(const char *name, const front_holdings *h)
{
    printf("%-22s %11.1f %8.1f %10.1f %8u %19u\n", name, (double)h->memory.resident_bytes / 1e6,
           (double)h->memory.peak_bytes / 1e6, (double)h->clients.unsent_bytes / 1e6,
           h->clients.count, h->workers.count);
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

    printf(
        "\nthe router holds       resident MB  peak MB  unsent MB  clients  worker connections\n");
    print_held_row("idle", &r->held[FRONT_IDLE]);
    print_held_row("with the streams", &r->held[FRONT_LOADED]);
    print_held_row("with unread, at first", &r->held[FRONT_FILLED]);
    print_held_row("with unread, at last", &r->held[FRONT_UNREAD]);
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

static void add_held(buffer *json, const char *key, const front_holdings *h)
{
    buffer_printf(json,
                  ",\n \"%s\": {\"resident_bytes\": %" PRIu64 ", \"peak_bytes\": %" PRIu64
                  ", \"unsent_bytes\": %" PRIu64 ", \"clients\": %u, \"worker_connections\": %u}",
                  key, h->memory.resident_bytes, h->memory.peak_bytes, h->clients.unsent_bytes,
                  h->clients.count, h->workers.count);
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
    add_held(&json, "held_idle", &r->held[FRONT_IDLE]);
    add_held(&json, "held_loaded", &r->held[FRONT_LOADED]);
    add_held(&json, "held_filled", &r->held[FRONT_FILLED]);
    add_held(&json, "held_unread", &r->held[FRONT_UNREAD]);
    buffer_putc(&json, '}');
    puts(json.data);
    buffer_free(&json);
}

#include "router/status/report.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "router/status/pairs.h"
#include "router/status/table.h"

typedef struct {
    const char *role, *title;
    unsigned count, ready, loading, draining;
    double running, pages, held, cached;
} pool;

static bool is(const cJSON *worker, const char *key, const char *value)
{
    return !strcmp(json_get_text(worker, key), value);
}

static double pages_of(const cJSON *worker, const char *kind)
{
    return overview_number(json_get(worker, "pages"), kind);
}

/* A speed of 0 has yet to be measured. */
static double speed_of(const cJSON *worker, const char *key)
{
    double speed = overview_number(worker, key);
    return speed > 0 ? speed : NAN;
}

static void write_use(double running, double pages, double held, double cached, buffer *lines)
{
    buffer_printf(lines, "\t%s\t%s\t%s\t%s", overview_say_count(running).text,
                  overview_say_count(pages).text, overview_say_share(held, pages).text,
                  overview_say_share(cached, pages).text);
}

static bool has_groups(const cJSON *workers)
{
    const cJSON *worker;
    cJSON_ArrayForEach (worker, workers)
        if (*overview_say_shape(worker).text)
            return true;
    return false;
}

static void add_worker(pool *p, const cJSON *worker, buffer *lines)
{
    bool is_loading = is(worker, "state", "loading");
    p->count++;
    p->ready += is(worker, "state", "ready");
    p->loading += is_loading;
    p->draining += is(worker, "state", "draining");

    buffer_printf(lines, "%s\t%s", overview_say_text(json_get_text(worker, "id")).text,
                  overview_say_text(json_get_text(worker, "state")).text);
    double loaded_percent = overview_number(worker, "loaded_percent");
    if (is_loading && !isnan(loaded_percent))
        buffer_printf(lines, " %s", overview_say_share(loaded_percent, 100).text);
    buffer_printf(lines, "\t%s", overview_say_count(overview_number(worker, "pid")).text);
    if (!is_loading) {
        double running = overview_number(worker, "running"), pages = pages_of(worker, "total");
        double held = pages_of(worker, "held"), cached = pages_of(worker, "cached");
        p->running += running;
        p->pages += pages;
        p->held += held;
        p->cached += cached;
        write_use(running, pages, held, cached, lines);
        buffer_printf(lines, "\t%s\t%s\t%s\t%s",
                      overview_say_seconds(overview_number(worker, "backlog_s")).text,
                      overview_say_seconds(speed_of(worker, "step_s")).text,
                      overview_say_count(speed_of(worker, "prefill_tokens_per_s")).text,
                      overview_say_shape(worker).text);
    }
    buffer_putc(lines, '\n');
}

/* Those that are not ready come last, where they stand out. */
static void add_workers(pool *p, const cJSON *workers, buffer *lines)
{
    const char *shape_title = has_groups(workers) ? "Shape" : "";
    for (int ready = 1; ready >= 0; ready--) {
        const cJSON *worker;
        cJSON_ArrayForEach (worker, workers) {
            if (!is(worker, "role", p->role) || is(worker, "state", "ready") != ready)
                continue;
            if (p->count == 0)
                buffer_printf(lines,
                              "%s worker\tState\tPID\tRunning\tPages\tHeld\tCached\tBacklog\tStep\t"
                              "Prompt tok/s\t%s\n",
                              p->title, shape_title);
            add_worker(p, worker, lines);
        }
    }
    if (p->count > 0)
        buffer_putc(lines, '\n');
}

void overview_write(const cJSON *view, buffer *out)
{
    pool pools[] = {{"prefill", .title = "Prefill"}, {"decode", .title = "Decode"}};
    const pool *decode = &pools[1];
    buffer lines = {0};
    for (pool *p = pools; p < pools + COUNT_OF(pools); p++)
        add_workers(p, json_get(view, "workers"), &lines);
    overview_align(&lines, "llrrrrrrrrl", out);

    overview_write_pairs(json_get(view, "pairs"), out);

    buffer_puts(&lines, "Pool\tReady\tLoading\tDraining\tRunning\tPages\tHeld\tCached\n");
    for (const pool *p = pools; p < pools + COUNT_OF(pools); p++) {
        buffer_printf(&lines, "%s\t%u\t%u\t%u", p->role, p->ready, p->loading, p->draining);
        write_use(p->running, p->pages, p->held, p->cached, &lines);
        buffer_putc(&lines, '\n');
    }
    overview_align(&lines, "lrrrrrrr", out);

    const cJSON *queue = json_get(view, "queue");
    if (queue)
        buffer_printf(out, "\nQueue: %s waiting, limit %s\n",
                      overview_say_count(overview_number(queue, "waiting")).text,
                      overview_say_count(overview_number(queue, "limit")).text);
    if (decode->ready == 0)
        buffer_printf(out, "No decode worker is ready%s.\n",
                      decode->loading ? " yet" : "; start one with `decoded MODEL --router ...`");
}

void overview_write_json(const char *json, size_t size, buffer *out)
{
    for (size_t at = utf8_mark_size(json, size); at < size;) {
        utf8proc_int32_t c;
        at += utf8proc_iterate((const utf8proc_uint8_t *)json + at, (ssize_t)(size - at), &c);
        if (c > 0xffff)
            buffer_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
        else if (c > '~')
            buffer_printf(out, "\\u%04x", c);
        else if (c >= ' ') /* In valid JSON, a control character stands only between values. */
            buffer_putc(out, (char)c);
    }
    buffer_putc(out, '\n');
}

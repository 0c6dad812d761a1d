#include "router/status/pairs.h"

#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "router/status/table.h"

enum { MAX_LINES = 16 };
enum { PREFILL, DECODE, END_COUNT };

typedef struct {
    const cJSON *json;
    const char *ends[END_COUNT], *transport;
    double bytes_per_s;
    bool is_shown;
} pair;

/* Pairs that have an end in common, side by side in a sorted list. */
typedef struct {
    pair **first, **last;
    size_t unshown_count;
    int end;
} bundle;

static bool is_ready(const cJSON *json)
{
    return !strcmp(json_get_text(json, "state"), "ready");
}

/* What hand-offs have reached, or else the proof. */
static double speed_of(const cJSON *json)
{
    double measured = overview_number(json, "measured_bytes_per_s");
    return measured > 0 ? measured : fmax(0, overview_number(json, "bytes_per_s"));
}

static void write_each(const cJSON *pairs, buffer *out)
{
    buffer lines = {0};
    buffer_puts(&lines, "Pair from\tTo\tState\tTransport\tSpeed\tVia\n");
    const cJSON *json;
    cJSON_ArrayForEach (json, pairs) {
        buffer_printf(&lines, "%s\t%s\t%s", overview_say_text(json_get_text(json, "prefill")).text,
                      overview_say_text(json_get_text(json, "decode")).text,
                      overview_say_text(json_get_text(json, "state")).text);
        if (is_ready(json))
            buffer_printf(&lines, "\t%s\t%s\t%s",
                          overview_say_text(json_get_text(json, "transport")).text,
                          overview_say_speed(speed_of(json)).text,
                          overview_say_text(json_get_text(json, "via")).text);
        buffer_putc(&lines, '\n');
    }
    buffer_putc(&lines, '\n');
    overview_align(&lines, "llllrl", out);
}

static int by_transport_and_speed(const void *left, const void *right)
{
    const pair *a = left, *b = right;
    int order = strcmp(a->transport, b->transport);
    return order ? order : (a->bytes_per_s > b->bytes_per_s) - (a->bytes_per_s < b->bytes_per_s);
}

static void write_ready(pair *pairs, size_t count, buffer *out)
{
    qsort(pairs, count, sizeof *pairs, by_transport_and_speed);
    buffer lines = {0};
    buffer_puts(&lines, "Transport\tReady pairs\tFastest\tMedian\tSlowest\tSlowest from\tTo\n");
    for (size_t first = 0, end = 0; first < count; first = end) {
        const pair *slowest = &pairs[first];
        while (end < count && !strcmp(pairs[end].transport, slowest->transport))
            end++;
        buffer_printf(&lines, "%s\t%zu\t%s\t%s\t%s\t%s\t%s\n",
                      overview_say_text(slowest->transport).text, end - first,
                      overview_say_speed(pairs[end - 1].bytes_per_s).text,
                      overview_say_speed(pairs[(first + end) / 2].bytes_per_s).text,
                      overview_say_speed(slowest->bytes_per_s).text,
                      overview_say_text(slowest->ends[PREFILL]).text,
                      overview_say_text(slowest->ends[DECODE]).text);
    }
    buffer_putc(&lines, '\n');
    overview_align(&lines, "lrrrrll", out);
}

static int by_end(const void *left, const void *right, void *end)
{
    const pair *const *a = left, *const *b = right;
    return strcmp((*a)->ends[*(int *)end], (*b)->ends[*(int *)end]);
}

static bundle find_largest(pair **sorted[END_COUNT], size_t count)
{
    bundle largest = {0};
    for (int end = 0; end < END_COUNT; end++) {
        bundle b = {0};
        for (pair **p = sorted[end]; p < sorted[end] + count; p++) {
            if ((*p)->is_shown)
                continue;
            if (!b.first || by_end(b.first, p, &end) != 0)
                b = (bundle){.first = p, .end = end};
            b.last = p;
            if (++b.unshown_count > largest.unshown_count)
                largest = b;
        }
    }
    return largest;
}

static void write_bundle(const bundle *b, buffer *lines)
{
    for (int end = 0; end < END_COUNT; end++)
        if (end == b->end || b->unshown_count == 1)
            buffer_printf(lines, "%s\t", overview_say_text((*b->first)->ends[end]).text);
        else
            buffer_printf(lines, "%zu workers\t", b->unshown_count);
    buffer_printf(lines, "%s\n", overview_say_text(json_get_text((*b->first)->json, "state")).text);
    for (pair **p = b->first; p <= b->last; p++)
        (*p)->is_shown = true;
}

/* One worker that cannot be reached holds up a pair with each of the other pool's. So the worker
 * with the most such pairs is the likeliest culprit, and its line stands for them all. */
static void write_unready(pair *pairs, size_t count, buffer *out)
{
    pair **sorted[END_COUNT];
    for (int end = 0; end < END_COUNT; end++) {
        sorted[end] = mem_alloc(count, sizeof(pair *));
        for (size_t i = 0; i < count; i++)
            sorted[end][i] = &pairs[i];
        qsort_r(sorted[end], count, sizeof(pair *), by_end, &end);
    }
    buffer lines = {0};
    buffer_puts(&lines, "Pair from\tTo\tState\n");
    size_t left = count;
    for (int i = 0; i < MAX_LINES; i++) {
        bundle largest = find_largest(sorted, count);
        if (!largest.first)
            break;
        write_bundle(&largest, &lines);
        left -= largest.unshown_count;
    }
    overview_align(&lines, "lll", out);
    if (left > 0)
        buffer_printf(out, "and %zu more not ready, which --json lists\n", left);
    buffer_putc(out, '\n');
    for (int end = 0; end < END_COUNT; end++)
        free(sorted[end]);
}

void overview_write_pairs(const cJSON *pairs, buffer *out)
{
    size_t count = cJSON_GetArraySize(pairs);
    if (count <= MAX_LINES) {
        if (count > 0)
            write_each(pairs, out);
        return;
    }

    /* The ready ones fill the list from its start, and the others from its end. */
    pair *list = mem_alloc(count, sizeof *list);
    size_t ready_count = 0, first_unready = count;
    const cJSON *json;
    cJSON_ArrayForEach (json, pairs)
        list[is_ready(json) ? ready_count++ : --first_unready] = (pair){
            .json = json,
            .ends = {json_get_text(json, "prefill"), json_get_text(json, "decode")},
            .transport = json_get_text(json, "transport"),
            .bytes_per_s = speed_of(json),
        };
    if (ready_count > 0)
        write_ready(list, ready_count, out);
    if (ready_count < count)
        write_unready(list + ready_count, count - ready_count, out);
    free(list);
}

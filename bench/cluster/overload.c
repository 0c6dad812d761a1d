/* The row "overload": ten times what the cluster can serve, from clients that give up. */
#include <math.h>

#include "base/mem.h"
#include "bench/cluster/cells.h"
#include "bench/cluster/offer.h"

enum {
    CAPACITY,
    SENT,
    COMPLETED,
    TIMED_OUT,
    REFUSED,
    REFUSAL,
    REFUSAL_P99,
    RECOVERY,
    HELD,
    NORMAL
};

/* Few enough that a second of the overload fills both. */
#define PLACES 4
#define QUEUED 4
#define TEXT(number) #number
#define FLAG(name, number) "--" name "=" TEXT(number)

enum { NORMAL_IN_A_ROW = 3, HTTP_TOO_MANY_REQUESTS = 429 };

static const double OVERLOAD = 10, NORMAL_SLACK = 1.5;
static const uint64_t CLIENT_TIMEOUT_NS = NS_PER_S, PATIENCE_NS = 60 * NS_PER_S;

static void draw(rig *r, uint32_t count)
{
    rig_draw_mix(r, count, r->settings.short_shape, r->settings.long_shape);
}

static rig_shape probe_shape(const rig *r)
{
    return (rig_shape){r->settings.long_shape.input, 1};
}

static status sort_replies(const load_result *result, double *f)
{
    double *refusals_ms = mem_alloc(result->count, sizeof *refusals_ms);
    uint32_t refused = 0;
    const char *stray = NULL;
    f[COMPLETED] = f[TIMED_OUT] = 0;
    for (const load_reply *each = result->replies; each < result->replies + result->count; each++) {
        if (each->state == LOAD_COMPLETED)
            f[COMPLETED]++;
        else if (each->http_status == HTTP_TOO_MANY_REQUESTS)
            refusals_ms[refused++] = rig_ms(each->ended_ns);
        else if (each->timed_out)
            f[TIMED_OUT]++;
        else
            stray = each->error;
    }
    f[SENT] = result->count;
    f[REFUSED] = refused;
    f[REFUSAL] = rig_percentile(refusals_ms, refused, 50);
    f[REFUSAL_P99] = rig_percentile(refusals_ms, refused, 99);
    free(refusals_ms);
    return stray ? FAIL(STATUS_SYSTEM, "a request failed: %s", stray) : STATUS_OK;
}

/* Until the first of several lone requests in a row whose first token comes in the normal time. */
static status time_recovery(rig *r, uint64_t stopped_ns, double *f)
{
    uint64_t since_ns = 0, end_ns = clock_now_ns() + PATIENCE_NS;
    for (int normal_count = 0; normal_count < NORMAL_IN_A_ROW;) {
        if (normal_count == 0 && clock_now_ns() > end_ns)
            return STATUS_OK;
        rig_draw(r, 1, probe_shape(r));
        TRY(rig_offer(r, (load_plan){0}));
        if (!(rig_percentile_ms(r, LOAD_TTFT, 50) <= NORMAL_SLACK * f[NORMAL]))
            normal_count = 0;
        else if (normal_count++ == 0)
            since_ns = r->result.replies->sent_ns;
    }
    f[RECOVERY] = clock_seconds(since_ns - stopped_ns);
    return STATUS_OK;
}

/* The last probe's pages are reported free a moment after its reply. */
static status count_held(const rig *r, double *held)
{
    rig_view view;
    uint64_t end_ns = clock_now_ns() + NS_PER_S;
    do {
        clock_sleep(10 * NS_PER_MS);
        TRY(rig_look(r, &view));
    } while (view.held_pages > 0 && clock_now_ns() < end_ns);
    *held = view.held_pages;
    return STATUS_OK;
}

static status measure(rig *r, rig_cell *cell)
{
    double *f = cell->figures, gap_ms;
    TRY(rig_start(r, &(rig_layout){FLAG("max-num-queued-reqs", QUEUED),
                                   {{"decoded", .flags = {FLAG("max-num-seqs", PLACES)}},
                                    {.program = "prefilld"}}}));
    draw(r, MAX(r->settings.request_count / 2, 2));
    TRY(rig_saturate(r, PLACES + QUEUED / 2, &f[CAPACITY]));
    TRY(rig_time_alone(r, probe_shape(r), &f[NORMAL], &gap_ms));

    double rate = OVERLOAD * f[CAPACITY];
    draw(r, (uint32_t)fmin(ceil(rate * clock_seconds(r->settings.overload_ns)), LOAD_MAX_REQUESTS));
    load_traffic_pace(&r->traffic, rate, 1);
    TRY(rig_offer(r, (load_plan){.request_timeout_ns = CLIENT_TIMEOUT_NS}));
    TRY(rig_check(r));
    TRY(sort_replies(&r->result, f));
    TRY(time_recovery(r, r->result.replies[r->result.count - 1].sent_ns, f));
    return count_held(r, &f[HELD]);
}

const rig_row rig_overload = {
    .name = "overload",
    .about = "10x the capacity from clients that wait 1 s, and then nothing.",
    .columns =
        {
            [CAPACITY] = {"capacity_per_s", "capacity/s", 2},
            [SENT] = {"sent", "sent", 0},
            [COMPLETED] = {"completed", "done", 0},
            [TIMED_OUT] = {"timed_out", "late", 0},
            [REFUSED] = {"refused", "429", 0},
            [REFUSAL] = {"refusal_ms", "429 ms", 1},
            [REFUSAL_P99] = {"refusal_p99_ms", "p99", 1},
            [RECOVERY] = {"recovery_s", "normal s", 2},
            [HELD] = {"held_pages", "held", 0},
            [NORMAL] = {.key = "normal_first_token_ms"},
        },
    .measure = measure,
};

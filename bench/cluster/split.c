/* The row "split": the goodput of each --split, at a load that an unsplit server can just bear. */
#include <math.h>

#include "base/log.h"
#include "bench/cluster/cells.h"
#include "bench/cluster/offer.h"

enum { TRAFFIC, LINK, MODE };
enum { SHORT, LONG, MIXED, TRAFFIC_COUNT };
enum { LOOPBACK, SHAPED, LINK_COUNT };
enum { ALWAYS, NEVER, AUTO };

enum {
    OFFERED,
    GOOD_SHARE,
    GOODPUT,
    OF_BEST,
    SPLIT_SHARE,
    UNFINISHED,
    FIRST_TOKEN,
    GAP,
    FAILED_HANDOFFS,
    SATURATION,
    LIMITS, /* Of the first token and of the gap, for each shape. */
};

enum { WARM_UP_COUNT = 4, BURST_BYTES = 16 << 10 };

static const double LOAD_SHARE = 0.7, SLACK = 3;

typedef struct {
    load_limits limits[MIXED];              /* By shape; zeroed until measured. */
    double saturation_per_s[TRAFFIC_COUNT]; /* Likewise. */
    struct {
        double good_share;
        uint32_t count;
    } fixed[TRAFFIC_COUNT][LINK_COUNT]; /* The best of those of always and never that have run. */
} memory;

static bool has_shape(uint32_t traffic, uint32_t shape)
{
    return traffic == shape || traffic == MIXED;
}

static rig_shape shape_of(const rig *r, uint32_t shape)
{
    return shape == SHORT ? r->settings.short_shape : r->settings.long_shape;
}

static void draw(rig *r, uint32_t traffic, uint32_t count)
{
    if (traffic == MIXED)
        rig_draw_mix(r, count, shape_of(r, SHORT), shape_of(r, LONG));
    else
        rig_draw(r, count, shape_of(r, traffic));
}

static const load_limits *limits_of(const rig *r, const memory *m, uint32_t traffic, uint32_t index)
{
    return &m->limits[traffic == MIXED ? r->traffic.requests[index].first_block : traffic];
}

static status start(rig *r, uint32_t link, uint32_t mode)
{
    static const char *const flags[] = {"--split=always", "--split=never", "--split=auto"};
    if (link == SHAPED)
        TRY(bench_lab_shape(&r->lab, BENCH_FAR, 1e6 * r->settings.link_megabits_per_s,
                            BURST_BYTES));
    return rig_start(
        r, &(rig_layout){flags[mode],
                         {{.program = "decoded"}, {.program = "prefilld", .far = link == SHAPED}}});
}

/* Every link and mode is held to the same limits, and gets the same rate. */
static status calibrate(rig *r, uint32_t traffic, memory *m)
{
    TRY(start(r, LOOPBACK, NEVER));
    for (uint32_t shape = SHORT; shape <= LONG; shape++) {
        if (!has_shape(traffic, shape) || m->limits[shape].ttft_ms > 0)
            continue;
        double first_token_ms, gap_ms;
        TRY(rig_time_alone(r, shape_of(r, shape), &first_token_ms, &gap_ms));
        m->limits[shape] = (load_limits){SLACK * first_token_ms, SLACK * gap_ms, INFINITY};
        log_info(
            "alone and unsplit, a %s prompt has its first token in %.1f ms, and gaps of %.2f ms",
            rig_split.axes[TRAFFIC][shape], first_token_ms, gap_ms);
    }
    draw(r, traffic, r->settings.request_count);
    return rig_saturate(r, 0, &m->saturation_per_s[traffic]);
}

/* From then on, no request that is still open can be within its limits. None is cancelled sooner,
 * as that would lighten the load on the others. */
static uint64_t find_deadline_ns(const rig *r, const memory *m, uint32_t traffic)
{
    double latest_ms = 0;
    for (uint32_t i = 0; i < r->traffic.count; i++) {
        const load_request *request = &r->traffic.requests[i];
        const load_limits *limits = limits_of(r, m, traffic, i);
        latest_ms = fmax(latest_ms, rig_ms(request->due_ns) + limits->ttft_ms +
                                        limits->tpot_ms * request->output_len);
    }
    return (uint64_t)(latest_ms * NS_PER_MS);
}

static void judge(const rig *r, rig_cell *cell)
{
    memory *m = cell->memory;
    double *f = cell->figures;
    uint32_t traffic = cell->place[TRAFFIC], link = cell->place[LINK], good = 0, completed = 0;
    for (uint32_t i = 0; i < r->result.count; i++) {
        good += load_is_good(&r->result.replies[i], limits_of(r, m, traffic, i));
        completed += r->result.replies[i].state == LOAD_COMPLETED;
    }
    f[GOOD_SHARE] = (double)good / r->traffic.count;
    f[GOODPUT] = f[GOOD_SHARE] * f[OFFERED];
    f[UNFINISHED] = r->traffic.count - completed;
    f[FIRST_TOKEN] = rig_percentile_ms(r, LOAD_TTFT, 50);
    f[GAP] = rig_percentile_ms(r, LOAD_TPOT, 50);
    for (uint32_t shape = SHORT; shape <= LONG; shape++) {
        if (has_shape(traffic, shape)) {
            f[LIMITS + 2 * shape] = m->limits[shape].ttft_ms;
            f[LIMITS + 2 * shape + 1] = m->limits[shape].tpot_ms;
        }
    }

    double *best = &m->fixed[traffic][link].good_share;
    if (cell->place[MODE] != AUTO) {
        *best = fmax(*best, f[GOOD_SHARE]);
        m->fixed[traffic][link].count++;
    } else if (m->fixed[traffic][link].count == 2 && *best > 0) {
        f[OF_BEST] = f[GOOD_SHARE] / *best;
    }
}

static status measure(rig *r, rig_cell *cell)
{
    memory *m = cell->memory;
    double *f = cell->figures;
    uint32_t traffic = cell->place[TRAFFIC];
    if (m->saturation_per_s[traffic] == 0)
        TRY(calibrate(r, traffic, m));
    f[SATURATION] = m->saturation_per_s[traffic];
    f[OFFERED] = LOAD_SHARE * f[SATURATION];

    TRY(start(r, cell->place[LINK], cell->place[MODE]));
    draw(r, traffic, WARM_UP_COUNT);
    TRY(rig_serve(r, 1));

    rig_counts counts;
    draw(r, traffic, r->settings.request_count);
    load_traffic_pace(&r->traffic, f[OFFERED], 1);
    TRY(rig_count(r, &counts));
    TRY(rig_offer(r, (load_plan){.deadline_ns = find_deadline_ns(r, m, traffic)}));
    TRY(rig_check(r));
    TRY(rig_count_since(r, &counts));
    f[SPLIT_SHARE] = counts.split / counts.placed;
    f[FAILED_HANDOFFS] = counts.failed_handoffs;
    judge(r, cell);
    return STATUS_OK;
}

const rig_row rig_split = {
    .name = "split",
    .about = "Requests within 3x a lone one's first token and gap, at 70% of the unsplit rate.",
    .axes = {{"short", "long", "mixed"}, {"loopback", "shaped"}, {"always", "never", "auto"}},
    .lab_cells = "split/*/shaped",
    .columns =
        {
            [OFFERED] = {"offered_per_s", "offered/s", 2},
            [GOOD_SHARE] = {"good_share", "good", 2},
            [GOODPUT] = {"good_per_s", "good/s", 2},
            [OF_BEST] = {"ratio_to_best", "of best", 2},
            [SPLIT_SHARE] = {"split_share", "split", 2},
            [UNFINISHED] = {"unfinished", "open", 0},
            [FIRST_TOKEN] = {"first_token_ms", "first ms", 1},
            [GAP] = {"gap_ms", "gap ms", 2},
            [FAILED_HANDOFFS] = {.key = "failed_handoffs"},
            [SATURATION] = {.key = "saturation_per_s"},
            [LIMITS] = {.key = "short_first_token_limit_ms"},
            {.key = "short_gap_limit_ms"},
            {.key = "long_first_token_limit_ms"},
            {.key = "long_gap_limit_ms"},
        },
    .memory_size = sizeof(memory),
    .measure = measure,
};

/* The row "equal": a prefill and a decode worker against one unsplit worker on the same cores. */
#include "base/mem.h"
#include "bench/cluster/cells.h"
#include "bench/cluster/offer.h"

enum { TRAFFIC, MODE };
enum { SHORT, LONGEST, TRAFFIC_COUNT };
enum { UNSPLIT, ALWAYS, AUTO };
enum { FIRST_TOKEN, GAP, SLOW_GAP, OUTPUT, OF_UNSPLIT, SPLIT_SHARE, REQUESTS, STREAMS };
enum { SHORT_STREAMS = 8, LONGEST_STREAMS = 2, SHORT_PER_LONGEST = 10 };

typedef struct {
    double unsplit_per_s[TRAFFIC_COUNT]; /* 0 unless that cell has run. */
} memory;

static status measure(rig *r, rig_cell *cell)
{
    static const rig_layout layouts[] = {
        [UNSPLIT] = {.workers = {{.program = "decoded"}}},
        [ALWAYS] = {"--split=always", {{.program = "decoded"}, {.program = "prefilld"}}},
        [AUTO] = {.workers = {{.program = "decoded"}, {.program = "prefilld"}}},
    };
    const rig_settings *s = &r->settings;
    bool is_short = cell->place[TRAFFIC] == SHORT;
    rig_shape shape = is_short ? s->short_shape : s->longest_shape;
    uint32_t streams = is_short ? SHORT_STREAMS : LONGEST_STREAMS;
    uint32_t count = is_short ? s->request_count : MAX(s->request_count / SHORT_PER_LONGEST, 2);

    TRY(rig_start(r, &layouts[cell->place[MODE]]));
    rig_draw_mix(r, 2, s->short_shape, s->long_shape);
    TRY(rig_serve(r, 1));

    rig_counts counts;
    double *f = cell->figures, per_s;
    rig_draw(r, count, shape);
    TRY(rig_count(r, &counts));
    TRY(rig_saturate(r, streams, &per_s));
    TRY(rig_count_since(r, &counts));
    f[FIRST_TOKEN] = rig_percentile_ms(r, LOAD_TTFT, 50);
    f[GAP] = rig_percentile_ms(r, LOAD_TPOT, 50);
    f[SLOW_GAP] = rig_percentile_ms(r, LOAD_ITL, 99);
    f[OUTPUT] = per_s * shape.output;
    f[SPLIT_SHARE] = counts.split / counts.placed;
    f[REQUESTS] = count;
    f[STREAMS] = streams;

    double *unsplit_per_s = &((memory *)cell->memory)->unsplit_per_s[cell->place[TRAFFIC]];
    if (cell->place[MODE] == UNSPLIT)
        *unsplit_per_s = per_s;
    if (*unsplit_per_s > 0)
        f[OF_UNSPLIT] = per_s / *unsplit_per_s;
    return STATUS_OK;
}

const rig_row rig_equal = {
    .name = "equal",
    .about = "One worker on all the cores, against a prefill and a decode worker on half each.",
    .axes = {{"short", "longest"}, {"unsplit", "always", "auto"}},
    .columns =
        {
            [FIRST_TOKEN] = {"first_token_ms", "first ms", 1},
            [GAP] = {"gap_ms", "gap ms", 2},
            [SLOW_GAP] = {"gap_p99_ms", "p99 gap", 2},
            [OUTPUT] = {"output_tokens_per_s", "output/s", 1},
            [OF_UNSPLIT] = {"ratio_to_unsplit", "of unsplit", 2},
            [SPLIT_SHARE] = {"split_share", "split", 2},
            [REQUESTS] = {.key = "requests"},
            [STREAMS] = {.key = "streams"},
        },
    .memory_size = sizeof(memory),
    .measure = measure,
};

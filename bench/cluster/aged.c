/* The row "aged": one long hand-off between fresh pools, and between well-used ones. */
#include <stdio.h>

#include "base/mem.h"
#include "bench/cluster/cells.h"
#include "bench/cluster/offer.h"

enum { TRANSFER, FRAMES, COMPUTED, PER_AGE };
enum { FRESH = 0, AGED = PER_AGE, RATIO = 2 * PER_AGE, BYTES };

enum {
    PAGE_TOKENS = 16, /* The smallest, and so the most scattered. */
    POOL_PROMPTS = 4, /* The pools are small, so that the aging goes round them many times. */
    AGING_OUTPUT = 4,
    AGING_STREAMS = 32,
    REPEATS_PER_ROUND = 5, /* A repeat takes milliseconds. */
};

static status hand_off(rig *r, rig_counts *counts)
{
    TRY(rig_count(r, counts));
    TRY(rig_serve(r, 1));
    TRY(rig_count_since(r, counts));
    if (counts->handoffs != 1)
        return FAIL(STATUS_SYSTEM, "a prompt was not handed off");
    return STATUS_OK;
}

/* A new prompt's hand-off goes at the pace of its computing, which would hide the pools. So the
 * prompt is sent again: the prefill worker has it cached, and the decode worker caches nothing. */
static status time_transfers(rig *r, double *f, double *bytes)
{
    rig_counts first, again;
    rig_draw(r, 1, (rig_shape){r->settings.longest_shape.input, 1});
    TRY(hand_off(r, &first));
    f[COMPUTED] = 1e3 * first.handoff_s;
    *bytes = first.handoff_bytes;

    double ms[REPEATS_PER_ROUND * RIG_MAX_ROUNDS], frames = 0;
    uint32_t count = REPEATS_PER_ROUND * r->settings.round_count;
    for (uint32_t i = 0; i < count; i++) {
        TRY(hand_off(r, &again));
        if (again.handoff_bytes != first.handoff_bytes)
            return FAIL(STATUS_INVALID, "the decode worker cached the prompt; leave out "
                                        "--enable-prefix-caching");
        ms[i] = 1e3 * again.handoff_s;
        frames += again.handoff_frames;
    }
    f[TRANSFER] = rig_percentile(ms, count, 50);
    f[FRAMES] = frames / count;
    return STATUS_OK;
}

static status start(rig *r)
{
    char page[32], pool[48];
    snprintf(page, sizeof page, "--block-size=%d", PAGE_TOKENS);
    snprintf(pool, sizeof pool, "--num-gpu-blocks-override=%u",
             POOL_PROMPTS * howmany(r->settings.longest_shape.input, PAGE_TOKENS));
    const char *context = "--max-model-len=auto";
    rig_worker decoded = {"decoded", .flags = {page, pool, context, "--no-enable-prefix-caching"}};
    rig_worker prefilld = {"prefilld", .flags = {page, pool, context}};
    return rig_start(r, &(rig_layout){"--split=always", {decoded, prefilld}});
}

static status measure(rig *r, rig_cell *cell)
{
    double *f = cell->figures;
    TRY(start(r));
    TRY(time_transfers(r, f + FRESH, &f[BYTES]));
    rig_draw_shaped(r, (load_shape){.count = r->settings.aging_count,
                                    .input_len = r->settings.short_shape.input,
                                    .output_len = AGING_OUTPUT,
                                    .input_range = 1,
                                    .output_range = 1});
    TRY(rig_serve(r, AGING_STREAMS));
    TRY(time_transfers(r, f + AGED, &f[BYTES]));
    f[RATIO] = f[AGED + TRANSFER] / f[FRESH + TRANSFER];
    return STATUS_OK;
}

const rig_row rig_aged = {
    .name = "aged",
    .about = "The hand-off of the longest prompt, before and after many small requests.",
    .columns =
        {
            [FRESH + TRANSFER] = {"fresh_ms", "fresh ms", 2},
            [FRESH + FRAMES] = {"fresh_frames", "frames", 1},
            [FRESH + COMPUTED] = {.key = "fresh_computed_ms"},
            [AGED + TRANSFER] = {"aged_ms", "aged ms", 2},
            [AGED + FRAMES] = {"aged_frames", "frames", 1},
            [AGED + COMPUTED] = {.key = "aged_computed_ms"},
            [RATIO] = {"ratio", "aged/fresh", 2},
            [BYTES] = {"kv_bytes", "KV bytes", 0},
        },
    .measure = measure,
};

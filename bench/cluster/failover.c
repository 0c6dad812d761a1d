/* The row "failover": how soon the router misses a decode worker that was in mid-stream. */
#include <math.h>
#include <signal.h>

#include "bench/cluster/cells.h"
#include "bench/cluster/offer.h"

enum { KILLED, STOPPED, CUT };
enum { NOTICED, NOTICED_SLOWEST, GAP, PREFILL, RATIO, FIGURE_COUNT };
enum { TOKENS_BEFORE = 16 };

static const uint64_t PATIENCE_NS = 60 * NS_PER_S;

typedef struct {
    rig *rig;
    uint32_t fault, worker_count;
    uint64_t struck_ns, noticed_ns;
    status result;
} trial;

static status strike(trial *t, pid_t busy_pid)
{
    rig *r = t->rig;
    if (!busy_pid || (busy_pid != r->workers[0].pid && busy_pid != r->workers[1].pid))
        return STATUS_OK;
    t->struck_ns = clock_now_ns();
    if (t->fault == CUT)
        return bench_lab_cut(&r->lab);
    kill(busy_pid, t->fault == KILLED ? SIGKILL : SIGSTOP);
    return STATUS_OK;
}

static status follow(trial *t)
{
    rig_view view;
    TRY(rig_look(t->rig, &view));
    if (!t->struck_ns)
        return strike(t, view.busy_pid);
    if (view.worker_count < t->worker_count)
        t->noticed_ns = clock_now_ns();
    else if (clock_now_ns() - t->struck_ns > PATIENCE_NS)
        return FAIL(STATUS_SYSTEM, "the router still lists the worker after %g s",
                    clock_seconds(PATIENCE_NS));
    return STATUS_OK;
}

static bool watch(void *user, const load_reply *replies, uint32_t count)
{
    trial *t = user;
    if (count > 0 && replies->chunk_count >= TOKENS_BEFORE && !t->noticed_ns)
        t->result = follow(t);
    return t->result == STATUS_OK && (!t->noticed_ns || t->fault == KILLED);
}

/* Only a killed worker has a spare: for the others, the run ends when the router has noticed. */
static status start(trial *t)
{
    rig *r = t->rig;
    rig_layout layout = {.workers = {{.program = "decoded", .far = t->fault == CUT},
                                     {.program = t->fault == KILLED ? "decoded" : NULL}}};
    t->worker_count = t->fault == KILLED ? 2 : 1;
    TRY(rig_start(r, &layout));
    rig_draw(r, t->worker_count, r->settings.long_shape);
    return rig_serve(r, 0);
}

/* The survivor computes the prompt and the output so far, so a new prompt of that length is timed
 * on it. */
static status time_gap(rig *r, double *f)
{
    const load_reply *reply = r->result.replies;
    rig_counts counts;
    TRY(rig_count(r, &counts));
    if (reply->state != LOAD_COMPLETED || counts.resumed != 1)
        return FAIL(STATUS_SYSTEM, "the stream was resumed %g times, and %s", counts.resumed,
                    reply->error ? reply->error : "did not fail");
    uint32_t length = reply->input_len;
    f[GAP] = 0;
    for (uint32_t i = TOKENS_BEFORE; i < reply->chunk_count; i++) {
        double gap_ms = rig_ms(reply->chunk_ns[i] - reply->chunk_ns[i - 1]);
        if (gap_ms > f[GAP]) {
            f[GAP] = gap_ms;
            length = reply->input_len + i;
        }
    }
    rig_draw(r, 1, (rig_shape){length, 1});
    TRY(rig_offer(r, (load_plan){0}));
    f[PREFILL] = rig_percentile_ms(r, LOAD_TTFT, 50);
    f[RATIO] = f[GAP] / f[PREFILL];
    return STATUS_OK;
}

static status run_trial(rig *r, uint32_t fault, double *f)
{
    trial t = {.rig = r, .fault = fault};
    TRY(start(&t));
    rig_draw(r, 1, (rig_shape){r->settings.long_shape.input, r->settings.short_shape.output});
    TRY(rig_offer(r, (load_plan){.watch = watch, .user = &t}));
    TRY(t.result);
    if (!t.noticed_ns && r->result.replies->error)
        return FAIL(STATUS_SYSTEM, "the stream failed: %s", r->result.replies->error);
    if (!t.noticed_ns)
        return FAIL(STATUS_INVALID, "the stream ended before its worker; give --short a longer "
                                    "output, or take a larger model");
    f[NOTICED] = rig_ms(t.noticed_ns - t.struck_ns);
    if (fault == CUT)
        return bench_lab_restore(&r->lab);
    return fault == KILLED ? time_gap(r, f) : STATUS_OK;
}

static status measure(rig *r, rig_cell *cell)
{
    uint32_t fault = cell->place[0], count = fault == KILLED ? r->settings.round_count : 1;
    double *f = cell->figures, samples[FIGURE_COUNT][RIG_MAX_ROUNDS];
    for (uint32_t round = 0; round < count; round++) {
        TRY(run_trial(r, fault, f));
        for (int i = 0; i < FIGURE_COUNT; i++)
            samples[i][round] = f[i];
    }
    for (int i = 0; i < FIGURE_COUNT; i++)
        f[i] = rig_percentile(samples[i], count, 50);
    f[NOTICED_SLOWEST] = rig_percentile(samples[NOTICED], count, 100);
    return STATUS_OK;
}

const rig_row rig_failover = {
    .name = "failover",
    .about = "A decode worker is lost in mid-stream.",
    .axes = {{"killed", "stopped", "cut"}},
    .lab_cells = "failover/cut",
    .columns =
        {
            [NOTICED] = {"noticed_ms", "noticed ms", 1},
            [NOTICED_SLOWEST] = {"noticed_slowest_ms", "slowest", 1},
            [GAP] = {"gap_ms", "gap ms", 1},
            [PREFILL] = {"prefill_ms", "prefill ms", 1},
            [RATIO] = {"gap_in_prefills", "gap/prefill", 2},
        },
    .measure = measure,
};

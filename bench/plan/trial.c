/* One layout's trial: at what rate it is simulated, and what holds it up. */
#include <math.h>

#include "base/mem.h"
#include "bench/plan/plan.h"

/* The search for a rate ends when it is known within this factor... */
#define PRECISION 1.06
#define FIRST_STRIDE 1.2
/* ...or has fallen to this share of the capacity, where requests hardly meet; or so far that
 * they span PLAN_SPAN_HOURS. */
#define LEAST_LOAD (1.0 / 128)

/* A resource that is in use for less of the time holds nothing up. */
#define FULL 0.75

enum { MOST_TRIES = 12 };

/* A short workload on this host is run several times, to about so many requests in all. */
enum { MOST_RUNS = 63, RUNS_REQUESTS = 2000 };

static bool keeps_up(const plan *p, const plan_run *run)
{
    const double sending_s = p->workload.traffic.count / run->rate;
    return !p->workload.is_sought && plan_attains(run) &&
           run->duration_s < 1.05 * sending_s + run->p90_s[LOAD_E2EL] &&
           run->p90_s[LOAD_TTFT] < sending_s / 10;
}

static plan_resource find_fullest(const plan_run *run, plan_resource end)
{
    plan_resource fullest = 0;
    for (plan_resource i = 0; i < end; i++)
        fullest = run->use[i] > run->use[fullest] ? i : fullest;
    return fullest;
}

/* A decode worker steps all the time for even one stream, and a pipeline that has time to spare
 * cuts its prompts finer. So the resources are suspected in the order of plan_resource, unless it
 * is the streams that are too slow. */
static plan_resource find_bottleneck(const plan *p, const plan_run *run)
{
    if (keeps_up(p, run))
        return PLAN_RESOURCE_COUNT;
    if (run->slow_share > run->late_share)
        return run->use[PLAN_PROMPTS] > run->use[PLAN_STEPS] / 10 ? PLAN_PROMPTS : PLAN_STEPS;
    for (plan_resource i = 0; i < PLAN_STEPS; i++)
        if (run->use[i] >= FULL)
            return i;
    return find_fullest(run, run->late_share > 0 ? PLAN_STEPS : PLAN_RESOURCE_COUNT);
}

/* Strides from the estimate until the limits have been both kept and broken, and then halves the
 * gap. The layout gets the run with the most goodput that kept them, or else that at the least
 * load; and the bottleneck of the lowest rate that broke them. */
static void seek_rate(const plan *p, plan_layout *layout, load_traffic *traffic)
{
    const double least = fmax(layout->capacity * LEAST_LOAD,
                              (double)traffic->count / (PLAN_SPAN_HOURS * PLAN_HOUR_S));
    double kept = 0, broken = INFINITY, stride = FIRST_STRIDE;
    double rate = fmax(layout->estimated_rate, least);
    plan_run *best = &layout->run;
    for (uint32_t i = 0; i < MOST_TRIES && broken > fmax(kept * PRECISION, least); i++) {
        load_traffic_pace(traffic, rate, p->settings.load.burstiness);
        const plan_run run =
            plan_replay(p, layout, &(plan_load){traffic, rate, .may_give_up = rate > least});
        const bool attains = plan_attains(&run);
        if (attains && isinf(broken) && run.good_per_s < best->good_per_s * PLAN_LEVEL)
            break; /* It is saturated, and the limits are too loose to say so. */
        if (!plan_attains(best) || (attains && run.good_per_s > best->good_per_s))
            *best = run;
        if (!attains || isinf(broken))
            layout->bottleneck = find_bottleneck(p, &run);
        kept = attains ? rate : kept;
        broken = attains ? broken : rate;
        if (kept == 0)
            rate = fmax(rate / stride, least);
        else
            rate = isinf(broken) ? rate * stride : sqrt(kept * broken);
        if (i > 0)
            stride *= stride; /* The estimate was not near, and may be far off. */
    }
}

static int by_first_token(const void *first, const void *second)
{
    const plan_run *a = first, *b = second;
    return (a->median_s[LOAD_TTFT] > b->median_s[LOAD_TTFT]) -
           (a->median_s[LOAD_TTFT] < b->median_s[LOAD_TTFT]);
}

/* Requests that start in one step end in one step, and their clients send the next ones together.
 * So the race of a first burst can halve the TTFT of a whole short run. */
static void find_typical_run(const plan *p, plan_layout *layout)
{
    const plan_workload *w = &p->workload;
    const uint32_t count = p->on_gpus ? 1 : MIN(RUNS_REQUESTS / w->traffic.count | 1, MOST_RUNS);
    plan_run runs[MOST_RUNS];
    for (uint32_t i = 0; i < count; i++)
        runs[i] = plan_replay(p, layout, &(plan_load){&w->traffic, w->rate, .seed = i});
    qsort(runs, count, sizeof *runs, by_first_token);
    layout->run = runs[count / 2];
    layout->least_ttft_s = runs[0].median_s[LOAD_TTFT];
    layout->most_ttft_s = runs[count - 1].median_s[LOAD_TTFT];
}

void plan_try(const plan *p, plan_layout *layout)
{
    if (p->workload.is_sought) {
        load_traffic traffic = p->workload.traffic;
        traffic.requests = mem_copy(traffic.requests, traffic.count, sizeof *traffic.requests);
        seek_rate(p, layout, &traffic);
        free(traffic.requests);
    } else {
        find_typical_run(p, layout);
        layout->bottleneck = find_bottleneck(p, &layout->run);
    }
}

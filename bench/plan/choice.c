/* Which layouts are simulated, and which is the best. */
#include <math.h>

#include "base/mem.h"
#include "bench/plan/plan.h"

enum { USUAL_TRIES = 4, MOST_BY_DEFAULT = 16 };

/* The default shortlist is sized by a count, not by the clock, so that a plan always comes out the
 * same. Its unit is the simulation of one token of output. */
#define BUDGET 14e6
#define PROMPT_TOKEN_COST (1.0 / 24)
#define REQUEST_COST 64.0
#define SECOND_COST 2.0 /* Of one worker's beats and ticks. */

static uint32_t shortlist_count(const plan *p)
{
    const plan_workload *w = &p->workload;
    if (p->settings.shortlist_count != OPTION_AUTO)
        return p->settings.shortlist_count;
    const double request = REQUEST_COST + w->output_mean + w->input_mean * PROMPT_TOKEN_COST;
    const double layout = w->traffic.count * request * (w->is_sought ? USUAL_TRIES : 1);
    const double idling = w->traffic.count / w->rate * p->device_count * SECOND_COST;
    return fmax(fmin(BUDGET / (layout + idling), MOST_BY_DEFAULT), 2);
}

static int by_estimate(const void *first, const void *second)
{
    const plan_layout *a = first, *b = second;
    if (a->estimated_rate != b->estimated_rate)
        return a->estimated_rate > b->estimated_rate ? -1 : 1;
    return (a->estimated_s > b->estimated_s) - (a->estimated_s < b->estimated_s);
}

static void swap(plan_layout *a, plan_layout *b)
{
    plan_layout kept = *a;
    *a = *b;
    *b = kept;
}

/* Moves the best of each kind to the front. A third of the places are for unsplit layouts, and
 * either kind takes those that the other leaves. */
static void shortlist(plan *p)
{
    uint32_t split_count = 0;
    for (plan_layout *l = p->layouts; l < p->layouts + p->layout_count; l++) {
        plan_estimate(p, l);
        split_count += plan_is_split(l);
    }
    qsort(p->layouts, p->layout_count, sizeof *p->layouts, by_estimate);

    const uint32_t count = MIN(shortlist_count(p), p->layout_count);
    const uint32_t unsplit_count = MIN(howmany(count, 3), p->layout_count - split_count);
    uint32_t split_left = MIN(count - unsplit_count, split_count),
             unsplit_left = count - split_left;
    for (plan_layout *l = p->layouts; p->simulated_count < count; l++) {
        uint32_t *left = plan_is_split(l) ? &split_left : &unsplit_left;
        if (*left) {
            --*left;
            swap(l, &p->layouts[p->simulated_count++]);
        }
    }
}

static void try_one(void *user, uint32_t index)
{
    const plan *p = user;
    plan_try(p, &p->layouts[index]);
}

bool plan_is_level(const plan_run *a, const plan_run *b)
{
    return a->good_per_s <= b->good_per_s * PLAN_LEVEL &&
           b->good_per_s <= a->good_per_s * PLAN_LEVEL;
}

/* Of level layouts, the one that answers sooner. Splitting has to be clearly better. */
static bool is_preferred(const plan_layout *a, const plan_layout *b)
{
    return a->run.median_s[LOAD_E2EL] * (plan_is_split(a) ? PLAN_LEVEL : 1) <
           b->run.median_s[LOAD_E2EL] * (plan_is_split(b) ? PLAN_LEVEL : 1);
}

/* A rate that was sought and not found counts for nothing beside one that was. */
static bool is_eligible(const plan *p, const plan_layout *l, const plan_layout *rival)
{
    return !p->workload.is_sought || plan_attains(&l->run) || !plan_attains(&rival->run);
}

static plan_layout *find_most(const plan *p, plan_layout *first, plan_layout *end)
{
    plan_layout *most = first;
    for (plan_layout *l = first; l < end; l++) {
        const double gain = l->run.good_per_s - most->run.good_per_s;
        if (is_eligible(p, l, most) &&
            (!is_eligible(p, most, l) || gain > 0 || (gain == 0 && is_preferred(l, most))))
            most = l;
    }
    return most;
}

static plan_layout *find_winner(const plan *p, plan_layout *end)
{
    plan_layout *most = find_most(p, p->layouts, end), *winner = most;
    for (plan_layout *l = p->layouts; l < end; l++)
        if (is_eligible(p, l, most) && plan_is_level(&l->run, &most->run) &&
            is_preferred(l, winner))
            winner = l;
    return winner;
}

void plan_choose(plan *p)
{
    shortlist(p);
    plan_spread(p->simulated_count, try_one, p);
    plan_layout *end = p->layouts + p->simulated_count;
    swap(p->layouts, find_winner(p, end));
    for (plan_layout *l = p->layouts + 1; l < end; l++)
        swap(l, find_most(p, l, end));
}

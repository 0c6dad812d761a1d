#include "worker/speeds.h"

#include <assert.h>
#include <math.h>

/* Standard deviations, as shares. A speed follows a change in about NOISE / DRIFT steps. */
#define NOISE 0.2       /* Of one step's duration. */
#define STEP_DRIFT 0.02 /* Of a speed, from one step to the next. */
#define WORK_DRIFT 0.04
#define SURE 0.2 /* Of a speed that may count as the best. */

/* In standard deviations. One step during which the process was stopped says little. */
#define MAX_SURPRISE 6.0

/* Reading the weights costs between one row's arithmetic and that of so many. */
#define MAX_STEP_ROWS 4096.0

/* Less than this may vanish in a step's noise, so all of a surprise is not put down to it. */
#define TELLING_WORK 256.0

#define STALE_MS 30000
#define HALF_LIFE_MS 2000.0

static double square(double x)
{
    return x * x;
}

worker_speeds worker_speeds_guess(uint64_t step_ns, uint64_t work_ns)
{
    assert(step_ns > 0 && work_ns > 0);
    return (worker_speeds){.step = {.ns = step_ns, .guess_ns = step_ns},
                           .work = {.ns = work_ns, .guess_ns = work_ns}};
}

static double predict(const worker_speeds *s, double work)
{
    return s->step.ns + s->work.ns * work;
}

static void start_afresh(worker_speed *speed, double deviation_ns)
{
    speed->variance = square(deviation_ns);
    speed->is_known = true;
    speed->age_ms = 0;
}

/* A guess may be out by any factor, so the step that first shows a speed also sets its scale. */
static void meet(worker_speeds *s, double work, double duration_ns)
{
    bool meets_work = work > 0 && !s->work.is_known;
    if (meets_work && !s->step.is_known) {
        double scale = duration_ns / predict(s, work);
        s->step.ns *= scale;
        s->work.ns *= scale;
    }
    if (!s->step.is_known)
        start_afresh(&s->step, 2 * (meets_work ? s->step.ns : fmax(s->step.ns, duration_ns)));
    if (meets_work)
        start_afresh(&s->work, 2 * fmax(s->work.ns, duration_ns / (work + TELLING_WORK)));
}

static void correct(worker_speeds *s, double work, double duration_ns)
{
    /* The covariance of each speed with the duration, and the variance of that. */
    double step_part = s->step.variance + s->covariance * work;
    double work_part = s->covariance + s->work.variance * work;
    double variance = step_part + work_part * work + square(NOISE * predict(s, work));

    double surprise = fmin(duration_ns - predict(s, work), MAX_SURPRISE * sqrt(variance));
    s->step.ns += step_part / variance * surprise;
    s->work.ns += work_part / variance * surprise;
    s->step.variance -= step_part * step_part / variance;
    s->work.variance -= work_part * work_part / variance;
    s->covariance -= step_part * work_part / variance;

    s->step.ns = fmax(s->step.ns, fmax(s->work.ns, 1));
    if (s->work.is_known)
        s->work.ns = fmax(s->work.ns, fmax(s->step.ns / MAX_STEP_ROWS, 1));
}

static void confirm(worker_speed *speed)
{
    speed->age_ms = 0;
    if (speed->variance < square(SURE * speed->ns) &&
        (speed->best_ns == 0 || speed->ns < speed->best_ns))
        speed->best_ns = speed->ns;
}

void worker_speeds_measure(worker_speeds *s, uint64_t work, uint64_t duration_ns)
{
    if (duration_ns == 0)
        return;
    meet(s, work, duration_ns);
    double work_share = 1 - s->step.ns / predict(s, work);
    s->step.variance += square(STEP_DRIFT * s->step.ns);
    s->work.variance += square(WORK_DRIFT * s->work.ns) * work_share;
    correct(s, work, duration_ns);

    confirm(&s->step);
    if (work_share > NOISE)
        confirm(&s->work);
}

static void age(worker_speed *speed, uint32_t elapsed_ms)
{
    speed->age_ms += elapsed_ms;
    if (speed->age_ms < STALE_MS)
        return;
    double target_ns = fmin(speed->ns, speed->best_ns ? speed->best_ns : speed->guess_ns);
    speed->ns = target_ns + (speed->ns - target_ns) * exp2(elapsed_ms / -HALF_LIFE_MS);
    speed->is_known = false;
}

void worker_speeds_age(worker_speeds *s, uint32_t elapsed_ms)
{
    age(&s->step, elapsed_ms);
    age(&s->work, elapsed_ms);
    if (!s->step.is_known || !s->work.is_known)
        s->covariance = 0;
}

#include "worker/report.h"

#include <math.h>

#include "base/mem.h"
#include "worker/speeds.h"

/* Changes to the cache, on their way into messages. */
typedef struct {
    worker_report_sender *send;
    void *user;
    uint32_t count;
    uint64_t changes[WORKER_REPORT_MAX_CHANGES];
} journal;

struct worker_report {
    engine *engine;
    worker_report_config config;
    worker_speeds round, slowest; /* A fit for each time of a worker_lap. */
    wire_load told;
    journal untold;
    wire_steps steps;
};

/* The cache */

static void flush(journal *j)
{
    if (j->count)
        j->send(j->user, &(wire_message){.kind = WIRE_CACHE, .cache = {j->changes, j->count}});
    j->count = 0;
}

static void append(journal *j, uint64_t change)
{
    j->changes[j->count++] = change;
    if (j->count == WORKER_REPORT_MAX_CHANGES)
        flush(j);
}

static void on_page(void *j, uint64_t key, bool is_findable)
{
    append(j, is_findable ? key | WIRE_CACHE_ADDED : key);
}

/* The load */

static wire_load engine_load(const worker_report *r)
{
    engine_usage usage = engine_get_usage(r->engine);
    return (wire_load){
        .running = usage.sequence_count,
        .free_pages = usage.free_pages,
        .cached_pages = usage.cached_pages,
        .held_pages = usage.held_pages,
        .backlog = engine_prompt_work(r->engine, r->config.parity_tokens),
        .step_ns = llround(r->round.step.ns),
        .work_ns = llround(r->slowest.work.ns),
    };
}

static bool has_drifted(uint64_t told_ns, uint64_t ns)
{
    return MAX(told_ns, ns) - MIN(told_ns, ns) > told_ns / 10;
}

/* The counts must be exact: a router that was refused asks again when they fall. */
static bool is_news(const wire_load *told, const wire_load *load)
{
    return load->running != told->running || load->free_pages != told->free_pages ||
           load->held_pages != told->held_pages || load->backlog != told->backlog ||
           has_drifted(told->step_ns, load->step_ns) || has_drifted(told->work_ns, load->work_ns);
}

static void tell(worker_report *r, bool always)
{
    const worker_report_config *config = &r->config;
    flush(&r->untold);
    wire_load load = engine_load(r);
    if (config->waiting_work)
        load.backlog += config->waiting_work(config->user, config->parity_tokens);
    if (!always && !is_news(&r->told, &load))
        return;
    r->told = load;
    config->broadcast(config->user, &(wire_message){.kind = WIRE_LOAD, .load = load});
}

static void count_step(wire_steps *steps, uint32_t row_count)
{
    uint32_t size = row_count > 1;
    while (size && size < WIRE_STEP_SIZES - 1 && row_count > 4u << size)
        size++;
    steps->counts[size]++;
    steps->token_count += row_count;
}

void worker_report_lap(worker_report *r, const engine_step *step, worker_lap lap)
{
    if (engine_step_is_orphaned(step))
        return;
    count_step(&r->steps, step->batch.row_count);
    uint64_t work = 0;
    for (uint32_t i = 0; i < step->batch.sequence_count; i++) {
        const compute_sequence *s = &step->batch.sequences[i];
        /* Streams are the load, and so part of step_ns. */
        if (s->row_count - engine_step_draft_count(step, i) > 1)
            work += token_work(s->first_position, s->row_count, r->config.parity_tokens);
    }
    worker_speeds_measure(&r->round, work, lap.round_ns);
    worker_speeds_measure(&r->slowest, work, lap.slowest_ns);
}

void worker_report_changes(worker_report *r)
{
    tell(r, false);
}

void worker_report_beat(worker_report *r)
{
    worker_speeds_age(&r->round, WIRE_BEAT_MS);
    worker_speeds_age(&r->slowest, WIRE_BEAT_MS);
    tell(r, true);
    r->steps.drafts = engine_take_drafts(r->engine);
    if (r->steps.token_count || r->steps.drafts.position_count)
        r->config.broadcast(r->config.user, &(wire_message){.kind = WIRE_STEPS, .steps = r->steps});
    r->steps = (wire_steps){0};
}

/* The newcomer will hear of the untold changes along with the others, so they are undone here. */
void worker_report_all(worker_report *r, worker_report_sender *send, void *user)
{
    journal all = {.send = send, .user = user};
    engine_list_cache(r->engine, on_page, &all);
    for (uint32_t i = r->untold.count; i > 0; i--)
        append(&all, r->untold.changes[i - 1] ^ WIRE_CACHE_ADDED);
    flush(&all);
    send(user, &(wire_message){.kind = WIRE_LOAD, .load = r->told});
}

worker_report *worker_report_create(engine *e, const worker_report_config *config)
{
    worker_report *r = mem_alloc(1, sizeof *r);
    r->engine = e;
    r->config = *config;
    uint32_t stage_count = MAX(config->stage_count, 1);
    r->round = worker_speeds_guess(config->step_ns, config->work_ns * stage_count);
    r->slowest = worker_speeds_guess(howmany(config->step_ns, stage_count), config->work_ns);
    r->told = engine_load(r);
    r->untold.send = config->broadcast;
    r->untold.user = config->user;
    engine_watch_cache(e, on_page, &r->untold);
    return r;
}

void worker_report_destroy(worker_report *r)
{
    if (r)
        engine_watch_cache(r->engine, NULL, NULL);
    free(r);
}

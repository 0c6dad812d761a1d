/* The figures of a simulated run. */
#include <math.h>

#include "base/mem.h"
#include "bench/percentile.h"
#include "bench/plan/play.h"

void plan_look(plan_play *r)
{
    const uint64_t now_ns = sim_now_ns(r->world);
    double sending = 0, receiving = 0, pages = 0, places = 0, sequence_count = 0;
    for (uint32_t seat = 0; seat < plan_worker_count(r->layout); seat++) {
        const sim_glance g = sim_glance_at(r->world, seat);
        const engine_config *config = &plan_seat_shape(r->layout, seat)->engine;
        const plan_port *host = &r->hosts[plan_seat_host(r, seat)], *bus = &r->buses[seat];
        const double share = 1.0 / r->layout->pools[plan_seat_role(r->layout, seat)].count;
        if (plan_seat_role(r->layout, seat) == WIRE_ROLE_PREFILL) {
            r->use[PLAN_PREFILL] += share * g.is_busy;
            sending += share * (MAX(host->out_ns, bus->out_ns) > now_ns);
            continue;
        }
        receiving += share * (MAX(host->in_ns, bus->in_ns) > now_ns);
        sequence_count += g.usage.sequence_count;
        pages += share * g.usage.held_pages / config->page_count;
        places += share * g.usage.sequence_count / config->max_sequences;
        r->use[PLAN_PROMPTS] += share * fmin((double)g.prompt_rows / config->stall_rows, 1);
        r->use[PLAN_STEPS] += share * g.is_busy;
    }
    /* The other sequences wait for their prompts, and are no sign that there is too little room. */
    const double streaming =
        fmin((r->answered_count - r->ended_count) / fmax(sequence_count, 1), 1);
    r->use[PLAN_PAGES] += streaming * pages;
    r->use[PLAN_PLACES] += streaming * places;
    r->use[PLAN_LINK] += fmax(sending, receiving);
    r->look_count++;
}

static void take_percentiles(double *seconds, uint32_t count, load_metric metric, plan_run *run)
{
    bench_sort(seconds, count);
    run->median_s[metric] = count ? bench_percentile(seconds, count, 50) : 0;
    run->p90_s[metric] = count ? bench_percentile(seconds, count, 90) : 0;
}

/* Of a request that was sent. What it still lacks is taken to come now. */
static sim_outcome outcome_of(const plan_client *c)
{
    sim_outcome o = c->outcome ? *c->outcome : (sim_outcome){0};
    if (o.output_count < c->request->output_len)
        o.last_token_ns = sim_now_ns(c->play->world);
    if (o.output_count == 0)
        o.first_token_ns = o.last_token_ns;
    return o;
}

static void time_requests(const plan_play *r, plan_run *run)
{
    const uint32_t count = r->sent_count;
    double *firsts_s = mem_alloc(3 * count, sizeof *firsts_s);
    double *wholes_s = firsts_s + count, *gaps_s = wholes_s + count;
    uint32_t gap_count = 0;
    double token_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        const sim_outcome o = outcome_of(&r->clients[i]);
        firsts_s[i] = clock_seconds(o.first_token_ns - r->clients[i].sent_ns);
        wholes_s[i] = clock_seconds(o.last_token_ns - r->clients[i].sent_ns);
        if (o.output_count > 1)
            gaps_s[gap_count++] = (wholes_s[i] - firsts_s[i]) / (o.output_count - 1);
        run->duration_s = fmax(run->duration_s, clock_seconds(o.last_token_ns - r->start_ns));
        token_count += o.output_count;
    }
    run->requests_per_s = r->ended_count / run->duration_s;
    run->good_per_s = (r->ended_count - r->bad_count) / run->duration_s;
    run->output_per_s = token_count / run->duration_s;
    take_percentiles(firsts_s, count, LOAD_TTFT, run);
    take_percentiles(gaps_s, gap_count, LOAD_TPOT, run);
    take_percentiles(wholes_s, count, LOAD_E2EL, run);
    take_percentiles(r->gaps_s, r->gap_count, LOAD_ITL, run);
    free(firsts_s);
}

plan_run plan_sum_up(const plan_play *r, double rate)
{
    const double count = r->traffic->count;
    plan_run run = {.rate = rate,
                    .is_cut_short = r->ended_count < count,
                    .good_share = (r->ended_count - r->bad_count) / count,
                    .late_share = r->late_count / count,
                    .slow_share = r->slow_count / count};
    for (plan_resource i = 0; i < PLAN_RESOURCE_COUNT; i++)
        run.use[i] = r->use[i] / MAX(r->look_count, 1);
    time_requests(r, &run);
    double rows[WIRE_ROLE_COUNT] = {0};
    for (uint32_t seat = 0; seat < plan_worker_count(r->layout); seat++)
        rows[plan_seat_role(r->layout, seat)] += sim_prompt_rows(r->world, seat);
    run.split_share =
        rows[WIRE_ROLE_PREFILL] / fmax(rows[WIRE_ROLE_PREFILL] + rows[WIRE_ROLE_DECODE], 1);
    return run;
}

/* What a plan's predictions rest on. */
#include "base/grouped.h"
#include "bench/links/words.h"
#include "bench/plan/plan.h"

/* A run that is shorter than so many of its answers never settles. */
enum { STEADY_ANSWERS = 4 };

/* Between the most and the least TTFT of a layout's runs: no one figure is within 20% of both. */
#define NOTABLE_SPREAD 1.5

static void write_speeds(const plan *p, const plan_speeds *speeds, buffer *out)
{
    plan_work prompt = {.samples = 1}, stream = {.samples = 1};
    plan_work_add(&prompt, 0, PLAN_HOST_ROWS);
    plan_work_add(&stream, 0, 1);
    const double cores = speeds->core_count;
    buffer_printf(
        out, "Measured on %.0f of its cores: %s tokens of prompt a second, and %s a step.\n", cores,
        links_say_number(PLAN_HOST_ROWS / plan_host_step_s(&p->host, cores, &prompt)).text,
        links_say_seconds(plan_host_step_s(&p->host, cores, &stream)).text);
}

static double ttft_spread(const plan_layout *layout)
{
    return layout->least_ttft_s > 0 ? layout->most_ttft_s / layout->least_ttft_s : 1;
}

/* A real server may keep to either end, whatever the middle run says. */
static void write_race(const plan *p, buffer *out)
{
    const plan_layout *widest = NULL;
    for (const plan_layout *l = p->layouts; l < p->layouts + p->simulated_count; l++)
        if (ttft_spread(l) > (widest ? ttft_spread(widest) : NOTABLE_SPREAD))
            widest = l;
    if (widest)
        buffer_printf(out,
                      "A race for the first step, so do not rely on the TTFT: one layout's runs "
                      "gave from %s to %s.\n",
                      links_say_seconds(widest->least_ttft_s).text,
                      links_say_seconds(widest->most_ttft_s).text);
}

static void write_host(const plan *p, buffer *out)
{
    buffer_printf(out, "Steps with made-up weights, timed just now on %s.\n", p->host.description);
    write_speeds(p, &p->host.whole, out);
    if (p->device_count > 1)
        write_speeds(p, &p->host.part, out);
    buffer_printf(out, "Measured on a KV pool: the first write to a new page takes %s.\n",
                  links_say_latency(p->host.touch_s * p->shapes->engine.page_tokens).text);
    buffer_printf(
        out, "Assumed: KV moves at %g GB/s, and serving adds %g ms a step and %g ms a token.\n",
        PLAN_HOST_KV_BYTES_PER_S / 1e9, PLAN_HOST_STEP_S * 1e3, PLAN_HOST_TOKEN_S * 1e3);
    write_race(p, out);
}

static void write_gpus(const plan *p, buffer *out)
{
    const plan_gpus *g = &p->gpus;
    const plan_settings *s = &p->settings;
    buffer_printf(out, "%.0f TFLOPS and %.0f GB/s a GPU", g->card.flops_per_s / 1e12,
                  g->card.bytes_per_s / 1e9);
    if (g->is_reported)
        buffer_puts(out, ", as its report has them for Qwen3-8B's shapes.\n");
    else
        buffer_printf(out, ": an assumed %g%% and %g%% of its data sheet, with %.0f us a layer.\n",
                      100 * s->compute_efficiency, 100 * s->memory_efficiency, g->layer_s * 1e6);
    if (p->device_count > 1)
        buffer_printf(
            out,
            "Within a host, %s %.0f us and %.0f GB/s for sums; KV at an assumed %.0f GB/s a GPU.\n",
            g->has_reported_sums ? "the report's" : "an assumed", g->sums.latency_s * 1e6,
            g->sums.bytes_per_s / 1e9, g->pcie_bytes_per_s / 1e9);
    if (plan_host_count(p) > 1)
        buffer_printf(out, "Between hosts, an assumed %g us and %s GB/s for each host.\n",
                      g->network.latency_s * 1e6,
                      links_say_number(g->network.bytes_per_s / 1e9).text);
    else
        buffer_puts(out, "The GPUs are in one host, so --link plays no part.\n");
    buffer_puts(out, "On a GPU only single steps have been checked. Experts ran well below these "
                     "speeds.\n");
}

void plan_write_basis(const plan *p, buffer *out)
{
    buffer_puts(out, "baton's own placement and scheduling, on a simulated clock.\n");
    if (p->simulated_count < p->layout_count)
        buffer_printf(
            out,
            "Arithmetic chose these %u of the %s layouts that fit; --shortlist simulates more.\n",
            p->simulated_count, grouped(p->layout_count).text);
    const plan_run *best = &p->layouts->run;
    const double answer_s = best->median_s[LOAD_TPOT] * (p->workload.output_mean - 1);
    if (best->duration_s < STEADY_ANSWERS * answer_s)
        buffer_printf(out,
                      "A run of only %s, which is mostly its start and end; raise --num-prompts.\n",
                      links_say_seconds(best->duration_s).text);
    uint32_t cut_count = 0;
    for (uint32_t i = 0; i < p->simulated_count; i++)
        cut_count += p->layouts[i].run.is_cut_short;
    if (cut_count)
        buffer_printf(out,
                      "%u of these runs cut short at %d hours, where a request that has not ended "
                      "is not good; lower --num-prompts.\n",
                      cut_count, PLAN_RUN_HOURS);
    (p->on_gpus ? write_gpus : write_host)(p, out);
}

/* A plan, for programs. Figures have the names that `baton-bench serve` gives them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/plan/plan.h"

enum { JSON_FORMAT = 1 };

static const char *const resources[] = {
    [PLAN_LINK] = "link",           [PLAN_PREFILL] = "prefill", [PLAN_PAGES] = "pages",
    [PLAN_PLACES] = "places",       [PLAN_PROMPTS] = "prompts", [PLAN_STEPS] = "steps",
    [PLAN_RESOURCE_COUNT] = "none",
};

static void write_pool(const plan_pool *workers, buffer *out)
{
    if (!workers->count) {
        buffer_puts(out, "null");
        return;
    }
    const model_division *d = &workers->shape->division;
    buffer_printf(out,
                  "{\"count\": %u, \"tensor_parallel_size\": %u, \"pipeline_parallel_size\": %u, "
                  "\"expert_parallel\": %s, \"pool_tokens\": %" PRIu64 "}",
                  workers->count, d->tensor_size, d->stage_count,
                  d->expert_parallel ? "true" : "false", workers->shape->pool_tokens);
}

static void write_run(const plan *p, const plan_layout *layout, buffer *out)
{
    const plan_run *run = &layout->run;
    buffer_puts(out, "{\"request_rate\": ");
    if (isfinite(run->rate))
        buffer_printf(out, "%g", run->rate);
    else
        buffer_puts(out, "null");
    buffer_printf(out,
                  ", \"duration\": %g, \"request_throughput\": %g, \"output_throughput\": %g, "
                  "\"request_goodput\": %g, \"goodput_per_device\": %g, \"good_share\": %g, "
                  "\"split_share\": %g",
                  run->duration_s, run->requests_per_s, run->output_per_s, run->good_per_s,
                  run->good_per_s / p->device_count, run->good_share, run->split_share);
    for (int i = 0; i < PLAN_METRIC_COUNT; i++)
        buffer_printf(out, ", \"median_%s_ms\": %g, \"p90_%s_ms\": %g", load_metric_names[i].key,
                      run->median_s[i] * 1e3, load_metric_names[i].key, run->p90_s[i] * 1e3);
    buffer_printf(out, ", \"bottleneck\": \"%s\", \"use\": {", resources[layout->bottleneck]);
    for (plan_resource i = 0; i < PLAN_RESOURCE_COUNT; i++)
        buffer_printf(out, "%s\"%s\": %.3f", i ? ", " : "", resources[i], run->use[i]);
    buffer_puts(out, "}}");
}

static void write_layout(const plan *p, const plan_layout *layout, buffer *out)
{
    buffer start = {0}, measure = {0};
    plan_write_launch(p, layout, &start);
    plan_write_check(p, layout, &measure);
    buffer_puts(out, "{\"prefill\": ");
    write_pool(&layout->pools[WIRE_ROLE_PREFILL], out);
    buffer_puts(out, ", \"decode\": ");
    write_pool(&layout->pools[WIRE_ROLE_DECODE], out);
    buffer_puts(out, ", \"predicted\": ");
    write_run(p, layout, out);
    buffer_puts(out, ", \"start\": ");
    json_write_text(out, start.data);
    buffer_puts(out, ", \"measure\": ");
    json_write_text(out, measure.data);
    buffer_putc(out, '}');
    buffer_free(&start);
    buffer_free(&measure);
}

void plan_print_json(const plan *p)
{
    buffer out = {0}, basis = {0};
    buffer_printf(&out, "{\"format\": %d, \"device\": ", JSON_FORMAT);
    json_write_text(&out, p->on_gpus ? p->gpus.name : "core");
    buffer_printf(&out,
                  ", \"device_count\": %u, \"host_count\": %u, \"requests\": %u, "
                  "\"layouts_that_fit\": %u, \"basis\": [",
                  p->device_count, plan_host_count(p), p->workload.traffic.count, p->layout_count);
    plan_write_basis(p, &basis);
    for (char *rest = basis.data, *line; (line = strtok_r(rest, "\n", &rest));) {
        buffer_puts(&out, line == basis.data ? "" : ", ");
        json_write_text(&out, line);
    }
    buffer_puts(&out, "], \"layouts\": [");
    for (uint32_t i = 0; i < p->simulated_count; i++) {
        buffer_puts(&out, i ? ",\n " : "\n ");
        write_layout(p, &p->layouts[i], &out);
    }
    printf("%s]}\n", out.data);
    buffer_free(&out);
    buffer_free(&basis);
}

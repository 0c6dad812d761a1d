/* A plan, for people. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/grouped.h"
#include "bench/links/words.h"
#include "bench/plan/plan.h"

static const char *const bottlenecks[] = {
    [PLAN_LINK] = "the link",
    [PLAN_PREFILL] = "prefill workers",
    [PLAN_PAGES] = "KV pages",
    [PLAN_PLACES] = "--max-num-seqs",
    [PLAN_PROMPTS] = "prompts on decode",
    [PLAN_STEPS] = "decode steps",
    [PLAN_RESOURCE_COUNT] = "none",
};

static const char *device_name(const plan *p)
{
    return p->on_gpus ? "GPU" : "core";
}

static links_words say_goodput(const plan *p, const plan_layout *l)
{
    return links_say_number(l->run.good_per_s / p->device_count);
}

/* Rounded down, so that 100% means all. */
static links_words say_good_share(const plan_run *run)
{
    return links_say("%.0f%%", floor(100 * run->good_share + 1e-9));
}

static links_words say_pool(const plan *p, const plan_pool *workers)
{
    if (!workers->count)
        return links_say("none");
    if (!p->on_gpus)
        return links_say("%u", workers->count);
    const model_division *d = &workers->shape->division;
    return links_say("%u x TP%u%s%s", workers->count, d->tensor_size,
                     d->stage_count > 1 ? links_say(" PP%u", d->stage_count).text : "",
                     d->expert_parallel ? " EP" : "");
}

static void print_question(const plan *p)
{
    const plan_workload *w = &p->workload;
    const load_settings *load = &p->settings.load;
    printf("Predictions for %s on ", p->shapes->architecture);
    if (!p->on_gpus)
        printf("this host's %u core%s.\n", p->device_count, p->device_count == 1 ? "" : "s");
    else if (plan_host_count(p) == 1)
        printf("%u x %s, in one host.\n", p->device_count, p->gpus.name);
    else
        printf("%u x %s, in %u hosts with %s.\n", p->device_count, p->gpus.name, plan_host_count(p),
               p->settings.link.name);

    printf("%s requests, with a mean of %s tokens in and %s out", grouped(w->traffic.count).text,
           grouped(llround(w->input_mean)).text, grouped(llround(w->output_mean)).text);
    if (w->is_sought)
        printf(", at the highest rate at which %.0f%% are good", 100 * PLAN_ATTAINMENT);
    else if (isfinite(w->rate))
        printf(", %s a second", links_say_number(w->rate).text);
    if (load->flags.concurrency)
        printf(", %s at a time", grouped(load->flags.concurrency).text);
    else if (!w->is_sought && !isfinite(w->rate))
        printf(", all at once");

    const double limits_ms[PLAN_METRIC_COUNT] = {[LOAD_TTFT] = load->limits.ttft_ms,
                                                 [LOAD_TPOT] = load->limits.tpot_ms,
                                                 [LOAD_ITL] = INFINITY,
                                                 [LOAD_E2EL] = load->limits.e2el_ms};
    printf(".\nGoodput is good requests a second for each %s. Good is", device_name(p));
    bool has_limit = false;
    for (int i = 0; i < PLAN_METRIC_COUNT; i++)
        if (isfinite(limits_ms[i])) {
            printf("%s %s within %g ms", has_limit ? "," : "", load_metric_names[i].label,
                   limits_ms[i]);
            has_limit = true;
        }
    puts(has_limit ? "." : " any, as --goodput sets no limit.");
}

static void print_rows(const plan *p)
{
    static const char row[] = "%-15s %-15s %8s %5s %9s %9s %9s %6s  %s\n";
    printf("\n%32s%s\n", "", "Predicted; the times are medians");
    printf(row, "Prefill", "Decode", "Goodput", "Good", "Output/s", "TTFT", "TPOT", "Split",
           "Bottleneck");
    for (const plan_layout *l = p->layouts; l < p->layouts + p->simulated_count; l++) {
        const plan_run *run = &l->run;
        printf(row, say_pool(p, &l->pools[WIRE_ROLE_PREFILL]).text,
               say_pool(p, &l->pools[WIRE_ROLE_DECODE]).text, say_goodput(p, l).text,
               say_good_share(run).text, links_say_number(run->output_per_s).text,
               links_say_seconds(run->median_s[LOAD_TTFT]).text,
               links_say_seconds(run->median_s[LOAD_TPOT]).text,
               links_say("%.0f%%", 100 * run->split_share).text, bottlenecks[l->bottleneck]);
    }
}

static void print_verdict(const plan *p)
{
    const plan_layout *best = p->layouts, *rival = best, *end = best + p->simulated_count;
    while (rival < end && plan_is_split(rival) == plan_is_split(best))
        rival++;
    const char *winner = plan_is_split(best) ? "Splitting" : "Not splitting";
    const char *other = plan_is_split(best) ? "unsplit" : "split";
    putchar('\n');
    if (!plan_attains(&best->run))
        printf("The best layout is predicted to keep only %s of the requests within the limits.\n",
               say_good_share(&best->run).text);
    if (rival == end)
        puts(p->settings.router.cluster.split == CLUSTER_SPLIT_NEVER
                 ? "Not splitting wins, as --split never allows nothing else."
                 : "Not splitting wins, as these devices have no room for two workers.");
    else if (plan_is_level(&best->run, &rival->run))
        printf("%s is predicted to win: goodput is level, and a request takes %s against %s %s.\n",
               winner, links_say_seconds(best->run.median_s[LOAD_E2EL]).text,
               links_say_seconds(rival->run.median_s[LOAD_E2EL]).text, other);
    else
        printf("%s is predicted to win, with a goodput of %s against %s %s.\n", winner,
               say_goodput(p, best).text, say_goodput(p, rival).text, other);

    const plan_resource bottleneck = best->bottleneck;
    if (bottleneck == PLAN_RESOURCE_COUNT)
        puts("It should keep up with this load, and so has no bottleneck.");
    else
        printf("Its predicted bottleneck is %s, %.0f%% in use.\n", bottlenecks[bottleneck],
               100 * best->run.use[bottleneck]);
}

void plan_print_table(const plan *p)
{
    print_question(p);
    print_rows(p);
    print_verdict(p);

    buffer text = {0};
    buffer_puts(&text, "\nTo start it:\n");
    plan_write_launch(p, p->layouts, &text);
    buffer_puts(&text, "\nTo measure it:\n");
    plan_write_check(p, p->layouts, &text);
    printf("%s\nThe predictions rest on:\n", text.data);
    buffer_truncate(&text, 0);
    plan_write_basis(p, &text);
    for (char *rest = text.data, *line; (line = strtok_r(rest, "\n", &rest));)
        printf("- %s\n", line);
    buffer_free(&text);
}

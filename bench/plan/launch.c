/* The commands that start a layout, and the one that measures it. */
#include <argz.h>
#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "bench/plan/plan.h"

#define KEY " --cluster-key-file cluster.key"

enum { CLUSTER_PORT = 7000 };

/* Appends a blank, and the text as one word of a shell. */
static void write_word(buffer *out, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:=,+@";
    if (!text[strspn(text, plain)]) {
        buffer_printf(out, " %s", text);
        return;
    }
    buffer_puts(out, " '");
    for (; *text; text++)
        if (*text == '\'')
            buffer_puts(out, "'\\''");
        else
            buffer_putc(out, *text);
    buffer_putc(out, '\'');
}

static void write_words(buffer *out, const buffer *words)
{
    for (const char *word = NULL; (word = argz_next(words->data, words->size, word));)
        write_word(out, word);
}

static void write_program(const plan *p, const char *program, buffer *out)
{
    const char *name = p->settings.worker.model;
    buffer_puts(out, program);
    if (p->is_config_file) {
        buffer_puts(out, " \"$MODEL\"");
    } else {
        buffer_puts(out, *name == '-' ? " --model" : "");
        write_word(out, name);
    }
    write_words(out, &p->settings.model_words);
}

/* `prefix` is "prefill-", "decode-" or "". */
static void write_shape(const plan_shape *shape, const char *prefix, buffer *out)
{
    const model_division *d = &shape->division;
    if (d->tensor_size > 1)
        buffer_printf(out, " --%stensor-parallel-size %u", prefix, d->tensor_size);
    if (d->stage_count > 1)
        buffer_printf(out, " --%spipeline-parallel-size %u", prefix, d->stage_count);
    if (d->expert_parallel)
        buffer_printf(out, " --%senable-expert-parallel", prefix);
    if (shape->pool_tokens < shape->engine.max_context)
        buffer_printf(out, " --%smax-model-len auto", prefix);
}

static void write_serve(const plan *p, const plan_layout *layout, buffer *out)
{
    const plan_pool *prefill = &layout->pools[WIRE_ROLE_PREFILL];
    const plan_pool *decode = &layout->pools[WIRE_ROLE_DECODE];
    write_program(p, "baton serve", out);
    buffer_printf(out, "%s --prefill %u --decode %u", p->on_gpus ? "" : " --device cpu",
                  prefill->count, decode->count);
    const bool are_alike = !prefill->count || prefill->shape == decode->shape;
    if (!are_alike)
        write_shape(prefill->shape, "prefill-", out);
    write_shape(decode->shape, are_alike ? "" : "decode-", out);
    write_words(out, &p->settings.router_words);
    write_words(out, &p->settings.worker_words);
    buffer_putc(out, '\n');
}

/* What one host runs of one pool: whole workers, or its part of one. */
static void write_workers(const plan *p, const plan_pool *workers, const char *program,
                          uint32_t host, buffer *out)
{
    if (!workers->count)
        return;
    const uint32_t per_host = p->gpus.per_host, size = workers->shape->rank_count;
    const uint32_t first = MAX(workers->first_device, host * per_host);
    const uint32_t end = MIN(workers->first_device + workers->count * size, (host + 1) * per_host);
    if (first >= end)
        return;

    const bool has_several = end - first > size;
    if (has_several) {
        buffer_puts(out, "for gpu in");
        for (uint32_t device = first; device < end; device += size)
            buffer_printf(out, " %u", device % per_host);
        buffer_puts(out, "; do ");
    }
    write_program(p, program, out);
    buffer_printf(out, " --router \"$HOST0:%d\"" KEY, CLUSTER_PORT);
    write_shape(workers->shape, "", out);
    write_words(out, &p->settings.worker_words);
    if (has_several) {
        buffer_puts(out, " --gpu \"$gpu\"");
    } else if (size > per_host) {
        const uint32_t index = (first - workers->first_device) % size / per_host;
        buffer_printf(out, " --nnodes %u --node-rank %u --master-addr \"$HOST%u\"", size / per_host,
                      index, host - index);
    } else if (first % per_host) {
        buffer_printf(out, " --gpu %u", first % per_host);
    }
    buffer_puts(out, has_several ? " & done\n" : " &\n");
}

static void write_host(const plan *p, const plan_layout *layout, uint32_t host, buffer *out)
{
    buffer_truncate(out, 0);
    write_workers(p, &layout->pools[WIRE_ROLE_DECODE], "decoded", host, out);
    write_workers(p, &layout->pools[WIRE_ROLE_PREFILL], "prefilld", host, out);
}

/* Neighbours that run the same share a heading. */
static void write_hosts(const plan *p, const plan_layout *layout, buffer *out)
{
    buffer_puts(out, "# HOSTn is the address of host n. Every host needs the same cluster.key.\n"
                     "# The router, on host 0:\n");
    write_program(p, "baton router", out);
    buffer_printf(out, " --cluster-listen \"$HOST0:%d\"" KEY, CLUSTER_PORT);
    write_words(out, &p->settings.router_words);
    buffer_puts(out, " &\n");

    buffer lines = {0}, next = {0};
    for (uint32_t first = 0, last = 0; last < plan_host_count(p); last++) {
        write_host(p, layout, last, &lines);
        write_host(p, layout, last + 1, &next);
        if (!lines.size || !strcmp(buffer_text(&lines), buffer_text(&next))) {
            first = lines.size ? first : last + 1;
            continue;
        }
        if (first == last)
            buffer_printf(out, "# On host %u:\n%s", first, lines.data);
        else
            buffer_printf(out, "# On hosts %u to %u:\n%s", first, last, lines.data);
        first = last + 1;
    }
    buffer_free(&lines);
    buffer_free(&next);
}

void plan_write_launch(const plan *p, const plan_layout *layout, buffer *out)
{
    if (p->is_config_file)
        buffer_puts(out, "# MODEL is the model's folder or Hugging Face name.\n");
    (plan_host_count(p) == 1 ? write_serve : write_hosts)(p, layout, out);
}

void plan_write_check(const plan *p, const plan_layout *layout, buffer *out)
{
    buffer_puts(out, "baton bench serve --ignore-eos");
    write_words(out, &p->settings.load_words);
    if (p->workload.is_sought)
        buffer_printf(out, " --request-rate=%.4g", fmax(layout->run.rate, 1e-3));
    buffer_putc(out, '\n');
}

#include "base/metrics.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/utf8.h"

void metrics_observe(metrics_histogram *histogram, double value)
{
    size_t i = 0;
    while (histogram->bounds[i] > 0 && value > histogram->bounds[i])
        i++;
    assert(i <= METRICS_MAX_BOUNDS);
    histogram->counts[i]++;
    histogram->sum += value;
}

void metrics_add_label(buffer *labels, const char *name, const char *value)
{
    buffer_printf(labels, "%s%s=\"", labels->size ? "," : "", name);
    for (size_t i = 0, size = strlen(value), length; i < size; i += length) {
        if (!utf8_measure(value + i, size - i, &length))
            buffer_puts(labels, UTF8_REPLACEMENT);
        else if (strchr("\"\\\n", value[i]))
            buffer_printf(labels, "\\%c", value[i] == '\n' ? 'n' : value[i]);
        else
            buffer_append(labels, value + i, length);
    }
    buffer_putc(labels, '"');
}

void metrics_write_family(buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* Whole numbers end in ".0", as Python's client writes them: queries match `le` as text. */
static void write_number(buffer *out, double value)
{
    if (isfinite(value))
        json_write_double(out, value);
    else
        buffer_puts(out, isnan(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf");
}

static void write_sample(buffer *out, const char *name, const char *suffix, const char *labels,
                         double value)
{
    buffer_printf(out, *labels ? "%s%s{%s} " : "%s%s%s ", name, suffix, labels);
    write_number(out, value);
    buffer_putc(out, '\n');
}

void metrics_write_value(buffer *out, const char *name, const char *labels, double value)
{
    write_sample(out, name, "", labels, value);
}

void metrics_write_histogram(buffer *out, const char *name, const char *labels,
                             const metrics_histogram *histogram)
{
    buffer bucket = {0};
    uint64_t total = 0;
    for (size_t i = 0; i == 0 || histogram->bounds[i - 1] > 0; i++) {
        buffer_truncate(&bucket, 0);
        buffer_printf(&bucket, "%s%sle=\"", labels, *labels ? "," : "");
        write_number(&bucket, histogram->bounds[i] > 0 ? histogram->bounds[i] : INFINITY);
        buffer_putc(&bucket, '"');
        total += histogram->counts[i];
        write_sample(out, name, "_bucket", bucket.data, (double)total);
    }
    buffer_free(&bucket);
    write_sample(out, name, "_count", labels, (double)total);
    write_sample(out, name, "_sum", labels, histogram->sum);
}

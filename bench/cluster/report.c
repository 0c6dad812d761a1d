#include "bench/cluster/report.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/mem.h"
#include "bench/reports.h"

enum { JSON_FORMAT = 1, NAME_WIDTH = 27, LEAST_WIDTH = 6 };

static int width_of(const rig_column *column)
{
    return MAX((int)strlen(column->heading), LEAST_WIDTH);
}

static void print_title(const rig *r)
{
    const rig_settings *s = &r->settings;
    printf("%u cores. Tokens in/out: short %u/%u, long %u/%u, longest %u/%u. Shaped is %u Mb/s.\n",
           r->whole.core_count, s->short_shape.input, s->short_shape.output, s->long_shape.input,
           s->long_shape.output, s->longest_shape.input, s->longest_shape.output,
           s->link_megabits_per_s);
}

static void print_headings(const rig_row *row)
{
    printf("\n%s\n%-*s", row->about, NAME_WIDTH, "cell");
    for (const rig_column *column = row->columns; column->key; column++)
        if (column->heading)
            printf(" %*s", width_of(column), column->heading);
    putchar('\n');
}

static void print_line(const rig_cell *cell)
{
    printf("%-*s", NAME_WIDTH, cell->name);
    const double *figure = cell->figures;
    for (const rig_column *column = cell->row->columns; column->key; column++, figure++) {
        if (column->heading && isfinite(*figure))
            printf(" %*.*f", width_of(column), column->decimals, *figure);
        else if (column->heading)
            printf(" %*s", width_of(column), "-");
    }
    putchar('\n');
    fflush(stdout);
}

static void write_cell(const rig_cell *cell, buffer *out)
{
    buffer_printf(out, "%s\n  \"%s\": {", out->size ? "," : "", cell->name);
    const double *figure = cell->figures;
    for (const rig_column *column = cell->row->columns; column->key; column++, figure++) {
        buffer_printf(out, "%s\"%s\": ", figure == cell->figures ? "" : ", ", column->key);
        if (isfinite(*figure))
            buffer_printf(out, "%.9g", *figure);
        else
            buffer_puts(out, "null");
    }
    buffer_putc(out, '}');
}

void rig_report_add(rig_report *report, const rig_cell *cell)
{
    if (report->rig->settings.json) {
        write_cell(cell, &report->json);
        return;
    }
    if (!report->row)
        print_title(report->rig);
    if (report->row != cell->row)
        print_headings(cell->row);
    report->row = cell->row;
    print_line(cell);
}

static void write_shape(const char *key, rig_shape shape, buffer *out)
{
    buffer_printf(out, ", \"%s\": {\"input\": %u, \"output\": %u}", key, shape.input, shape.output);
}

void rig_report_finish(rig_report *report)
{
    const rig_settings *s = &report->rig->settings;
    if (!s->json)
        return;
    buffer out = {0};
    buffer_printf(&out, "{\"format\": %d", JSON_FORMAT);
    bench_add_text(&out, "model", s->model);
    write_shape("short", s->short_shape, &out);
    write_shape("long", s->long_shape, &out);
    write_shape("longest", s->longest_shape, &out);
    printf("%s, \"cores\": %u, \"seed\": %u, \"requests\": %u, \"rounds\": %u, \"link_mbit\": %u, "
           "\"overload_s\": %g, \"aging_requests\": %u, \"cells\": {%s}}\n",
           out.data, report->rig->whole.core_count, s->seed, s->request_count, s->round_count,
           s->link_megabits_per_s, clock_seconds(s->overload_ns), s->aging_count,
           buffer_text(&report->json));
    buffer_free(&out);
    buffer_free(&report->json);
}

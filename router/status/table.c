#include "router/status/table.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

enum { MAX_COLUMNS = 12, GUTTER = 2 };

double overview_number(const cJSON *object, const char *key)
{
    return cJSON_GetNumberValue(json_get(object, key));
}

overview_cell overview_say_text(const char *text)
{
    overview_cell cell;
    if (snprintf(cell.text, sizeof cell.text, "%s", *text ? text : "-") >= (int)sizeof cell.text)
        memcpy(cell.text + sizeof cell.text - sizeof "...", "...", sizeof "...");
    for (char *c = cell.text; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    return cell;
}

static overview_cell say(double value, int decimals, const char *unit)
{
    overview_cell cell = {"-"};
    if (isfinite(value))
        snprintf(cell.text, sizeof cell.text, "%.*f%s", decimals, value, unit);
    return cell;
}

overview_cell overview_say_count(double count)
{
    return say(count, 0, "");
}

overview_cell overview_say_share(double part, double whole)
{
    double percent = 100 * part / whole;
    return say(percent > 0 && percent < 100 ? MIN(MAX(percent, 1), 99) : percent, 0, "%");
}

overview_cell overview_say_seconds(double seconds)
{
    return seconds >= 1 ? say(seconds, 1, " s") : say(seconds * 1e3, seconds < 0.1, " ms");
}

overview_cell overview_say_speed(double bytes_per_s)
{
    return bytes_per_s >= 1e9 ? say(bytes_per_s / 1e9, 2, " GB/s")
                              : say(bytes_per_s / 1e6, bytes_per_s < 1e8, " MB/s");
}

overview_cell overview_say_shape(const cJSON *worker)
{
    double tensor_size = overview_number(worker, "tensor_parallel_size");
    double stage_count = overview_number(worker, "pipeline_parallel_size");
    overview_cell cell = {""};
    if (tensor_size * stage_count > 1)
        snprintf(cell.text, sizeof cell.text, "TP%g PP%g%s", tensor_size, stage_count,
                 cJSON_IsTrue(json_get(worker, "expert_parallel")) ? " EP" : "");
    return cell;
}

void overview_align(buffer *lines, const char *sides, buffer *out)
{
    assert(strlen(sides) <= MAX_COLUMNS);
    int widths[MAX_COLUMNS] = {0}, size;
    size_t column = 0;
    for (const char *at = buffer_text(lines); *at; at += size + 1) {
        assert(column < strlen(sides));
        size = (int)strcspn(at, "\t\n");
        widths[column] = MAX(widths[column], size);
        column = at[size] == '\t' ? column + 1 : 0;
    }

    int owed = 0; /* Blanks wait for text to follow them, so that no line ends in one. */
    for (const char *at = buffer_text(lines); *at; at += size + 1) {
        size = (int)strcspn(at, "\t\n");
        int spare = widths[column] - size, before = sides[column] == 'r' ? spare : 0;
        owed += before;
        if (size > 0) {
            buffer_printf(out, "%*s%.*s", owed, "", size, at);
            owed = 0;
        }
        owed += spare - before + GUTTER;
        column++;
        if (at[size] == '\n') {
            buffer_putc(out, '\n');
            column = owed = 0;
        }
    }
    buffer_free(lines);
}

#include "bench/race/show.h"

#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "bench/links/plot.h"

/* The plot has a panel for each row, two abreast, and each panel has its own scale from 0. */
enum { MARGIN = 20, TITLE_HEIGHT = 76, PANEL_WIDTH = 400, GUTTER = 36, HEADING_HEIGHT = 44 };
enum { BAR_STEP = 22, BAR_HEIGHT = 15, PANEL_GAP = 22, LETTER_WIDTH = 7, FIGURE_WIDTH = 52 };
enum { WIDTH = 2 * MARGIN + 2 * PANEL_WIDTH + GUTTER };

static links_words say_ratio(double ratio)
{
    return links_say("%.*fx", ratio < 9.995 ? 2 : 1, ratio);
}

static links_words say_share(const race_results *r, size_t row)
{
    return links_say("%.0f%% of %s %s", 100 * race_share_of_limit(r, row),
                     links_say_number(r->lines[row].limit.peak / 1e9).text,
                     race_rows[row].bound == RACE_BANDWIDTH ? "GB/s" : "GFLOPS");
}

void race_show_table(const race_results *r, buffer *out)
{
    bool has_peers = r->server_count > 1;
    buffer_puts(out, "| Row |");
    for (uint32_t i = 0; i < r->server_count; i++)
        buffer_printf(out, " %s |", r->names[i]);
    buffer_printf(out, "%s Share of the limit |\n|", has_peers ? " Against the best peer |" : "");
    for (uint32_t i = 0; i < r->server_count + has_peers + 2; i++)
        buffer_puts(out, "---|");
    buffer_putc(out, '\n');

    for (size_t row = 0; row < RACE_ROW_COUNT; row++) {
        const race_line *line = &r->lines[row];
        if (line->figures[0] == 0)
            continue;
        buffer_printf(out, "| %s, %s |", race_rows[row].label, race_rows[row].unit);
        for (uint32_t i = 0; i < r->server_count; i++)
            buffer_printf(out, " %s |",
                          line->figures[i] > 0 ? links_say_number(line->figures[i]).text
                                               : "not run");
        double ratio = race_ratio_to_best_peer(r, row);
        if (has_peers)
            buffer_printf(out, " %s |", ratio > 0 ? say_ratio(ratio).text : "");
        buffer_printf(out, " %s |\n", line->limit.peak > 0 ? say_share(r, row).text : "");
    }
}

static void draw_text(buffer *out, double x, int y, const char *attributes, const char *text)
{
    links_plot_text(out, links_say("x=\"%.1f\" y=\"%d\" %s", x, y, attributes).text, text);
}

static void draw_heading(const race_results *r, size_t row, buffer *out)
{
    const race_row *about = &race_rows[row];
    double ratio = race_ratio_to_best_peer(r, row);
    draw_text(out, 0, 14, "class=\"strong\"", about->label);
    draw_text(out, 0, 32, "class=\"faint\"",
              links_say("%s, %s is better", about->unit, about->tokens > 0 ? "more" : "less").text);
    if (ratio > 0)
        draw_text(out, PANEL_WIDTH, 14, "class=\"strong\" text-anchor=\"end\"",
                  links_say("%s against the best peer", say_ratio(ratio).text).text);
    if (r->lines[row].limit.peak > 0)
        draw_text(out, PANEL_WIDTH, 32, "class=\"faint\" text-anchor=\"end\"",
                  say_share(r, row).text);
}

/* Returns its height. */
static int draw_panel(const race_results *r, size_t row, buffer *out)
{
    const race_line *line = &r->lines[row];
    double greatest = line->limit.figure;
    int left = 0;
    for (uint32_t i = 0; i < r->server_count; i++) {
        greatest = fmax(greatest, line->figures[i]);
        left = MAX(left, LETTER_WIDTH * ((int)strlen(r->names[i]) + 2));
    }
    double scale = (PANEL_WIDTH - left - FIGURE_WIDTH) / greatest;

    draw_heading(r, row, out);
    buffer figures = {0};
    int y = HEADING_HEIGHT;
    for (uint32_t i = 0; i < r->server_count; i++) {
        if (line->figures[i] == 0)
            continue;
        double length = scale * line->figures[i];
        draw_text(out, left - 8, y + 12, "text-anchor=\"end\"", r->names[i]);
        buffer_printf(out, "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\"/>\n",
                      i ? "peer" : "ours", left, y, fmax(length, 1), BAR_HEIGHT);
        draw_text(&figures, left + length + 6, y + 12,
                  i ? "class=\"halo\"" : "class=\"strong halo\"",
                  links_say_number(line->figures[i]).text);
        y += BAR_STEP;
    }
    if (line->limit.figure > 0)
        buffer_printf(out, "<path class=\"limit\" d=\"M%.1f %dV%d\"/>\n",
                      left + scale * line->limit.figure, HEADING_HEIGHT - 4, y - 3);
    buffer_puts(out, buffer_text(&figures)); /* Over the limit's line. */
    buffer_free(&figures);
    return y + PANEL_GAP;
}

void race_show_plot(const race_results *r, buffer *out)
{
    buffer panels = {0};
    int top = TITLE_HEIGHT, bottom = top, column = 0;
    for (size_t row = 0; row < RACE_ROW_COUNT; row++) {
        if (r->lines[row].figures[0] == 0)
            continue;
        buffer_printf(&panels, "<g id=\"%s\" transform=\"translate(%d %d)\">\n", race_rows[row].key,
                      MARGIN + column * (PANEL_WIDTH + GUTTER), top + 8);
        buffer_printf(&panels, "<path class=\"grid\" d=\"M0 -7.5H%d\"/>\n", PANEL_WIDTH);
        int height = draw_panel(r, row, &panels);
        buffer_puts(&panels, "</g>\n");
        bottom = MAX(bottom, top + height);
        column = !column;
        top = column ? top : bottom;
    }
    links_plot_open_file(out, WIDTH, bottom, RACE_FORMAT,
                         ".ours{fill:var(--c3)}.peer{fill:var(--base)}\n"
                         ".limit{stroke:var(--c1);stroke-width:2;stroke-dasharray:4 2}\n");
    draw_text(out, MARGIN, 34, "class=\"strong\" font-size=\"17\"", r->model);
    buffer_printf(out, "<path class=\"limit\" d=\"M%d 44v16\"/>\n", MARGIN + 2);
    draw_text(out, MARGIN + 12, 57, "class=\"faint\"",
              "The machine's limit: its peak multiply-adds, or its memory bandwidth with 16-bit "
              "weights.");
    buffer_printf(out, "%s</svg>\n", buffer_text(&panels));
    buffer_free(&panels);
}

/* Horizontal positions are percentages, so the bars stretch and the text keeps its size. */
#include <math.h>

#include "bench/links/json.h"
#include "bench/links/plot.h"

enum { LEGEND_HEIGHT = 56, ROW_HEIGHT = 46, BAR_HEIGHT = 16, AXIS_HEIGHT = 44, MAX_TICKS = 7 };
enum { FILE_WIDTH = 720, FILE_MARGIN = 20, TITLE_HEIGHT = 68 };
enum { TIME_WIDTH = 56 }; /* For the figure after the longest bar. */

/* A bar that is so many times the next would flatten all the others, and is cut short. */
static const double OUTLIER_RATIO = 4;

static int height_of(const links_report *r)
{
    return LEGEND_HEIGHT + (int)r->link_count * ROW_HEIGHT + AXIS_HEIGHT;
}

static double longest_drawn_s(const links_report *r)
{
    double longest = 0, next = 0;
    for (const links_link *link = r->links; link < r->links + r->link_count; link++) {
        double seconds = links_first_token_s(&link->rows[links_main_row(r)]);
        next = fmax(next, fmin(longest, seconds));
        longest = fmax(longest, seconds);
    }
    return r->link_count > 2 && longest > OUTLIER_RATIO * next ? 1.1 * next : longest;
}

static void draw_box(buffer *out, const char *class, double from, double to, int y)
{
    buffer_printf(
        out, "<rect class=\"mark %s\" x=\"%.2f%%\" y=\"%d\" width=\"%.2f%%\" height=\"%d\"/>\n",
        class, from, y, to - from, BAR_HEIGHT);
}

static void draw_key(buffer *out, const char *class, int y, const char *text)
{
    buffer_printf(out, "<rect class=\"mark %s\" x=\"1\" y=\"%d\" width=\"11\" height=\"11\"/>\n",
                  class, y - 10);
    links_plot_text(out, links_say("x=\"20\" y=\"%d\" class=\"faint\"", y).text, text);
}

static void draw_axis(const links_report *r, double end_s, double step_s, buffer *out)
{
    int bottom = height_of(r) - AXIS_HEIGHT;
    for (long i = 0, last = lround(end_s / step_s); i <= last; i++) {
        double x = 100.0 * (double)i / (double)last;
        const char *anchor = i == 0 ? "start" : "middle";
        buffer_printf(out,
                      "<line class=\"grid\" x1=\"%.2f%%\" x2=\"%.2f%%\" y1=\"%d\" y2=\"%d\"/>\n", x,
                      x, LEGEND_HEIGHT, bottom);
        links_words place = links_say("x=\"%.2f%%\" y=\"%d\" class=\"faint\" text-anchor=\"%s\"", x,
                                      bottom + 16, anchor);
        links_plot_text(out, place.text,
                        links_say("%g", (double)i * step_s * (end_s > 2 ? 1 : 1e3)).text);
    }
    links_plot_text(
        out,
        links_say("x=\"50%%\" y=\"%d\" class=\"faint\" text-anchor=\"middle\"", bottom + 37).text,
        end_s > 2 ? "Time to the first token, s" : "Time to the first token, ms");
}

static void draw_bar(const links_report *r, const links_link *link, double end_s, int y,
                     buffer *out)
{
    const links_row *row = &link->rows[links_main_row(r)];
    double all_s = links_first_token_s(row), all = fmin(100 * all_s / end_s, 100);
    double base = fmin(100 * (row->prefill_s + row->step_s) / end_s, 100);
    buffer_puts(out, links_is_computed(link) ? "<g class=\"computed\">\n" : "<g>\n");
    draw_box(out, "base", 0, base, y + 23);
    draw_box(out, "wait", base, all, y + 23);
    if (all_s > end_s)
        buffer_printf(
            out,
            "<svg x=\"93%%\" y=\"%d\"><path class=\"paper\" d=\"M6 0h5l-6 22h-5zM16 0h5l-6 "
            "22h-5z\"/></svg>\n",
            y + 20);
    links_plot_text(out, links_say("x=\"0\" y=\"%d\" class=\"halo\"", y + 16).text,
                    links_say_link(r, link).text);
    links_plot_text(
        out, links_say("x=\"%.2f%%\" dx=\"7\" y=\"%d\" class=\"strong halo\"", all, y + 36).text,
        links_say_seconds(all_s).text);
    buffer_puts(out, "</g>\n");
}

static void draw(const links_report *r, buffer *out)
{
    double longest_s = longest_drawn_s(r), step_s = links_plot_round_up(longest_s / MAX_TICKS);
    double end_s = step_s * ceil(longest_s / step_s);
    draw_key(out, "base", 16, "Prefill and one decode step (modelled)");
    draw_key(out, "wait", 36, "KV transfer not hidden behind prefill");
    draw_axis(r, end_s, step_s, out);
    for (uint32_t i = 0; i < r->link_count; i++)
        draw_bar(r, &r->links[i], end_s, LEGEND_HEIGHT + (int)i * ROW_HEIGHT, out);
    buffer_puts(out, "</svg>\n");
}

void links_plot_bars(const links_report *r, buffer *out)
{
    buffer_printf(
        out,
        "<svg style=\"width:calc(100%% - %dpx)\" height=\"%d\" overflow=\"visible\" role=\"img\" "
        "aria-label=\"Time to the first token over each link\">\n",
        TIME_WIDTH, height_of(r));
    draw(r, out);
}

void links_plot_file(const links_report *r, buffer *out)
{
    int height = TITLE_HEIGHT + height_of(r) + FILE_MARGIN / 2;
    links_plot_open_file(out, FILE_WIDTH, height, LINKS_FORMAT, "");
    links_plot_text(
        out, links_say("x=\"%d\" y=\"34\" class=\"strong\" font-size=\"17\"", FILE_MARGIN).text,
        links_say("First token of a prompt of %s tokens, by link",
                  links_say_tokens(r->lengths.items[links_main_row(r)]).text)
            .text);
    links_plot_text(
        out, links_say("x=\"%d\" y=\"55\" class=\"faint\"", FILE_MARGIN).text,
        links_say("Prefill is modelled: %s.%s", links_say_pace(r).text, links_plot_note(r)).text);
    buffer_printf(out, "<svg x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" overflow=\"visible\">\n",
                  FILE_MARGIN, TITLE_HEIGHT, FILE_WIDTH - 2 * FILE_MARGIN - TIME_WIDTH,
                  height_of(r));
    draw(r, out);
    buffer_puts(out, "</svg>\n");
}

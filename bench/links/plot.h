/* plot.h: a report's plots, as SVG. They take their colours from links_plot_style. */
#ifndef BENCH_LINKS_PLOT_H
#define BENCH_LINKS_PLOT_H

#include "bench/links/words.h"

extern const char links_plot_style[]; /* CSS, for a light and a dark scheme. */

/* The main plot: a bar for each link's first token. It stretches to the width of its page. */
void links_plot_bars(const links_report *r, buffer *out);

/* The same as a file of its own, with a title and a background. */
void links_plot_file(const links_report *r, buffer *out);

/* A line for each link against the prompt's length. */
typedef struct {
    const char *title, *about, *axis;
    double (*value)(const links_link *link, uint32_t index);
    bool is_time;
    bool served; /* Over the served lengths, and without computed links. */
} links_curves;

void links_plot_curves(const links_report *r, const links_curves *curves, buffer *out);

/* For both kinds of plot. */

/* Starts a file, with links_plot_style and then `style`. It brings its own background, as the page
 * that shows it may not follow the system's scheme. */
void links_plot_open_file(buffer *out, int width, int height, int format, const char *style);

/* A <text> element. `place` is its attributes. */
void links_plot_text(buffer *out, const char *place, const char *text);

/* The least of 1, 2 and 5 times a power of ten that is at least so large. */
double links_plot_round_up(double value);

/* A blank and a sentence on what dashes mean, if there are any. */
const char *links_plot_note(const links_report *r);

#endif

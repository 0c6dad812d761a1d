#include "bench/links/plot.h"

#include <math.h>

/* The colours are Okabe and Ito's, which stay apart for colour-blind readers. */
const char links_plot_style[] =
    ":root{--paper:#fff;--ink:#1f2328;--faint:#59636e;--rule:#d8dee4;--base:#aab4be;"
    "--c0:#d55e00;--c1:#e69f00;--c2:#009e73;--c3:#0072b2;--c4:#cc79a7;--c5:#56b4e9;--c6:#666}\n"
    "@media(prefers-color-scheme:dark){:root{--paper:#0d1117;--ink:#e6edf3;--faint:#9ea7b3;"
    "--rule:#30363d;--base:#5b6673;--c0:#f0742a;--c3:#2f8fe0;--c5:#9bd6f7;--c6:#bbb}}\n"
    "svg{font:13px system-ui,-apple-system,'Segoe UI',Helvetica,Arial,sans-serif}\n"
    "text{fill:var(--ink)}text.faint{fill:var(--faint)}text.strong{font-weight:600}\n"
    ".halo{stroke:var(--paper);stroke-width:5;paint-order:stroke}\n"
    ".grid{stroke:var(--rule)}.paper{fill:var(--paper)}\n"
    ".base{color:var(--base)}.wait{color:var(--c0)}\n"
    ".mark{fill:currentColor;stroke:currentColor;stroke-width:1.5}\n"
    ".line{fill:none;stroke:currentColor;stroke-width:2}\n"
    ".computed .line,.computed rect.mark{stroke-dasharray:5 3}\n"
    ".computed .mark{fill:var(--paper)}.computed rect.mark{fill:currentColor;fill-opacity:.3}\n";

void links_plot_open_file(buffer *out, int width, int height, int format, const char *style)
{
    buffer_printf(out,
                  "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                  "viewBox=\"0 0 %d %d\" data-format=\"%d\">\n<style>\n%s%s</style>\n"
                  "<rect class=\"paper grid\" x=\".5\" y=\".5\" width=\"%d\" height=\"%d\" "
                  "rx=\"8\"/>\n",
                  width, height, width, height, format, links_plot_style, style, width - 1,
                  height - 1);
}

void links_plot_text(buffer *out, const char *place, const char *text)
{
    buffer_printf(out, "<text %s>", place);
    links_escape(out, text);
    buffer_puts(out, "</text>\n");
}

double links_plot_round_up(double value)
{
    double power = pow(10, floor(log10(value))), digit = value / power;
    return power * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
}

const char *links_plot_note(const links_report *r)
{
    return links_is_computed(&r->links[r->link_count - 1])
               ? " Dashed links are computed, not measured."
               : "";
}

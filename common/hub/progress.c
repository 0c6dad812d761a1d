#include "hub/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"

#define BAR_PERIOD_NS (100 * NS_PER_MS)
#define LINE_PERIOD_NS (10 * NS_PER_S)
#define KB 1e3
#define MB 1e6

/* With the rest of the line, this fits 80 columns. */
static const char FULL_BAR[] = "################";
enum { BAR_WIDTH = sizeof FULL_BAR - 1 };

hub_progress hub_progress_start(const char *name, int64_t first_bytes, int64_t total_bytes)
{
    hub_progress p = {.name = name,
                      .total_bytes = total_bytes,
                      .first_bytes = first_bytes,
                      .unit = total_bytes < MB ? "kB" : "MB",
                      .unit_bytes = total_bytes < MB ? KB : MB,
                      .start_ns = clock_now_ns(),
                      .terminal = isatty(STDERR_FILENO)};
    if (!p.terminal) {
        log_info("%s %s (%.1f %s)", first_bytes ? "resuming" : "downloading", name,
                 total_bytes / p.unit_bytes, p.unit);
        p.due_ns = p.start_ns + LINE_PERIOD_NS;
    }
    return p;
}

void hub_progress_show(hub_progress *p, int64_t done_bytes)
{
    uint64_t now_ns = clock_now_ns();
    if (now_ns < p->due_ns && !(p->terminal && done_bytes == p->total_bytes))
        return;
    p->due_ns = now_ns + (p->terminal ? BAR_PERIOD_NS : LINE_PERIOD_NS);

    double share = (double)done_bytes / MAX(p->total_bytes, 1);
    double mb_per_s =
        MAX(done_bytes - p->first_bytes, 0) / MB / clock_seconds(now_ns - p->start_ns + NS_PER_MS);
    if (p->terminal)
        fprintf(stderr, "\r%-22.22s [%-*.*s] %3d%% of %7.1f %s, %6.1f MB/s", p->name, BAR_WIDTH,
                (int)(share * BAR_WIDTH), FULL_BAR, (int)(share * 100),
                p->total_bytes / p->unit_bytes, p->unit, mb_per_s);
    else
        log_info("%s: %d%% of %.1f %s, %.1f MB/s", p->name, (int)(share * 100),
                 p->total_bytes / p->unit_bytes, p->unit, mb_per_s);
    p->bar_open = p->terminal;
}

void hub_progress_break(hub_progress *p)
{
    if (p->bar_open)
        fputc('\n', stderr);
    p->bar_open = false;
}

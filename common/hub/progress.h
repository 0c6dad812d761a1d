/* progress.h: shows a download on standard error: a bar on a terminal, else a line now and then. */
#ifndef HUB_PROGRESS_H
#define HUB_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    int64_t total_bytes, first_bytes;
    const char *unit; /* In which the total is shown. */
    double unit_bytes;
    uint64_t start_ns, due_ns;
    bool terminal, bar_open;
} hub_progress;

/* The first bytes are those of an earlier run, and do not count towards the speed. */
hub_progress hub_progress_start(const char *name, int64_t first_bytes, int64_t total_bytes);
void hub_progress_show(hub_progress *progress, int64_t done_bytes);

/* Ends the bar's line, so that other text may be printed. Showing more starts a new bar. */
void hub_progress_break(hub_progress *progress);

#endif

/* report.h: what a run of baton-bench router found. docs/bench-router.md gives the method. */
#ifndef BENCH_ROUTER_REPORT_H
#define BENCH_ROUTER_REPORT_H

#include "bench/router/probe.h"
#include "bench/router/readers.h"
#include "bench/router/settings.h"

typedef struct {
    front_tally tally;
    double cpu_s; /* The sender's. */
} front_pass;

typedef struct {
    front_latency idle, loaded;

    /* The two passes of the round whose ratio is the median. */
    front_pass router, bare;
    double lowest_ratio, highest_ratio;
    uint64_t peak_bytes;

    /* From when there are unread streams too. */
    front_pass beside_unread;
    uint64_t unread_peak_bytes;
    uint64_t early_kernel_bytes, late_kernel_bytes; /* Written to them, and not yet sent. */

    uint32_t idle_link_count, loaded_link_count; /* Connections from workers. */
} front_report;

void front_print_table(const front_settings *settings, const front_report *report);
void front_print_json(const front_settings *settings, const front_report *report);

#endif

/* report.h: what a run of baton-bench router found. docs/bench-router.md gives the method. */
#ifndef BENCH_ROUTER_REPORT_H
#define BENCH_ROUTER_REPORT_H

#include "bench/router/gauges.h"
#include "bench/router/probe.h"
#include "bench/router/readers.h"
#include "bench/router/settings.h"

typedef struct {
    front_tally tally;
    double cpu_s; /* The sender's. */
} front_pass;

/* What the router holds at the end of a phase. */
typedef struct {
    front_memory memory;
    front_connections workers, clients;
} front_holdings;

/* The unread streams' sockets fill in their first pass, and then the other passes follow. */
typedef enum {
    FRONT_IDLE,
    FRONT_LOADED,
    FRONT_FILLED,
    FRONT_UNREAD,
    FRONT_PHASE_COUNT
} front_phase;

typedef struct {
    front_latency idle, loaded;
    front_pass router, bare; /* Of the round whose ratio is the median. */
    double lowest_ratio, highest_ratio;
    front_pass beside_unread;
    front_holdings held[FRONT_PHASE_COUNT];
} front_report;

void front_print_table(const front_settings *settings, const front_report *report);
void front_print_json(const front_settings *settings, const front_report *report);

#endif

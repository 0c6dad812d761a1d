/* measure.h: one run: a real router between stand-in workers and many clients, on loopback. */
#ifndef BENCH_ROUTER_MEASURE_H
#define BENCH_ROUTER_MEASURE_H

#include "bench/router/report.h"

status front_measure(const front_settings *settings, front_report *out);

#endif

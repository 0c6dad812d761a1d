/* bare.h: the least that streaming can cost: a thread that calls send() for each token, on
 * loopback, to as many sockets as the router and by the same timetable as its workers. */
#ifndef BENCH_ROUTER_BARE_H
#define BENCH_ROUTER_BARE_H

#include "bench/router/readers.h"
#include "bench/router/settings.h"

typedef struct front_bare front_bare;

/* The settings must outlive it. */
status front_bare_create(const front_settings *settings, front_bare **out);
void front_bare_destroy(front_bare *bare);

/* Sends a pass of that event and reads it, and gives the CPU time of the sender alone. */
status front_bare_pass(front_bare *bare, const buffer *event, front_tally *tally, double *cpu_s);

#endif

/* ask.h: what a router says of itself. The calls block; STATUS_AGAIN means that it did not answer.
 */
#ifndef BENCH_ASK_H
#define BENCH_ASK_H

#include "base/address.h"
#include "base/json.h"

status bench_ask(const address *router, const char *route, buffer *body);

/* Its /cluster, which the caller deletes. */
status bench_ask_view(const address *router, cJSON **view);

/* In a page of /metrics, the sum of a metric's samples that have this among their labels. */
double bench_sum_samples(const char *page, const char *name, const char *label);

#endif

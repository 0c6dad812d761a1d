/* workers.h: decode workers with no model, on a thread of their own. Each has a real link to the
 * router, answers a request with its first token at once, and makes the others only when asked. */
#ifndef BENCH_ROUTER_WORKERS_H
#define BENCH_ROUTER_WORKERS_H

#include "base/address.h"
#include "bench/router/settings.h"
#include "bench/serve/words.h"

typedef struct front_workers front_workers;

/* They say random words. The settings and the words must outlive them. */
status front_workers_start(const front_settings *settings, const load_words *words,
                           const address *router, front_workers **out);

/* Has each worker take so many further steps, in which each of its streams gets a token. */
void front_workers_step(front_workers *workers, uint32_t step_count);

void front_workers_stop(front_workers *workers);

#endif

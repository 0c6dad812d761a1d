/* schemas.h: what structured output costs a server, as a ratio within one run. */
#ifndef BENCH_SERVE_SCHEMAS_H
#define BENCH_SERVE_SCHEMAS_H

#include "bench/serve/run.h"

/* Appends a `response_format` that is different for each number. No reply can complete it. */
void load_schema_write(uint32_t number, buffer *out);

/* In each round, runs the plan once as it is and once with a new schema for each request. Prints
 * the medians over the rounds. */
status load_schemas_compare(const load_plan *plan, uint32_t round_count);

#endif

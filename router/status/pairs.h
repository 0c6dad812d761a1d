/* pairs.h: a cluster's pairs in a few lines, though they number prefill times decode workers. */
#ifndef ROUTER_STATUS_PAIRS_H
#define ROUTER_STATUS_PAIRS_H

#include "base/json.h"

/* Appends tables, each with an empty line after it. A few pairs get a line each. Of more, the ready
 * ones get a line for each transport, and the others one for each worker that they share. */
void overview_write_pairs(const cJSON *pairs, buffer *out);

#endif

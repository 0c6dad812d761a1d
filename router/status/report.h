/* report.h: what `baton status` prints of /cluster. Each call appends lines of printable ASCII,
 * whatever the server sent. */
#ifndef ROUTER_STATUS_REPORT_H
#define ROUTER_STATUS_REPORT_H

#include "base/json.h"

/* Workers, pairs, and then the totals, which so stay on the screen however long the rest is. */
void overview_write(const cJSON *view, buffer *out);

/* Valid JSON again, with the same value, on one line. */
void overview_write_json(const char *json, size_t size, buffer *out);

#endif

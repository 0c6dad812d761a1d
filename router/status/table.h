/* table.h: cells made of a server's JSON, and lines of them set in columns. A cell holds only
 * printable ASCII, so nothing in it moves the cursor, and its size is its width. */
#ifndef ROUTER_STATUS_TABLE_H
#define ROUTER_STATUS_TABLE_H

#include "base/json.h"

typedef struct {
    char text[48];
} overview_cell;

/* A member of an object: NAN if it is absent or of another type, as from another release. */
double overview_number(const cJSON *object, const char *key);

/* Each gives "-" for "" or NAN. */
overview_cell overview_say_text(const char *text);
overview_cell overview_say_count(double count);
overview_cell overview_say_share(double part, double whole); /* Is 0% or 100% only if exactly so. */
overview_cell overview_say_seconds(double seconds);
overview_cell overview_say_speed(double bytes_per_s);

/* Of a worker in /cluster: "TP8 PP2 EP", and "" for one of a single rank. */
overview_cell overview_say_shape(const cJSON *worker);

/* Appends lines whose cells are parted by tabs, and empties `lines`. `sides` has an l or an r for
 * each column. */
void overview_align(buffer *lines, const char *sides, buffer *out);

#endif

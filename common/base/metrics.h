/* metrics.h: Prometheus text format 0.0.4. Owners keep plain numbers and write them on demand.
 * `labels` is empty, or pairs built by metrics_add_label. */
#ifndef BASE_METRICS_H
#define BASE_METRICS_H

#include <stdint.h>

#include "base/buffer.h"

enum { METRICS_MAX_BOUNDS = 24 };

typedef struct {
    const double *bounds; /* Ascending and positive, ended by 0; +Inf is implied. */
    uint64_t counts[METRICS_MAX_BOUNDS + 1];
    double sum;
} metrics_histogram;

void metrics_observe(metrics_histogram *histogram, double value);

/* Appends name="value", escaped, after a comma if there is a label before it. */
void metrics_add_label(buffer *labels, const char *name, const char *value);

void metrics_write_family(buffer *out, const char *name, const char *type, const char *help);
void metrics_write_value(buffer *out, const char *name, const char *labels, double value);
void metrics_write_histogram(buffer *out, const char *name, const char *labels,
                             const metrics_histogram *histogram);

#endif

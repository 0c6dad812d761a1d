/* report.h: prints the cells, as a table for each row while they come, or as JSON at the end. */
#ifndef BENCH_CLUSTER_REPORT_H
#define BENCH_CLUSTER_REPORT_H

#include "bench/cluster/cells.h"

/* A zeroed one, with its rig set, is empty. */
typedef struct {
    const rig *rig;
    const rig_row *row; /* The last cell's. */
    buffer json;
} rig_report;

void rig_report_add(rig_report *report, const rig_cell *cell);
void rig_report_finish(rig_report *report);

#endif

/* baton-bench cluster */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "bench/cluster/report.h"
#include "bench/commands.h"

typedef struct {
    rig rig;
    rig_report report;
    bool has_lab;
} run;

/* This comes before any cell, so that a host without namespaces is found at once. */
static status open_lab(void *user, rig_cell *cell)
{
    run *r = user;
    if (r->has_lab || !cell->row->lab_cells || !rig_cell_matches(cell, cell->row->lab_cells))
        return STATUS_OK;
    r->has_lab = true;
    if (bench_lab_open(&r->rig.lab) != STATUS_OK)
        return FAIL(STATUS_SYSTEM, "%s: %s. --only can leave that cell out", cell->name,
                    status_message());
    return STATUS_OK;
}

static status measure(void *user, rig_cell *cell)
{
    run *r = user;
    if (r->rig.settings.json)
        log_info("measuring %s", cell->name);
    status result = cell->row->measure(&r->rig, cell);
    rig_stop(&r->rig);
    if (result != STATUS_OK)
        return FAIL(result, "%s: %s", cell->name, status_message());
    rig_report_add(&r->report, cell);
    return STATUS_OK;
}

static status measure_all(run *r)
{
    TRY(rig_open(&r->rig));
    TRY(rig_cells_visit(r->rig.settings.only, open_lab, r));
    TRY(rig_cells_visit(r->rig.settings.only, measure, r));
    rig_report_finish(&r->report);
    return STATUS_OK;
}

/* Our processes and namespaces go with us. */
static void on_stop(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

int bench_cluster(int argc, char **argv)
{
    static run r = {.report.rig = &r.rig};
    int exit_status;
    if (!rig_settings_parse(argc, argv, &r.rig.settings, &exit_status))
        return exit_status;
    signal(SIGINT, on_stop);
    signal(SIGTERM, on_stop);
    if (measure_all(&r) == STATUS_OK)
        return EXIT_SUCCESS;
    log_error("%s", status_message());
    return EXIT_FAILURE;
}

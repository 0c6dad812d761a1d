/* cells.h: what can be measured. A row is one method. It has a cell for each choice of one word
 * from each of its axes, named as in "split/mixed/shaped/auto". A cell yields the row's figures. */
#ifndef BENCH_CLUSTER_CELLS_H
#define BENCH_CLUSTER_CELLS_H

#include "bench/cluster/rig.h"

enum { RIG_MAX_AXES = 3, RIG_MAX_WORDS = 3, RIG_MAX_FIGURES = 16, RIG_NAME_SIZE = 32 };

typedef struct {
    const char *key;     /* NULL ends a row's columns. */
    const char *heading; /* NULL leaves it to the JSON. */
    int decimals;
} rig_column;

typedef struct rig_cell rig_cell;

typedef struct {
    const char *name, *about;
    const char *axes[RIG_MAX_AXES][RIG_MAX_WORDS];
    const char *lab_cells; /* A pattern for those that need namespaces, or NULL. */
    rig_column columns[RIG_MAX_FIGURES + 1];
    size_t memory_size;
    status (*measure)(rig *r, rig_cell *cell);
} rig_row;

struct rig_cell {
    const rig_row *row;
    char name[RIG_NAME_SIZE];
    uint32_t place[RIG_MAX_AXES];    /* On each axis. The last one turns fastest. */
    void *memory;                    /* Shared by the cells of a row, and zeroed at first. */
    double figures[RIG_MAX_FIGURES]; /* By column. One that is not finite was not measured. */
};

extern const rig_row rig_failover, rig_overload, rig_aged, rig_split, rig_equal;

typedef status rig_visitor(void *user, rig_cell *cell);

/* Visits in order, until one fails, the cells that a list of shell patterns names or leads to. */
status rig_cells_visit(const char *patterns, rig_visitor *visit, void *user);

/* Fails if one of the patterns has no cell. */
status rig_cells_check(const char *patterns);

bool rig_cell_matches(const rig_cell *cell, const char *patterns);

#endif

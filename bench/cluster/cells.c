#include "bench/cluster/cells.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "bench/items.h"

static const rig_row *const rows[] = {&rig_failover, &rig_overload, &rig_aged, &rig_split,
                                      &rig_equal};

static status stop_at_match(char *pattern, void *name)
{
    int flags = FNM_PATHNAME | FNM_LEADING_DIR | FNM_CASEFOLD;
    return fnmatch(pattern, name, flags) == 0 ? STATUS_AGAIN : STATUS_OK;
}

bool rig_cell_matches(const rig_cell *cell, const char *patterns)
{
    return bench_read_items(patterns, stop_at_match, (void *)cell->name) != STATUS_OK;
}

static uint32_t word_count(const rig_row *row, int axis)
{
    uint32_t count = 0;
    while (count < RIG_MAX_WORDS && row->axes[axis][count])
        count++;
    return count;
}

/* False after the row's last cell. */
static bool advance(rig_cell *cell)
{
    for (int axis = RIG_MAX_AXES; axis-- > 0; cell->place[axis] = 0)
        if (++cell->place[axis] < word_count(cell->row, axis))
            return true;
    return false;
}

static void reset(rig_cell *cell)
{
    const rig_row *row = cell->row;
    size_t size = snprintf(cell->name, sizeof cell->name, "%s", row->name);
    for (int axis = 0; axis < RIG_MAX_AXES && word_count(row, axis); axis++)
        size += snprintf(cell->name + size, sizeof cell->name - size, "/%s",
                         row->axes[axis][cell->place[axis]]);
    for (int i = 0; i < RIG_MAX_FIGURES; i++)
        cell->figures[i] = NAN;
}

status rig_cells_visit(const char *patterns, rig_visitor *visit, void *user)
{
    status result = STATUS_OK;
    for (size_t i = 0; i < COUNT_OF(rows) && result == STATUS_OK; i++) {
        rig_cell cell = {.row = rows[i], .memory = mem_alloc(1, rows[i]->memory_size)};
        do {
            reset(&cell);
            if (rig_cell_matches(&cell, patterns))
                result = visit(user, &cell);
        } while (result == STATUS_OK && advance(&cell));
        free(cell.memory);
    }
    return result;
}

static status stop_at_first(void *user, rig_cell *cell)
{
    (void)user, (void)cell;
    return STATUS_AGAIN;
}

static void describe(const rig_row *row, buffer *out)
{
    buffer_printf(out, "\n  %s", row->name);
    for (int axis = 0; axis < RIG_MAX_AXES; axis++)
        for (uint32_t i = 0, count = word_count(row, axis); i < count; i++)
            buffer_printf(out, "%s%s%s", i ? "," : "/{", row->axes[axis][i],
                          i + 1 == count ? "}" : "");
}

static status check_pattern(char *pattern, void *user)
{
    (void)user;
    if (rig_cells_visit(pattern, stop_at_first, NULL) != STATUS_OK)
        return STATUS_OK;
    buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        describe(rows[i], &names);
    status_set_message("--only: no cell matches '%.100s'. The cells are:%s", pattern, names.data);
    buffer_free(&names);
    return STATUS_INVALID;
}

status rig_cells_check(const char *patterns)
{
    return bench_read_items(patterns, check_pattern, NULL);
}

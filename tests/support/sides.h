/* sides.h: the ranks of made-up workers. */
#ifndef TESTS_SUPPORT_SIDES_H
#define TESTS_SUPPORT_SIDES_H

#include "tests/support/dice.h"
#include "worker/handoff.h"

typedef struct {
    uint32_t tensor_size, stage_count, host_count;
} side_shape;

/* Fills `ranks`. The tensor size must divide the heads, or be a multiple of them. */
handoff_side side_make(handoff_extent extent, side_shape shape, wire_rank ranks[WIRE_MAX_RANKS]);

/* Of any shape that the extent allows, with at most so many ranks. */
handoff_side side_draw(dice *d, handoff_extent extent, uint32_t max_ranks,
                       wire_rank ranks[WIRE_MAX_RANKS]);

bool side_rank_holds(const wire_rank *rank, uint32_t layer, uint32_t head);

#endif

#include "tests/support/sides.h"

#include "base/mem.h"

handoff_side side_make(handoff_extent extent, side_shape shape, wire_rank ranks[WIRE_MAX_RANKS])
{
    const uint32_t count = shape.tensor_size * shape.stage_count;
    for (uint32_t rank = 0; rank < count; rank++) {
        compute_place place = {rank, shape.tensor_size, shape.stage_count};
        compute_range layers =
            compute_share(extent.layer_count, 1, shape.stage_count, compute_stage(place));
        ranks[rank] = (wire_rank){
            .first_layer = layers.first,
            .layer_count = layers.count,
            .first_head = compute_column(place) * extent.head_count / shape.tensor_size,
            .head_count = MAX(extent.head_count / shape.tensor_size, 1),
            .host = rank * shape.host_count / count,
        };
    }
    return (handoff_side){ranks, count};
}

handoff_side side_draw(dice *d, handoff_extent extent, uint32_t max_ranks,
                       wire_rank ranks[WIRE_MAX_RANKS])
{
    uint32_t tensor_size = dice_between(d, 1, MIN(max_ranks, 16));
    while (extent.head_count % tensor_size && tensor_size % extent.head_count)
        tensor_size--;
    uint32_t most = MIN(MIN(extent.layer_count, 4), max_ranks / tensor_size);
    uint32_t stage_count = dice_between(d, 1, most), host_count = dice_between(d, 1, 4);
    while (tensor_size * stage_count % host_count)
        host_count--;
    return side_make(extent, (side_shape){tensor_size, stage_count, host_count}, ranks);
}

bool side_rank_holds(const wire_rank *rank, uint32_t layer, uint32_t head)
{
    return layer - rank->first_layer < rank->layer_count &&
           head - rank->first_head < rank->head_count;
}

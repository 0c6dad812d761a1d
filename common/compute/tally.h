/* tally.h: how much of a model's weights a device has put in place. Any thread may add to one, or
 * read it. A zeroed tally stands at 0%, and a NULL one counts nothing. */
#ifndef COMPUTE_TALLY_H
#define COMPUTE_TALLY_H

#include <stdatomic.h>

#include "compute/compute.h"

struct compute_tally {
    atomic_size_t done_bytes, total_bytes;
};

static inline void compute_tally_expect(compute_tally *tally, size_t total_bytes)
{
    if (tally)
        tally->total_bytes = total_bytes;
}

static inline void compute_tally_add(compute_tally *tally, size_t size_bytes)
{
    if (tally)
        tally->done_bytes += size_bytes;
}

static inline uint32_t compute_tally_percent(const compute_tally *tally)
{
    size_t total_bytes = tally->total_bytes;
    return total_bytes ? 100 * tally->done_bytes / total_bytes : 0;
}

#endif

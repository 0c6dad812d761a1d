/* cores.h: deals a host's physical cores among workers, as two spinning thread pools on one core
 * slow each other far more than twofold. */
#ifndef ROUTER_CORES_H
#define ROUTER_CORES_H

#include <sched.h>
#include <stdint.h>

#include "base/buffer.h"

typedef struct {
    uint32_t core_count; /* 0 for some, if there are more shares than cores. */
    buffer cpus;         /* The allowed CPUs of those cores, as for --cpus. The caller frees it. */
} cores_share;

/* Fills zeroed shares with runs of neighbouring cores, so that a share spans few caches. Their
 * sizes differ by one at most, and the last is among the largest. */
status cores_deal(const cpu_set_t *allowed, uint32_t share_count, cores_share *shares);

#endif

/* share.h: one read-only copy of some bytes for all of a user's processes on a host.
 *
 * The first to bind the name, an abstract Unix socket, fills a memfd and seals it. Others connect,
 * and receive the memfd together with the listening socket itself. So every holder answers for the
 * name, and it lasts exactly as long as the bytes do. */
#ifndef COMPUTE_CPU_SHARE_H
#define COMPUTE_CPU_SHARE_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef struct cpu_share cpu_share;

typedef struct {
    const char *key; /* Stands for the contents. NULL makes a private copy. */
    size_t size;
    status (*fill)(void *user, void *zeroed);
    void *user;
    /* Holders that are silent for this long are given up on, for a private copy. */
    uint64_t patience_ns;
} cpu_share_request;

/* Calls `fill` unless another process supplies the bytes. */
status cpu_share_open(const cpu_share_request *request, cpu_share **out);
void cpu_share_close(cpu_share *share);

const void *cpu_share_data(const cpu_share *share);

#endif

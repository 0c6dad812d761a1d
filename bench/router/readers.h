/* readers.h: many sockets that carry events, read as fast as they come. The same code reads the
 * router and the bare sender, because on loopback a reader's habits decide what a send costs. */
#ifndef BENCH_ROUTER_READERS_H
#define BENCH_ROUTER_READERS_H

#include <stdint.h>

#include "base/buffer.h"

typedef struct front_readers front_readers;

typedef struct {
    uint64_t event_count, size_bytes;
    uint64_t segment_count; /* By the kernel. Events that shared a write would share a segment. */
    double seconds;
    double gap_p50_s, gap_p99_s; /* Between two events of a stream. */
} front_tally;

status front_readers_create(uint32_t capacity, front_readers **out);
void front_readers_destroy(front_readers *readers);

/* Takes the socket, even if it fails. */
status front_readers_add(front_readers *readers, int fd);

/* Reads until each socket has brought exactly so many events, which must be two or more. */
status front_readers_read(front_readers *readers, uint32_t event_count, front_tally *out);

/* The first event that was read, with its framing. */
const buffer *front_readers_sample(const front_readers *readers);

#endif

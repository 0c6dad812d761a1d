/* client.h: a short chat over a plain socket, since a library's own time would be counted as the
 * router's. */
#ifndef BENCH_ROUTER_CLIENT_H
#define BENCH_ROUTER_CLIENT_H

#include <stddef.h>
#include <stdint.h>

#include "base/address.h"

enum { FRONT_SILENCE_S = 30 }; /* After which a run gives up. */

/* With 0 for window_bytes, the kernel sizes the receive buffer. */
status front_connect(const address *to, int window_bytes, int *fd);

/* Asks for a stream, and reads it up to its first token. */
status front_ask(int fd, uint32_t max_tokens, bool logprobs);

/* Counts the events that end in these bytes. *last is the byte before them, and then their last. */
uint32_t front_count_events(const char *bytes, size_t size, char *last);

#endif

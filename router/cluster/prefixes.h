/* prefixes.h: which worker has how much of a prompt.
 *
 * The router mirrors each worker's prefix cache as a set of page keys. The mirror trails the cache
 * by one message and only guides placement: the worker looks every prompt up for itself. */
#ifndef ROUTER_CLUSTER_PREFIXES_H
#define ROUTER_CLUSTER_PREFIXES_H

#include <stddef.h>

#include "base/token.h"

/* Starts zeroed. */
typedef struct {
    uint64_t *slots; /* Open addressing, at most half full. 0 is a vacancy. */
    size_t slot_count, key_count;
} prefix_set;

/* The keys of one prompt's pages, hashed only as far as some worker has matched them, for each
 * page size that was asked about. NULL is one that has none yet. */
typedef struct prefix_chain prefix_chain;

/* Applies one of WIRE_CACHE's changes. The set never grows past max_keys. */
void prefix_set_change(prefix_set *set, uint64_t change, size_t max_keys);
void prefix_set_free(prefix_set *set);

/* How many of a request's tokens the set holds, in whole pages and short of the last token. */
uint32_t prefix_match(const prefix_set *set, uint32_t page_tokens, const token_request *request,
                      prefix_chain **chain);
void prefix_chain_free(prefix_chain *chain);

#endif

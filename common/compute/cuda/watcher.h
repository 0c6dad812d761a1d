/* watcher.h: calls back when a card's stream reaches a point.
 *
 * cudaLaunchHostFunc would hold the stream up while it runs, and is never called after an error. */
#ifndef COMPUTE_CUDA_WATCHER_H
#define COMPUTE_CUDA_WATCHER_H

#include "compute/cuda/card.h"

typedef struct cuda_watcher cuda_watcher;

status cuda_watcher_create(const cuda_card *card, cuda_watcher **out);

/* Makes the calls that are due first. NULL is ignored. */
void cuda_watcher_destroy(cuda_watcher *watcher);

/* Calls back, in order and on the watcher's thread, once all that the stream now holds has run or
 * failed; cuda_card_check there tells which. One thread at a time adds, and waits if 512 calls are
 * due. */
void cuda_watcher_add(cuda_watcher *watcher, void (*reached)(void *user), void *user);

#endif

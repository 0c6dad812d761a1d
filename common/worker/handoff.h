/* handoff.h: what the two halves of a hand-off must compute alike. */
#ifndef WORKER_HANDOFF_H
#define WORKER_HANDOFF_H

#include "kvtransfer/kvx.h"

/* Names the tokens whose KV a commit vouches for, whatever the page size at either end. */
void handoff_digest(const uint8_t salt[TOKEN_SALT_BYTES], const uint32_t *tokens, uint32_t count,
                    uint8_t digest[KVX_DIGEST_BYTES]);

#endif

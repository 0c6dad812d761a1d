#include "worker/handoff.h"

#include <sodium.h>

void handoff_digest(const uint8_t salt[TOKEN_SALT_BYTES], const uint32_t *tokens, uint32_t count,
                    uint8_t digest[KVX_DIGEST_BYTES])
{
    crypto_generichash(digest, KVX_DIGEST_BYTES, (const uint8_t *)tokens, count * sizeof *tokens,
                       salt, TOKEN_SALT_BYTES);
}

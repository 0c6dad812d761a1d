#include "kvtransfer/proof.h"

#include <xxhash.h>

#include "base/clock.h"
#include "base/mem.h"

enum { FIRST_ROUND_BYTES = 64 << 10, LAST_ROUND_BYTES = 4 << 20, GROWTH = 4 };
static const uint64_t LONG_ROUND_NS = 100 * NS_PER_MS;

static void send_round(kvx_proof *proof)
{
    uint32_t size = MIN(proof->round_bytes, KVX_FRAME_BYTES);
    /* No two words are alike, so a shift shows, and a compressing tunnel gains little. */
    uint64_t *words = proof->slot;
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = (i + proof->round_bytes) * UINT64_C(0x9e3779b97f4a7c15);
    kvx_record record = {.kind = KVX_RECORD_PROOF,
                         .label = {.size_bytes = size, .checksum = XXH3_64bits(words, size)}};

    proof->round_start_ns = clock_now_ns();
    proof->owed_credits = proof->round_bytes / size;
    for (uint32_t i = 0; i < proof->owed_credits; i++)
        kvx_pair_send(proof->pair, &record, words);
}

void kvx_proof_start(kvx_proof *proof, kvx_pair *pair, void *slot)
{
    *proof = (kvx_proof){.pair = pair, .slot = slot, .round_bytes = FIRST_ROUND_BYTES};
    send_round(proof);
}

bool kvx_proof_credit(kvx_proof *proof)
{
    if (--proof->owed_credits > 0)
        return false;
    uint64_t took_ns = clock_now_ns() - proof->round_start_ns;
    proof->bytes_per_s = proof->round_bytes * NS_PER_S / MAX(took_ns, 1);
    if (took_ns >= LONG_ROUND_NS || proof->round_bytes == LAST_ROUND_BYTES)
        return true;
    proof->round_bytes *= GROWTH;
    send_round(proof);
    return false;
}

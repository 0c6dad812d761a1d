/* proof.h: the sender's test of a new link. It sends checked bytes in rounds, each four times the
 * last, until a round is long enough to time well: 5.3 MiB on a fast link, 0.3 MiB at 10 Mb/s. */
#ifndef KVTRANSFER_PROOF_H
#define KVTRANSFER_PROOF_H

#include "kvtransfer/pair.h"

typedef struct {
    kvx_pair *pair;
    void *slot;
    uint32_t round_bytes, owed_credits;
    uint64_t round_start_ns;
    uint64_t bytes_per_s; /* Of the last round. */
} kvx_proof;

/* Borrows a slot until the proof is over. */
void kvx_proof_start(kvx_proof *proof, kvx_pair *pair, void *slot);

/* Takes a credit, and returns true if that completes the proof. */
bool kvx_proof_credit(kvx_proof *proof);

#endif

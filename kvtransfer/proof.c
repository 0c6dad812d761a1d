#include "kvtransfer/proof.h"

#include <sodium/randombytes.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"

/* The first full round also pays for page faults and slow start, so the best of a few counts. */
enum { FIRST_ROUND_BYTES = 64 << 10, GROWTH = 4, FULL_ROUNDS = 3 };
static const uint64_t LONG_ROUND_NS = 50 * NS_PER_MS;

/* No two words are alike, so a shift shows, and a compressing tunnel gains little. */
static void weave(uint64_t *words, const kvx_record *check, uint32_t slot)
{
    const uint64_t step = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t word = check->label.checksum + (uint64_t)slot * KVX_FRAME_BYTES * step;
    for (size_t i = 0; i < howmany(check->label.size_bytes, sizeof *words); i++)
        words[i] = word += step;
}

static status fill(const kvx_ring *ring, const kvx_record *check)
{
    uint64_t *staged = ring->on_gpu ? mem_alloc(KVX_FRAME_BYTES, 1) : NULL;
    status result = STATUS_OK;
    for (uint32_t slot = 0; slot < check->check.slot_count && result == STATUS_OK; slot++) {
        void *bytes = kvx_ring_at(ring, slot);
        weave(staged ? staged : bytes, check, slot);
        if (staged)
            result = ring->memory.copy(ring->memory.user, bytes, staged, check->label.size_bytes);
    }
    free(staged);
    return result;
}

status kvx_proof_verify(const kvx_ring *ring, const kvx_record *check)
{
    if (check->check.slot_count > ring->slot_count || ring->taken)
        return kvx_record_refuse(check);
    size_t size = check->label.size_bytes;
    uint64_t *wanted = mem_resize(NULL, KVX_FRAME_BYTES, 1);
    void *staged = ring->on_gpu ? mem_alloc(KVX_FRAME_BYTES, 1) : NULL;
    status result = STATUS_OK;
    for (uint32_t slot = 0; slot < check->check.slot_count && result == STATUS_OK; slot++) {
        const void *bytes = kvx_ring_at(ring, slot);
        weave(wanted, check, slot);
        if (staged)
            result = ring->memory.copy(ring->memory.user, staged, bytes, size);
        if (result == STATUS_OK && memcmp(wanted, staged ? staged : bytes, size) != 0)
            result = FAIL(STATUS_INVALID, "the link damages bytes");
    }
    free(staged);
    free(wanted);
    return result;
}

static status send_round(kvx_proof *proof)
{
    kvx_ring *ring = kvx_route_ring(proof->route);
    uint32_t count = MAX(howmany(proof->round_bytes, KVX_FRAME_BYTES), proof->lane_count);
    kvx_record record = {.kind = KVX_RECORD_PROOF,
                         .trial = kvx_route_trial(proof->route),
                         .label.size_bytes = proof->round_bytes / count};
    proof->check = record;
    proof->check.kind = KVX_RECORD_CHECK;
    proof->check.check.slot_count = proof->owed_credits = count;
    randombytes_buf(&proof->check.label.checksum, sizeof proof->check.label.checksum);

    /* Filling a shared ring is the whole of the transfer. */
    proof->start_ns = clock_now_ns();
    TRY(fill(ring, &proof->check));
    if (!kvx_route_is_shared(proof->route))
        proof->start_ns = clock_now_ns();
    for (uint32_t i = 0; i < count && kvx_ring_take(ring, &record.slot); i++)
        kvx_route_push(proof->route, &record);
    return STATUS_OK;
}

status kvx_proof_start(kvx_proof *proof, kvx_pair *pair, kvx_route *route, uint32_t lane_count)
{
    *proof = (kvx_proof){pair, route, lane_count, .round_bytes = FIRST_ROUND_BYTES};
    return send_round(proof);
}

void kvx_proof_on_credit(kvx_proof *proof)
{
    if (--proof->owed_credits > 0)
        return;
    proof->took_ns = MAX(clock_now_ns() - proof->start_ns, 1);
    uint64_t bytes_per_s = proof->round_bytes * NS_PER_S / proof->took_ns;
    /* A short round may have fitted a shaper's burst, so only equals are compared. */
    if (proof->repeat_count == 0 || bytes_per_s > proof->bytes_per_s)
        proof->bytes_per_s = bytes_per_s;
    kvx_route_expect(proof->route, proof->bytes_per_s);
    proof->check.check.bytes_per_s = proof->bytes_per_s;
    kvx_pair_send(proof->pair, &proof->check);
}

bool kvx_proof_awaits_check(const kvx_proof *proof)
{
    return proof->route && proof->owed_credits == 0;
}

status kvx_proof_on_checked(kvx_proof *proof)
{
    if (kvx_pair_facts(proof->pair)->config->is_brief)
        return STATUS_OK;
    uint32_t ring_bytes = kvx_ring_size(kvx_route_ring(proof->route));
    /* The first round may have waited for the library to make its connection. */
    bool is_long = proof->took_ns >= LONG_ROUND_NS && proof->round_bytes > FIRST_ROUND_BYTES;
    bool is_full = proof->round_bytes == ring_bytes;
    /* One long round may only mean that this host was busy. */
    proof->repeat_count = is_long || is_full ? proof->repeat_count + 1 : 0;
    if (proof->repeat_count + is_long >= FULL_ROUNDS)
        return STATUS_OK;
    if (proof->repeat_count == 0)
        proof->round_bytes = MIN(proof->round_bytes * GROWTH, ring_bytes);
    TRY(send_round(proof));
    return STATUS_AGAIN;
}

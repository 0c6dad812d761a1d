#include "kvtransfer/record.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "wire/identity.h"

enum { HASH_OFFSET = KVX_HEADER_BYTES - sizeof(uint64_t) };

static void put(uint8_t **at, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *(*at)++ = (uint8_t)(value >> (8 * i));
}

static uint64_t get(const uint8_t **at, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)(*at)[i] << (8 * i);
    *at += size;
    return value;
}

static uint64_t hash_header(const kvx_cursor *cursor, const uint8_t *header)
{
    uint8_t bytes[KVX_HEADER_BYTES], *at = bytes + HASH_OFFSET;
    memcpy(bytes, header, HASH_OFFSET);
    put(&at, cursor->sequence, 8);
    return XXH3_64bits_withSeed(bytes, sizeof bytes, cursor->nonce);
}

void kvx_record_encode(kvx_cursor *cursor, const kvx_record *record,
                       uint8_t header[KVX_HEADER_BYTES])
{
    uint8_t *at = memset(header, 0, KVX_HEADER_BYTES);
    put(&at, record->kind, 4);
    put(&at, record->label.size_bytes, 4);
    switch (record->kind) {
    case KVX_RECORD_HELLO:
        put(&at, record->label.checksum, 8);
        put(&at, record->hello.version, 4);
        put(&at, record->hello.worker, 8);
        put(&at, record->hello.nonce, 8);
        break;
    case KVX_RECORD_PROOF:
        put(&at, record->label.checksum, 8);
        break;
    case KVX_RECORD_FRAME:
        put(&at, record->label.checksum, 8);
        put(&at, record->label.grant, 8);
        put(&at, record->label.layer, 4);
        put(&at, record->label.first_token, 4);
        put(&at, record->label.token_count, 4);
        break;
    case KVX_RECORD_NOTE:
        put(&at, record->note.grant, 8);
        put(&at, record->note.kind, 4);
        memcpy(at, record->note.digest, KVX_DIGEST_BYTES);
        break;
    default:
        break;
    }
    at = header + HASH_OFFSET;
    put(&at, hash_header(cursor, header), 8);
    cursor->sequence++;
}

/* Returns the size of the largest payload that the record may have, or -1 if there is no such
 * record. */
static int64_t read_body(const uint8_t *at, kvx_record *record)
{
    switch (record->kind) {
    case KVX_RECORD_HELLO:
        record->label.checksum = get(&at, 8);
        record->hello.version = get(&at, 4);
        record->hello.worker = get(&at, 8);
        record->hello.nonce = get(&at, 8);
        return WIRE_IDENTITY_MAX_BYTES;
    case KVX_RECORD_PROOF:
        record->label.checksum = get(&at, 8);
        return KVX_FRAME_BYTES;
    case KVX_RECORD_FRAME:
        record->label.checksum = get(&at, 8);
        record->label.grant = get(&at, 8);
        record->label.layer = get(&at, 4);
        record->label.first_token = get(&at, 4);
        record->label.token_count = get(&at, 4);
        return KVX_FRAME_BYTES;
    case KVX_RECORD_NOTE:
        record->note.grant = get(&at, 8);
        record->note.kind = get(&at, 4);
        memcpy(record->note.digest, at, KVX_DIGEST_BYTES);
        return record->note.kind <= KVX_PROGRESS ? 0 : -1;
    case KVX_RECORD_HEARTBEAT:
    case KVX_RECORD_PROVED:
    case KVX_RECORD_CREDIT:
        return 0;
    }
    return -1;
}

status kvx_record_decode(kvx_cursor *cursor, const uint8_t header[KVX_HEADER_BYTES],
                         kvx_record *record)
{
    const uint8_t *at = header, *hash = header + HASH_OFFSET;
    kvx_record found = {.kind = get(&at, 4)};
    found.label.size_bytes = get(&at, 4);
    int64_t max_bytes = read_body(at, &found);

    bool first = cursor->sequence == 0, hello = found.kind == KVX_RECORD_HELLO;
    if (first && !hello)
        return FAIL(STATUS_INVALID, "what is at the other end is not a KV port of baton");
    if (first && found.hello.version != WIRE_VERSION)
        return FAIL(STATUS_UNSUPPORTED,
                    "protocol version: %d here, %u there; run one release of baton on both",
                    WIRE_VERSION, found.hello.version);
    if (get(&hash, 8) != hash_header(cursor, header))
        return FAIL(STATUS_INVALID, "record %" PRIu64 " is damaged or out of place",
                    cursor->sequence);
    if (found.label.size_bytes > max_bytes || hello != first)
        return FAIL(STATUS_INVALID, "record %" PRIu64 " is malformed", cursor->sequence);
    cursor->sequence++;
    *record = found;
    return STATUS_OK;
}

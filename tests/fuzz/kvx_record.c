/* Any bytes as a stream of record headers. No fuzzer finds a hash, so each header is also tried
 * with the right one, which is what a faulty peer would send. */
#include <assert.h>
#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "kvtransfer/record.h"
#include "wire/identity.h"

enum { HASH_OFFSET = KVX_HEADER_BYTES - sizeof(uint64_t) };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void seal(uint8_t *header, kvx_cursor cursor)
{
    memcpy(header + HASH_OFFSET, &(uint64_t){htole64(cursor.sequence)}, sizeof(uint64_t));
    uint64_t hash = htole64(XXH3_64bits_withSeed(header, KVX_HEADER_BYTES, cursor.nonce));
    memcpy(header + HASH_OFFSET, &hash, sizeof hash);
}

/* What was accepted is within its bounds, and comes back the same through the encoder. */
static void check(const kvx_record *record, kvx_cursor cursor)
{
    bool hello = record->kind == KVX_RECORD_HELLO;
    assert(hello == (cursor.sequence == 0));
    assert(record->label.size_bytes <= (hello ? WIRE_IDENTITY_MAX_BYTES : KVX_FRAME_BYTES));

    uint8_t first[KVX_HEADER_BYTES], second[KVX_HEADER_BYTES];
    kvx_cursor writer = cursor, reader = cursor;
    kvx_record again;
    kvx_record_encode(&writer, record, first);
    status result = kvx_record_decode(&reader, first, &again);
    assert(result == STATUS_OK && reader.sequence == writer.sequence);
    assert(!memcmp(&again.label, &record->label, sizeof again.label));
    kvx_record_encode(&cursor, &again, second);
    assert(!memcmp(first, second, sizeof first));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kvx_cursor cursor = {0};
    for (; size >= KVX_HEADER_BYTES; data += KVX_HEADER_BYTES, size -= KVX_HEADER_BYTES) {
        uint8_t sealed[KVX_HEADER_BYTES];
        seal(memcpy(sealed, data, sizeof sealed), cursor);

        kvx_record record;
        kvx_cursor before = cursor, scratch = cursor;
        if (kvx_record_decode(&scratch, data, &record) == STATUS_OK)
            assert(!memcmp(data, sealed, sizeof sealed));
        if (kvx_record_decode(&cursor, sealed, &record) != STATUS_OK)
            break;
        check(&record, before);
        if (record.kind == KVX_RECORD_HELLO)
            cursor.nonce = record.hello.nonce;
    }
    return 0;
}

/* record.h: what travels on a pair's connection. A record is a header of fixed size, and then
 * size_bytes of payload. Numbers are little-endian, and unused bytes are zero.
 *
 *   offset  0       4            8                                                    56     64
 *           | kind  | size_bytes | body                                               | hash |
 *   HELLO   "BTKV"               checksum:8 version:4 worker:8 nonce:8
 *   PROOF                        checksum:8
 *   FRAME                        checksum:8 grant:8 layer:4 first_token:4 token_count:4
 *   NOTE                         grant:8 kind:4 digest:16
 *
 * The hash is XXH3-64 of the 56 bytes and the record's sequence number, seeded with the nonce from
 * the reader's hello. So a header is good at one place in one connection, and nowhere else. A hello
 * comes before any nonce is known, and is hashed with zeros. Its first 20 bytes keep their layout
 * in every version. */
#ifndef KVTRANSFER_RECORD_H
#define KVTRANSFER_RECORD_H

#include "kvtransfer/kvx.h"

enum { KVX_HEADER_BYTES = 64 };

typedef enum {
    KVX_RECORD_HEARTBEAT = 1,
    KVX_RECORD_PROOF,  /* Test bytes, in place of a frame. */
    KVX_RECORD_PROVED, /* Ends the proof. The receiver echoes it. */
    KVX_RECORD_FRAME,
    KVX_RECORD_NOTE,
    KVX_RECORD_CREDIT,             /* Hands back the slot of the oldest frame or proof. */
    KVX_RECORD_HELLO = 0x564b5442, /* First in each direction, and only there. */
} kvx_record_kind;

typedef struct {
    kvx_record_kind kind;
    kvx_label label; /* size_bytes and checksum describe any payload; the rest is a frame's. */
    union {
        struct {
            uint32_t version;
            uint64_t worker, nonce;
        } hello; /* Its payload is the identity. */
        kvx_note note;
    };
} kvx_record;

/* One direction of a connection. A zeroed one stands before the hello. */
typedef struct {
    uint64_t nonce, sequence;
} kvx_cursor;

/* Both move the cursor on. */
void kvx_record_encode(kvx_cursor *cursor, const kvx_record *record,
                       uint8_t header[KVX_HEADER_BYTES]);

/* On success the payload fits a slot, and that of a hello fits WIRE_IDENTITY_MAX_BYTES.
 * STATUS_UNSUPPORTED: a hello of another version. */
status kvx_record_decode(kvx_cursor *cursor, const uint8_t header[KVX_HEADER_BYTES],
                         kvx_record *record);

#endif

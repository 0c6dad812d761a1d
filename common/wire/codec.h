/* codec.h: a record as a flat msgpack array. Each call writes a field or reads it, so that one
 * function describes a record for both directions. A reader ignores fields past those it knows.
 * After a reader's first failure, further calls leave their fields as they are. */
#ifndef WIRE_CODEC_H
#define WIRE_CODEC_H

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "lists travel as they lie in memory");

typedef struct {
    buffer *out; /* NULL when reading. */
    const char *bytes;
    size_t size;
    size_t offset;        /* Reading: of the next field. Writing: of the array's header. */
    uint32_t field_count; /* Reading: those left. Writing: those so far. */
    arena *memory;
    const char *problem;
} wire_codec;

wire_codec wire_codec_writer(buffer *out);
wire_codec wire_codec_reader(const char *bytes, size_t size, size_t offset, arena *memory);

/* Ends the record. A reader has then either a `problem`, or the `offset` of the next record. */
void wire_codec_finish(wire_codec *c);

/* Fails a reader, with that problem, unless the condition holds. */
void wire_codec_require(wire_codec *c, bool condition, const char *problem);

/* Returns the value that was written or read. A reader requires it to be no more than `max`. */
uint64_t wire_codec_number(wire_codec *c, uint64_t value, uint64_t max);

void wire_codec_bool(wire_codec *c, bool *value);
void wire_codec_u32(wire_codec *c, uint32_t *value);
void wire_codec_u64(wire_codec *c, uint64_t *value);
void wire_codec_float(wire_codec *c, float *value);
void wire_codec_text(wire_codec *c, const char **text, size_t max_bytes);

/* A list of plain items. Returns the items; a reader puts them in its arena. */
const void *wire_codec_list(wire_codec *c, const void *items, uint32_t *count, size_t item_size);

/* The same, for a list that has a place of its own with room for `capacity` items. */
void wire_codec_array(wire_codec *c, void *items, uint32_t *count, uint32_t capacity,
                      size_t item_size);

#endif

#include "wire/codec.h"

#include <assert.h>
#include <msgpack.h>
#include <string.h>

/* The header is always msgpack's "array 16", so that a writer can fill in the count last. */
enum { ARRAY_16 = 0xdc, MAP_32 = 0xdf, FIX_MAP = 0x80, FIX_STRING = 0xa0, HEADER_BYTES = 3 };

static int append(void *out, const char *bytes, size_t size)
{
    buffer_append(out, bytes, size);
    return 0;
}

static void write_field(wire_codec *c, msgpack_object field)
{
    msgpack_pack_object(&(msgpack_packer){c->out, append}, field);
    c->field_count++;
}

/* msgpack-c allocates for whatever count a container declares, so it never gets to see one. */
static bool starts_container(uint8_t byte)
{
    return (byte >= FIX_MAP && byte < FIX_STRING) || (byte >= ARRAY_16 && byte <= MAP_32);
}

/* A string in the result points into the input. */
static bool read_any_field(wire_codec *c, msgpack_object *field)
{
    wire_codec_require(c, c->field_count > 0 && c->offset < c->size, "a field is missing");
    if (!c->problem)
        wire_codec_require(c, !starts_container(c->bytes[c->offset]), "a field is nested");
    if (c->problem)
        return false;

    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    msgpack_unpack_return result = msgpack_unpack_next(&unpacked, c->bytes, c->size, &c->offset);
    *field = unpacked.data;
    msgpack_unpacked_destroy(&unpacked);
    c->field_count--;
    wire_codec_require(c, result == MSGPACK_UNPACK_SUCCESS, "a field is cut short or damaged");
    return !c->problem;
}

static bool read_field(wire_codec *c, msgpack_object_type type, msgpack_object *field)
{
    if (!read_any_field(c, field))
        return false;
    wire_codec_require(c, field->type == type, "a field has the wrong type");
    return !c->problem;
}

wire_codec wire_codec_writer(buffer *out)
{
    wire_codec c = {.out = out, .offset = out->size};
    buffer_extend(out, HEADER_BYTES);
    return c;
}

wire_codec wire_codec_reader(const char *bytes, size_t size, size_t offset, arena *memory)
{
    if (size < offset + HEADER_BYTES || (uint8_t)bytes[offset] != ARRAY_16)
        return (wire_codec){.problem = "it does not start as a record does"};
    const uint8_t *header = (const uint8_t *)bytes + offset;
    return (wire_codec){.bytes = bytes,
                        .size = size,
                        .offset = offset + HEADER_BYTES,
                        .field_count = header[1] << 8 | header[2],
                        .memory = memory};
}

void wire_codec_finish(wire_codec *c)
{
    if (c->out) {
        uint8_t header[HEADER_BYTES] = {ARRAY_16, c->field_count >> 8, c->field_count & 0xff};
        memcpy(c->out->data + c->offset, header, sizeof header);
        return;
    }
    for (msgpack_object unknown; c->field_count > 0 && !c->problem;)
        read_any_field(c, &unknown);
}

void wire_codec_require(wire_codec *c, bool condition, const char *problem)
{
    if (!condition && !c->out && !c->problem)
        c->problem = problem;
}

uint64_t wire_codec_number(wire_codec *c, uint64_t value, uint64_t max)
{
    msgpack_object field = {.type = MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = value};
    if (c->out)
        write_field(c, field);
    else if (read_field(c, field.type, &field))
        wire_codec_require(c, field.via.u64 <= max, "a number is out of range");
    return c->problem ? value : field.via.u64;
}

void wire_codec_bool(wire_codec *c, bool *value)
{
    *value = wire_codec_number(c, *value, true);
}

void wire_codec_u32(wire_codec *c, uint32_t *value)
{
    *value = (uint32_t)wire_codec_number(c, *value, UINT32_MAX);
}

void wire_codec_u64(wire_codec *c, uint64_t *value)
{
    *value = wire_codec_number(c, *value, UINT64_MAX);
}

/* As its bits: every value survives exactly, and zero takes one byte. */
void wire_codec_float(wire_codec *c, float *value)
{
    uint32_t bits;
    memcpy(&bits, value, sizeof bits);
    wire_codec_u32(c, &bits);
    memcpy(value, &bits, sizeof bits);
}

void wire_codec_text(wire_codec *c, const char **text, size_t max_bytes)
{
    msgpack_object field = {.type = MSGPACK_OBJECT_STR};
    if (c->out) {
        field.via.str = (msgpack_object_str){*text ? (uint32_t)strlen(*text) : 0, *text};
        write_field(c, field);
    } else if (read_field(c, field.type, &field)) {
        msgpack_object_str found = field.via.str;
        wire_codec_require(c, found.size <= max_bytes, "a string is too long");
        wire_codec_require(c, !found.size || !memchr(found.ptr, '\0', found.size),
                           "a string holds a NUL");
        if (!c->problem)
            *text = arena_copy(c->memory, found.ptr, found.size);
    }
}

/* Returns the bytes of a list that was read and is not empty; otherwise NULL. */
static const char *code_items(wire_codec *c, const void *items, uint32_t *count, uint32_t capacity,
                              size_t item_size)
{
    msgpack_object field = {.type = MSGPACK_OBJECT_BIN};
    if (c->out) {
        assert(*count <= capacity);
        field.via.bin = (msgpack_object_bin){(uint32_t)(*count * item_size), items};
        write_field(c, field);
        return NULL;
    }
    if (!read_field(c, field.type, &field))
        return NULL;
    wire_codec_require(c, field.via.bin.size % item_size == 0, "a list ends inside an item");
    wire_codec_require(c, field.via.bin.size / item_size <= capacity, "a list is too long");
    if (c->problem)
        return NULL;
    *count = (uint32_t)(field.via.bin.size / item_size);
    return *count ? field.via.bin.ptr : NULL;
}

const void *wire_codec_list(wire_codec *c, const void *items, uint32_t *count, size_t item_size)
{
    const char *found = code_items(c, items, count, UINT32_MAX / item_size, item_size);
    return found ? arena_copy(c->memory, found, *count * item_size) : items;
}

void wire_codec_array(wire_codec *c, void *items, uint32_t *count, uint32_t capacity,
                      size_t item_size)
{
    const char *found = code_items(c, items, count, capacity, item_size);
    if (found)
        memcpy(items, found, *count * item_size);
}

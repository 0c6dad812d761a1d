#include "decode/record.h"

#include "worker/handoff.h"

static void code(wire_codec *c, decode_record *r)
{
    r->kind = wire_codec_number(c, r->kind, DECODE_RECORD_KIND_COUNT - 1);
    switch (r->kind) {
    case DECODE_LISTENING:
    case DECODE_PASS_ON:
        wire_codec_text(c, &r->address, ADDRESS_TEXT_SIZE - 1);
        break;
    case DECODE_FRAME:
        wire_codec_u64(c, &r->frame.sender);
        handoff_code_label(c, &r->frame.label);
        break;
    case DECODE_WRITTEN:
        wire_codec_u64(c, &r->written.checksum);
        wire_codec_bool(c, &r->written.overflowed);
        break;
    case DECODE_BROKEN:
        wire_codec_u64(c, &r->broken.sender);
        r->broken.fault = wire_codec_number(c, r->broken.fault, WIRE_FAULT_COUNT - 1);
        wire_codec_require(c, r->broken.fault != WIRE_FAULT_NONE, "a pair broke with no fault");
        break;
    case DECODE_WRITE:
        r->write.pages =
            wire_codec_list(c, r->write.pages, &r->write.page_count, sizeof *r->write.pages);
        break;
    case DECODE_PASSING:
    case DECODE_DROP:
    case DECODE_RECORD_KIND_COUNT:
        break;
    }
    wire_codec_finish(c);
}

void decode_record_encode(const decode_record *record, buffer *out)
{
    wire_codec c = wire_codec_writer(out);
    decode_record copy = *record;
    code(&c, &copy);
}

status decode_record_decode(const void *bytes, size_t size, arena *memory, decode_record *out)
{
    wire_codec c = wire_codec_reader(bytes, size, 0, memory);
    decode_record record = {.frame = {0}}; /* The largest. */
    code(&c, &record);
    if (c.problem)
        return FAIL(STATUS_INVALID, "a record of the hand-off cannot be read: %s", c.problem);
    *out = record;
    return STATUS_OK;
}

#include "prefill/record.h"

#include "worker/handoff.h"

static void code_pack(wire_codec *c, prefill_record *r)
{
    wire_codec_u64(c, &r->pack.span);
    wire_codec_u32(c, &r->pack.connection);
    handoff_code_label(c, &r->pack.label);
    r->pack.pages = wire_codec_list(c, r->pack.pages, &r->pack.page_count, sizeof *r->pack.pages);
}

static void code_ready(wire_codec *c, prefill_record *r)
{
    r->ready.transport = wire_codec_number(c, r->ready.transport, KVX_TRANSPORT_COUNT - 1);
    wire_codec_text(c, &r->ready.via, KVX_VIA_SIZE - 1);
    wire_codec_bool(c, &r->ready.from_gpu);
    wire_codec_bool(c, &r->ready.to_gpu);
    wire_codec_u64(c, &r->ready.bytes_per_s);
    r->ready.slot_count = wire_codec_number(c, r->ready.slot_count, KVX_MAX_SLOTS);
}

static void code(wire_codec *c, prefill_record *r)
{
    r->kind = wire_codec_number(c, r->kind, PREFILL_KIND_COUNT - 1);
    wire_codec_u64(c, &r->route);
    switch (r->kind) {
    case PREFILL_DIAL:
        wire_codec_u64(c, &r->dial.decode);
        r->dial.rank = wire_codec_number(c, r->dial.rank, WIRE_MAX_RANKS - 1);
        wire_codec_text(c, &r->dial.at, ADDRESS_TEXT_SIZE - 1);
        break;
    case PREFILL_PACK:
        code_pack(c, r);
        break;
    case PREFILL_READY:
        code_ready(c, r);
        break;
    case PREFILL_BROKEN:
        r->broken.fault = wire_codec_number(c, r->broken.fault, WIRE_FAULT_COUNT - 1);
        wire_codec_require(c, r->broken.fault != WIRE_FAULT_NONE, "a break has no cause");
        break;
    case PREFILL_PACKED:
        wire_codec_u64(c, &r->packed.span);
        break;
    case PREFILL_HANG_UP:
    case PREFILL_ROOM:
    case PREFILL_KIND_COUNT:
        break;
    }
    wire_codec_finish(c);
}

void prefill_record_encode(const prefill_record *record, buffer *out)
{
    prefill_record copy = *record;
    wire_codec c = wire_codec_writer(out);
    code(&c, &copy);
}

status prefill_record_decode(const void *bytes, size_t size, arena *memory, prefill_record *out)
{
    prefill_record record = {.pack = {0}}; /* The largest member. */
    wire_codec c = wire_codec_reader(bytes, size, 0, memory);
    code(&c, &record);
    if (c.problem)
        return FAIL(STATUS_INVALID, "a record of the hand-off is damaged: %s", c.problem);
    *out = record;
    return STATUS_OK;
}

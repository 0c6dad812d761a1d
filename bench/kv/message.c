#include "bench/kv/message.h"

#include "wire/codec.h"

static void code_limit(wire_codec *c, uint32_t *value, uint32_t min, uint32_t max)
{
    wire_codec_u32(c, value);
    wire_codec_require(c, *value == OPTION_AUTO || (*value >= min && *value <= max),
                       "a number is out of range");
}

static void code_config(wire_codec *c, bench_session_config *config)
{
    compute_kv_group *kv = &config->shape.kv;
    wire_codec_u32(c, &kv->layer_count);
    wire_codec_u32(c, &kv->head_count);
    wire_codec_u32(c, &kv->key_size);
    wire_codec_u32(c, &kv->value_size);
    kv->type = wire_codec_number(c, kv->type, COMPUTE_FP8);
    wire_codec_u32(c, &config->shape.page_tokens);
    wire_codec_u64(c, &config->pool_bytes);

    kvx_options *transfer = &config->transfer;
    transfer->transport = wire_codec_number(c, transfer->transport, KVX_TRANSPORT_COUNT - 1);
    code_limit(c, &transfer->stream_count, 1, KVX_MAX_LANES);
    code_limit(c, &transfer->gid_index, 0, UINT8_MAX);
    wire_codec_text(c, &config->far_devices, BENCH_MAX_TEXT_BYTES);
    wire_codec_bool(c, &config->is_unasked);
    wire_codec_u32(c, &config->core_count);
    wire_codec_bool(c, &config->on_gpu);
    if (c->out || c->field_count) /* An older end leaves it out. */
        wire_codec_bool(c, &kv->latent);
}

static void code(wire_codec *c, bench_message *m)
{
    m->kind = wire_codec_number(c, m->kind, BENCH_KIND_COUNT - 1);
    wire_codec_text(c, &m->text, BENCH_MAX_TEXT_BYTES);
    wire_codec_u64(c, &m->number);
    if (m->kind == BENCH_FAILED)
        wire_codec_require(c, m->number > STATUS_OK && m->number <= STATUS_SYSTEM,
                           "a failure has no status");
    if (m->kind == BENCH_OPEN || m->kind == BENCH_ECHO)
        code_config(c, &m->config);
    if (m->kind == BENCH_EXPECT) {
        wire_codec_u64(c, &m->load.seed);
        wire_codec_u32(c, &m->load.token_count);
        wire_codec_u32(c, &m->load.handoff_count);
    }
    wire_codec_finish(c);
}

void bench_message_encode(const bench_message *message, buffer *out)
{
    wire_codec c = wire_codec_writer(out);
    bench_message copy = *message;
    code(&c, &copy);
}

status bench_message_decode(const char *bytes, size_t size, arena *memory, bench_message *out)
{
    wire_codec c = wire_codec_reader(bytes, size, 0, memory);
    bench_message message = {0};
    code(&c, &message);
    if (c.problem)
        return FAIL(STATUS_SYSTEM, "the other end's message cannot be read: %s", c.problem);
    *out = message;
    return STATUS_OK;
}

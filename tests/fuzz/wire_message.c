/* Whatever decodes is safe to use, took no more memory than its bytes justify, and encodes to
 * something that decodes to the same. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "decode/record.h"
#include "prefill/record.h"
#include "router/hosts_record.h"
#include "wire/identity.h"
#include "wire/message.h"
#include "worker/group_record.h"
#include "worker/handoff.h"
#include "worker/step_record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void use_ranks(handoff_side side)
{
    if (handoff_check(side, &(handoff_extent){0}) != STATUS_OK)
        return;
    uint32_t count;
    handoff_route *routes = handoff_routes(side, side, &count);
    assert(count > 0 && routes[0].from == 0 && routes[0].to == 0);
    free(routes);
}

static void use_prefill_record(const void *bytes, size_t size)
{
    arena memory = {0};
    buffer encoded[2] = {0};
    prefill_record record;
    if (prefill_record_decode(bytes, size, &memory, &record) == STATUS_OK) {
        assert(record.kind != PREFILL_READY || kvx_transport_name(record.ready.transport));
        prefill_record_encode(&record, &encoded[0]);
        status result = prefill_record_decode(encoded[0].data, encoded[0].size, &memory, &record);
        assert(result == STATUS_OK);
        prefill_record_encode(&record, &encoded[1]);
        assert(encoded[0].size == encoded[1].size &&
               memcmp(encoded[0].data, encoded[1].data, encoded[0].size) == 0);
    }
    buffer_free(&encoded[0]);
    buffer_free(&encoded[1]);
    arena_free(&memory);
}

static void use_decode_record(const void *bytes, size_t size)
{
    arena memory = {0};
    buffer encoded = {0};
    decode_record record, again;
    if (decode_record_decode(bytes, size, &memory, &record) == STATUS_OK) {
        assert(record.kind != DECODE_BROKEN ||
               (record.broken.fault != WIRE_FAULT_NONE && record.broken.fault < WIRE_FAULT_COUNT));
        decode_record_encode(&record, &encoded);
        status result = decode_record_decode(encoded.data, encoded.size, &memory, &again);
        assert(result == STATUS_OK && again.kind == record.kind && encoded.size <= size);
    }
    buffer_free(&encoded);
    arena_free(&memory);
}

/* Twice, so that the second finds tables, and tokens that may be pending. */
static void use_step_record(const void *bytes, size_t size)
{
    const engine_config config = {4, 9, 3, 18, 50, .max_rows = 8, .depth = 2};
    worker_step_reader *reader = worker_step_reader_create(&config, true, true);
    const engine_step *step;
    for (int i = 0; i < 2 && worker_step_read(reader, bytes, size, &step) == STATUS_OK; i++) {
        const compute_batch *b = &step->batch;
        assert(b->row_count <= config.max_rows && b->sequence_count <= config.max_sequences);
        for (const compute_sequence *s = b->sequences; s < b->sequences + b->sequence_count; s++)
            for (uint32_t at = 0; at < s->first_position + s->row_count; at++)
                assert(s->pages[at / config.page_tokens] < config.page_count);
        for (uint32_t row = 0; row < b->row_count; row++)
            assert(b->tokens[row] % COMPUTE_PENDING < config.vocab_size);
        for (uint32_t j = 0; j < b->sample_count; j++)
            assert(b->samples[j].row < b->row_count);
    }
    worker_step_reader_destroy(reader);

    arena memory = {0};
    worker_news news;
    if (worker_news_read(bytes, size, &memory, &news) == STATUS_OK &&
        news.kind == WORKER_NEWS_GREETING)
        assert(strlen(news.greeting) <= WORKER_MAX_GREETING_BYTES);
    arena_free(&memory);
}

static void use_group_record(const void *bytes, size_t size)
{
    arena memory = {0};
    buffer encoded = {0};
    group_record first, again;
    if (group_record_decode(bytes, size, &memory, &first) == STATUS_OK) {
        assert(first.rank < COMPUTE_MAX_RANKS && strlen(first.name) <= GROUP_NAME_BYTES);
        group_record_encode(&first, &encoded);
        status result = group_record_decode(encoded.data, encoded.size, &memory, &again);
        assert(result == STATUS_OK && again.kind == first.kind && again.number == first.number &&
               again.size == first.size && strcmp(again.text, first.text) == 0);
    }
    buffer_free(&encoded);
    arena_free(&memory);
}

static void use(const wire_message *m)
{
    if (m->kind == WIRE_ADMIT && m->admit.request.max_tokens < 1 << 16) {
        token_request *copy = token_request_copy(&m->admit.request);
        if (copy->max_tokens > 0)
            token_request_append(copy, 0);
        free(copy);
    }
    if (m->kind == WIRE_RANK) {
        use_prefill_record(m->rank.bytes, m->rank.size);
        use_decode_record(m->rank.bytes, m->rank.size);
        use_step_record(m->rank.bytes, m->rank.size);
        use_group_record(m->rank.bytes, m->rank.size);
    }
    hosts_record record;
    if (hosts_read(m, 2, &record))
        assert(record.worker < 2 && strlen(record.roster) < sizeof record.roster);
    if (m->kind == WIRE_READY) {
        status forth = wire_identity_compare(m->ready.identity, m->ready.kv_address);
        status back = wire_identity_compare(m->ready.kv_address, m->ready.identity);
        assert(forth == back);
        use_ranks((handoff_side){m->ready.ranks, m->ready.rank_count});
    }
}

static void assert_stable(const wire_message *message, arena *memory)
{
    buffer first = {0}, second = {0};
    wire_encode(message, &first);
    wire_message again;
    size_t offset = 0;
    status result = wire_decode(first.data, first.size, &offset, memory, &again);
    assert(result == STATUS_OK && offset == first.size);
    wire_encode(&again, &second);
    assert(first.size == second.size && memcmp(first.data, second.data, first.size) == 0);
    buffer_free(&first);
    buffer_free(&second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    status result = STATUS_OK;
    for (size_t offset = 0; offset < size && result == STATUS_OK;) {
        arena memory = {0};
        wire_message message;
        result = wire_decode((const char *)data, size, &offset, &memory, &message);
        assert(memory.size_bytes <= size + 128); /* Alignment pads each of up to six lists. */
        if (result == STATUS_OK) {
            use(&message);
            assert_stable(&message, &memory);
        }
        arena_free(&memory);
    }
    return 0;
}

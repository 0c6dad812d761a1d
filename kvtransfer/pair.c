#include "kvtransfer/pair.h"

#include <assert.h>
#include <sodium.h>
#include <string.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/mem.h"
#include "kvtransfer/stream.h"
#include "wire/identity.h"

/* Silence is counted in ticks, not read off the clock, so a process that was itself stopped does
 * not blame its peer on waking. */
enum { TICKS_PER_S = 2, SILENCE_S = 5 };

typedef enum { AWAITING_HELLO, AWAITING_IDENTITY, ACQUAINTED } pair_state;

struct kvx_pair {
    kvx_facts facts;
    const kvx_pair_handlers *handlers;
    void *user;

    int fd;
    kvx_stream *stream;
    pair_state state;
    kvx_record hello; /* Ours. */
    kvx_cursor in, out;

    struct event *tick;
    uint32_t silent_ticks;
    bool spoke; /* Since the last tick. */

    struct evbuffer *unread;
    kvx_record record;
    bool has_header; /* `record` waits for its payload. */
};

void kvx_pair_send(kvx_pair *pair, const kvx_record *record)
{
    uint8_t header[KVX_HEADER_BYTES];
    kvx_record_encode(&pair->out, record, header);
    kvx_stream_write(pair->stream, header, sizeof header);
    pair->spoke = true;
}

void kvx_pair_send_with(kvx_pair *pair, kvx_record record, const void *payload, size_t size)
{
    assert(size <= KVX_MAX_PAYLOAD_BYTES);
    record.label.size_bytes = size;
    record.label.checksum = kvx_record_seal(&pair->out, payload, size);
    kvx_pair_send(pair, &record);
    kvx_stream_write(pair->stream, payload, size);
}

/* Greeting */

/* Each end's nonce makes the keys fresh, whatever the other end replays. */
static void derive_keys(kvx_pair *pair, const uint8_t *their_nonce)
{
    static const wire_key none;
    const wire_key *key = pair->facts.config->key ? pair->facts.config->key : &none;
    bool sends = pair->facts.sends;
    struct {
        char purpose[16];
        uint8_t nonces[2][KVX_NONCE_BYTES];
    } input = {.purpose = "baton kv link"};
    memcpy(input.nonces[sends], pair->hello.hello.nonce, KVX_NONCE_BYTES);
    memcpy(input.nonces[!sends], their_nonce, KVX_NONCE_BYTES);

    uint8_t keys[2][sizeof pair->in.key];
    crypto_generichash((uint8_t *)keys, sizeof keys, (const uint8_t *)&input, sizeof input,
                       key->bytes, sizeof key->bytes);
    memcpy(pair->out.key, keys[sends], sizeof keys[0]);
    memcpy(pair->in.key, keys[!sends], sizeof keys[0]);
}

static status send_identity(kvx_pair *pair)
{
    kvx_facts *facts = &pair->facts;
    const kvx_config *config = facts->config;
    const kvx_options *options = &config->options;
    TRY(address_of_socket(pair->fd, &facts->local));
    TRY(address_of_peer(pair->fd, &facts->peer));
    if (kvx_devices_choose(options, &facts->local, &facts->devices) != STATUS_OK)
        return STATUS_UNSUPPORTED;
    facts->ours = (kvx_terms){
        .worker = config->worker,
        .demand = options->transport,
        .slot_count = config->memory->slot_count,
        .stream_count = options->stream_count == OPTION_AUTO ? 0 : options->stream_count,
        .rdma_count = facts->devices.rdma_count,
        .rdma_only = options->devices && facts->devices.rdma_count == facts->devices.count,
        .has_gpu = config->memory->take != NULL,
    };
    kvx_pair_send_with(pair, (kvx_record){.kind = KVX_RECORD_IDENTITY, .terms = facts->ours},
                       config->identity, strlen(config->identity));
    return STATUS_OK;
}

static status on_hello(kvx_pair *pair)
{
    if (!pair->facts.sends)
        kvx_pair_send(pair, &pair->hello);
    derive_keys(pair, pair->record.hello.nonce);
    pair->state = AWAITING_IDENTITY;
    return pair->facts.sends ? send_identity(pair) : STATUS_OK;
}

static status on_identity(kvx_pair *pair, const char *identity)
{
    if (!pair->facts.sends)
        TRY(send_identity(pair));
    if (wire_identity_compare(pair->facts.config->identity, identity) != STATUS_OK)
        return STATUS_UNSUPPORTED;
    pair->facts.theirs = pair->record.terms;
    pair->state = ACQUAINTED;
    return STATUS_OK;
}

/* A receiver that refuses a header answers in a way that lets the sender see the cause too. */
static status explain(kvx_pair *pair, status refusal)
{
    if (!pair->facts.sends && refusal == STATUS_UNSUPPORTED)
        kvx_pair_send(pair, &pair->hello);
    if (pair->state != AWAITING_IDENTITY)
        return refusal;
    if (!pair->facts.sends)
        kvx_stream_write(pair->stream, (uint8_t[KVX_HEADER_BYTES]){0}, KVX_HEADER_BYTES);
    return FAIL(STATUS_UNSUPPORTED, "the two ends' cluster keys differ; give every worker and "
                                    "router the same --cluster-key-file");
}

/* Receiving */

static status deliver(kvx_pair *pair, const char *payload)
{
    const kvx_record *record = &pair->record;
    if (record->kind == KVX_RECORD_HELLO)
        return on_hello(pair);
    if ((record->kind == KVX_RECORD_IDENTITY) != (pair->state == AWAITING_IDENTITY))
        return kvx_record_refuse(record);
    if (record->kind == KVX_RECORD_IDENTITY)
        TRY(on_identity(pair, payload));
    if (record->kind == KVX_RECORD_HEARTBEAT)
        return STATUS_OK;
    return pair->handlers->record(pair->user, record, payload);
}

/* STATUS_AGAIN: the next record has not come whole. */
static status receive(kvx_pair *pair)
{
    const kvx_record *record = &pair->record;
    if (!pair->has_header) {
        uint8_t header[KVX_HEADER_BYTES];
        if (evbuffer_get_length(pair->unread) < sizeof header)
            return STATUS_AGAIN;
        evbuffer_remove(pair->unread, header, sizeof header);
        status result = kvx_record_decode(&pair->in, header, &pair->record);
        if (result != STATUS_OK)
            return explain(pair, result);
    }
    if (!kvx_record_has_payload(record->kind))
        return deliver(pair, "");

    size_t size = record->label.size_bytes;
    pair->has_header = evbuffer_get_length(pair->unread) < size;
    if (pair->has_header)
        return STATUS_AGAIN;
    char payload[KVX_MAX_PAYLOAD_BYTES + 1];
    evbuffer_remove(pair->unread, payload, size);
    payload[size] = '\0';
    if (kvx_record_seal(&pair->in, payload, size) != record->label.checksum)
        return FAIL(STATUS_INVALID, "the link damages bytes");
    return deliver(pair, payload);
}

wire_fault kvx_fault_of(status failure)
{
    return failure == STATUS_INVALID       ? WIRE_FAULT_CORRUPT
           : failure == STATUS_UNSUPPORTED ? WIRE_FAULT_REFUSED
                                           : WIRE_FAULT_LOST;
}

static void on_readable(void *user)
{
    kvx_pair *pair = user;
    /* What follows a join is for a lane to read. */
    int first_bytes = KVX_HEADER_BYTES - (int)evbuffer_get_length(pair->unread);
    status result = kvx_stream_read(pair->stream, pair->unread,
                                    pair->state == AWAITING_HELLO ? first_bytes : -1);
    while (result == STATUS_OK && (result = receive(pair)) == STATUS_OK)
        if (pair->state == ACQUAINTED)
            pair->silent_ticks = 0;
    if (result != STATUS_AGAIN)
        pair->handlers->broken(pair->user, kvx_fault_of(result));
}

static void on_tick(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    kvx_pair *pair = user;
    if (++pair->silent_ticks > SILENCE_S * TICKS_PER_S) {
        status_set_message("nothing was heard for %d s", SILENCE_S);
        pair->handlers->broken(pair->user, WIRE_FAULT_TIMEOUT);
    } else if (pair->state == ACQUAINTED && !pair->spoke) {
        kvx_pair_send(pair, &(kvx_record){.kind = KVX_RECORD_HEARTBEAT});
    } else {
        pair->spoke = false;
    }
}

kvx_pair *kvx_pair_create(struct event_base *loop, int fd, bool sends, const kvx_config *config,
                          const kvx_pair_handlers *handlers, void *user)
{
    kvx_pair *pair = mem_alloc(1, sizeof *pair);
    *pair = (kvx_pair){
        .facts = {.loop = loop, .config = config, .sends = sends},
        .handlers = handlers,
        .user = user,
        .fd = fd,
        .stream = kvx_stream_create(loop, fd, on_readable, pair),
        .hello = {.kind = KVX_RECORD_HELLO, .hello.version = WIRE_VERSION},
        .tick = event_new(loop, -1, EV_PERSIST, on_tick, pair),
        .unread = evbuffer_new(),
    };
    randombytes_buf(pair->hello.hello.nonce, KVX_NONCE_BYTES);
    loop_start_timer(pair->tick, NS_PER_S / TICKS_PER_S);
    if (sends)
        kvx_pair_send(pair, &pair->hello);
    return pair;
}

void kvx_pair_destroy(kvx_pair *pair)
{
    if (!pair)
        return;
    event_free(pair->tick);
    kvx_stream_destroy(pair->stream);
    evbuffer_free(pair->unread);
    free(pair);
}

const kvx_facts *kvx_pair_facts(const kvx_pair *pair)
{
    return &pair->facts;
}

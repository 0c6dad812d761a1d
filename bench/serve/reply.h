/* reply.h: what became of one request, and the reader of its server-sent events. The reader takes
 * the time as an argument, and touches no socket. */
#ifndef BENCH_SERVE_REPLY_H
#define BENCH_SERVE_REPLY_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum { LOAD_MAX_EVENT_BYTES = 4 << 20, LOAD_MAX_KEPT_BYTES = 64 << 20 };

/* A reply stays open if the run is interrupted, or meets its deadline. */
typedef enum { LOAD_OPEN, LOAD_COMPLETED, LOAD_FAILED } load_state;

/* A chunk is an event with a choice, with or without text. */
typedef struct {
    load_state state;
    uint32_t chunk_count;
    uint64_t sent_ns;               /* On the monotonic clock. */
    uint64_t queued_ns;             /* How long after it was due. */
    uint64_t *chunk_ns;             /* When each came, counted from sent_ns. */
    uint32_t input_len, output_len; /* The server's counts, where it gives them. */
    uint64_t ended_ns;              /* Counted from sent_ns. */
    uint16_t http_status;           /* 0 if none came. */
    bool timed_out;
    buffer text;
    char *error;
} load_reply;

/* A zeroed reader, with `reply` set, is at the start of a stream. */
typedef struct {
    load_reply *reply;
    buffer line, data;
    bool begun, after_return, finished;
} load_reader;

/* Takes the next bytes, cut anywhere. After a failure, only load_reader_free may follow. */
status load_reader_push(load_reader *reader, const char *bytes, size_t size, uint64_t now_ns);

/* At the end of the body: succeeds if it was a whole reply. */
status load_reader_end(load_reader *reader, uint64_t now_ns);
void load_reader_free(load_reader *reader);

/* Appends the message of an error body, in any of the usual shapes, or else the body's start. */
void load_quote_error(const char *body, size_t size, buffer *out);

void load_reply_free(load_reply *reply);

#endif

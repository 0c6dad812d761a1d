/* frame.h: what a control link puts in each ZeroMQ message: this header, little-endian, and then
 * any number of encoded messages. The magic and the version keep their places in every release. */
#ifndef WIRE_FRAME_H
#define WIRE_FRAME_H

#include <stdint.h>

enum {
    WIRE_FRAME_MAGIC = 0x6e746162,   /* "batn" */
    WIRE_FRAME_MAX_BYTES = 64 << 20, /* A prompt of over 16 million tokens. */
};

typedef enum {
    WIRE_FRAME_GREETING, /* From a worker, first on its connection. */
    WIRE_FRAME_WELCOME,  /* The router's answer, whatever the worker's version. */
    WIRE_FRAME_MESSAGES, /* Without any, it only asks whether the connection still stands. */
    WIRE_FRAME_FAREWELL, /* From a router, which has no way to close one connection. */
} wire_frame_type;

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t type;
    uint32_t epoch;    /* Names the link; the worker draws it. */
    uint32_t sequence; /* Counts the sender's WIRE_FRAME_MESSAGES from 0, and wraps. */
} wire_frame;

#endif

/* reply.h: the stages between a model's tokens and the text that a client sees: decoding, then
 * stop strings. What they append is whole characters, and is never taken back. */
#ifndef ROUTER_CHAT_REPLY_H
#define ROUTER_CHAT_REPLY_H

#include "router/chat/stop.h"
#include "tokenizer/tokenizer.h"

/* Read-only outside reply.c. */
typedef struct {
    tokenizer_stream stream;
    buffer piece; /* What the last token decoded to. */
    chat_stop *stop;
    const buffer *stopped_by; /* The stop string that ended the reply; push no more. */
    size_t character_count;   /* Decoded so far, held back or not. */
} chat_reply;

/* The arguments are those of chat_stop_create. */
void chat_reply_init(chat_reply *reply, const buffer *stops, size_t stop_count, bool keep_stop);
void chat_reply_free(chat_reply *reply);

/* Takes one token's bytes. */
void chat_reply_push(chat_reply *reply, const char *bytes, size_t size, buffer *text);

/* The same, but no stop string can begin in them. Not after a push. */
void chat_reply_pass(chat_reply *reply, const char *bytes, size_t size, buffer *text);

/* Ends the reply, and appends whatever the stages still hold. */
void chat_reply_finish(chat_reply *reply, buffer *text);

#endif

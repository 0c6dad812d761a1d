#include "router/chat/reply.h"

#include <assert.h>

#include "base/utf8.h"

void chat_reply_init(chat_reply *reply, const buffer *stops, size_t stop_count, bool keep_stop)
{
    *reply = (chat_reply){.stop = chat_stop_create(stops, stop_count, keep_stop)};
}

void chat_reply_free(chat_reply *reply)
{
    chat_stop_destroy(reply->stop);
    buffer_free(&reply->piece);
}

static void pass_on(chat_reply *reply, buffer *text)
{
    buffer *piece = &reply->piece;
    reply->character_count += utf8_count_characters(piece->data, piece->size);
    reply->stopped_by = chat_stop_push(reply->stop, piece->data, piece->size, text);
    buffer_truncate(piece, 0);
}

void chat_reply_push(chat_reply *reply, const char *bytes, size_t size, buffer *text)
{
    assert(!reply->stopped_by);
    tokenizer_stream_push(&reply->stream, bytes, size, &reply->piece);
    pass_on(reply, text);
}

void chat_reply_pass(chat_reply *reply, const char *bytes, size_t size, buffer *text)
{
    size_t start = text->size;
    tokenizer_stream_push(&reply->stream, bytes, size, text);
    reply->character_count += utf8_count_characters(buffer_text(text) + start, text->size - start);
}

void chat_reply_finish(chat_reply *reply, buffer *text)
{
    if (reply->stopped_by)
        return;
    tokenizer_stream_flush(&reply->stream, &reply->piece);
    pass_on(reply, text);
    chat_stop_flush(reply->stop, text);
}

/* From ids to text. */
#include "base/utf8.h"
#include "tokenizer/parts.h"

uint32_t tokenizer_size(const tokenizer *t)
{
    return t->vocabulary.count;
}

const char *tokenizer_bytes(const tokenizer *t, uint32_t id, size_t *size)
{
    const vocabulary *v = &t->vocabulary;
    *size = id < v->count ? v->tokens[id].size : 0;
    return id < v->count ? v->bytes.data + v->tokens[id].offset : "";
}

bool tokenizer_is_special(const tokenizer *t, uint32_t id)
{
    return id < t->vocabulary.count && t->vocabulary.tokens[id].special;
}

static void push_byte(tokenizer_stream *stream, uint8_t byte, buffer *text)
{
    stream->pending[stream->pending_count++] = byte;
    size_t length;
    if (utf8_measure((const char *)stream->pending, stream->pending_count, &length)) {
        buffer_append(text, stream->pending, length);
        stream->pending_count = 0;
    } else if (length < stream->pending_count) { /* It cuts a character short, and starts anew. */
        tokenizer_stream_flush(stream, text);
        push_byte(stream, byte, text);
    } else if (stream->pending[0] < 0xC2 || stream->pending[0] > 0xF4) { /* It starts none. */
        tokenizer_stream_flush(stream, text);
    }
}

void tokenizer_stream_push(tokenizer_stream *stream, const char *bytes, size_t size, buffer *text)
{
    for (size_t i = 0; i < size; i++)
        push_byte(stream, bytes[i], text);
}

void tokenizer_stream_flush(tokenizer_stream *stream, buffer *text)
{
    if (stream->pending_count > 0)
        buffer_puts(text, UTF8_REPLACEMENT);
    stream->pending_count = 0;
}

/* From ids to text. */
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

/* The size of the character that a byte begins, or 0 if it begins none. */
static unsigned character_size(uint8_t lead)
{
    return lead < 0x80   ? 1
           : lead < 0xC2 ? 0
           : lead < 0xE0 ? 2
           : lead < 0xF0 ? 3
           : lead < 0xF5 ? 4
                         : 0;
}

/* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
static bool continues(const tokenizer_stream *stream, uint8_t byte)
{
    uint8_t lead = stream->pending_count == 1 ? stream->pending[0] : 0;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

void tokenizer_stream_push(tokenizer_stream *stream, const char *bytes, size_t size, buffer *text)
{
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = bytes[i];
        if (!continues(stream, byte))
            tokenizer_stream_flush(stream, text);
        stream->pending[stream->pending_count++] = byte;
        unsigned needed = character_size(stream->pending[0]);
        if (needed == 0) {
            tokenizer_stream_flush(stream, text);
        } else if (needed == stream->pending_count) {
            buffer_append(text, stream->pending, needed);
            stream->pending_count = 0;
        }
    }
}

void tokenizer_stream_flush(tokenizer_stream *stream, buffer *text)
{
    if (stream->pending_count > 0)
        buffer_puts(text, "\xEF\xBF\xBD");
    stream->pending_count = 0;
}

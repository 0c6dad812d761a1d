#include "router/openai/echo.h"

#include <string.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "router/chat/reply.h"

/* A text prompt is echoed as it was sent: without a BOS that the tokenizer added, and not
 * normalised. So its tokens only say how far to copy. */
static void copy_original(openai_echo *e, const tokenizer *t, size_t index, size_t *cursor)
{
    const buffer *original = &e->prompt->text;
    uint32_t token = e->prompt->ids.ids[index];
    size_t size, left = original->size - *cursor;
    const char *bytes = tokenizer_bytes(t, token, &size);
    if (tokenizer_is_special(t, token) &&
        (size > left || memcmp(original->data + *cursor, bytes, size) != 0))
        size = 0;
    *cursor += index + 1 == e->count ? left : MIN(size, left);

    size_t start = e->text.size, end = *cursor;
    while (end > start && utf8_continues(original->data[end]))
        end--;
    buffer_append(&e->text, original->data + start, end - start);
}

static void decode_token(openai_echo *e, const tokenizer *t, size_t index, tokenizer_stream *stream)
{
    size_t size;
    const char *bytes = tokenizer_bytes(t, e->prompt->ids.ids[index], &size);
    tokenizer_stream_push(stream, bytes, size, &e->text);
    if (index + 1 == e->count)
        tokenizer_stream_flush(stream, &e->text);
}

static void make_text(openai_echo *e, const tokenizer *t)
{
    e->count = e->prompt->ids.count;
    e->marks = mem_alloc(e->count, sizeof *e->marks);
    tokenizer_stream stream = {0};
    size_t cursor = 0;
    for (size_t i = 0; i < e->count; i++) {
        size_t start = e->text.size;
        if (e->prompt->given_as_ids || e->prompt->is_truncated)
            decode_token(e, t, i, &stream);
        else
            copy_original(e, t, i, &cursor);
        e->marks[i] = (openai_echo_mark){e->character_count, e->text.size};
        e->character_count +=
            utf8_count_characters(buffer_text(&e->text) + start, e->text.size - start);
    }
}

void openai_echo_init(openai_echo *e, const openai_request *request, const openai_prompt *prompt)
{
    *e = (openai_echo){.prompt = prompt};
    if (request->echo)
        make_text(e, request->model->tokenizer);
    if (request->tokens.prompt_top_count != TOKEN_NO_LOGPROBS) {
        e->top_stride = request->tokens.prompt_top_count;
        e->scores = mem_alloc(prompt->ids.count, sizeof *e->scores);
        e->tops = mem_alloc(prompt->ids.count * e->top_stride, sizeof *e->tops);
    }
}

void openai_echo_free(openai_echo *e)
{
    free(e->marks);
    buffer_free(&e->text);
    free(e->scores);
    free(e->tops);
}

void openai_echo_take_score(openai_echo *e, const token_result *score)
{
    if (!e->scores || e->scored_count + 1 == e->prompt->ids.count)
        return;
    size_t index = ++e->scored_count, top_count = MIN(score->top_count, e->top_stride);
    e->scores[index] = (openai_echo_score){score->logprob, score->rank, top_count};
    memcpy(e->tops + index * e->top_stride, score->top, top_count * sizeof *e->tops);
}

size_t openai_echo_text_end(const openai_echo *e, size_t token_count)
{
    return token_count ? e->marks[token_count - 1].text_end : 0;
}

#include "router/openai/choice.h"

#include <string.h>

#include "base/mem.h"

static size_t top_stride(const openai_choice *c)
{
    return MAX(c->request->tokens.sampling.top_count, 0);
}

const token_value *openai_choice_tops(const openai_choice *c, size_t entry)
{
    return c->tops + entry * top_stride(c);
}

static openai_entry *add_entry(openai_choice *c, uint32_t token, size_t text_offset)
{
    if (c->count == c->capacity) {
        c->capacity = 2 * c->capacity + 4;
        c->entries = mem_resize(c->entries, c->capacity, sizeof *c->entries);
        c->tops = mem_resize(c->tops, c->capacity * top_stride(c), sizeof *c->tops);
    }
    c->entries[c->count] = (openai_entry){.token = token, .text_offset = text_offset};
    return &c->entries[c->count++];
}

static void set_score(openai_choice *c, size_t index, const token_result *result)
{
    openai_entry *entry = &c->entries[index];
    entry->logprob = result->logprob;
    entry->top_count = MIN(result->top_count, top_stride(c));
    memcpy(c->tops + index * top_stride(c), result->top, entry->top_count * sizeof *c->tops);
}

/* A text prompt is echoed as it was sent: without a BOS that the tokenizer added, and not
 * normalised. So its tokens only say how far to copy. */
static void echo_original(openai_choice *c, uint32_t token, bool last, size_t *cursor)
{
    const tokenizer *t = c->request->model->tokenizer;
    const buffer *original = &c->request->prompt.text;
    size_t size, left = original->size - *cursor;
    const char *bytes = tokenizer_bytes(t, token, &size);
    if (tokenizer_is_special(t, token) &&
        (size > left || memcmp(original->data + *cursor, bytes, size) != 0))
        size = 0;
    *cursor += last ? left : MIN(size, left);

    size_t end = *cursor;
    size_t start = c->text.bytes.size;
    while (end > start && (original->data[end] & 0xc0) == 0x80)
        end--;
    buffer_append(&c->piece, original->data + start, end - start);
}

static void echo_prompt(openai_choice *c)
{
    const openai_prompt *prompt = &c->request->prompt;
    tokenizer_stream stream = {0};
    size_t cursor = 0;
    for (size_t i = 0; i < prompt->ids.count; i++) {
        openai_entry *entry = add_entry(c, prompt->ids.ids[i], c->echo_characters);
        size_t size;
        bool last = i + 1 == prompt->ids.count;
        if (!prompt->given_as_ids) {
            echo_original(c, entry->token, last, &cursor);
        } else {
            const char *bytes = tokenizer_bytes(c->request->model->tokenizer, entry->token, &size);
            tokenizer_stream_push(&stream, bytes, size, &c->piece);
            if (last)
                tokenizer_stream_flush(&stream, &c->piece);
        }
        chat_text_append(&c->text, CHAT_CONTENT, c->piece.data, c->piece.size);
        entry->text_end = c->text.bytes.size;
        c->echo_characters += chat_count_characters(c->piece.data, c->piece.size);
        buffer_truncate(&c->piece, 0);
    }
    c->echo_count = c->count;
}

void openai_choice_init(openai_choice *c, const openai_request *request, uint32_t index)
{
    *c = (openai_choice){.request = request, .index = index, .stop_token = TOKENIZER_NONE};
    chat_reply_init(&c->stages, request->stops, request->stop_count, request->keep_stop);
    c->parser = chat_parser_create(&request->steering.parsing);
    chat_text_append(&c->text, CHAT_CONTENT, request->lead.data, request->lead.size);
    if (request->echo)
        echo_prompt(c);
}

void openai_choice_free(openai_choice *c)
{
    chat_reply_free(&c->stages);
    chat_parser_destroy(c->parser);
    buffer_free(&c->piece);
    chat_text_free(&c->text);
    free(c->entries);
    free(c->tops);
}

size_t openai_choice_output_count(const openai_choice *c, size_t end)
{
    return c->forgotten_count + end - MIN(end, c->echo_count);
}

void openai_choice_forget(openai_choice *c)
{
    c->forgotten_count += c->count - c->echo_count;
    c->count = c->echo_count = 0;
    chat_text_forget(&c->text);
}

static void parse_piece(openai_choice *c)
{
    chat_parser_push(c->parser, buffer_text(&c->piece), c->piece.size, &c->text);
    buffer_truncate(&c->piece, 0);
}

static void take_token(openai_choice *c, const token_result *result, bool is_stop)
{
    const openai_request *r = c->request;
    const tokenizer *t = r->model->tokenizer;
    openai_entry *entry =
        add_entry(c, result->token, c->echo_characters + c->stages.character_count);
    set_score(c, c->count - 1, result);

    size_t size;
    const char *bytes = tokenizer_bytes(t, entry->token, &size);
    bool is_skipped = r->skip_special && tokenizer_is_special(t, entry->token) &&
                      !chat_parser_needs(c->parser, bytes, size);
    if (!is_skipped && (!is_stop || r->keep_stop)) {
        chat_reply_push(&c->stages, bytes, size, &c->piece);
        parse_piece(c);
    }
    entry->text_end = c->text.bytes.size;
    for (size_t i = 0; is_stop && i < r->asked_stop_count; i++)
        if (r->stop_ids.ids[i] == entry->token)
            c->stop_token = entry->token;
}

void openai_choice_take(openai_choice *c, const cluster_output *output)
{
    /* Nothing comes before the prompt's first token, so it has no score. */
    if (output->score && c->scored_count + 1 < c->echo_count)
        set_score(c, ++c->scored_count, output->score);
    if (output->token)
        take_token(c, output->token, output->finish == TOKEN_FINISH_STOP);
    if (output->finish != TOKEN_FINISH_NONE || c->stages.stopped_by) {
        chat_reply_finish(&c->stages, &c->piece);
        parse_piece(c);
        chat_parser_finish(c->parser, &c->text);
    }
    c->finish = c->stages.stopped_by ? TOKEN_FINISH_STOP : output->finish;
}

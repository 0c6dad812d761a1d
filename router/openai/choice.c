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

void openai_choice_init(openai_choice *c, const openai_request *request, const openai_echo *echo,
                        uint32_t index)
{
    *c = (openai_choice){request, index, echo, .stop_token = TOKENIZER_NONE};
    chat_reply_init(&c->stages, request->stops, request->stop_count, request->keep_stop);
    c->parser = chat_parser_create(&request->steering.parsing);
    chat_text_append(&c->text, CHAT_CONTENT, request->lead.data, request->lead.size);
}

void openai_choice_free(openai_choice *c)
{
    if (c->finish == TOKEN_FINISH_NONE)
        chat_reply_free(&c->stages);
    chat_parser_destroy(c->parser);
    buffer_free(&c->piece);
    chat_text_free(&c->text);
    free(c->entries);
    free(c->tops);
}

size_t openai_choice_output_count(const openai_choice *c, size_t end)
{
    return c->forgotten_count + end;
}

void openai_choice_forget(openai_choice *c)
{
    c->forgotten_count += c->count;
    c->count = 0;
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
        add_entry(c, result->token, c->echo->character_count + c->stages.character_count);
    set_score(c, c->count - 1, result);

    size_t size;
    const char *bytes = tokenizer_bytes(t, entry->token, &size);
    bool is_skipped = r->skip_special && tokenizer_is_special(t, entry->token) &&
                      !chat_parser_needs(c->parser, bytes, size);
    chat_parser_see(c->parser, entry->token);
    if (!is_skipped && (!is_stop || r->keep_stop)) {
        if (openai_choice_output_count(c, c->count) <= r->tokens.rules.min_tokens)
            chat_reply_pass(&c->stages, bytes, size, &c->piece);
        else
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
    if (output->token)
        take_token(c, output->token, output->finish == TOKEN_FINISH_STOP);
    if (output->finish != TOKEN_FINISH_NONE || c->stages.stopped_by) {
        chat_reply_finish(&c->stages, &c->piece);
        parse_piece(c);
        chat_parser_finish(c->parser, &c->text);
        chat_reply_free(&c->stages); /* Its tables can be large, and a batch has many choices. */
    }
    c->finish = c->stages.stopped_by ? TOKEN_FINISH_STOP : output->finish;
}

#include "router/openai/logprobs.h"

#include <math.h>

#include "base/utf8.h"

/* JSON has no infinity, and this is what OpenAI sends in its place. */
static const float LOGPROB_OF_NEVER = -9999;

static void write_logprob(float logprob, buffer *json)
{
    json_write_float(json, isfinite(logprob) ? logprob : LOGPROB_OF_NEVER);
}

static bool is_utf8(const char *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length)
        if (!utf8_measure(bytes + at, size - at, &length))
            return false;
    return true;
}

/* A completion's alternatives are keyed by name, so two tokens must not share U+FFFD or "". */
static void write_name(const openai_request *r, uint32_t token, buffer *json)
{
    size_t size;
    const char *bytes = tokenizer_bytes(r->model->tokenizer, token, &size);
    if (r->tokens_as_ids || (!r->chat && size == 0)) {
        buffer_printf(json, "\"token_id:%u\"", token);
    } else if (r->chat || is_utf8(bytes, size)) {
        json_write_string(json, bytes, size);
    } else {
        buffer_puts(json, "\"bytes:");
        for (size_t i = 0; i < size; i++)
            buffer_printf(json, "\\\\x%02x", (uint8_t)bytes[i]);
        buffer_putc(json, '"');
    }
}

/* Leaves the object open. */
static void open_chat_token(const openai_request *r, token_value value, buffer *json)
{
    buffer_puts(json, "{\"token\":");
    write_name(r, value.token, json);
    buffer_puts(json, ",\"logprob\":");
    write_logprob(value.value, json);
    buffer_puts(json, ",\"bytes\":[");
    size_t size;
    const char *bytes = tokenizer_bytes(r->model->tokenizer, value.token, &size);
    for (size_t i = 0; i < size; i++)
        buffer_printf(json, i ? ",%u" : "%u", (uint8_t)bytes[i]);
    buffer_putc(json, ']');
}

static void write_chat_entry(const openai_choice *c, size_t index, buffer *json)
{
    const openai_entry *entry = &c->entries[index];
    open_chat_token(c->request, (token_value){entry->token, entry->logprob}, json);
    buffer_puts(json, ",\"top_logprobs\":[");
    for (size_t i = 0; i < entry->top_count; i++) {
        buffer_puts(json, i ? "," : "");
        open_chat_token(c->request, openai_choice_tops(c, index)[i], json);
        buffer_putc(json, '}');
    }
    buffer_puts(json, "]}");
}

static void write_offset(const openai_choice *c, size_t index, buffer *json)
{
    buffer_printf(json, "%u", c->entries[index].text_offset);
}

static void write_token(const openai_choice *c, size_t index, buffer *json)
{
    write_name(c->request, c->entries[index].token, json);
}

static bool has_score(const openai_choice *c, size_t index)
{
    return index > 0 || c->echo_count == 0;
}

static void write_score(const openai_choice *c, size_t index, buffer *json)
{
    if (has_score(c, index))
        write_logprob(c->entries[index].logprob, json);
    else
        buffer_puts(json, "null");
}

static void write_pair(const openai_request *r, char before, token_value value, buffer *json)
{
    buffer_putc(json, before);
    write_name(r, value.token, json);
    buffer_putc(json, ':');
    write_logprob(value.value, json);
}

/* The likeliest tokens, and the chosen one if it is not among them. */
static void write_alternatives(const openai_choice *c, size_t index, buffer *json)
{
    if (!has_score(c, index)) {
        buffer_puts(json, "null");
        return;
    }
    const openai_entry *entry = &c->entries[index];
    const token_value *tops = openai_choice_tops(c, index);
    bool listed = false;
    for (size_t i = 0; i < entry->top_count; i++) {
        write_pair(c->request, i ? ',' : '{', tops[i], json);
        listed |= tops[i].token == entry->token;
    }
    if (!listed)
        write_pair(c->request, entry->top_count ? ',' : '{',
                   (token_value){entry->token, entry->logprob}, json);
    buffer_putc(json, '}');
}

typedef void entry_writer(const openai_choice *c, size_t index, buffer *json);

static void write_array(const openai_choice *c, size_t first, size_t end, const char *before,
                        entry_writer *write, buffer *json)
{
    buffer_puts(json, before);
    buffer_putc(json, '[');
    for (size_t index = first; index < end; index++) {
        buffer_puts(json, index > first ? "," : "");
        write(c, index, json);
    }
    buffer_putc(json, ']');
}

void openai_write_logprobs(const openai_choice *c, size_t first, size_t end, buffer *json)
{
    if (c->request->tokens.sampling.top_count == TOKEN_NO_LOGPROBS) {
        buffer_puts(json, "null");
    } else if (c->request->chat) {
        write_array(c, first, end, "{\"content\":", write_chat_entry, json);
        buffer_puts(json, ",\"refusal\":null}");
    } else {
        write_array(c, first, end, "{\"text_offset\":", write_offset, json);
        write_array(c, first, end, ",\"tokens\":", write_token, json);
        write_array(c, first, end, ",\"token_logprobs\":", write_score, json);
        write_array(c, first, end, ",\"top_logprobs\":", write_alternatives, json);
        buffer_putc(json, '}');
    }
}

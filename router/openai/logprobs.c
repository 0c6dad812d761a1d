#include "router/openai/logprobs.h"

#include <math.h>

#include "base/mem.h"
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

/* A token of the echo or of the output. */
typedef struct {
    const openai_request *request;
    token_value chosen;
    bool has_score; /* Nothing comes before a prompt's first token, so that has none. */
    const token_value *tops;
    size_t top_count;
    uint32_t text_offset;
} position;

static position in_echo(const openai_choice *c, size_t index)
{
    const openai_echo *e = c->echo;
    return (position){
        .request = c->request,
        .chosen = {e->prompt->ids.ids[index], e->scores[index].logprob},
        .has_score = index > 0,
        .tops = e->tops + index * e->top_stride,
        .top_count = MIN(e->scores[index].top_count, (size_t)c->request->tokens.sampling.top_count),
        .text_offset = e->marks[index].text_offset,
    };
}

static position in_output(const openai_choice *c, size_t index)
{
    const openai_entry *entry = &c->entries[index];
    return (position){
        .request = c->request,
        .chosen = {entry->token, entry->logprob},
        .has_score = true,
        .tops = openai_choice_tops(c, index),
        .top_count = entry->top_count,
        .text_offset = entry->text_offset,
    };
}

static void write_chat_entry(position p, buffer *json)
{
    open_chat_token(p.request, p.chosen, json);
    buffer_puts(json, ",\"top_logprobs\":[");
    for (size_t i = 0; i < p.top_count; i++) {
        buffer_puts(json, i ? "," : "");
        open_chat_token(p.request, p.tops[i], json);
        buffer_putc(json, '}');
    }
    buffer_puts(json, "]}");
}

static void write_offset(position p, buffer *json)
{
    buffer_printf(json, "%u", p.text_offset);
}

static void write_token(position p, buffer *json)
{
    write_name(p.request, p.chosen.token, json);
}

static void write_score(position p, buffer *json)
{
    if (p.has_score)
        write_logprob(p.chosen.value, json);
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
static void write_alternatives(position p, buffer *json)
{
    if (!p.has_score) {
        buffer_puts(json, "null");
        return;
    }
    bool listed = false;
    for (size_t i = 0; i < p.top_count; i++) {
        write_pair(p.request, i ? ',' : '{', p.tops[i], json);
        listed |= p.tops[i].token == p.chosen.token;
    }
    if (!listed)
        write_pair(p.request, p.top_count ? ',' : '{', p.chosen, json);
    buffer_putc(json, '}');
}

static void write_array(openai_span span, const char *before, void (*write)(position, buffer *),
                        buffer *json)
{
    buffer_puts(json, before);
    buffer_putc(json, '[');
    const char *comma = "";
    for (size_t i = span.echo_first; i < span.echo_end; i++, comma = ",") {
        buffer_puts(json, comma);
        write(in_echo(span.choice, i), json);
    }
    for (size_t i = span.first; i < span.end; i++, comma = ",") {
        buffer_puts(json, comma);
        write(in_output(span.choice, i), json);
    }
    buffer_putc(json, ']');
}

void openai_write_logprobs(openai_span span, buffer *json)
{
    const openai_request *request = span.choice->request;
    if (request->tokens.sampling.top_count == TOKEN_NO_LOGPROBS) {
        buffer_puts(json, "null");
    } else if (request->chat) {
        write_array(span, "{\"content\":", write_chat_entry, json);
        buffer_puts(json, ",\"refusal\":null}");
    } else {
        write_array(span, "{\"text_offset\":", write_offset, json);
        write_array(span, ",\"tokens\":", write_token, json);
        write_array(span, ",\"token_logprobs\":", write_score, json);
        write_array(span, ",\"top_logprobs\":", write_alternatives, json);
        buffer_putc(json, '}');
    }
}

static void write_ranked(const openai_request *r, char before, token_value value, uint32_t rank,
                         buffer *json)
{
    buffer_printf(json, "%c\"%u\":{\"logprob\":", before, value.token);
    write_logprob(value.value, json);
    buffer_printf(json, ",\"rank\":%u,\"decoded_token\":", rank);
    size_t size;
    const char *bytes = tokenizer_bytes(r->model->tokenizer, value.token, &size);
    json_write_string(json, bytes, size);
    buffer_putc(json, '}');
}

/* The prompt's own token comes first, where clients of vLLM look for it. */
void openai_write_prompt_logprobs(const openai_request *r, const openai_echo *e, buffer *json)
{
    buffer_puts(json, "[null");
    for (size_t index = 1; index < e->prompt->ids.count; index++) {
        const openai_echo_score *score = &e->scores[index];
        const token_value own = {e->prompt->ids.ids[index], score->logprob};
        const token_value *tops = e->tops + index * e->top_stride;
        buffer_putc(json, ',');
        write_ranked(r, '{', own, score->rank, json);
        for (size_t i = 0; i < MIN(score->top_count, (size_t)r->prompt_logprobs); i++)
            if (tops[i].token != own.token)
                write_ranked(r, ',', tops[i], i + 1, json);
        buffer_putc(json, '}');
    }
    buffer_putc(json, ']');
}

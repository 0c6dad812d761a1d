/* A Message, its events, and Anthropic's errors. */
#include <string.h>

#include "router/dialects/anthropic/request.h"

/* Errors */

static const char *type_of(int code)
{
    switch (code) {
    case 401:
        return "authentication_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 429:
        return "rate_limit_error";
    case 500:
        return "api_error";
    case 503:
        return "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

static void write_error(const openai_error *error, buffer *json)
{
    buffer_printf(
        json, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":", type_of(error->code));
    json_write_text(json, error->message);
    buffer_puts(json, "}}");
}

/* Objects */

static bool is_object(const char *text, size_t size)
{
    cJSON *parsed = NULL;
    /* The first test also keeps out a byte order mark, which the parser would skip. */
    bool is = text[strspn(text, " \t\r\n")] == '{' &&
              json_parse(text, size, OPENAI_MAX_VALUES, &parsed) == STATUS_OK;
    cJSON_Delete(parsed);
    return is;
}

/* An input must be an object, whatever the model wrote and wherever it was cut. */
static void write_input(const dialect_block *call, buffer *json)
{
    if (call->size == 0) {
        buffer_puts(json, "{}");
    } else if (is_object(call->text, call->size)) {
        buffer_append(json, call->text, call->size);
    } else {
        buffer_puts(json, "{\"INVALID_JSON\":");
        json_write_string(json, call->text, call->size);
        buffer_putc(json, '}');
    }
}

/* Nothing checks a signature, but some clients drop thinking that has none. */
static void write_signature(const dialect_reply *r, bool is_opening, buffer *json)
{
    buffer_printf(json, ",\"signature\":\"%s\"", is_opening ? "" : r->tag);
}

static void write_block(const dialect_reply *r, dialect_block block, bool is_opening, buffer *json)
{
    if (is_opening)
        block.size = 0;
    if (block.kind == CHAT_CALL) {
        buffer_puts(json, "{\"type\":\"tool_use\",\"id\":");
        dialect_write_block_id(r, "toolu", &block, json);
        buffer_puts(json, ",\"name\":");
        json_write_string(json, block.name, block.name_size);
        buffer_puts(json, ",\"input\":");
        write_input(&block, json);
    } else if (block.kind == CHAT_REASONING) {
        buffer_puts(json, "{\"type\":\"thinking\",\"thinking\":");
        json_write_string(json, block.text, block.size);
        write_signature(r, is_opening, json);
    } else {
        buffer_puts(json, "{\"type\":\"text\",\"text\":");
        json_write_string(json, block.text, block.size);
    }
    buffer_putc(json, '}');
}

static void write_stop(const dialect_reply *r, buffer *json)
{
    const buffer *sequence = r->choice->stages.stopped_by;
    bool has_calls = r->choice->text.call_count && !chat_parser_is_in_call(r->choice->parser);
    const char *reason = sequence                  ? "stop_sequence"
                         : dialect_reply_is_cut(r) ? "max_tokens"
                         : has_calls               ? "tool_use"
                                                   : "end_turn";
    buffer_printf(json, "\"stop_reason\":\"%s\",\"stop_sequence\":", reason);
    if (sequence)
        json_write_string(json, sequence->data, sequence->size);
    else
        buffer_puts(json, "null");
}

/* Here the prompt's tokens are the sum of the three inputs. */
static void write_usage(const dialect_reply *r, bool is_opening, buffer *json)
{
    openai_usage usage = openai_response_usage(r->response);
    buffer_printf(json,
                  ",\"usage\":{\"input_tokens\":%zu,\"cache_read_input_tokens\":%zu,"
                  "\"cache_creation_input_tokens\":0,\"output_tokens\":%zu}",
                  usage.prompt_count - usage.cached_count, usage.cached_count,
                  is_opening ? 0 : usage.output_count);
}

static void open_content(const dialect_reply *r, buffer *json)
{
    buffer_putc(json, '{');
    dialect_write_identity(r, json);
    buffer_puts(json, ",\"type\":\"message\",\"role\":\"assistant\",\"content\":[");
}

static void write_whole(const dialect_reply *r, buffer *json)
{
    open_content(r, json);
    for (dialect_block block = {0}; dialect_next_block(r, &block);) {
        buffer_puts(json, block.index ? "," : "");
        write_block(r, block, false, json);
    }
    buffer_puts(json, "],");
    write_stop(r, json);
    write_usage(r, false, json);
    buffer_putc(json, '}');
}

/* Events */

static void on_begin(dialect_reply *r, buffer *events)
{
    dialect_open_event("message_start", events);
    buffer_puts(events, ",\"message\":");
    open_content(r, events);
    buffer_puts(events, "],\"stop_reason\":null,\"stop_sequence\":null");
    write_usage(r, true, events);
    buffer_putc(events, '}');
    dialect_close_event(events);
}

static void on_open(dialect_reply *r, const dialect_block *block, buffer *events)
{
    dialect_open_event("content_block_start", events);
    buffer_printf(events, ",\"index\":%zu,\"content_block\":", block->index);
    write_block(r, *block, true, events);
    dialect_close_event(events);
}

static void send_delta(const dialect_block *block, const char *type, const char *key,
                       const char *piece, size_t size, buffer *events)
{
    dialect_open_event("content_block_delta", events);
    buffer_printf(events, ",\"index\":%zu,\"delta\":{\"type\":\"%s_delta\",\"%s\":", block->index,
                  type, key);
    json_write_string(events, piece, size);
    buffer_putc(events, '}');
    dialect_close_event(events);
}

/* The SDK raises on an input that is not JSON. So unless the client takes that risk, the input
 * waits until it can be checked, and empty deltas keep the connection busy. */
static void on_add(dialect_reply *r, const dialect_block *block, const char *piece, size_t size,
                   buffer *events)
{
    if (block->kind == CHAT_CALL)
        send_delta(block, "input_json", "partial_json", piece, r->has_eager_tool ? size : 0,
                   events);
    else if (block->kind == CHAT_REASONING)
        send_delta(block, "thinking", "thinking", piece, size, events);
    else
        send_delta(block, "text", "text", piece, size, events);
}

static void on_close(dialect_reply *r, const dialect_block *block, buffer *events)
{
    if (block->kind == CHAT_REASONING) {
        send_delta(block, "signature", "signature", r->tag, strlen(r->tag), events);
    } else if (block->kind == CHAT_CALL && !r->has_eager_tool) {
        buffer input = {0};
        write_input(block, &input);
        send_delta(block, "input_json", "partial_json", input.data, input.size, events);
        buffer_free(&input);
    }
    dialect_open_event("content_block_stop", events);
    buffer_printf(events, ",\"index\":%zu", block->index);
    dialect_close_event(events);
}

static void on_end(dialect_reply *r, buffer *events)
{
    dialect_open_event("message_delta", events);
    buffer_puts(events, ",\"delta\":{");
    write_stop(r, events);
    buffer_putc(events, '}');
    write_usage(r, false, events);
    dialect_close_event(events);
    dialect_open_event("message_stop", events);
    dialect_close_event(events);
}

static void on_fail(dialect_reply *r, const openai_error *error, buffer *events)
{
    (void)r;
    buffer_puts(events, "event: error\ndata: ");
    write_error(error, events);
    buffer_puts(events, "\n\n");
}

static const dialect_name NAMES[] = {
    {"stop", "stop_sequences"},
    {"response_format", "output_config.format"},
    {0},
};

const dialect dialect_anthropic = {
    .id_prefix = "msg",
    .names = NAMES,
    .needs_length = true,
    .translate = anthropic_translate,
    .write_error = write_error,
    .write_whole = write_whole,
    .begin = on_begin,
    .open = on_open,
    .add = on_add,
    .close = on_close,
    .end = on_end,
    .fail = on_fail,
};

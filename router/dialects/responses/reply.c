/* A Response, whose output has an item for each block, and its events. */
#include "router/dialects/responses/request.h"

/* What each kind of block is called. */
static const struct {
    const char *item, *id_prefix;
    const char *part; /* NULL for a call, which has none. */
    const char *delta_event, *done_event, *done_key;
    const char *event_tail; /* More members for both events. */
} WORDS[] = {
    [CHAT_CONTENT] = {"message", "msg", "\"output_text\",\"annotations\":[],\"logprobs\":[]",
                      "response.output_text.delta", "response.output_text.done", "text",
                      ",\"logprobs\":[]"},
    [CHAT_REASONING] = {"reasoning", "rs", "\"reasoning_text\"", "response.reasoning_text.delta",
                        "response.reasoning_text.done", "text", ""},
    [CHAT_CALL] = {"function_call", "fc", NULL, "response.function_call_arguments.delta",
                   "response.function_call_arguments.done", "arguments", ""},
};

/* Objects. An item or part that is just opening has no text yet. */

static void write_name(const dialect_block *block, buffer *json)
{
    buffer_puts(json, ",\"name\":");
    json_write_string(json, block->name, block->name_size);
}

static void write_part(const dialect_block *block, bool is_opening, buffer *json)
{
    buffer_printf(json, "{\"type\":%s,\"text\":", WORDS[block->kind].part);
    json_write_string(json, block->text, is_opening ? 0 : block->size);
    buffer_putc(json, '}');
}

static void write_item(const dialect_reply *r, const dialect_block *block, bool is_opening,
                       buffer *json)
{
    const char *state = is_opening ? "in_progress" : block->is_done ? "completed" : "incomplete";
    buffer_printf(json, "{\"type\":\"%s\",\"status\":\"%s\",\"id\":", WORDS[block->kind].item,
                  state);
    dialect_write_block_id(r, WORDS[block->kind].id_prefix, block, json);
    if (block->kind == CHAT_CALL) {
        buffer_puts(json, ",\"call_id\":");
        dialect_write_block_id(r, "call", block, json);
        write_name(block, json);
        buffer_puts(json, ",\"arguments\":");
        json_write_string(json, block->text, is_opening ? 0 : block->size);
    } else {
        buffer_puts(json, block->kind == CHAT_CONTENT ? ",\"role\":\"assistant\",\"content\":["
                                                      : ",\"summary\":[],\"content\":[");
        if (!is_opening)
            write_part(block, false, json);
        buffer_putc(json, ']');
    }
    buffer_putc(json, '}');
}

/* All that is known from the start. Leaves the object open. */
static void write_head(const dialect_reply *r, const char *state, buffer *json)
{
    buffer_putc(json, '{');
    dialect_write_identity(r, json);
    buffer_printf(json,
                  ",\"object\":\"response\",\"created_at\":%lld,\"status\":\"%s\","
                  "\"background\":false,\"store\":false,\"previous_response_id\":null,"
                  "\"temperature\":",
                  (long long)r->created, state);
    const token_sampling *sampling = &r->choice->request->tokens.sampling;
    json_write_float(json, sampling->temperature);
    buffer_puts(json, ",\"top_p\":");
    json_write_float(json, sampling->top_p);
    buffer_append(json, r->echo.data, r->echo.size);
}

static void write_usage(const dialect_reply *r, buffer *json)
{
    openai_usage usage = openai_response_usage(r->response);
    buffer_printf(json,
                  ",\"usage\":{\"input_tokens\":%zu,\"output_tokens\":%zu,\"total_tokens\":%zu,"
                  "\"input_tokens_details\":{\"cached_tokens\":%zu},"
                  "\"output_tokens_details\":{\"reasoning_tokens\":%zu}}",
                  usage.prompt_count, usage.output_count, usage.prompt_count + usage.output_count,
                  usage.cached_count, dialect_reply_reasoning_count(r));
}

static void write_failure(const openai_error *error, buffer *json)
{
    buffer_puts(json, "\"code\":\"server_error\",\"message\":");
    json_write_text(json, error->message);
}

static void write_whole(const dialect_reply *r, buffer *json)
{
    const openai_error *error = openai_response_error(r->response);
    bool is_cut = dialect_reply_is_cut(r);
    write_head(r, error ? "failed" : is_cut ? "incomplete" : "completed", json);
    buffer_printf(json, ",\"incomplete_details\":%s,\"error\":%s",
                  is_cut ? "{\"reason\":\"max_output_tokens\"}" : "null", error ? "{" : "null");
    if (error) {
        write_failure(error, json);
        buffer_putc(json, '}');
    }
    buffer_puts(json, ",\"output\":[");
    for (dialect_block block = {0}; dialect_next_block(r, &block);) {
        buffer_puts(json, block.index ? "," : "");
        write_item(r, &block, false, json);
    }
    buffer_putc(json, ']');
    write_usage(r, json);
    buffer_putc(json, '}');
}

/* Events */

static void open_event(dialect_reply *r, const char *type, buffer *events)
{
    dialect_open_event(type, events);
    buffer_printf(events, ",\"sequence_number\":%zu", r->event_count++);
}

static void open_inner_event(dialect_reply *r, const char *type, const dialect_block *block,
                             buffer *events)
{
    open_event(r, type, events);
    buffer_printf(events, ",\"output_index\":%zu%s,\"item_id\":", block->index,
                  WORDS[block->kind].part ? ",\"content_index\":0" : "");
    dialect_write_block_id(r, WORDS[block->kind].id_prefix, block, events);
}

static void send_item(dialect_reply *r, const dialect_block *block, bool is_opening, buffer *events)
{
    open_event(r, is_opening ? "response.output_item.added" : "response.output_item.done", events);
    buffer_printf(events, ",\"output_index\":%zu,\"item\":", block->index);
    write_item(r, block, is_opening, events);
    dialect_close_event(events);
}

static void send_part(dialect_reply *r, const dialect_block *block, bool is_opening, buffer *events)
{
    if (!WORDS[block->kind].part)
        return;
    open_inner_event(r, is_opening ? "response.content_part.added" : "response.content_part.done",
                     block, events);
    buffer_puts(events, ",\"part\":");
    write_part(block, is_opening, events);
    dialect_close_event(events);
}

static void send_start(dialect_reply *r, const char *type, buffer *events)
{
    open_event(r, type, events);
    buffer_puts(events, ",\"response\":");
    write_head(r, "in_progress", events);
    buffer_puts(events,
                ",\"incomplete_details\":null,\"error\":null,\"output\":[],\"usage\":null}");
    dialect_close_event(events);
}

static void send_whole(dialect_reply *r, const char *type, buffer *events)
{
    open_event(r, type, events);
    buffer_puts(events, ",\"response\":");
    write_whole(r, events);
    dialect_close_event(events);
}

static void on_begin(dialect_reply *r, buffer *events)
{
    send_start(r, "response.created", events);
    send_start(r, "response.in_progress", events);
}

static void on_open(dialect_reply *r, const dialect_block *block, buffer *events)
{
    send_item(r, block, true, events);
    send_part(r, block, true, events);
}

static void on_add(dialect_reply *r, const dialect_block *block, const char *piece, size_t size,
                   buffer *events)
{
    open_inner_event(r, WORDS[block->kind].delta_event, block, events);
    buffer_printf(events, "%s,\"delta\":", WORDS[block->kind].event_tail);
    json_write_string(events, piece, size);
    dialect_close_event(events);
}

static void on_close(dialect_reply *r, const dialect_block *block, buffer *events)
{
    open_inner_event(r, WORDS[block->kind].done_event, block, events);
    if (block->kind == CHAT_CALL)
        write_name(block, events);
    buffer_printf(events, "%s,\"%s\":", WORDS[block->kind].event_tail, WORDS[block->kind].done_key);
    json_write_string(events, block->text, block->size);
    dialect_close_event(events);
    send_part(r, block, false, events);
    send_item(r, block, false, events);
}

/* Even for a reply that was cut, as in vLLM: the SDK has no final response without this event. */
static void on_end(dialect_reply *r, buffer *events)
{
    send_whole(r, "response.completed", events);
}

/* The event's documented members are flat, but the SDK raises only if it has an "error". */
static void on_fail(dialect_reply *r, const openai_error *error, buffer *events)
{
    open_event(r, "error", events);
    buffer_puts(events, ",\"param\":null,");
    write_failure(error, events);
    buffer_puts(events, ",\"error\":{");
    write_failure(error, events);
    buffer_putc(events, '}');
    dialect_close_event(events);
    send_whole(r, "response.failed", events);
}

static const dialect_name NAMES[] = {
    {"messages", "input"},
    {"max_tokens", "max_output_tokens"},
    {"truncate_prompt_tokens", "truncation"},
    {"response_format", "text.format"},
    {"reasoning_effort", "reasoning.effort"},
    {0},
};

const dialect dialect_responses = {
    .id_prefix = "resp",
    .names = NAMES,
    .translate = responses_translate,
    .write_error = openai_error_write,
    .write_whole = write_whole,
    .begin = on_begin,
    .open = on_open,
    .add = on_add,
    .close = on_close,
    .end = on_end,
    .fail = on_fail,
};

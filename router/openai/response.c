#include "router/openai/response.h"

#include <sodium.h>

#include "base/mem.h"
#include "router/openai/assistant.h"
#include "router/openai/logprobs.h"

/* A scored prompt goes out in pieces of so many tokens, so that no event is slow to write. */
enum { MAX_EVENT_ENTRIES = 256 };

/* A choice, and how much of it the stream has carried. */
typedef struct {
    openai_choice choice;
    size_t sent_count;
    bool opened, closed;
} strand;

struct openai_response {
    const openai_request *request;
    char *id;
    buffer head; /* What every object of this reply starts with. */
    strand strand;
    uint32_t cached_count;
    openai_error *error;
};

static char *make_id(const openai_request *request, const char *id)
{
    uint8_t random[16];
    char drawn[2 * sizeof random + 1];
    if (!id) {
        randombytes_buf(random, sizeof random);
        id = sodium_bin2hex(drawn, sizeof drawn, random, sizeof random);
    }
    return mem_printf("%s-%s", request->chat ? "chatcmpl" : "cmpl", id);
}

static void write_head(const openai_request *request, const char *id, buffer *json)
{
    buffer_puts(json, "{\"id\":");
    json_write_text(json, id);

    const char *chat_object = request->stream ? "chat.completion.chunk" : "chat.completion";
    buffer_printf(json, ",\"object\":\"%s\",\"created\":%lld,\"model\":",
                  request->chat ? chat_object : "text_completion", (long long)time(NULL));
    json_write_text(json, request->model->names->items[0]);
    buffer_puts(json, ",\"choices\":[");
}

openai_response *openai_response_create(const openai_request *request, const char *id)
{
    openai_response *r = mem_alloc(1, sizeof *r);
    r->request = request;
    r->id = make_id(request, id);
    write_head(request, r->id, &r->head);
    openai_choice_init(&r->strand.choice, request, 0);
    return r;
}

void openai_response_destroy(openai_response *r)
{
    openai_choice_free(&r->strand.choice);
    buffer_free(&r->head);
    free(r->error);
    free(r->id);
    free(r);
}

const char *openai_response_id(const openai_response *r)
{
    return r->id;
}

bool openai_response_take(openai_response *r, const cluster_output *output)
{
    if (output->finish == TOKEN_FINISH_ERROR || output->finish == TOKEN_FINISH_ABORT) {
        r->error = mem_alloc(1, sizeof *r->error);
        openai_refuse(r->error, output->is_transient ? 503 : 500, NULL, "%s",
                      output->error ? output->error : "The server gave up on this request.");
        return true;
    }
    r->cached_count = output->cached_count;
    openai_choice_take(&r->strand.choice, output);
    return !r->strand.choice.stages.stopped_by;
}

const openai_error *openai_response_error(const openai_response *r)
{
    return r->error;
}

openai_choice *openai_response_first_choice(openai_response *r)
{
    return &r->strand.choice;
}

openai_usage openai_response_usage(const openai_response *r)
{
    const openai_choice *c = &r->strand.choice;
    return (openai_usage){r->request->tokens.prompt_count, r->cached_count,
                          openai_choice_output_count(c, c->count)};
}

static void write_usage(const openai_response *r, size_t output, buffer *json)
{
    size_t prompt = r->request->tokens.prompt_count;
    buffer_printf(json,
                  ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                  "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%u}}",
                  prompt, output, prompt + output, r->cached_count);
}

static void write_prompt_ids(const openai_request *request, buffer *json)
{
    if (request->return_token_ids) {
        buffer_puts(json, ",\"prompt_token_ids\":");
        openai_write_ids(&request->prompt.ids, json);
    }
}

static void write_output_ids(const openai_choice *c, size_t first, size_t end, buffer *json)
{
    buffer_puts(json, ",\"token_ids\":[");
    first = MAX(first, c->echo_count);
    for (size_t i = first; i < end; i++)
        buffer_printf(json, i > first ? ",%u" : "%u", c->entries[i].token);
    buffer_putc(json, ']');
}

static void write_finish(const openai_choice *c, buffer *json)
{
    buffer_printf(json, ",\"finish_reason\":\"%s\",\"stop_reason\":", openai_finish_reason(c));
    if (c->stages.stopped_by)
        json_write_string(json, c->stages.stopped_by->data, c->stages.stopped_by->size);
    else if (c->stop_token != TOKENIZER_NONE)
        buffer_printf(json, "%u", c->stop_token);
    else
        buffer_puts(json, "null");
}

static bool finishes_at(const openai_choice *c, size_t end)
{
    return c->finish != TOKEN_FINISH_NONE && end == c->count;
}

/* Writes the part of a choice that the entries in [first, end) make. */
static void write_choice(const openai_choice *c, size_t first, size_t end, buffer *json)
{
    const openai_request *request = c->request;
    bool last = finishes_at(c, end);
    size_t from = first ? c->entries[first - 1].text_end : 0;
    size_t to = last ? c->text.bytes.size : c->entries[end - 1].text_end;

    buffer_printf(json, "{\"index\":%u,", c->index);
    if (!request->chat) {
        buffer_puts(json, "\"text\":");
        json_write_string(json, buffer_text(&c->text.bytes) + from, to - from);
    } else if (request->stream) {
        buffer_puts(json, "\"delta\":");
        openai_write_delta(c, from, to, json);
    } else {
        buffer_puts(json, "\"message\":");
        openai_write_message(c, json);
    }
    buffer_puts(json, ",\"logprobs\":");
    openai_write_logprobs(c, first, end, json);

    if (last)
        write_finish(c, json);
    else
        buffer_puts(json, ",\"finish_reason\":null");
    if (request->return_token_ids)
        write_output_ids(c, first, end, json);
    if (!request->chat && first == 0 && c->forgotten_count == 0)
        write_prompt_ids(request, json);
    buffer_putc(json, '}');
}

void openai_response_write(const openai_response *r, buffer *json)
{
    const openai_choice *c = &r->strand.choice;
    buffer_append(json, r->head.data, r->head.size);
    write_choice(c, 0, c->count, json);
    buffer_putc(json, ']');
    if (r->request->chat)
        write_prompt_ids(r->request, json);
    write_usage(r, openai_choice_output_count(c, c->count), json);
    buffer_putc(json, '}');
}

static void open_event(const openai_response *r, buffer *events)
{
    buffer_puts(events, "data: ");
    buffer_append(events, r->head.data, r->head.size);
}

static void close_event(const openai_response *r, bool usage, size_t output, buffer *events)
{
    if (usage)
        write_usage(r, output, events);
    buffer_puts(events, "}\n\n");
}

static void write_opener(const openai_response *r, const openai_choice *c, buffer *events)
{
    open_event(r, events);
    buffer_printf(events,
                  "{\"index\":%u,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},"
                  "\"logprobs\":null,\"finish_reason\":null}]",
                  c->index);
    write_prompt_ids(r->request, events);
    close_event(r, r->request->continuous_usage, 0, events);
}

/* An echoed prompt waits for the first token, by when it has been scored. */
static bool has_event(const strand *s)
{
    const openai_choice *c = &s->choice;
    return !s->closed &&
           (c->finish != TOKEN_FINISH_NONE || c->count > MAX(s->sent_count, c->echo_count));
}

static void write_event(const openai_response *r, strand *s, buffer *events)
{
    const openai_choice *c = &s->choice;
    if (r->request->chat && !s->opened)
        write_opener(r, c, events);
    s->opened = true;

    size_t end = MIN(MAX(s->sent_count, c->echo_count) + 1, c->count);
    if (r->request->tokens.sampling.top_count != TOKEN_NO_LOGPROBS)
        end = MIN(end, s->sent_count + MAX_EVENT_ENTRIES);
    open_event(r, events);
    write_choice(c, s->sent_count, end, events);
    buffer_putc(events, ']');
    close_event(r, r->request->continuous_usage, openai_choice_output_count(c, end), events);
    s->sent_count = end;
    s->closed = finishes_at(c, end);
    if (end == c->count) {
        openai_choice_forget(&s->choice);
        s->sent_count = 0;
    }
}

bool openai_response_write_events(openai_response *r, size_t enough_bytes, buffer *events)
{
    strand *s = &r->strand;
    while (has_event(s)) {
        if (events->size > enough_bytes)
            return false;
        write_event(r, s, events);
    }
    if (r->error) {
        buffer_puts(events, "data: ");
        openai_error_write(r->error, events);
        buffer_puts(events, "\n\n");
    } else if (!s->closed) {
        return false;
    } else if (r->request->final_usage) {
        open_event(r, events);
        buffer_putc(events, ']');
        close_event(r, true, openai_choice_output_count(&s->choice, s->choice.count), events);
    }
    buffer_puts(events, "data: [DONE]\n\n");
    return true;
}

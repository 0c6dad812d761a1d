#include "router/openai/response.h"

#include <sodium.h>
#include <sys/queue.h>

#include "base/mem.h"
#include "router/openai/assistant.h"
#include "router/openai/logprobs.h"
#include "router/openai/prompt_list.h"

enum {
    /* A scored prompt goes out in pieces of so many tokens, so that no event is slow to write. */
    MAX_EVENT_ENTRIES = 256,
    MAX_UNSENT_CHOICES = 16,
};

/* The work of writing a reply is counted in numbers to print. Plain text is far quicker. */
enum { LARGE_VALUES = 2048, TOKENS_PER_VALUE = 16, CHOICE_VALUES = 4 };

/* A choice, and how much of it the stream has carried. */
typedef struct strand {
    openai_choice choice;
    size_t echoed_count, sent_count;
    bool is_opened, is_due;
    STAILQ_ENTRY(strand) link;
} strand;

/* What the choices of one prompt share. */
typedef struct {
    openai_echo echo;
    uint32_t cached_count; /* Of the first, since the others find what that has computed. */
} source;

struct openai_response {
    const openai_request *request;
    char *id;
    buffer head; /* What every object of this reply starts with. */
    source *sources;
    strand **strands; /* Each is NULL before its first output, and after its last event. */
    openai_usage usage;
    openai_error *error;

    STAILQ_HEAD(, strand) due; /* Those that have an event to send. They take turns. */
    size_t finished_count, closed_count;
    void (*caught_up)(void *user);
    void *user;
};

static char *make_id(const openai_request *request, const char *id)
{
    uint8_t random[16];
    char drawn[2 * sizeof random + 1];
    id = id ? id : request->id;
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
    r->sources = mem_alloc(request->prompt_count, sizeof *r->sources);
    for (size_t i = 0; i < request->prompt_count; i++) {
        openai_echo_init(&r->sources[i].echo, request, &request->prompts[i]);
        r->usage.prompt_count += request->prompts[i].ids.count;
    }
    r->strands = mem_alloc(openai_request_count(request), sizeof(strand *));
    STAILQ_INIT(&r->due);
    return r;
}

static source *source_of(const openai_response *r, size_t index)
{
    return &r->sources[index / r->request->choice_count];
}

static strand *strand_of(openai_response *r, size_t index)
{
    if (!r->strands[index]) {
        strand *s = r->strands[index] = mem_alloc(1, sizeof *s);
        openai_choice_init(&s->choice, r->request, &source_of(r, index)->echo, index);
    }
    return r->strands[index];
}

static void drop_strand(openai_response *r, size_t index)
{
    if (r->strands[index])
        openai_choice_free(&r->strands[index]->choice);
    free(r->strands[index]);
    r->strands[index] = NULL;
}

void openai_response_destroy(openai_response *r)
{
    for (size_t i = 0; i < openai_request_count(r->request); i++)
        drop_strand(r, i);
    for (size_t i = 0; i < r->request->prompt_count; i++)
        openai_echo_free(&r->sources[i].echo);
    free(r->strands);
    free(r->sources);
    buffer_free(&r->head);
    free(r->error);
    free(r->id);
    free(r);
}

const char *openai_response_id(const openai_response *r)
{
    return r->id;
}

static void make_due(openai_response *r, strand *s)
{
    if (!s->is_due)
        STAILQ_INSERT_TAIL(&r->due, s, link);
    s->is_due = true;
}

bool openai_response_take(openai_response *r, const cluster_output *output)
{
    if (output->finish == TOKEN_FINISH_ERROR || output->finish == TOKEN_FINISH_ABORT) {
        r->error = mem_alloc(1, sizeof *r->error);
        int code = output->is_transient ? 503 : output->is_requests_fault ? 400 : 500;
        openai_refuse(r->error, code, NULL, "%s",
                      output->error ? output->error : "The server gave up on this request.");
        return true;
    }
    source *from = source_of(r, output->index);
    if (output->index % r->request->choice_count == 0) {
        r->usage.cached_count = r->usage.cached_count - from->cached_count + output->cached_count;
        from->cached_count = output->cached_count;
    }
    if (output->score)
        openai_echo_take_score(&from->echo, output->score);
    /* An echoed prompt waits for the first token, by when it has been scored. */
    if (!output->token && output->finish == TOKEN_FINISH_NONE)
        return true;

    strand *s = strand_of(r, output->index);
    openai_choice_take(&s->choice, output);
    r->usage.output_count += output->token != NULL;
    r->finished_count += s->choice.finish != TOKEN_FINISH_NONE;
    make_due(r, s);
    return !s->choice.stages.stopped_by;
}

const openai_error *openai_response_error(const openai_response *r)
{
    return r->error;
}

openai_choice *openai_response_first_choice(openai_response *r)
{
    return &strand_of(r, 0)->choice;
}

openai_usage openai_response_usage(const openai_response *r)
{
    return r->usage;
}

bool openai_response_is_large(const openai_response *r)
{
    const openai_request *request = r->request;
    size_t output_count = r->usage.output_count;
    size_t per_token = request->return_token_ids + 2 * (request->tokens.sampling.top_count + 1);
    size_t value_count = openai_prompt_list_repeats(request) + output_count * per_token +
                         output_count / TOKENS_PER_VALUE + r->finished_count * CHOICE_VALUES;
    return value_count > LARGE_VALUES;
}

bool openai_response_is_behind(const openai_response *r)
{
    return r->request->stream && r->finished_count - r->closed_count >= MAX_UNSENT_CHOICES;
}

void openai_response_on_caught_up(openai_response *r, void (*caught_up)(void *), void *user)
{
    r->caught_up = caught_up;
    r->user = user;
}

/* Shapes */

static void write_usage(openai_usage usage, buffer *json)
{
    buffer_printf(json,
                  ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                  "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu}}",
                  usage.prompt_count, usage.output_count, usage.prompt_count + usage.output_count,
                  usage.cached_count);
}

/* A chat has these beside its choices, and a completion in each. */
static void write_prompt(const openai_choice *c, buffer *json)
{
    if (c->request->return_token_ids) {
        buffer_puts(json, ",\"prompt_token_ids\":");
        openai_write_ids(&c->echo->prompt->ids, json);
    }
    if (c->request->prompt_logprobs != TOKEN_NO_LOGPROBS) {
        buffer_puts(json, ",\"prompt_logprobs\":");
        openai_write_prompt_logprobs(c->request, c->echo, json);
    }
}

static void write_output_ids(const openai_choice *c, size_t first, size_t end, buffer *json)
{
    buffer_puts(json, ",\"token_ids\":[");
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

static bool is_whole_so_far(openai_span span)
{
    return span.echo_end == span.choice->echo->count && span.end == span.choice->count;
}

static bool is_last(openai_span span)
{
    return span.choice->finish != TOKEN_FINISH_NONE && is_whole_so_far(span);
}

static size_t text_end(const openai_choice *c, size_t entry_count)
{
    return entry_count ? c->entries[entry_count - 1].text_end : 0;
}

/* The span's echo, and then the bytes [from, to) of the choice's own text. */
static void write_text(openai_span span, size_t from, size_t to, buffer *json)
{
    const openai_echo *echo = span.choice->echo;
    const char *own = buffer_text(&span.choice->text.bytes) + from;
    if (span.echo_first == span.echo_end) {
        json_write_string(json, own, to - from);
        return;
    }
    size_t start = openai_echo_text_end(echo, span.echo_first);
    buffer both = {0};
    buffer_append(&both, buffer_text(&echo->text) + start,
                  openai_echo_text_end(echo, span.echo_end) - start);
    buffer_append(&both, own, to - from);
    json_write_string(json, buffer_text(&both), both.size);
    buffer_free(&both);
}

static void write_choice(openai_span span, bool is_first, buffer *json)
{
    const openai_choice *c = span.choice;
    const openai_request *request = c->request;
    size_t from = text_end(c, span.first);
    size_t to = is_last(span) ? c->text.bytes.size : text_end(c, span.end);

    buffer_printf(json, "{\"index\":%u,", c->index);
    if (!request->chat) {
        buffer_puts(json, "\"text\":");
        write_text(span, from, to, json);
    } else if (request->stream) {
        buffer_puts(json, "\"delta\":");
        openai_write_delta(c, from, to, json);
    } else {
        buffer_puts(json, "\"message\":");
        openai_write_message(c, json);
    }
    buffer_puts(json, ",\"logprobs\":");
    openai_write_logprobs(span, json);

    if (is_last(span))
        write_finish(c, json);
    else
        buffer_puts(json, ",\"finish_reason\":null");
    if (request->return_token_ids)
        write_output_ids(c, span.first, span.end, json);
    if (!request->chat && is_first)
        write_prompt(c, json);
    buffer_putc(json, '}');
}

void openai_response_write(const openai_response *r, buffer *json)
{
    buffer_append(json, r->head.data, r->head.size);
    for (size_t i = 0; i < openai_request_count(r->request); i++) {
        const openai_choice *c = &r->strands[i]->choice;
        buffer_puts(json, i ? "," : "");
        write_choice((openai_span){c, 0, c->echo->count, 0, c->count}, true, json);
    }
    buffer_putc(json, ']');
    if (r->request->chat)
        write_prompt(&r->strands[0]->choice, json);
    write_usage(r->usage, json);
    buffer_putc(json, '}');
}

/* Streams */

static void open_event(const openai_response *r, buffer *events)
{
    buffer_puts(events, "data: ");
    buffer_append(events, r->head.data, r->head.size);
}

/* As in vLLM, the usage in a choice's event is that choice's alone. */
static void close_event(const openai_response *r, const openai_choice *c, size_t end,
                        buffer *events)
{
    if (r->request->continuous_usage)
        write_usage((openai_usage){c->echo->prompt->ids.count, source_of(r, c->index)->cached_count,
                                   openai_choice_output_count(c, end)},
                    events);
    buffer_puts(events, "}\n\n");
}

static void write_opener(const openai_response *r, const openai_choice *c, buffer *events)
{
    open_event(r, events);
    buffer_printf(events,
                  "{\"index\":%u,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},"
                  "\"logprobs\":null,\"finish_reason\":null}]",
                  c->index);
    write_prompt(c, events);
    close_event(r, c, 0, events);
}

/* One token of output, which the last piece of an echo goes with. */
static openai_span next_span(const strand *s)
{
    const openai_choice *c = &s->choice;
    openai_span span = {c, s->echoed_count, c->echo->count, s->sent_count, s->sent_count};
    if (c->request->tokens.sampling.top_count != TOKEN_NO_LOGPROBS)
        span.echo_end = MIN(span.echo_end, span.echo_first + MAX_EVENT_ENTRIES);
    if (span.echo_end == c->echo->count)
        span.end = MIN(span.first + 1, c->count);
    return span;
}

static void close_strand(openai_response *r, const strand *s)
{
    bool was_behind = openai_response_is_behind(r);
    r->closed_count++;
    drop_strand(r, s->choice.index);
    if (was_behind && !openai_response_is_behind(r) && r->caught_up)
        r->caught_up(r->user);
}

static void write_event(openai_response *r, strand *s, buffer *events)
{
    if (r->request->chat && !s->is_opened)
        write_opener(r, &s->choice, events);
    openai_span span = next_span(s);
    open_event(r, events);
    write_choice(span, !s->is_opened, events);
    buffer_putc(events, ']');
    close_event(r, &s->choice, span.end, events);
    s->is_opened = true;
    s->echoed_count = span.echo_end;
    s->sent_count = span.end;

    if (is_last(span)) {
        close_strand(r, s);
    } else if (is_whole_so_far(span)) {
        openai_choice_forget(&s->choice);
        s->sent_count = 0;
    } else {
        make_due(r, s);
    }
}

bool openai_response_write_events(openai_response *r, size_t enough_bytes, buffer *events)
{
    for (strand *s; (s = STAILQ_FIRST(&r->due));) {
        if (events->size > enough_bytes)
            return false;
        STAILQ_REMOVE_HEAD(&r->due, link);
        s->is_due = false;
        write_event(r, s, events);
    }
    if (r->error) {
        buffer_puts(events, "data: ");
        openai_error_write(r->error, events);
        buffer_puts(events, "\n\n");
    } else if (r->closed_count < openai_request_count(r->request)) {
        return false;
    } else if (r->request->final_usage) {
        open_event(r, events);
        buffer_putc(events, ']');
        write_usage(r->usage, events);
        buffer_puts(events, "}\n\n");
    }
    buffer_puts(events, "data: [DONE]\n\n");
    return true;
}

#include "router/http/call.h"

#include <event2/buffer.h>
#include <malloc.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "router/dialects/reply.h"
#include "router/http/batch.h"
#include "router/openai/prompt_list.h"
#include "router/openai/tokenize.h"

enum {
    LARGE_BODY_BYTES = 1 << 20,
    MAX_BACKLOG_BYTES = 256 << 20,
    MAX_PROMPT_BYTES = 1 << 30,
    CALL_CHARGE_BYTES = 32 << 10, /* Beside its body, which bounds the number of small calls too. */
    PIECE_BYTES = 16 << 10,       /* Of a stream's backlog, in one turn of the loop. */
};

typedef struct {
    http_backend *backend;
    http_call_kind kind;
    const dialect *dialect; /* Or NULL. */
    http_exchange exchange;
    uint64_t arrived_ns;
    http_batch *running;
    bool on_pool;
    http_job job;
    size_t charge_bytes, prompt_bytes;

    /* The pool's, while the call is on it. */
    struct evbuffer *body;
    char *id;
    cluster_limits limits;
    openai_request *request;
    openai_response *response;
    dialect_reply reply; /* With a dialect, it writes the response. */
    openai_error error;
    buffer out;
} call;

static void drop_body(call *c)
{
    if (c->body)
        evbuffer_free(c->body);
    c->body = NULL;
    c->backend->backlog_bytes -= c->charge_bytes;
    c->charge_bytes = 0;
}

static void destroy(call *c)
{
    drop_body(c);
    c->backend->call_count--;
    c->backend->prompt_bytes -= c->prompt_bytes;
    dialect_reply_free(&c->reply);
    if (c->response)
        openai_response_destroy(c->response);
    if (c->request)
        openai_request_destroy(c->request);
    buffer_free(&c->out);
    free(c->id);
    free(c);
}

/* A container's memory limit lowers a budget to one of so many parts of it, but not for a call that
 * is alone, which would then be told to retry for ever. Nor for one so small that a full queue of
 * them would fit, or that lone call could shut out all others. */
static bool is_over_budget(size_t held_bytes, size_t more_bytes, size_t budget_bytes, size_t parts)
{
    const uint64_t limit = cgroup_own().memory_bytes;
    if (limit && held_bytes && more_bytes > limit / parts / 1024)
        budget_bytes = MIN(budget_bytes, limit / parts);
    return held_bytes + more_bytes > budget_bytes;
}

static void refuse(call *c, const openai_error *error)
{
    http_refuse(http_exchange_release(&c->exchange), c->dialect, error);
    destroy(c);
}

static void respond(call *c)
{
    http_respond(http_exchange_release(&c->exchange), HTTP_OK, HTTP_JSON, &c->out);
    destroy(c);
}

static void on_left(void *user)
{
    call *c = user;
    if (c->running)
        http_batch_cancel(c->running);
    if (!c->on_pool || http_pool_withdraw(c->backend->pool, &c->job))
        destroy(c);
}

static void go_to_pool(call *c, void (*run)(void *), void (*done)(void *), bool large)
{
    c->on_pool = true;
    c->job = (http_job){.run = run, .done = done, .user = c, .large = large};
    http_pool_submit(c->backend->pool, &c->job);
}

/* False if the client left meanwhile; the call is then gone. */
static bool come_back(call *c)
{
    c->on_pool = false;
    drop_body(c);
    if (c->exchange.request)
        return true;
    destroy(c);
    return false;
}

static void write_whole(void *user)
{
    call *c = user;
    if (c->dialect)
        dialect_reply_write(&c->reply, &c->out);
    else
        openai_response_write(c->response, &c->out);
}

static void on_written(void *user)
{
    if (come_back(user))
        respond(user);
}

static void answer_whole(call *c)
{
    const openai_error *error = openai_response_error(c->response);
    if (error) {
        refuse(c, error);
    } else if (openai_response_is_large(c->response)) {
        go_to_pool(c, write_whole, on_written, false);
    } else {
        write_whole(c);
        respond(c);
    }
}

/* While a client is behind, its tokens wait in the response, which is far smaller than events. */
static void feed_stream(void *user)
{
    call *c = user;
    if (c->exchange.stream.is_behind)
        return;
    buffer *events = &c->backend->events;
    bool ended = c->dialect ? dialect_reply_write_events(&c->reply, PIECE_BYTES, events)
                            : openai_response_write_events(c->response, PIECE_BYTES, events);
    if (events->size)
        http_stream_write(&c->exchange, events, events->size > PIECE_BYTES);
    if (ended) {
        http_stream_end(&c->exchange);
        destroy(c);
    }
}

static void on_progressed(void *user, bool ended)
{
    call *c = user;
    if (ended)
        c->running = NULL;
    if (c->request->stream)
        feed_stream(c);
    else if (ended)
        answer_whole(c);
}

static void refuse_overload(openai_error *error)
{
    openai_refuse(error, 429, NULL, "The server's queue is full. Try again shortly.");
}

static void count_refusal(const http_backend *backend, const openai_error *error)
{
    if (error->code == 429 || error->code == 503)
        cluster_count_refusal(backend->workers,
                              error->code == 429 ? STATUS_AGAIN : STATUS_NOT_FOUND);
}

static void submit(call *c)
{
    cluster *workers = c->backend->workers;
    /* Workers may have come or gone while the call was on the pool. */
    cluster_limits limits = cluster_get_limits(workers);
    if (memcmp(&limits, &c->limits, sizeof limits) != 0)
        openai_request_fit(c->request, limits, &c->error);
    c->prompt_bytes = openai_prompt_list_bytes(c->request) + openai_request_rule_bytes(c->request);
    c->backend->prompt_bytes += c->prompt_bytes;
    if (is_over_budget(c->backend->prompt_bytes - c->prompt_bytes, c->prompt_bytes,
                       MAX_PROMPT_BYTES, 4))
        refuse_overload(&c->error);
    if (c->error.code)
        return;
    http_batch_order order = {c->request, c->response, c->arrived_ns, on_progressed, c};
    status result = http_batch_start(workers, &order, &c->running);
    if (result == STATUS_AGAIN)
        refuse_overload(&c->error);
    else if (result != STATUS_OK)
        openai_refuse_not_ready(&c->error);
}

static void create_request(call *c, cJSON *body)
{
    bool chat = c->kind == HTTP_CALL_EITHER ? json_get(body, "messages") != NULL
                                            : c->kind == HTTP_CALL_CHAT;
    c->request = openai_request_create(c->backend->model, body, chat, c->limits, &c->error);
    if (!c->request)
        return;
    c->response = openai_response_create(c->request, c->id);
    if (c->dialect)
        dialect_reply_attach(&c->reply, c->response);
}

static cJSON *read_body(call *c)
{
    size_t size = evbuffer_get_length(c->body);
    const char *text = size ? (const char *)evbuffer_pullup(c->body, -1) : "";
    cJSON *body = openai_model_parse_body(c->backend->model, text, size, &c->error);
    if (!body || !c->dialect || c->kind == HTTP_CALL_COUNT)
        return body;
    cJSON *chat = dialect_translate(c->dialect, body, &c->reply, &c->error);
    cJSON_Delete(body);
    return chat;
}

static void take_body(call *c, cJSON *body)
{
    const openai_model *model = c->backend->model;
    if (c->kind == HTTP_CALL_TOKENIZE)
        openai_tokenize(model, body, c->limits, &c->out, &c->error);
    else if (c->kind == HTTP_CALL_DETOKENIZE)
        openai_detokenize(model, body, c->limits, &c->out, &c->error);
    else if (c->kind == HTTP_CALL_COUNT)
        dialect_count_tokens(c->dialect, model, body, &c->out, &c->error);
    else
        create_request(c, body);
}

static void prepare(void *user)
{
    call *c = user;
    cJSON *body = read_body(c);
    if (body)
        take_body(c, body);
    cJSON_Delete(body);
    /* A tree is many small blocks, which glibc would keep for this thread for ever. */
    if (c->job.large)
        malloc_trim(0);
}

static void on_prepared(void *user)
{
    call *c = user;
    if (!come_back(c))
        return;
    if (c->request)
        submit(c);
    count_refusal(c->backend, &c->error);
    if (c->error.code)
        refuse(c, &c->error);
    else if (!c->request)
        respond(c);
    else if (c->request->stream)
        http_stream_start(&c->exchange);
}

/* A browser sends a form to any site without asking it first, so only JSON may pass. */
static bool is_json(const char *type)
{
    size_t length = strcspn(type, "; \t");
    return length == strlen(HTTP_JSON) && strncasecmp(type, HTTP_JSON, length) == 0;
}

static void check_at_door(const http_backend *backend, const char *type, const char *id,
                          size_t body_bytes, openai_error *error)
{
    if (type && !is_json(type))
        openai_refuse(error, 400, NULL,
                      "The Content-Type is '%.100s'. Send 'Content-Type: " HTTP_JSON "'.", type);
    if (id && strlen(id) > OPENAI_MAX_ID_BYTES)
        openai_refuse(error, 400, NULL, "X-Request-Id is over %d bytes long.", OPENAI_MAX_ID_BYTES);
    if (body_bytes > HTTP_MAX_BODY_BYTES)
        openai_refuse(error, 413, NULL, "The body has %zu bytes, and the limit is %d MiB.",
                      body_bytes, HTTP_MAX_BODY_BYTES >> 20);
    if (is_over_budget(backend->backlog_bytes, body_bytes, MAX_BACKLOG_BYTES, 8))
        refuse_overload(error);
}

void http_call_start(http_backend *backend, struct evhttp_request *request, http_call_kind kind,
                     const dialect *d)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(request);
    const char *id = http_header(request, "X-Request-Id");
    openai_error error = {0};
    check_at_door(backend, http_header(request, "Content-Type"), id, evbuffer_get_length(body),
                  &error);
    if (error.code) {
        count_refusal(backend, &error);
        http_refuse(request, d, &error);
        return;
    }

    call *c = mem_alloc(1, sizeof *c);
    c->backend = backend;
    backend->call_count++;
    c->kind = kind;
    c->dialect = d;
    c->arrived_ns = clock_now_ns();
    c->limits = cluster_get_limits(backend->workers);
    c->charge_bytes = evbuffer_get_length(body) + CALL_CHARGE_BYTES;
    backend->backlog_bytes += c->charge_bytes;
    if (id && *id) {
        c->id = mem_printf("%s", id);
        http_add_header(request, "X-Request-Id", id);
    }
    /* The request's own buffer would vanish under the pool if the client left. */
    c->body = evbuffer_new();
    evbuffer_add_buffer(c->body, body);

    c->exchange = (http_exchange){request, on_left, feed_stream, .user = c};
    go_to_pool(c, prepare, on_prepared, evbuffer_get_length(c->body) > LARGE_BODY_BYTES);
    http_exchange_hold(&c->exchange);
}

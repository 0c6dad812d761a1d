#include "router/http/exchange.h"

#include <assert.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/mem.h"

/* How much of a pipelined request is read while an earlier one is being answered. */
enum { READ_AHEAD_BYTES = 64 << 10 };

/* Left to itself, the kernel takes up to 4 MiB for a client that does not read. */
enum { KERNEL_UNSENT_BYTES = 16 << 10 };

static const struct timeval TIMEOUT = {.tv_sec = HTTP_TIMEOUT_S};

const char *http_header(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

void http_add_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static void free_body(const void *data, size_t size, void *block)
{
    (void)data, (void)size;
    free(block);
}

void http_respond(struct evhttp_request *request, int code, const char *type, buffer *body)
{
    /* evhttp would send a body even after HEAD. */
    if (body->size && evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add_reference(evhttp_request_get_output_buffer(request), body->data, body->size,
                               free_body, body->data);
    else
        free(body->data);
    *body = (buffer){0};
    http_add_header(request, "Content-Type", type);
    evhttp_send_reply(request, code, code == 429 ? "Too Many Requests" : NULL, NULL);
}

void http_refuse(struct evhttp_request *request, const dialect *d, const openai_error *error)
{
    if (error->code == 429 || error->code == 503)
        http_add_header(request, "Retry-After", "1");
    buffer body = {0};
    dialect_write_error(d, error, &body);
    http_respond(request, error->code, HTTP_JSON, &body);
}

static struct bufferevent *socket_of(struct evhttp_request *request)
{
    return evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
}

static void on_close(struct evhttp_connection *connection, void *user)
{
    (void)connection;
    http_exchange *exchange = user;
    /* evhttp frees a request that still has its connection, and leaves any other to us. */
    if (!evhttp_request_get_connection(exchange->request))
        evhttp_send_reply_end(exchange->request);
    exchange->request = NULL;
    exchange->left(exchange->user);
}

/* evhttp stops reading once it has a request, and so misses the end of the connection. Reading
 * goes on here without its callback, which ends the process if a pipelined request arrives, and
 * without a timeout, as the client has nothing to say while it waits. */
void http_exchange_hold(http_exchange *exchange)
{
    evhttp_connection_set_closecb(evhttp_request_get_connection(exchange->request), on_close,
                                  exchange);
    struct bufferevent *socket = socket_of(exchange->request);
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *argument;
    bufferevent_getcb(socket, NULL, &on_write, &on_event, &argument);
    bufferevent_setcb(socket, NULL, on_write, on_event, argument);
    bufferevent_setwatermark(socket, EV_READ, 0, READ_AHEAD_BYTES);
    bufferevent_enable(socket, EV_READ);
    bufferevent_set_timeouts(socket, NULL, &TIMEOUT);
}

struct evhttp_request *http_exchange_release(http_exchange *exchange)
{
    struct evhttp_request *request = exchange->request;
    exchange->request = NULL;
    evhttp_connection_set_closecb(evhttp_request_get_connection(request), NULL, NULL);
    struct bufferevent *socket = socket_of(request);
    bufferevent_disable(socket, EV_READ);
    bufferevent_setwatermark(socket, EV_READ, 0, 0);
    bufferevent_set_timeouts(socket, &TIMEOUT, &TIMEOUT);
    return request;
}

/* Streams. evhttp writes the head and the end. Its way of writing a chunk takes a turn of the loop,
 * two calls of epoll_ctl and several allocations, which cost more than the send. So chunks go
 * straight to the socket, and only what that refuses goes through the bufferevent. */

static void on_drained(struct bufferevent *socket, void *user)
{
    (void)socket;
    http_exchange *exchange = user;
    exchange->stream.is_behind = false;
    exchange->drained(exchange->user);
}

static void on_stream_event(struct bufferevent *socket, short what, void *user)
{
    const http_exchange *exchange = user;
    exchange->stream.evhttp_on_event(socket, what, exchange->stream.evhttp_argument);
}

void http_stream_start(http_exchange *exchange)
{
    struct evhttp_request *request = exchange->request;
    /* HTTP/1.0 ends a stream by closing. If asked not to, evhttp declares the stream empty.
     * HTTP/1.1 keeps the connection without being asked. */
    const char *connection = http_header(request, "Connection");
    if (connection && strncasecmp(connection, "keep-alive", sizeof "keep-alive" - 1) == 0)
        evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
    http_add_header(request, "Content-Type", "text/event-stream; charset=utf-8");
    http_add_header(request, "Cache-Control", "no-cache");
    http_add_header(request, "X-Accel-Buffering", "no"); /* Or nginx would hold tokens back. */
    evhttp_send_reply_start(request, HTTP_OK, NULL);

    struct bufferevent *socket = socket_of(request);
    http_stream *stream = &exchange->stream;
    stream->fd = bufferevent_getfd(socket);
    stream->is_behind = true; /* By the head. */
    stream->is_chunked =
        evhttp_find_header(evhttp_request_get_output_headers(request), "Transfer-Encoding");
    bufferevent_getcb(socket, NULL, &stream->evhttp_on_write, &stream->evhttp_on_event,
                      &stream->evhttp_argument);
    bufferevent_setcb(socket, NULL, on_drained, on_stream_event, exchange);
    setsockopt(stream->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){KERNEL_UNSENT_BYTES},
               sizeof(int));
}

static void make_chunk(buffer *bytes)
{
    char head[20];
    size_t size = bytes->size, head_size = snprintf(head, sizeof head, "%zx\r\n", size);
    buffer_extend(bytes, head_size);
    memmove(bytes->data + head_size, bytes->data, size);
    memcpy(bytes->data, head, head_size);
    buffer_append(bytes, "\r\n", 2);
}

void http_stream_write(http_exchange *exchange, buffer *events, bool has_more)
{
    http_stream *stream = &exchange->stream;
    assert(!stream->is_behind && events->size > 0);
    if (stream->is_chunked)
        make_chunk(events);
    /* A send that fails will fail for the bufferevent too, which then reports it. */
    ssize_t result = has_more ? 0 : send(stream->fd, events->data, events->size, 0);
    size_t sent = MAX(result, 0);
    stream->is_behind = sent < events->size;
    if (stream->is_behind)
        bufferevent_write(socket_of(exchange->request), events->data + sent, events->size - sent);
    buffer_truncate(events, 0);
}

void http_stream_end(http_exchange *exchange)
{
    const http_stream *stream = &exchange->stream;
    bufferevent_setcb(socket_of(exchange->request), NULL, stream->evhttp_on_write,
                      stream->evhttp_on_event, stream->evhttp_argument);
    evhttp_send_reply_end(http_exchange_release(exchange));
}

/* exchange.h: answering one evhttp request, at once or later, whole or as a stream. */
#ifndef ROUTER_HTTP_EXCHANGE_H
#define ROUTER_HTTP_EXCHANGE_H

#include <event2/bufferevent.h>
#include <event2/http.h>

#include "router/dialects/dialect.h"

/* A client that neither sends its request nor takes its reply for so long is dropped. */
enum { HTTP_TIMEOUT_S = 120 };

#define HTTP_JSON "application/json"

const char *http_header(struct evhttp_request *request, const char *name);
void http_add_header(struct evhttp_request *request, const char *name, const char *value);

/* Each ends the request. The first takes the body's memory, and leaves it empty. The second takes
 * NULL for OpenAI's shape. */
void http_respond(struct evhttp_request *request, int code, const char *type, buffer *body);
void http_refuse(struct evhttp_request *request, const dialect *d, const openai_error *error);

/* Read-only outside exchange.c. */
typedef struct {
    bool is_behind; /* Nothing may be written until `drained`. */
    bool is_chunked;
    int fd;
    bufferevent_data_cb evhttp_on_write;
    bufferevent_event_cb evhttp_on_event;
    void *evhttp_argument;
} http_stream;

/* A request that outlives its handler. No callback runs inside a call made here. */
typedef struct {
    struct evhttp_request *request; /* NULL once it has been released, or the client has left. */
    void (*left)(void *user);
    void (*drained)(void *user); /* The stream is no longer behind. */
    void *user;
    http_stream stream;
} http_exchange;

/* Starts to watch for the client's leaving. The exchange must not move until it is released. */
void http_exchange_hold(http_exchange *exchange);

/* Stops watching, and returns the request for the caller to end at once. */
struct evhttp_request *http_exchange_release(http_exchange *exchange);

void http_stream_start(http_exchange *exchange);

/* Sends the events, and empties the buffer. The stream is then behind if the kernel has not taken
 * them all, and also if the caller has more, so that a backlog leaves other clients their turns. */
void http_stream_write(http_exchange *exchange, buffer *events, bool has_more);

void http_stream_end(http_exchange *exchange); /* Also releases it. */

#endif

#include "router/http/server.h"

#include <errno.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "router/http/routes.h"

enum {
    MAX_HEADER_BYTES = 64 << 10,
    /* evhttp refuses in HTML, so its limit stands above the one that is refused in JSON. */
    MAX_READ_BYTES = 2 * HTTP_MAX_BODY_BYTES,
    ACCEPT_PAUSE_MS = 100,
    ACCEPT_WARNING_S = 10,
};

struct http_server {
    const http_config *config;
    openai_model *model;
    http_backend backend;
    struct evhttp *http;
};

static void on_request(struct evhttp_request *request, void *user)
{
    http_server *server = user;
    http_route(&server->backend, &server->config->api_keys, request);
}

static void resume_accepting(evutil_socket_t fd, short events, void *listener)
{
    (void)fd, (void)events;
    evconnlistener_enable(listener);
}

/* At the limit on open files, accept would fail again at once, for ever. The argument is
 * evhttp's, so there is no server to keep state in. */
static void on_accept_error(struct evconnlistener *listener, void *http)
{
    (void)http;
    static uint64_t quiet_until_ns;
    if (clock_now_ns() >= quiet_until_ns) {
        log_warning("new clients must wait: %s; `ulimit -n` sets how many can connect",
                    strerror(errno));
        quiet_until_ns = clock_now_ns() + ACCEPT_WARNING_S * NS_PER_S;
    }
    struct timeval pause = clock_timeval(ACCEPT_PAUSE_MS * NS_PER_MS);
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &pause);
}

static status start_listening(http_server *server, struct event_base *loop, address *at)
{
    struct evconnlistener *listener = evconnlistener_new_bind(
        loop, NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
        SOMAXCONN, (const struct sockaddr *)&at->storage, (int)at->size);
    if (!listener)
        return FAIL(STATUS_SYSTEM, "cannot listen on %s: %s; choose another --host or --port",
                    at->text, strerror(errno));
    evconnlistener_set_error_cb(listener, on_accept_error);
    /* Connections inherit this. Nagle's algorithm would hold a token until the last was acked. */
    int fd = evconnlistener_get_fd(listener), on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

    struct evhttp *http = server->http = evhttp_new(loop);
    evhttp_set_gencb(http, on_request, server);
    evhttp_set_timeout(http, HTTP_TIMEOUT_S);
    evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(http, MAX_READ_BYTES);
    evhttp_set_flags(http, EVHTTP_SERVER_LINGERING_CLOSE); /* Or the sender sees EPIPE, not 413. */
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                         EVHTTP_REQ_PUT | EVHTTP_REQ_PATCH | EVHTTP_REQ_DELETE |
                                         EVHTTP_REQ_OPTIONS);
    evhttp_bind_listener(http, listener);
    return address_of_socket(fd, at);
}

static status start(http_server *server, struct event_base *loop, address *at)
{
    const http_config *config = server->config;
    TRY(openai_model_load(config->model, &config->names, config->folder, config->chat_template,
                          config->generation_config, &server->model));
    server->backend.model = server->model;
    TRY(http_pool_create(loop, &server->backend.pool));
    return start_listening(server, loop, at);
}

status http_server_create(struct event_base *loop, const http_config *config, cluster *workers,
                          address *at, http_server **out)
{
    http_server *server = mem_alloc(1, sizeof *server);
    server->config = config;
    server->backend.workers = workers;
    status result = start(server, loop, at);
    if (result == STATUS_OK)
        *out = server;
    else
        http_server_destroy(server);
    return result;
}

void http_server_destroy(http_server *server)
{
    /* To each call this is a client that leaves. Those on the pool end when it gives them back. */
    if (server->http)
        evhttp_free(server->http);
    if (server->backend.pool)
        http_pool_destroy(server->backend.pool);
    if (server->model)
        openai_model_destroy(server->model);
    free(server);
}

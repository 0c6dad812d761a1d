/* evhttp does not count its connections, but the kernel does: it hands out the lowest free
 * descriptor, so a connection's number is how many files were open at least when it came.
 *
 *   0                      limit / 2                                            limit
 *   | kept alive           | served once           | refused       | workers'   |
 */
#include "router/http/listener.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "router/http/exchange.h"

enum {
    BACKLOG = INT_MAX, /* The kernel cuts it to net.core.somaxconn. */
    MAX_BAND = 1024,
    REFUSED_TIMEOUT_S = 2, /* Or a few silent clients would keep the probes out. */
    PAUSE_MS = 10,
    QUIET_S = 60,
};

static int read_file_limit(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    return (int)MIN(files.rlim_cur, INT_MAX);
}

static int band(int file_limit)
{
    return MIN(file_limit / 8, MAX_BAND);
}

static int first_refused(int file_limit)
{
    return file_limit - 2 * band(file_limit);
}

static int first_reserved(int file_limit)
{
    return file_limit - band(file_limit);
}

static int next_descriptor(struct evconnlistener *socket)
{
    int fd = fcntl(evconnlistener_get_fd(socket), F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return INT_MAX;
    close(fd);
    return fd;
}

/* The error callback's argument is evhttp's, so the time cannot be kept in a listener. */
static void warn(const char *cause)
{
    static uint64_t quiet_until_ns;
    if (clock_now_ns() < quiet_until_ns)
        return;
    quiet_until_ns = clock_now_ns() + QUIET_S * NS_PER_S;
    log_warning("new clients get 429 or must wait: %s; `ulimit -n` sets how many can connect, and "
                "is %d",
                cause, read_file_limit());
}

static void pause_accepting(struct evconnlistener *socket);

static void on_pause_over(evutil_socket_t fd, short what, void *socket)
{
    (void)fd, (void)what;
    if (next_descriptor(socket) < first_reserved(read_file_limit()))
        evconnlistener_enable(socket);
    else
        pause_accepting(socket);
}

static void pause_accepting(struct evconnlistener *socket)
{
    struct timeval pause = clock_timeval(PAUSE_MS * NS_PER_MS);
    evconnlistener_disable(socket);
    event_base_once(evconnlistener_get_base(socket), -1, EV_TIMEOUT, on_pause_over, socket, &pause);
}

/* Accepting would fail again at once, for ever. */
static void on_accept_error(struct evconnlistener *socket, void *http)
{
    (void)http;
    warn(strerror(errno));
    pause_accepting(socket);
}

/* evhttp's one call between accepting a connection and giving it its timeout. NULL has it make its
 * own bufferevent. */
static struct bufferevent *on_accepted(struct event_base *loop, void *user)
{
    (void)loop;
    http_listener *listener = user;
    int limit = listener->file_limit = read_file_limit();
    int next = next_descriptor(listener->socket);
    bool crowded = next > first_refused(limit);
    evhttp_set_timeout(listener->http, crowded ? REFUSED_TIMEOUT_S : HTTP_TIMEOUT_S);
    if (crowded)
        warn("few file descriptors are left");
    if (next >= first_reserved(limit))
        pause_accepting(listener->socket);
    return NULL;
}

status http_listener_open(http_listener *listener, struct event_base *loop, struct evhttp *http,
                          address *at)
{
    struct evconnlistener *socket = evconnlistener_new_bind(
        loop, NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
        BACKLOG, (const struct sockaddr *)&at->storage, (int)at->size);
    if (!socket)
        return FAIL(STATUS_SYSTEM, "cannot listen on %s: %s; choose another --host or --port",
                    at->text, strerror(errno));
    /* Connections inherit this. Nagle's algorithm would hold a token until the last was acked. */
    int fd = evconnlistener_get_fd(socket), on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

    *listener = (http_listener){.http = http, .socket = socket};
    evconnlistener_set_error_cb(socket, on_accept_error);
    evhttp_set_bevcb(http, on_accepted, listener);
    evhttp_bind_listener(http, socket);
    return address_of_socket(fd, at);
}

http_room http_listener_room(const http_listener *listener, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    int fd = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    if (fd >= first_refused(listener->file_limit))
        return HTTP_ROOM_NONE;
    return fd >= listener->file_limit / 2 ? HTTP_ROOM_SCARCE : HTTP_ROOM_PLENTY;
}

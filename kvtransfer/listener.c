#include "kvtransfer/listener.h"

#include <errno.h>
#include <event2/listener.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"

static const uint64_t PAUSE_NS = 100 * NS_PER_MS;

struct kvx_listener {
    struct evconnlistener *socket;
    struct event *resume;
    bool failing;
    void (*accepted)(void *user, int fd);
    void *user;
};

static void on_accept(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *from,
                      int from_size, void *user)
{
    (void)socket, (void)from, (void)from_size;
    kvx_listener *listener = user;
    listener->failing = false;
    listener->accepted(listener->user, fd);
}

/* Out of descriptors the socket stays readable, and the loop would spin. */
static void on_error(struct evconnlistener *socket, void *user)
{
    kvx_listener *listener = user;
    if (!listener->failing)
        log_warning("cannot accept a KV connection: %s; see ulimit -n", strerror(errno));
    listener->failing = true;
    evconnlistener_disable(socket);
    loop_start_timer(listener->resume, PAUSE_NS);
}

static void on_resume(evutil_socket_t fd, short what, void *socket)
{
    (void)fd, (void)what;
    evconnlistener_enable(socket);
}

status kvx_listener_create(struct event_base *loop, address *at,
                           void (*accepted)(void *user, int fd), void *user, kvx_listener **out)
{
    kvx_listener *listener = mem_alloc(1, sizeof *listener);
    *listener = (kvx_listener){.accepted = accepted, .user = user};
    unsigned flags = LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_CLOSE_ON_FREE;
    listener->socket = evconnlistener_new_bind(loop, on_accept, listener, flags, SOMAXCONN,
                                               (struct sockaddr *)&at->storage, (int)at->size);
    if (!listener->socket) {
        status_set_message("cannot listen for KV at %s: %s; choose another --kv-listen", at->text,
                           strerror(errno));
        free(listener);
        return STATUS_SYSTEM;
    }
    evconnlistener_set_error_cb(listener->socket, on_error);
    listener->resume = evtimer_new(loop, on_resume, listener->socket);

    status result = address_of_socket(evconnlistener_get_fd(listener->socket), at);
    if (result == STATUS_OK)
        *out = listener;
    else
        kvx_listener_destroy(listener);
    return result;
}

void kvx_listener_destroy(kvx_listener *listener)
{
    event_free(listener->resume);
    evconnlistener_free(listener->socket);
    free(listener);
}

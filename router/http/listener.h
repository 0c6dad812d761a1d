/* listener.h: accepts HTTP connections within the limit on open files, and keeps the last of that
 * limit for workers. */
#ifndef ROUTER_HTTP_LISTENER_H
#define ROUTER_HTTP_LISTENER_H

#include <event2/http.h>

#include "base/address.h"

/* Private, and must not move. */
typedef struct {
    struct evhttp *http;
    struct evconnlistener *socket; /* Freed with `http`. */
    int file_limit;
} http_listener;

/* How near the limit we were when a connection was accepted. */
typedef enum {
    HTTP_ROOM_PLENTY,
    HTTP_ROOM_SCARCE, /* It may be served, but not stay idle afterwards. */
    HTTP_ROOM_NONE,   /* It may have only an answer that takes no time, such as a refusal. */
} http_room;

/* With port 0, *at is changed to the address that was bound. */
status http_listener_open(http_listener *listener, struct event_base *loop, struct evhttp *http,
                          address *at);

http_room http_listener_room(const http_listener *listener, struct evhttp_request *request);

#endif

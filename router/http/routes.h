/* routes.h: which path does what, and who may ask. */
#ifndef ROUTER_HTTP_ROUTES_H
#define ROUTER_HTTP_ROUTES_H

#include "router/http/call.h"

/* All that the routes answer from. */
typedef struct {
    http_backend backend; /* While the router starts, it gets its workers and then its model. */
    const option_list *api_keys;
    const char *activity; /* Until then, what it is doing, as in "loading the tokenizer". */
    bool draining;
} http_site;

/* Whether the request needs what the router does not have yet, and so would be refused. */
bool http_route_is_early(const http_site *site, struct evhttp_request *request);

/* Answers any request, now or later. Without room, only one that can be answered now is served. */
void http_route(http_site *site, struct evhttp_request *request, bool has_room);

#endif

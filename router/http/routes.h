/* routes.h: finds a request's route, and decides whether it may be served. */
#ifndef ROUTER_HTTP_ROUTES_H
#define ROUTER_HTTP_ROUTES_H

#include "router/http/table.h"

/* Whether the request needs what the router does not have yet, and so would be refused. */
bool http_route_is_early(const http_site *site, struct evhttp_request *request);

/* Answers any request, now or later. Without room, only one that can be answered now is served. */
void http_route(http_site *site, struct evhttp_request *request, bool has_room);

#endif

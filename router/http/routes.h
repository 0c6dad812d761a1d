/* routes.h: which path does what, and who may ask. */
#ifndef ROUTER_HTTP_ROUTES_H
#define ROUTER_HTTP_ROUTES_H

#include "router/http/call.h"

/* Answers any request, now or later. */
void http_route(http_backend *backend, const option_list *api_keys, struct evhttp_request *request);

#endif

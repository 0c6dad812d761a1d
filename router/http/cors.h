/* cors.h: lets pages from the sites in --allowed-origins call the router from a browser. */
#ifndef ROUTER_HTTP_CORS_H
#define ROUTER_HTTP_CORS_H

#include <event2/http.h>

#include "router/http/server.h"

/* Answers a preflight, and returns true. To any other request's reply it only adds headers. */
bool http_cors_answer(const http_config *config, struct evhttp_request *request);

#endif

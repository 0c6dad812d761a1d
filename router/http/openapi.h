/* openapi.h: the routes as an OpenAPI 3.1 document. */
#ifndef ROUTER_HTTP_OPENAPI_H
#define ROUTER_HTTP_OPENAPI_H

#include "router/http/table.h"

void http_write_openapi(const http_route_row *routes, buffer *json);

#endif

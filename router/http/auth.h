/* auth.h: --api-key. */
#ifndef ROUTER_HTTP_AUTH_H
#define ROUTER_HTTP_AUTH_H

#include <event2/http.h>

#include "base/options.h"

/* True if there are no keys, or the request bears one, as a Bearer token or in x-api-key. The
 * time that it takes tells nothing of how near a guess was. */
bool http_is_authorized(const option_list *keys, struct evhttp_request *request);

#endif

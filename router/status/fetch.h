/* fetch.h: asks a router for /cluster. */
#ifndef ROUTER_STATUS_FETCH_H
#define ROUTER_STATUS_FETCH_H

#include "base/json.h"
#include "router/status/url.h"

typedef struct {
    overview_url url;
    buffer api_key; /* Empty for none. */
    uint64_t timeout_ns;
} overview_target;

/* Appends the reply, and gives its tree, in which "workers" and "pairs" are arrays. The message of
 * a failure holds none of the server's text. */
status overview_fetch(const overview_target *target, buffer *body, cJSON **view);

#endif

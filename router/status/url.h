/* url.h: a router's address, from the ways in which people type or paste it. */
#ifndef ROUTER_STATUS_URL_H
#define ROUTER_STATUS_URL_H

#include <stdbool.h>

#include "base/buffer.h"

typedef struct {
    buffer base;       /* Without a slash at the end. */
    buffer shown;      /* The same without any password. */
    bool is_this_host; /* No proxy could reach it. */
} overview_url;

/* Takes a URL, HOST:PORT, HOST or PORT; or NULL. What is left out is a router's default, but for
 * the port after a scheme. The router's own routes are dropped from the end of a path, and the rest
 * is kept, for a router behind a proxy. */
status overview_url_parse(const char *typed, overview_url *url);
void overview_url_free(overview_url *url);

#endif

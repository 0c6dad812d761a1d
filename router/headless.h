/* headless.h: `baton serve` on a host other than 0. It has no router and opens no HTTP port: it
 * runs its ranks of each worker as host 0 tells it to. See hosts_record.h. */
#ifndef ROUTER_HEADLESS_H
#define ROUTER_HEADLESS_H

#include "router/serve_options.h"

/* Returns the exit status. */
int headless_serve(const serve_options *options);

#endif

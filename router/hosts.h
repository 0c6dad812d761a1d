/* hosts.h: host 0's end of its links with the other hosts. headless.h has theirs. */
#ifndef ROUTER_HOSTS_H
#define ROUTER_HOSTS_H

#include "router/children.h"
#include "router/serve_options.h"
#include "router/service.h"

typedef struct hosts hosts;

status hosts_listen(const serve_options *options, const address *master, const service *s,
                    children *workers, hosts **out);

/* Has the other hosts end with this status. It no longer uses the children, which may be gone. */
void hosts_close(hosts *h, int exit_status);

#endif

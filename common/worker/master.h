/* master.h: where the ranks of a worker meet. */
#ifndef WORKER_MASTER_H
#define WORKER_MASTER_H

#include "base/address.h"
#include "worker/options.h"

/* --master-addr and --master-port, as the name stands now. STATUS_NOT_FOUND: it has no address yet.
 * STATUS_INVALID: the command line is at fault. */
status worker_master_resolve(const worker_options *options, address *out);

/* The same, but waits up to --join-timeout for the name, which may come only with its host. */
status worker_master_find(const worker_options *options, address *out);

/* True if the name now stands for another host than that of `known`; *out is then where. */
bool worker_master_has_moved(const worker_options *options, const address *known, address *out);

#endif

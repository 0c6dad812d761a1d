/* topology.h: this host's sockets, cores and CPUs from hwloc, without its slow parts. */
#ifndef BASE_TOPOLOGY_H
#define BASE_TOPOLOGY_H

#include <hwloc.h>

#include "base/status.h"

/* Release it with hwloc_topology_destroy. */
status topology_load(hwloc_topology_t *out);

#endif

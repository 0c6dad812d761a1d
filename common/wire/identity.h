/* identity.h: what two workers must agree on to share KV, as lines of "field=value\n". */
#ifndef WIRE_IDENTITY_H
#define WIRE_IDENTITY_H

#include "base/status.h"

enum { WIRE_IDENTITY_MAX_BYTES = 4096 };

/* STATUS_INVALID names the first field that differs, with both values:
 * "weights: 12ab here, 34cd there". */
status wire_identity_compare(const char *here, const char *there);

#endif

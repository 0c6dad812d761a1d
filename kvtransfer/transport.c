/* Which transports this build has. */
#include <string.h>

#include "kvtransfer/kvx.h"

status kvx_check_transport(const char *name)
{
    if (!strcmp(name, "auto") || !strcmp(name, "tcp"))
        return STATUS_OK;
    return FAIL(STATUS_UNSUPPORTED,
                "--kv-transport %s: this build moves KV only over TCP; give tcp or auto", name);
}

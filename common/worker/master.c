#include "worker/master.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "wire/key.h"

enum { RETRY_MS = 250 };

static bool is_host(const char *text)
{
    const char *colon = strchr(text, ':');
    return !strpbrk(text, "/, \t\r\n") && !strstr(text, "]:") && (!colon || strchr(colon + 1, ':'));
}

status worker_master_resolve(const worker_options *options, address *out)
{
    const char *host = options->master_host;
    if (!is_host(host))
        return FAIL(STATUS_INVALID,
                    "--master-addr '%.100s' is not one name or address; a port goes in "
                    "--master-port",
                    host);

    address found;
    if (address_resolve(host, options->master_port, &found) != STATUS_OK)
        return options->key_file
                   ? FAIL(STATUS_NOT_FOUND, "--master-addr: %s", status_message())
                   : FAIL(STATUS_INVALID,
                          "--master-addr: %s. If it is still to come, it is off loopback, so "
                          "--cluster-key-file is required",
                          status_message());
    if (address_is_wildcard(&found))
        return FAIL(STATUS_INVALID,
                    "--master-addr %.100s cannot be dialled; give every host the address at which "
                    "the others reach host 0",
                    host);
    TRY(wire_key_require(options->key_file, "--master-addr", &found));
    *out = found;
    return STATUS_OK;
}

status worker_master_find(const worker_options *options, address *out)
{
    const uint64_t start_ns = clock_now_ns();
    status result = worker_master_resolve(options, out);
    if (result == STATUS_NOT_FOUND)
        log_info("%s; still trying", status_message());
    while (result == STATUS_NOT_FOUND && clock_now_ns() - start_ns < options->join_timeout_ns) {
        clock_sleep(RETRY_MS * NS_PER_MS);
        result = worker_master_resolve(options, out);
    }
    if (result == STATUS_NOT_FOUND)
        return FAIL(result, "%s, after %g s. Check the name, or raise --join-timeout",
                    status_message(), clock_seconds(options->join_timeout_ns));
    return result;
}

bool worker_master_has_moved(const worker_options *options, const address *known, address *out)
{
    return worker_master_resolve(options, out) == STATUS_OK && !address_same_host(out, known);
}

#include "bench/router/gauges.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"

status front_gauge_cpu(pid_t pid, double *seconds)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return FAIL(STATUS_SYSTEM, "cannot read the router's CPU time");
    *seconds = (double)used.tv_sec + clock_seconds(used.tv_nsec);
    return STATUS_OK;
}

static uint64_t find_size(const buffer *text, const char *name)
{
    const char *line = strstr(buffer_text(text), name);
    return line ? strtoull(line + strlen(name), NULL, 10) << 10 : 0;
}

status front_gauge_memory(pid_t pid, front_memory *out)
{
    char *folder = mem_printf("/proc/%d", pid);
    buffer text = {0};
    status result = file_read_text(folder, "status", &text);
    *out = (front_memory){find_size(&text, "VmRSS:"), find_size(&text, "VmHWM:")};
    buffer_free(&text);
    free(folder);
    TRY(result);
    return out->peak_bytes ? STATUS_OK : FAIL(STATUS_SYSTEM, "cannot read the router's memory");
}

/* A row starts "7: 0100007F:1F90 0100007F:C350 01 00000010:00000000", in hexadecimal. */
enum { ROW, HOST, PORT, PEER_HOST, PEER_PORT, STATE, UNSENT, COLUMN_COUNT };

status front_gauge_connections(const address *listener, front_connections *out)
{
    buffer table = {0};
    TRY(file_read_text("/proc/net", "tcp", &table));
    *out = (front_connections){0};
    for (char *at = table.data; (at = strchr(at, '\n')) && at[1];) {
        uint64_t row[COLUMN_COUNT];
        for (size_t i = 0; i < COLUMN_COUNT; i++)
            row[i] = strtoull(at + 1, &at, 16);
        if (row[PORT] == address_port(listener) && row[STATE] == TCP_ESTABLISHED) {
            out->count++;
            out->unsent_bytes += row[UNSENT];
        }
    }
    buffer_free(&table);
    return STATUS_OK;
}

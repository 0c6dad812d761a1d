#include "router/hosts_record.h"

#include <stdio.h>
#include <string.h>

address hosts_address(const address *master)
{
    return address_with_port(master, address_port(master) - 1);
}

void hosts_write_roster(const serve_options *options, hosts_record *hello)
{
    buffer text = {0};
    buffer_printf(&text, "--nnodes %u", options->shared.values.host_count);
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++) {
        const worker_options *pool = &options->pools[role].values;
        buffer_printf(&text, " --%s %u", cluster_role_name(role), options->counts[role]);
        if (options->counts[role])
            buffer_printf(&text, " (-tp %u -pp %u%s)", pool->tensor_size, pool->stage_count,
                          pool->expert_parallel ? " -ep" : "");
    }
    snprintf(hello->roster, sizeof hello->roster, "%s", text.data);
    buffer_free(&text);
}

void hosts_send(wire_link *link, hosts_kind kind, const hosts_record *record)
{
    wire_send(link, &(wire_message){.kind = WIRE_RANK, .rank = {kind, record, sizeof *record}});
}

bool hosts_read(const wire_message *message, uint32_t worker_count, hosts_record *out)
{
    if (message->kind != WIRE_RANK || message->rank.size != sizeof *out)
        return false;
    memcpy(out, message->rank.bytes, sizeof *out);
    out->roster[sizeof out->roster - 1] = '\0';
    return out->worker < worker_count;
}

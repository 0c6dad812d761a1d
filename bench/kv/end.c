#include "bench/kv/end.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/mem.h"
#include "kvtransfer/devices.h"

/* For the rest of a message whose first byte has come. */
#define MESSAGE_NS (5 * NS_PER_S)

/* Waiting */

void bench_end_fail(bench_end *end, status code)
{
    if (code == STATUS_OK || end->failure != STATUS_OK)
        return;
    end->failure = code;
    end->failure_text = mem_printf("%s", status_message());
}

void bench_end_on_broken(void *end, wire_fault fault)
{
    bench_end_fail(end, FAIL(STATUS_SYSTEM, "the KV link broke: %s",
                             fault == WIRE_FAULT_CORRUPT   ? "something on it was damaged"
                             : fault == WIRE_FAULT_TIMEOUT ? "it stalled"
                                                           : "the other end was lost"));
}

static void on_device_failed(void *end, const char *message)
{
    bench_end_fail(end, FAIL(STATUS_SYSTEM, "%s", message));
}

static void on_readable(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    ((bench_end *)user)->has_message = true;
}

static void on_deadline(evutil_socket_t fd, short events, void *end)
{
    (void)fd, (void)events;
    bench_end_fail(end, FAIL(STATUS_SYSTEM, "gave up waiting for the far end"));
}

status bench_end_wait(bench_end *end, const bool *flag, uint64_t timeout_ns)
{
    if (timeout_ns != BENCH_FOREVER)
        loop_start_timer(end->deadline, timeout_ns);
    while (!*flag && end->failure == STATUS_OK)
        event_base_loop(end->loop, EVLOOP_ONCE);
    evtimer_del(end->deadline);
    return *flag ? STATUS_OK : FAIL(end->failure, "%s", end->failure_text);
}

/* A message goes before a failure here, because it may give that failure's cause. */
status bench_end_receive(bench_end *end, uint64_t timeout_ns, bench_message *out)
{
    end->has_message = false;
    event_add(end->readable, NULL);
    TRY(bench_end_wait(end, &end->has_message, timeout_ns));
    return bench_channel_receive(end->channel, MESSAGE_NS, out);
}

/* Opening and closing */

/* Every thread of the session starts later, and inherits this. */
static status pin(bench_end *end, uint32_t count, bool to_last)
{
    if (count == 0)
        return STATUS_OK;
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    sched_getaffinity(0, sizeof end->cpus_before, &end->cpus_before);
    for (int i = 0; i < CPU_SETSIZE && (uint32_t)CPU_COUNT(&chosen) < count; i++) {
        int cpu = to_last ? CPU_SETSIZE - 1 - i : i;
        if (CPU_ISSET(cpu, &end->cpus_before))
            CPU_SET(cpu, &chosen);
    }
    if ((uint32_t)CPU_COUNT(&chosen) < count)
        return FAIL(STATUS_UNSUPPORTED, "--cores is %u, but this process may use only %d", count,
                    CPU_COUNT(&chosen));
    if (sched_setaffinity(0, sizeof chosen, &chosen) != 0)
        return FAIL(STATUS_SYSTEM, "cannot pin this process: %s; give --cores 0", strerror(errno));
    return STATUS_OK;
}

/* Paced layers may come closer together than epoll's own timeout resolves. */
static status make_loop(bench_end *end)
{
    end->loop = loop_create_precise(EVENT_BASE_FLAG_NO_CACHE_TIME);
    if (!end->loop)
        return FAIL(STATUS_SYSTEM, "cannot make an event loop: %s", strerror(errno));
    end->readable = event_new(end->loop, bench_channel_fd(end->channel), EV_READ, on_readable, end);
    end->deadline = evtimer_new(end->loop, on_deadline, end);
    return STATUS_OK;
}

/* A plug-in's own TCP port is open to anyone who can reach it, whatever the cluster key. */
static status keep_to_rdma(bench_end *end, kvx_options *options)
{
    kvx_devices devices;
    TRY(kvx_devices_choose(options, &end->local, &devices));
    if (devices.rdma_count == 0)
        return FAIL(STATUS_UNSUPPORTED,
                    "there is no RDMA port to use, and the library's own TCP port asks for no key; "
                    "on a trusted network give --transport %s",
                    kvx_transport_name(options->transport));
    for (uint32_t i = 0; i < devices.rdma_count; i++)
        buffer_printf(&end->rdma_ports, "%s%s:%u", i ? "," : "", devices.items[i].name,
                      devices.items[i].port);
    options->devices = end->rdma_ports.data;
    return STATUS_OK;
}

status bench_end_open(bench_end *end, const bench_session_config *config,
                      worker_direction direction, bench_moved *moved)
{
    signal(SIGPIPE, SIG_IGN);
    TRY(pin(end, config->core_count, direction == WORKER_UNPACK));
    TRY(address_of_socket(bench_channel_fd(end->channel), &end->local));
    end->local = address_with_port(&end->local, 0);
    kvx_options options = config->transfer;
    if (config->is_unasked && options.transport >= KVX_UCX && !address_is_loopback(&end->local))
        TRY(keep_to_rdma(end, &options));
    TRY(kvx_check(&options, &end->local));
    TRY(make_loop(end));
    TRY(bench_pool_open(&end->pool, &config->shape, config->pool_bytes, config->on_gpu, config->gpu,
                        end->loop));
    TRY(worker_mover_create(end->loop, end->pool.device, direction,
                            &(worker_mover_handlers){moved, on_device_failed}, end, &end->mover));
    end->transfer = (kvx_config){
        .worker = direction == WORKER_PACK ? BENCH_SENDER_ID : BENCH_RECEIVER_ID,
        .identity = "weights=none, for a benchmark\n",
        .options = options,
        .key = &end->key,
        .memory = worker_mover_memory(end->mover),
    };
    return STATUS_OK;
}

void bench_end_close(bench_end *end)
{
    if (end->mover)
        worker_mover_destroy(end->mover);
    bench_pool_close(&end->pool);
    if (end->loop) {
        event_free(end->readable);
        event_free(end->deadline);
        event_base_free(end->loop);
    }
    if (CPU_COUNT(&end->cpus_before) > 0)
        sched_setaffinity(0, sizeof end->cpus_before, &end->cpus_before);
    buffer_free(&end->rdma_ports);
    free(end->failure_text);
}

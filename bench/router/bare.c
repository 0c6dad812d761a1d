#include "bench/router/bare.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "bench/kv/listener.h"
#include "bench/router/client.h"

struct front_bare {
    const front_settings *settings;
    front_readers *readers;
    const buffer *event;
    uint64_t cpu_ns;
    uint32_t count;
    int sockets[];
};

static status connect_all(front_bare *b, int listener, const address *at)
{
    TRY(front_readers_create(b->settings->stream_count, &b->readers));
    while (b->count < b->settings->stream_count) {
        int fd;
        TRY(front_connect(at, 0, &fd));
        TRY(front_readers_add(b->readers, fd));
        if ((fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) < 0)
            return FAIL(STATUS_SYSTEM, "cannot accept a connection: %s", strerror(errno));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        b->sockets[b->count++] = fd;
    }
    return STATUS_OK;
}

status front_bare_create(const front_settings *settings, front_bare **out)
{
    address at;
    int listener;
    TRY(address_parse("127.0.0.1:0", &at));
    TRY(bench_listener_bind(&at, &listener));
    front_bare *b = mem_alloc(1, sizeof *b + settings->stream_count * sizeof *b->sockets);
    b->settings = settings;
    status result = connect_all(b, listener, &at);
    close(listener);
    if (result == STATUS_OK)
        *out = b;
    else
        front_bare_destroy(b);
    return result;
}

void front_bare_destroy(front_bare *b)
{
    for (uint32_t i = 0; i < b->count; i++)
        close(b->sockets[i]);
    if (b->readers)
        front_readers_destroy(b->readers);
    free(b);
}

/* A send that fails is found by the readers. */
static void *send_pass(void *user)
{
    front_bare *b = user;
    const front_settings *s = b->settings;
    uint64_t due_ns = clock_now_ns();
    for (uint32_t turn = 0; turn < s->token_count * s->worker_count; turn++) {
        struct timespec due = clock_timespec(due_ns);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        for (uint32_t i = turn % s->worker_count; i < b->count; i += s->worker_count)
            send(b->sockets[i], b->event->data, b->event->size, MSG_NOSIGNAL | MSG_DONTWAIT);
        due_ns += s->gap_ns / s->worker_count;
    }
    b->cpu_ns = clock_thread_ns();
    return NULL;
}

status front_bare_pass(front_bare *b, const buffer *event, front_tally *tally, double *cpu_s)
{
    b->event = event;
    pthread_t thread;
    int error = pthread_create(&thread, NULL, send_pass, b);
    if (error)
        return FAIL(STATUS_SYSTEM, "cannot start a thread: %s", strerror(error));
    status result = front_readers_read(b->readers, b->settings->token_count, tally);
    pthread_join(thread, NULL);
    *cpu_s = clock_seconds(b->cpu_ns);
    return result;
}

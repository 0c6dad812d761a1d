#include "bench/router/readers.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/percentile.h"
#include "bench/router/client.h"

#define EVENT_END "\n\n\r\n" /* With the end of its chunk. */

typedef struct {
    int fd;
    char last;
    uint32_t event_count; /* In this pass. */
    uint64_t event_ns;    /* When the latest came. */
} stream;

struct front_readers {
    int poller;
    buffer sample;
    uint64_t segment_count; /* At the end of the last pass. */
    uint32_t count;
    stream streams[];
};

typedef struct {
    uint32_t wanted_count; /* Of each stream. */
    front_tally tally;
    double *gaps;
    size_t gap_count;
} pass;

status front_readers_create(uint32_t capacity, front_readers **out)
{
    int poller = epoll_create1(EPOLL_CLOEXEC);
    if (poller < 0)
        return FAIL(STATUS_SYSTEM, "cannot make an epoll set: %s", strerror(errno));
    *out = mem_alloc(1, sizeof **out + capacity * sizeof(stream));
    (*out)->poller = poller;
    return STATUS_OK;
}

void front_readers_destroy(front_readers *r)
{
    for (uint32_t i = 0; i < r->count; i++)
        close(r->streams[i].fd);
    close(r->poller);
    buffer_free(&r->sample);
    free(r);
}

status front_readers_add(front_readers *r, int fd)
{
    stream *s = &r->streams[r->count++];
    s->fd = fd;
    if (epoll_ctl(r->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = s}}) != 0)
        return FAIL(STATUS_SYSTEM, "cannot watch a socket: %s", strerror(errno));
    return STATUS_OK;
}

const buffer *front_readers_sample(const front_readers *r)
{
    return &r->sample;
}

static uint64_t count_segments(const front_readers *r)
{
    uint64_t count = 0;
    for (uint32_t i = 0; i < r->count; i++) {
        struct tcp_info info = {0};
        getsockopt(r->streams[i].fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
        count += info.tcpi_data_segs_in;
    }
    return count;
}

static status read_stream(front_readers *r, stream *s, pass *p)
{
    char bytes[16 << 10];
    ssize_t size = recv(s->fd, bytes, sizeof bytes, 0);
    if (size <= 0)
        return FAIL(STATUS_SYSTEM, "a stream was cut");
    uint64_t now_ns = clock_now_ns();
    uint32_t count = front_count_events(bytes, size, &s->last);
    if (s->event_count + count > p->wanted_count)
        return FAIL(STATUS_SYSTEM, "a stream brought more events than it had tokens");
    const char *end = r->sample.size ? NULL : memmem(bytes, size, EVENT_END, strlen(EVENT_END));
    if (end)
        buffer_append(&r->sample, bytes, end - bytes + strlen(EVENT_END));
    for (uint32_t i = 0; i < count; i++, s->event_ns = now_ns)
        if (s->event_count++ > 0)
            p->gaps[p->gap_count++] = clock_seconds(now_ns - s->event_ns);
    p->tally.event_count += count;
    p->tally.size_bytes += size;
    return STATUS_OK;
}

static status read_streams(front_readers *r, pass *p)
{
    while (p->tally.event_count < (uint64_t)r->count * p->wanted_count) {
        struct epoll_event ready[256];
        int count = epoll_wait(r->poller, ready, COUNT_OF(ready), FRONT_SILENCE_S * 1000);
        if (count == 0)
            return FAIL(STATUS_SYSTEM, "the streams fell silent before their last tokens");
        for (int i = 0; i < count; i++)
            TRY(read_stream(r, ready[i].data.ptr, p));
    }
    return STATUS_OK;
}

status front_readers_read(front_readers *r, uint32_t event_count, front_tally *out)
{
    pass p = {event_count, .gaps = mem_alloc((size_t)r->count * event_count, sizeof *p.gaps)};
    for (uint32_t i = 0; i < r->count; i++)
        r->streams[i].event_count = 0;
    uint64_t start_ns = clock_now_ns();
    status result = read_streams(r, &p);
    if (result == STATUS_OK) {
        p.tally.seconds = clock_seconds(clock_now_ns() - start_ns);
        uint64_t segment_count = count_segments(r);
        p.tally.segment_count = segment_count - r->segment_count;
        r->segment_count = segment_count;
        bench_sort(p.gaps, p.gap_count);
        p.tally.gap_p50_s = bench_percentile(p.gaps, p.gap_count, 50);
        p.tally.gap_p99_s = bench_percentile(p.gaps, p.gap_count, 99);
        *out = p.tally;
    }
    free(p.gaps);
    return result;
}

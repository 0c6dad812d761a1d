#include "bench/router/probe.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "bench/percentile.h"
#include "bench/router/client.h"
#include "bench/serve/random.h"

/* Pauses are random, so that requests fall at every point of a worker's step. */
enum { MAX_PAUSE_US = 10000 };

struct front_probe {
    const address *router;
    pthread_t thread;
    atomic_bool stopping;
    buffer seconds; /* Of doubles. */
    char *error;
};

static status time_request(front_probe *p)
{
    uint64_t start_ns = clock_now_ns();
    int fd;
    TRY(front_connect(p->router, 0, &fd));
    status result = front_ask(fd, 1, false);
    buffer_append(&p->seconds, &(double){clock_seconds(clock_now_ns() - start_ns)}, sizeof(double));
    close(fd);
    return result;
}

static void *run(void *user)
{
    front_probe *p = user;
    load_random random = {0};
    do {
        usleep(load_random_below(&random, MAX_PAUSE_US));
        if (time_request(p) != STATUS_OK)
            p->error = mem_printf("%s", status_message());
    } while (!p->stopping && !p->error);
    return NULL;
}

status front_probe_start(const address *router, front_probe **out)
{
    front_probe *p = mem_alloc(1, sizeof *p);
    p->router = router;
    int error = pthread_create(&p->thread, NULL, run, p);
    if (error) {
        free(p);
        return FAIL(STATUS_SYSTEM, "cannot start a thread: %s", strerror(error));
    }
    *out = p;
    return STATUS_OK;
}

status front_probe_finish(front_probe *p, front_latency *out)
{
    p->stopping = true;
    pthread_join(p->thread, NULL);
    status result = p->error ? FAIL(STATUS_SYSTEM, "%s", p->error) : STATUS_OK;
    if (result == STATUS_OK) {
        double *seconds = (double *)p->seconds.data;
        uint32_t count = p->seconds.size / sizeof *seconds;
        bench_sort(seconds, count);
        *out = (front_latency){count, bench_percentile(seconds, count, 50),
                               bench_percentile(seconds, count, 99)};
    }
    buffer_free(&p->seconds);
    free(p->error);
    free(p);
    return result;
}

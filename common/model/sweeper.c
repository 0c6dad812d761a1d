#include "model/sweeper.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/mem.h"

#define PERIOD_NS (5 * NS_PER_MS) /* Two cores read 50 MB in that time. */

struct model_sweeper {
    pthread_t thread;
    sem_t stop;
    size_t count;
    struct iovec mappings[];
};

static void *sweep(void *user)
{
    model_sweeper *s = user;
    struct timespec next;
    do {
        for (size_t i = 0; i < s->count; i++)
            madvise(s->mappings[i].iov_base, s->mappings[i].iov_len, MADV_DONTNEED);
        next = clock_timespec(clock_now_ns() + PERIOD_NS);
    } while (sem_clockwait(&s->stop, CLOCK_MONOTONIC, &next) != 0);
    return NULL;
}

/* Without its thread a load only takes more memory. */
model_sweeper *model_sweeper_start(const struct iovec *mappings, size_t count)
{
    model_sweeper *s = mem_alloc(1, sizeof *s + count * sizeof *mappings);
    s->count = count;
    memcpy(s->mappings, mappings, count * sizeof *mappings);
    sem_init(&s->stop, 0, 0);
    if (pthread_create(&s->thread, NULL, sweep, s) == 0)
        return s;
    free(s);
    return NULL;
}

void model_sweeper_stop(model_sweeper *s)
{
    if (!s)
        return;
    sem_post(&s->stop);
    pthread_join(s->thread, NULL);
    sem_destroy(&s->stop);
    free(s);
}

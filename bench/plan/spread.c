/* Independent jobs, on all the cores. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/cgroup.h"
#include "base/cpus.h"
#include "base/log_sink.h"
#include "base/mem.h"
#include "bench/plan/plan.h"

enum { MOST_THREADS = 16 };

typedef struct {
    void (*job)(void *user, uint32_t index);
    void *user;
    uint32_t count;
    atomic_uint taken_count;
} jobs;

static void *take_jobs(void *user)
{
    jobs *j = user;
    for (uint32_t index; (index = j->taken_count++) < j->count;)
        j->job(j->user, index);
    return NULL;
}

void plan_spread(uint32_t count, void (*job)(void *user, uint32_t index), void *user)
{
    const uint32_t cores = cgroup_cap_threads(cgroup_own(), cpus_allowed_count(MOST_THREADS));
    const uint32_t wanted = MIN(MIN(cores, count), MOST_THREADS);
    jobs j = {.job = job, .user = user, .count = count};
    pthread_t threads[MOST_THREADS];
    uint32_t started = 0;
    log_divert(log_discard);
    while (started + 1 < wanted && pthread_create(&threads[started], NULL, take_jobs, &j) == 0)
        started++;
    take_jobs(&j);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    log_divert(NULL);
}

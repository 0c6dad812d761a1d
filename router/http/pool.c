#include "router/http/pool.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "base/bell.h"
#include "base/mem.h"

TAILQ_HEAD(job_queue, http_job);

struct http_pool {
    pthread_mutex_t lock; /* Guards the two queues, the count and `stopping`. */
    pthread_cond_t wake;
    struct job_queue waiting, finished;
    size_t large_count; /* Large jobs that are running. */
    size_t most_large;
    bool stopping;
    bell *bell; /* Tells the loop that jobs have finished. */
    pthread_t threads[HTTP_POOL_THREADS];
    size_t thread_count;
};

static http_job *first_runnable(const http_pool *pool)
{
    http_job *job;
    TAILQ_FOREACH (job, &pool->waiting, link)
        if (!job->large || pool->large_count < pool->most_large)
            break;
    return job;
}

/* Returns NULL when it is time to stop. */
static http_job *await_job(http_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    http_job *job;
    while (!(job = first_runnable(pool)) && !pool->stopping)
        pthread_cond_wait(&pool->wake, &pool->lock);
    if (job) {
        TAILQ_REMOVE(&pool->waiting, job, link);
        job->waiting = false;
        pool->large_count += job->large;
    }
    pthread_mutex_unlock(&pool->lock);
    return job;
}

static void *work(void *user)
{
    http_pool *pool = user;
    for (http_job *job; (job = await_job(pool));) {
        job->run(job->user);
        pthread_mutex_lock(&pool->lock);
        pool->large_count -= job->large;
        TAILQ_INSERT_TAIL(&pool->finished, job, link);
        pthread_mutex_unlock(&pool->lock);
        bell_ring(pool->bell);
    }
    return NULL;
}

static void deliver(void *user)
{
    http_pool *pool = user;
    struct job_queue finished = TAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&pool->lock);
    TAILQ_CONCAT(&finished, &pool->finished, link);
    pthread_mutex_unlock(&pool->lock);
    for (http_job *job = TAILQ_FIRST(&finished), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        job->done(job->user);
    }
}

static bool is_small(cgroup_limits limits)
{
    return cgroup_cap_threads(limits, HTTP_POOL_LARGE_THREADS) < HTTP_POOL_LARGE_THREADS ||
           (limits.memory_bytes && limits.memory_bytes < UINT64_C(2) << 30);
}

status http_pool_create(struct event_base *loop, cgroup_limits limits, http_pool **out)
{
    http_pool *pool = mem_alloc(1, sizeof *pool);
    if (bell_create(loop, deliver, pool, &pool->bell) != STATUS_OK) {
        free(pool);
        return STATUS_SYSTEM;
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    TAILQ_INIT(&pool->waiting);
    TAILQ_INIT(&pool->finished);

    const size_t divisor = is_small(limits) ? 2 : 1;
    pool->most_large = HTTP_POOL_LARGE_THREADS / divisor;
    for (; pool->thread_count < HTTP_POOL_THREADS / divisor; pool->thread_count++) {
        int error = pthread_create(&pool->threads[pool->thread_count], NULL, work, pool);
        if (error) {
            http_pool_destroy(pool);
            return FAIL(STATUS_SYSTEM, "cannot start a thread: %s", strerror(error));
        }
    }
    *out = pool;
    return STATUS_OK;
}

void http_pool_destroy(http_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    assert(TAILQ_EMPTY(&pool->waiting));
    pool->stopping = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    deliver(pool);

    bell_destroy(pool->bell);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void http_pool_submit(http_pool *pool, http_job *job)
{
    pthread_mutex_lock(&pool->lock);
    job->waiting = true;
    TAILQ_INSERT_TAIL(&pool->waiting, job, link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->wake);
}

bool http_pool_withdraw(http_pool *pool, http_job *job)
{
    pthread_mutex_lock(&pool->lock);
    bool waiting = job->waiting;
    if (waiting)
        TAILQ_REMOVE(&pool->waiting, job, link);
    job->waiting = false;
    pthread_mutex_unlock(&pool->lock);
    return waiting;
}

#include "compute/cuda/watcher.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"

enum { MARK_COUNT = 512 };

typedef struct {
    cudaEvent_t event;
    void (*reached)(void *user); /* NULL ends the thread. */
    void *user;
} mark;

struct cuda_watcher {
    const cuda_card *card;
    pthread_t thread;
    sem_t due, spare;
    uint32_t added_count;
    mark marks[MARK_COUNT];
};

static void *watch(void *user)
{
    cuda_watcher *w = user;
    cuda_card_enter(w->card);
    for (uint32_t i = 0;; i++) {
        TEMP_FAILURE_RETRY(sem_wait(&w->due));
        const mark *m = &w->marks[i % MARK_COUNT];
        if (!m->reached)
            return NULL;
        cudaEventSynchronize(m->event);
        m->reached(m->user);
        sem_post(&w->spare);
    }
}

static void release(cuda_watcher *w)
{
    for (uint32_t i = 0; i < MARK_COUNT && w->marks[i].event; i++)
        cudaEventDestroy(w->marks[i].event);
    sem_destroy(&w->due);
    sem_destroy(&w->spare);
    free(w);
}

status cuda_watcher_create(const cuda_card *card, cuda_watcher **out)
{
    cuda_watcher *w = mem_alloc(1, sizeof *w);
    w->card = card;
    sem_init(&w->due, 0, 0);
    sem_init(&w->spare, 0, MARK_COUNT);
    for (uint32_t i = 0; i < MARK_COUNT; i++)
        cudaEventCreateWithFlags(&w->marks[i].event,
                                 cudaEventBlockingSync | cudaEventDisableTiming);

    status result = cuda_card_check(card, "making events");
    int error = result == STATUS_OK ? pthread_create(&w->thread, NULL, watch, w) : 0;
    if (error)
        result = FAIL(STATUS_SYSTEM, "cannot start a thread to watch the GPU: %s", strerror(error));
    if (result == STATUS_OK)
        *out = w;
    else
        release(w);
    return result;
}

void cuda_watcher_destroy(cuda_watcher *w)
{
    if (!w)
        return;
    cuda_watcher_add(w, NULL, NULL);
    pthread_join(w->thread, NULL);
    release(w);
}

void cuda_watcher_add(cuda_watcher *w, void (*reached)(void *user), void *user)
{
    TEMP_FAILURE_RETRY(sem_wait(&w->spare));
    mark *m = &w->marks[w->added_count++ % MARK_COUNT];
    m->reached = reached;
    m->user = user;
    cudaEventRecord(m->event, w->card->stream);
    sem_post(&w->due);
}

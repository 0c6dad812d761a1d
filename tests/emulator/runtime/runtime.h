/* runtime.h: what the files of the emulated runtime share.
 *
 * One lock covers it all. There is no thread for the card: whoever waits for work does it. */
#ifndef TESTS_EMULATOR_RUNTIME_RUNTIME_H
#define TESTS_EMULATOR_RUNTIME_RUNTIME_H

#include <pthread.h>
#include <sys/queue.h>

#include "tests/emulator/block/grid.h"
#include "tests/emulator/runtime/cards.h"

/* Calls */

/* Returns the error of `call`, if any, and makes it the thread's last. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        cudaError_t tried = (call);                                                                \
        if (tried)                                                                                 \
            return runtime_fail(tried);                                                            \
    } while (0)

/* Holds the lock until the end of the scope. Its value tells whether the card can be used. */
#define LOCK(name) __attribute__((cleanup(runtime_unlock))) cudaError_t name = runtime_lock()

/* The start of a call that needs a working card. */
#define ENTER()                                                                                    \
    LOCK(usable);                                                                                  \
    TRY(usable)

cudaError_t runtime_lock(void);
void runtime_unlock(const cudaError_t *unused);
void runtime_pause(void);    /* Lets go of the lock for a moment. */
void runtime_give_way(void); /* The same, if this thread has held it for long. */
cudaError_t runtime_fail(cudaError_t error);
int runtime_ordinal(void); /* Of the thread's current card. */

/* Once set, it is the result of every call, and no more work is done. */
extern cudaError_t runtime_sticky_error;

/* Memory */

typedef enum { MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_DEVICE, MEMORY_OVERRUN } memory_kind;

/* MEMORY_OVERRUN: it starts in a block or next to one, and is not all inside. */
memory_kind memory_kind_of(const void *start, size_t size);

/* Lets the calling thread touch device memory, or stops that. */
void memory_expose(bool exposed);

/* Work */

typedef struct work {
    STAILQ_ENTRY(work) link;
    void (*run)(void *payload);
    bool (*is_ready)(const void *payload); /* Or NULL. It may have to wait for another process. */
    const void *owner;
    bool is_kernel;
    size_t size;
    _Alignas(64) char payload[];
} work;

typedef STAILQ_HEAD(, work) work_list;

/* The point at which a stream has done so many pieces of work. */
typedef struct {
    cudaStream_t stream;
    uint64_t count;
} position;

struct CUstream_st {
    LIST_ENTRY(CUstream_st) link;
    int ordinal;
    bool is_blocking, is_destroyed;
    work_list queue;
    uint64_t queued_count, done_count;
    uint32_t shared_count; /* Of the pieces in its queue that have an `is_ready`. */
    cudaGraph_t capture;
};

/* `payload` may be NULL, for the caller to fill in. */
work *work_create(void (*run)(void *payload), const void *payload, size_t size);

/* Turns NULL into the card's default stream, and refuses a stream that was destroyed. */
cudaError_t stream_resolve(cudaStream_t *stream);

/* Queues or captures the work, and takes it even when it fails. */
cudaError_t stream_add(cudaStream_t stream, work *piece);
cudaError_t stream_add_wait(cudaStream_t stream, position awaited);

position stream_end(cudaStream_t stream);
cudaError_t stream_reach(position goal);

/* Gets closer to the goal, and returns cudaErrorNotReady while short of it. */
cudaError_t stream_approach(position goal);
cudaError_t streams_drain(void);

/* Takes the lock, and does what it can of the work that another process may be waiting for. */
void streams_nudge(void);

/* Called before a kernel runs, with the work behind it. Overlapping launches may start first. */
void launch_start_early(work *next);

/* CUDA does not promise that a graph keeps the limits that its kernels had when it was captured. */
cudaError_t launch_check_again(const work *piece);

/* Captures */

cudaError_t capture_add(cudaGraph_t capture, work *piece);

/* Whether a graph that can be launched has work of this owner's. */
bool graphs_hold(const void *owner);

/* Returns `error`, after which the capture can only be ended. */
cudaError_t capture_spoil(cudaGraph_t capture, cudaError_t error);

/* For a call that waits or allocates: fails while a capture forbids that in this thread. */
cudaError_t capture_allows_unsafe_call(void);

#endif

/* stream.c: queues of work, which is done as late as the program allows. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/emulator/runtime/runtime.h"

/* A destroyed stream stays, for its last work and for the events that point to it. */
static LIST_HEAD(, CUstream_st) streams;
static cudaStream_t default_streams[MAX_CARDS];

work *work_create(void (*run)(void *payload), const void *payload, size_t size)
{
    work *piece = aligned_alloc(_Alignof(work), roundup(sizeof *piece + size, _Alignof(work)));
    if (!piece)
        emulated_abort("the host is out of memory");
    *piece = (work){.run = run, .size = size};
    if (payload)
        memcpy(piece->payload, payload, size);
    return piece;
}

static cudaStream_t create(unsigned flags)
{
    cudaStream_t stream = calloc(1, sizeof *stream);
    stream->ordinal = runtime_ordinal();
    stream->is_blocking = !(flags & cudaStreamNonBlocking);
    STAILQ_INIT(&stream->queue);
    LIST_INSERT_HEAD(&streams, stream, link);
    return stream;
}

cudaError_t stream_resolve(cudaStream_t *stream)
{
    if (*stream)
        return (*stream)->is_destroyed ? cudaErrorInvalidResourceHandle : cudaSuccess;
    if (!default_streams[runtime_ordinal()])
        default_streams[runtime_ordinal()] = create(cudaStreamDefault);
    *stream = default_streams[runtime_ordinal()];
    return cudaSuccess;
}

/* Queueing */

position stream_end(cudaStream_t stream)
{
    return (position){stream, stream->queued_count};
}

static bool is_reached(position goal)
{
    return !goal.stream || goal.stream->done_count >= goal.count;
}

static void append(cudaStream_t stream, work *piece)
{
    STAILQ_INSERT_TAIL(&stream->queue, piece, link);
    stream->queued_count++;
    stream->shared_count += piece->is_ready != NULL;
}

/* A wait is work that has no function, and a position for its payload. */
static work *wait_for(position awaited)
{
    return work_create(NULL, &awaited, sizeof awaited);
}

/* The default stream and the blocking ones wait for each other. */
static cudaError_t add_implicit_waits(cudaStream_t stream)
{
    cudaStream_t other, by_default = default_streams[stream->ordinal];
    LIST_FOREACH (other, &streams, link) {
        bool is_pair = (stream == by_default) != (other == by_default);
        if (!is_pair || other->ordinal != stream->ordinal || !other->is_blocking)
            continue;
        if (other->capture)
            return capture_spoil(other->capture, cudaErrorStreamCaptureImplicit);
        if (!is_reached(stream_end(other)))
            append(stream, wait_for(stream_end(other)));
    }
    return cudaSuccess;
}

cudaError_t stream_add(cudaStream_t stream, work *piece)
{
    cudaError_t error = stream_resolve(&stream);
    if (!error && stream->capture)
        return capture_add(stream->capture, piece);
    if (!error && stream->is_blocking)
        error = add_implicit_waits(stream);
    if (error)
        free(piece);
    else
        append(stream, piece);
    return error;
}

cudaError_t stream_add_wait(cudaStream_t stream, position awaited)
{
    return stream_add(stream, wait_for(awaited));
}

/* Doing */

/* Does the stream's next piece, or one that it waits for; or returns false if that is not ready. */
static bool advance(cudaStream_t stream)
{
    work *piece = STAILQ_FIRST(&stream->queue);
    while (!piece->run && !is_reached(*(position *)piece->payload)) {
        stream = ((position *)piece->payload)->stream;
        piece = STAILQ_FIRST(&stream->queue);
    }
    if (piece->run && !runtime_sticky_error) {
        if (piece->is_ready && !piece->is_ready(piece->payload))
            return false;
        memory_expose(true);
        if (piece->is_kernel)
            launch_start_early(STAILQ_NEXT(piece, link));
        piece->run(piece->payload);
        memory_expose(false);
    }
    STAILQ_REMOVE_HEAD(&stream->queue, link);
    stream->done_count++;
    stream->shared_count -= piece->is_ready != NULL;
    free(piece);
    return true;
}

/* Gets as close as it can without another process. */
static bool hurry_to(position goal)
{
    while (!is_reached(goal)) {
        if (!advance(goal.stream))
            return false;
        runtime_give_way();
    }
    return true;
}

static bool hurry_others(cudaStream_t spared)
{
    bool are_done = true;
    cudaStream_t stream;
    LIST_FOREACH (stream, &streams, link)
        are_done &= stream == spared || hurry_to(stream_end(stream));
    return are_done;
}

/* Most often the other streams are as slow as they can be, and sometimes as fast. */
static bool try_to_reach(position goal)
{
    if (!is_reached(goal) && seeded_below(4) == 0)
        hurry_others(goal.stream);
    return hurry_to(goal);
}

cudaError_t stream_reach(position goal)
{
    while (!try_to_reach(goal))
        runtime_pause();
    return runtime_sticky_error;
}

cudaError_t stream_approach(position goal)
{
    if ((is_reached(goal) || seeded_below(2)) && try_to_reach(goal))
        return runtime_sticky_error;
    return cudaErrorNotReady;
}

cudaError_t streams_drain(void)
{
    cudaStream_t stream;
    LIST_FOREACH (stream, &streams, link)
        if (seeded_below(2))
            try_to_reach(stream_end(stream));
    while (!hurry_others(NULL))
        runtime_pause();
    return runtime_sticky_error;
}

void streams_nudge(void)
{
    LOCK(usable);
    cudaStream_t stream;
    LIST_FOREACH (stream, &streams, link)
        while (!usable && stream->shared_count && advance(stream))
            continue;
}

/* The runtime's calls */

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    ENTER();
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    ENTER();
    *stream = create(flags);
    return cudaSuccess;
}

/* A priority promises no order. */
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    (void)priority;
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    ENTER();
    TRY(stream ? stream_resolve(&stream) : cudaErrorInvalidResourceHandle);
    stream->is_destroyed = true;
    return cudaSuccess;
}

static cudaError_t await_stream(cudaStream_t stream, cudaError_t (*await)(position))
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (stream->capture)
        TRY(capture_spoil(stream->capture, cudaErrorStreamCaptureUnsupported));
    TRY(capture_allows_unsafe_call());
    if (stream == default_streams[stream->ordinal])
        TRY(add_implicit_waits(stream));
    TRY(await(stream_end(stream)));
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return await_stream(stream, stream_reach);
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return await_stream(stream, stream_approach);
}

cudaError_t cudaDeviceSynchronize(void)
{
    ENTER();
    cudaStream_t stream;
    LIST_FOREACH (stream, &streams, link)
        if (stream->capture)
            TRY(capture_spoil(stream->capture, cudaErrorStreamCaptureUnsupported));
    TRY(streams_drain());
    return cudaSuccess;
}

/* clock.h: monotonic time. Readings mean nothing to another process: send durations instead. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

static inline uint64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC);
}

/* The CPU time that the calling thread has used, in the kernel too. */
static inline uint64_t clock_thread_ns(void)
{
    return clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
}

/* The same, of all this process's threads. */
static inline uint64_t clock_process_ns(void)
{
    return clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
}

static inline double clock_seconds(uint64_t span_ns)
{
    return (double)span_ns / NS_PER_S;
}

static inline struct timeval clock_timeval(uint64_t span_ns)
{
    return (struct timeval){(time_t)(span_ns / NS_PER_S), (long)(span_ns % NS_PER_S / 1000)};
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

/* A signal may cut it short. */
static inline void clock_sleep(uint64_t span_ns)
{
    const struct timespec span = clock_timespec(span_ns);
    nanosleep(&span, NULL);
}

#endif

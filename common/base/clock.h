/* clock.h: monotonic time. Readings mean nothing to another process: send durations instead. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

static inline uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline double clock_seconds(uint64_t span_ns)
{
    return (double)span_ns / NS_PER_S;
}

static inline struct timeval clock_timeval(uint64_t span_ns)
{
    return (struct timeval){(time_t)(span_ns / NS_PER_S), (long)(span_ns % NS_PER_S / 1000)};
}

#endif

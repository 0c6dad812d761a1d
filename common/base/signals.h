/* signals.h: SIGINT and SIGTERM as all programs take them. */
#ifndef BASE_SIGNALS_H
#define BASE_SIGNALS_H

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

static inline void signals_exit(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

/* Until an event loop takes them over there is nothing to wind down: a download resumes. */
static inline void signals_exit_at_once(void)
{
    signal(SIGINT, signals_exit);
    signal(SIGTERM, signals_exit);
}

/* `timeout`, for one, signals a process and then its group, and means that once. */
static inline bool signals_is_echo(int number, uint64_t drain_start_ns)
{
    return number == SIGTERM && clock_now_ns() - drain_start_ns < 500 * NS_PER_MS;
}

#endif

/* watchdog.h: tells a device that is stuck from one that is slow.
 *
 * Time is counted in beats of the loop, not read off the clock, so a process that was stopped and
 * continued does not blame its device. */
#ifndef WORKER_WATCHDOG_H
#define WORKER_WATCHDOG_H

#include "base/clock.h"
#include "wire/message.h"

typedef struct {
    bool is_busy;
    uint64_t count; /* Changes whenever the work gets on. */
} worker_progress;

/* A zeroed one is ready. */
typedef struct {
    worker_progress seen;
    uint64_t stalled_ns;
} worker_watchdog;

/* At every beat. True once the device has been busy at one count for more than timeout_ns. The
 * beat that follows a stop may come before the device has run again, so one is never enough. */
static inline bool worker_watchdog_barks(worker_watchdog *dog, worker_progress now,
                                         uint64_t timeout_ns)
{
    const uint64_t beat_ns = WIRE_BEAT_MS * NS_PER_MS;
    bool is_still = dog->seen.is_busy && now.is_busy && dog->seen.count == now.count;
    dog->stalled_ns = is_still ? dog->stalled_ns + beat_ns : 0;
    dog->seen = now;
    return dog->stalled_ns > timeout_ns && dog->stalled_ns > beat_ns;
}

#endif

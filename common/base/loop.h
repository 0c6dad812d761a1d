/* loop.h: an event loop with exact timers. By default libevent's clock has steps of up to 4 ms. */
#ifndef BASE_LOOP_H
#define BASE_LOOP_H

#include <event2/event.h>

#include "base/clock.h"

/* Takes further EVENT_BASE_FLAG_ bits, or 0. NULL on failure. */
static inline struct event_base *loop_create_precise(int flags)
{
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | flags);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

/* It fires after so long, and as often if it persists. One that is pending starts afresh. */
static inline void loop_start_timer(struct event *timer, uint64_t span_ns)
{
    const struct timeval span = clock_timeval(span_ns);
    evtimer_add(timer, &span);
}

#endif

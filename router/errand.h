/* errand.h: one blocking call, made on a thread of its own so that the event loop goes on. */
#ifndef ROUTER_ERRAND_H
#define ROUTER_ERRAND_H

#include <event2/event.h>
#include <stdbool.h>

#include "base/status.h"

typedef struct errand errand;
typedef status errand_call(void *user);

/* The loop is woken when the call returns. It cannot be interrupted, but by ending the process. */
status errand_start(struct event_base *loop, errand_call *call, void *user, errand **out);
bool errand_is_done(const errand *e);

/* Frees an errand that is done. The call's status and message become ours. */
status errand_finish(errand *e);

#endif

/* children.h: the worker processes of `baton serve`. None outlives it, however it ends, and one
 * that stays out of the cluster is killed. They hear no signal that is sent to its process group.
 * Use it from the main thread: the kernel kills a child when the thread that started it ends. */
#ifndef ROUTER_CHILDREN_H
#define ROUTER_CHILDREN_H

#include <event2/event.h>

#include "router/cluster/cluster.h"

typedef struct children children;

typedef struct {
    wire_role role;
    int exit_status; /* -1 after a signal. */
    bool was_asked;  /* Someone told it to stop, so it did not fail. */
    bool was_ready;  /* It, or one that it replaced. */
    bool was_last;   /* No other of its role is running. */
} children_end;

/* Told of each end, which status_message() describes. Returns true to have the child started
 * again, after a pause that grows while it keeps ending. */
typedef bool children_ended(void *user, const children_end *end);

children *children_create(struct event_base *loop, const cluster *workers, children_ended *ended,
                          void *user);

/* Stops every child without a drain, by force if need be, and waits for them. */
void children_destroy(children *all);

/* Each word of `arguments` has a NUL after it. */
status children_start(children *all, wire_role role, const buffer *arguments);

#endif

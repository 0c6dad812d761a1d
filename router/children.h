/* children.h: the worker processes of `baton serve`. None outlives it, however it ends.
 * Use it from the main thread: the kernel kills a child when the thread that started it ends. */
#ifndef ROUTER_CHILDREN_H
#define ROUTER_CHILDREN_H

#include <event2/event.h>
#include <stdbool.h>

#include "base/buffer.h"

typedef struct children children;

/* Told of each end, which status_message() describes; exit_status is -1 after a signal. Returns
 * true to have the child started again, after a pause that grows while it keeps ending. */
typedef bool children_ended(void *user, int exit_status);

children *children_create(struct event_base *loop, children_ended *ended, void *user);

/* Stops every child, by force if need be, and waits for them. */
void children_destroy(children *all);

/* Starts one of baton's programs. Each word of `arguments` has a NUL after it. */
status children_start(children *all, const char *program, const buffer *arguments);

#endif

#include "router/errand.h"

#include <pthread.h>
#include <string.h>

#include "base/bell.h"
#include "base/mem.h"

struct errand {
    errand_call *call;
    void *user;
    pthread_t thread;
    bell *returned;
    bool done;
    status result; /* This and the message are the thread's until it is joined. */
    char *message;
};

static void *run(void *user)
{
    errand *e = user;
    e->result = e->call(e->user);
    e->message = mem_printf("%s", status_message());
    bell_ring(e->returned);
    return NULL;
}

static void on_returned(void *user)
{
    errand *e = user;
    e->done = true;
}

static void destroy(errand *e)
{
    bell_destroy(e->returned);
    free(e->message);
    free(e);
}

static status start(errand *e, struct event_base *loop)
{
    TRY(bell_create(loop, on_returned, e, &e->returned));
    int error = pthread_create(&e->thread, NULL, run, e);
    return error ? FAIL(STATUS_SYSTEM, "cannot start a thread: %s", strerror(error)) : STATUS_OK;
}

status errand_start(struct event_base *loop, errand_call *call, void *user, errand **out)
{
    errand *e = mem_alloc(1, sizeof *e);
    *e = (errand){.call = call, .user = user};
    status result = start(e, loop);
    if (result == STATUS_OK)
        *out = e;
    else
        destroy(e);
    return result;
}

bool errand_is_done(const errand *e)
{
    return e->done;
}

status errand_finish(errand *e)
{
    pthread_join(e->thread, NULL);
    status result = FAIL(e->result, "%s", e->message);
    destroy(e);
    return result;
}

/* A worker's loop from its start to its exit: the beat, the watchdogs, signals and draining. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/signals.h"
#include "worker/process.h"

static void end(const worker_process *p)
{
    event_base_loopbreak(p->worker.loop);
}

void worker_fail(worker *w, const char *message)
{
    worker_process *p = (worker_process *)w;
    log_error("%s", message);
    p->exit_status = EXIT_FAILURE;
    end(p);
}

/* The beat */

static void watch(worker_process *p, worker_watchdog *dog, worker_progress now, const char *work)
{
    uint64_t timeout_ns = p->worker.options->stall_timeout_ns;
    if (!worker_watchdog_barks(dog, now, timeout_ns))
        return;
    const worker_replica *replica = p->worker.replica;
    status_set_message("%s has made no progress for %g s on %s, so this worker exits, and its "
                       "requests go on elsewhere. Look for %s. If it is only slow, raise "
                       "--stall-timeout",
                       work, clock_seconds(timeout_ns), replica->device->description,
                       replica->on_gpu ? "an Xid error in `dmesg`, and at `nvidia-smi`"
                                       : "swapping, or another program that takes all of its CPUs");
    worker_fail(&p->worker, status_message());
}

static void on_beat(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    worker_process *p = user;
    if (!p->self) {
        uint32_t percent = worker_runner_loaded_percent(p->runner);
        worker_routers_broadcast(p, &(wire_message){.kind = WIRE_LOADING, .loading = {percent}});
        return;
    }
    worker_report_beat(p->report);
    worker_progress step = worker_runner_progress(p->runner);
    if (p->role->progressed && step.count != p->step_watchdog.seen.count)
        p->role->progressed(p->self);
    watch(p, &p->step_watchdog, step, "a step");
    watch(p, &p->move_watchdog, worker_mover_progress(p->worker.mover), "a copy of KV");
}

/* Draining */

/* A router releases a prefill worker only once the decode worker has confirmed each hand-off, so no
 * frame or commit can still be on its way. */
void worker_life_end_if_drained(worker_process *p)
{
    if (p->is_draining && worker_routers_have_released(p)) {
        log_info("drained");
        end(p);
    }
}

static void on_deadline(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    log_info("--shutdown-timeout is over: handing over what is left");
    end(user);
}

/* Routers hear of an end at once too, so that they hold it against no request. */
static void on_signal(evutil_socket_t number, short events, void *user)
{
    (void)events;
    worker_process *p = user;
    if (p->is_draining && signals_is_echo(number, p->drain_start_ns))
        return;
    if (!p->self || p->is_draining) {
        end(p);
        return;
    }
    p->is_draining = true;
    p->drain_start_ns = clock_now_ns();
    worker_routers_broadcast(p, &(wire_message){.kind = WIRE_DRAINING});
    uint64_t timeout_ns = p->worker.options->shutdown_timeout_ns;
    if (number == SIGINT || timeout_ns == 0) {
        end(p);
        return;
    }
    log_info("draining for up to %g s; a second signal hands over at once",
             clock_seconds(timeout_ns));
    struct timeval timeout = clock_timeval(timeout_ns);
    evtimer_add(p->deadline, &timeout);
    worker_wake(&p->worker);
}

/* Starting and stopping */

/* Neither a load nor the device's work can be interrupted, and either may be long, or stuck. They
 * leave nothing behind, so the process ends without them. */
static void stop(worker_process *p)
{
    if (!p->self)
        _exit(p->exit_status);
    worker_routers_close(p);
    if (worker_runner_progress(p->runner).is_busy || worker_mover_progress(p->worker.mover).is_busy)
        _exit(p->exit_status);
    worker_steps_stop(p);
}

void worker_life_run(worker_process *p)
{
    /* The runner's timer is set for a few milliseconds, which is one tick of the default clock. */
    struct event_base *loop = p->worker.loop = loop_create_precise(0);
    struct event *term = evsignal_new(loop, SIGTERM, on_signal, p);
    struct event *interrupt = evsignal_new(loop, SIGINT, on_signal, p);
    struct event *beat = event_new(loop, -1, EV_PERSIST, on_beat, p);
    struct timeval period = clock_timeval(WIRE_BEAT_MS * NS_PER_MS);
    p->deadline = evtimer_new(loop, on_deadline, p);
    event_add(term, NULL);
    event_add(interrupt, NULL);
    event_add(beat, &period);

    if (worker_steps_start(p) == STATUS_OK && worker_routers_dial(p) == STATUS_OK)
        event_base_dispatch(loop);
    else
        worker_fail(&p->worker, status_message());

    stop(p);
    event_free(p->deadline);
    event_free(beat);
    event_free(interrupt);
    event_free(term);
    event_base_free(loop);
}

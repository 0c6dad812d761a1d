/* A worker's loop from its start to its exit: the beat, the watchdogs, signals and draining. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/signals.h"
#include "worker/process.h"
#include "worker/shape.h"

enum { TIDY_S = 5 };

static void end(const worker_process *p)
{
    event_base_loopbreak(p->worker.loop);
}

void worker_fail(worker *w, const char *message)
{
    worker_group_fail(w->group, message);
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

/* Reading the files shows in no tally, but in the kernel's accounts. This counts MiB. */
static uint64_t count_loading(uint32_t percent)
{
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return percent + (used.ru_minflt + used.ru_majflt) / 256 + used.ru_inblock / 2048;
}

static worker_pulse feel_pulse(const worker_process *p)
{
    const uint32_t percent = worker_runner_loaded_percent(p->runner);
    if (!p->self)
        return (worker_pulse){p->worker.replica ? WORKER_IDLE : WORKER_LOADING, percent,
                              count_loading(percent)};
    const worker_progress step = worker_runner_progress(p->runner);
    const worker_work work = !step.is_busy                         ? WORKER_IDLE
                             : worker_runner_is_waiting(p->runner) ? WORKER_WAITING
                                                                   : WORKER_BUSY;
    return (worker_pulse){work, percent, step.count};
}

static void on_beat(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    worker_process *p = user;
    worker_probes_beat(p->probes);
    const worker_pulse pulse = feel_pulse(p);
    worker_group_beat(p->worker.group, &pulse);
    const worker_pulse all = worker_group_pulse(p->worker.group);
    if (!worker_is_ready(p)) {
        const uint32_t percent = all.loaded_percent;
        worker_routers_broadcast(p, &(wire_message){.kind = WIRE_LOADING, .loading = {percent}});
        return;
    }
    if (p->report) {
        worker_report_beat(p->report);
        if (p->role->progressed && all.count != p->progress_count)
            p->role->progressed(p->self);
        p->progress_count = all.count;
    }

    /* A wait for another rank is that one's to answer for, and on a GPU it can hold up a copy. */
    if (pulse.work == WORKER_WAITING)
        return;
    watch(p, &p->step_watchdog, (worker_progress){pulse.work == WORKER_BUSY, pulse.count},
          "a step");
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
static void leave(worker_process *p, bool at_once)
{
    if (p->is_draining && !at_once)
        return;
    if (!worker_is_ready(p) || p->is_draining) {
        end(p);
        return;
    }
    p->is_draining = true;
    worker_probes_enter(p->probes, WORKER_DRAINING);
    worker_routers_broadcast(p, &(wire_message){.kind = WIRE_DRAINING});
    uint64_t timeout_ns = p->worker.options->shutdown_timeout_ns;
    if (at_once || timeout_ns == 0) {
        end(p);
        return;
    }
    log_info("draining for up to %g s; a second signal hands over at once",
             clock_seconds(timeout_ns));
    loop_start_timer(p->deadline, timeout_ns);
    worker_wake(&p->worker);
}

static void on_rank_leaving(void *user, const char *name, bool at_once)
{
    log_info("%s was asked to end, and so the whole worker does", name);
    leave(user, at_once);
}

/* Each rank counts its own signals, as all may get one for the same reason. */
static void on_signal(evutil_socket_t number, short events, void *user)
{
    (void)events;
    worker_process *p = user;
    if (p->signalled_ns && signals_is_echo(number, p->signalled_ns))
        return;
    const bool at_once = number == SIGINT || p->signalled_ns;
    p->signalled_ns = clock_now_ns();
    if (p->worker.options->rank == 0) {
        leave(p, at_once);
    } else {
        worker_probes_enter(p->probes, WORKER_DRAINING);
        worker_group_leave(p->worker.group, at_once);
    }
}

/* Starting and stopping */

static status start(worker_process *p)
{
    const worker_group_config config = {
        .loop = p->worker.loop,
        .options = p->worker.options,
        .arguments = &p->arguments,
        .transfer = &p->worker.transfer,
        .master = &p->master,
        .home = p->home,
        .leave = on_rank_leaving,
        .user = p,
    };
    p->worker.group = worker_group_create(&config);
    TRY(worker_group_start(p->worker.group));
    TRY(worker_steps_start(p));
    return worker_routers_dial(p);
}

/* Neither a load nor the device's work can be interrupted, and either may be long, or stuck. They
 * leave nothing behind, so the process ends without them. */
static void stop(worker_process *p)
{
    const bool is_alone = worker_shape_is_alone(p->worker.options);
    worker_routers_close(p);
    p->exit_status = worker_group_end(p->worker.group) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (!p->self || (!is_alone && p->exit_status != EXIT_SUCCESS) ||
        worker_runner_progress(p->runner).is_busy || worker_mover_progress(p->worker.mover).is_busy)
        _exit(p->exit_status);
    if (!is_alone) {
        /* A device may wait for ranks that have gone. */
        signal(SIGALRM, signals_exit);
        alarm(TIDY_S);
    }
    worker_steps_stop(p);
    worker_group_destroy(p->worker.group);
}

void worker_life_run(worker_process *p)
{
    /* The runner's timer is set for a few milliseconds, which is one tick of the default clock. */
    struct event_base *loop = p->worker.loop = loop_create_precise(0);
    struct event *term = evsignal_new(loop, SIGTERM, on_signal, p);
    struct event *interrupt = evsignal_new(loop, SIGINT, on_signal, p);
    struct event *beat = event_new(loop, -1, EV_PERSIST, on_beat, p);
    p->deadline = evtimer_new(loop, on_deadline, p);
    event_add(term, NULL);
    event_add(interrupt, NULL);
    loop_start_timer(beat, WIRE_BEAT_MS * NS_PER_MS);

    if (start(p) == STATUS_OK)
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

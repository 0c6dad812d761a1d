/* Three threads meet here. The loop submits and finishes steps, the runner's own thread queues
 * them, and the device's calls back as they run. On the CPU the last two are one. */
#include "worker/runner.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "base/bell.h"
#include "base/clock.h"
#include "base/loop.h"
#include "base/mem.h"
#include "compute/group.h"
#include "worker/guides.h"
#include "worker/pace.h"

/* A GPU shows progress only at the marks between its kernels, and each mark keeps two of them from
 * overlapping. So unless the role wants them, only a step of this many rows has one in each layer.
 */
enum { MARKED_ROWS = 512 };

/* A step under way. */
typedef struct {
    worker_runner *runner;
    const engine_step *step;
    bool is_ahead;    /* It may have tokens pending from the step before. */
    bool has_results; /* The device has finished it. */
    atomic_bool is_abandoned;
    atomic_uint stored_count;
    _Atomic uint64_t begun_ns, ended_ns; /* 0 until then. */
} flight;

struct worker_runner {
    const worker_options *options;
    worker_group *group;
    worker_runner_handlers handlers;
    void *user;
    worker_replica replica;
    pthread_t thread;

    /* From the loop to the thread, which takes the flights in turn. */
    flight flights[ENGINE_MAX_STEPS];
    sem_t submitted;
    sem_t finished; /* Each makes room on the device, which may take fewer than are under way. */
    atomic_bool is_stopping;

    /* From the other threads to the loop. */
    bell *bell;
    atomic_bool has_just_loaded;
    char *failure;
    _Atomic uint64_t mark_count; /* Layers and steps that the device has passed. */

    /* The loop's own. */
    uint32_t first_flight, flight_count;
    uint64_t started_ns; /* When the device turned to the oldest step. */
    uint64_t ended_ns;   /* Of the last step that was finished. */
    worker_pace pace;
    struct event *due;
};

/* The runner's thread, and the device's */

static void on_begun(void *user)
{
    flight *f = user;
    f->begun_ns = clock_now_ns();
    if (f->is_ahead)
        bell_ring(f->runner->bell);
}

static void on_layer_stored(void *user)
{
    flight *f = user;
    worker_runner *runner = f->runner;
    runner->mark_count++;
    if (runner->handlers.stored) {
        f->stored_count++;
        bell_ring(runner->bell);
    }
}

static bool is_abandoned(void *user)
{
    return ((flight *)user)->is_abandoned;
}

static void await_masks(void *user)
{
    const flight *f = user;
    worker_guides_serve(f->step, f->runner->replica.device);
}

static void on_ended(void *user)
{
    flight *f = user;
    worker_runner *runner = f->runner;
    runner->mark_count++;
    f->ended_ns = clock_now_ns(); /* From here on the loop may reuse the flight. */
    bell_ring(runner->bell);
}

static void queue(worker_runner *runner, flight *f)
{
    bool is_marked = runner->handlers.stored || f->step->batch.row_count >= MARKED_ROWS;
    const model_observer observer = {
        .begun = on_begun,
        .layer_stored = is_marked ? on_layer_stored : NULL,
        .abandoned = is_abandoned,
        .user = f,
    };
    compute *device = runner->replica.device;
    compute_batch batch = f->step->batch;
    if (f->step->guided_count)
        batch.await_masks = await_masks;
    batch.user = f;
    model_queue(runner->replica.model, &batch, &observer);
    device->ops->notify(device, on_ended, f);
}

static void *run(void *user)
{
    worker_runner *runner = user;
    pthread_setname_np(pthread_self(), "engine");
    if (worker_replica_load(&runner->replica, runner->options, runner->group) != STATUS_OK)
        runner->failure = mem_printf("%s", status_message());
    runner->has_just_loaded = true;
    bell_ring(runner->bell);

    for (uint64_t turn = 0;; turn++) {
        TEMP_FAILURE_RETRY(sem_wait(&runner->submitted));
        if (runner->is_stopping)
            return NULL;
        if (turn >= runner->replica.device->depth)
            TEMP_FAILURE_RETRY(sem_wait(&runner->finished));
        queue(runner, &runner->flights[turn % ENGINE_MAX_STEPS]);
    }
}

/* The loop */

static flight *flight_at(worker_runner *runner, uint32_t age)
{
    return &runner->flights[(runner->first_flight + age) % ENGINE_MAX_STEPS];
}

/* The device has turned to the oldest step, at `started_ns`. */
static void set_pace(worker_runner *runner, uint64_t started_ns)
{
    runner->started_ns = started_ns;
    uint32_t row_count = flight_at(runner, 0)->step->batch.row_count;
    uint64_t due_ns = started_ns + worker_pace_wait_ns(&runner->pace, row_count);
    uint64_t now_ns = clock_now_ns();
    if (runner->handlers.hungry && worker_runner_has_room(runner) && due_ns > now_ns)
        loop_start_timer(runner->due, due_ns - now_ns);
}

static void on_due(evutil_socket_t fd, short events, void *user)
{
    worker_runner *runner = user;
    (void)fd, (void)events;
    runner->handlers.hungry(runner->user);
}

static bool is_held(const worker_runner *runner)
{
    return runner->handlers.is_held && runner->handlers.is_held(runner->user);
}

/* The next step may name this one's tokens as pending, which holds only until it is finished. */
static bool may_finish(worker_runner *runner)
{
    const flight *next = flight_at(runner, 1);
    return flight_at(runner, 0)->ended_ns &&
           (runner->flight_count == 1 || !next->is_ahead || next->begun_ns);
}

/* This cannot wait for the other ranks: if the device has failed, they may be waiting for it. */
static status take_results(worker_runner *runner)
{
    flight *f = flight_at(runner, 0);
    if (f->has_results)
        return STATUS_OK;
    TRY(runner->replica.device->ops->finish(runner->replica.device));
    f->has_results = true;
    sem_post(&runner->finished);
    return STATUS_OK;
}

static void finish(worker_runner *runner)
{
    const flight *f = flight_at(runner, 0);
    uint64_t ended_ns = f->ended_ns;
    uint64_t duration_ns = ended_ns - MAX(f->begun_ns, runner->ended_ns);
    runner->ended_ns = ended_ns;
    runner->pace =
        (worker_pace){ended_ns - MIN(ended_ns, runner->started_ns), f->step->batch.row_count};
    runner->first_flight = (runner->first_flight + 1) % ENGINE_MAX_STEPS;
    evtimer_del(runner->due);
    if (--runner->flight_count)
        set_pace(runner, ended_ns);
    worker_guides_let_go(f->step);
    runner->handlers.finished(runner->user, f->step, duration_ns);
}

static void on_bell(void *user)
{
    worker_runner *runner = user;
    if (atomic_exchange(&runner->has_just_loaded, false)) {
        if (runner->failure)
            runner->handlers.failed(runner->user, runner->failure);
        else
            runner->handlers.loaded(runner->user, &runner->replica);
        return;
    }
    if (runner->failure)
        return;

    /* Steps that the handler submits ring for themselves, so the loop's other work gets a turn. */
    for (uint32_t left = runner->flight_count; left && may_finish(runner); left--) {
        if (take_results(runner) != STATUS_OK) {
            runner->failure = mem_printf("%s", status_message());
            runner->handlers.failed(runner->user, runner->failure);
            return;
        }
        if (is_held(runner))
            break;
        finish(runner);
    }
    uint32_t stored_count = runner->flight_count ? flight_at(runner, 0)->stored_count : 0;
    if (stored_count)
        runner->handlers.stored(runner->user, stored_count);
}

uint32_t worker_runner_loaded_percent(const worker_runner *runner)
{
    return compute_tally_percent(&runner->replica.tally);
}

worker_progress worker_runner_progress(const worker_runner *runner)
{
    const compute *device = runner->replica.device;
    uint64_t within_ops = device->ops->progress ? device->ops->progress(device) : 0;
    return (worker_progress){runner->flight_count > 0, runner->mark_count + within_ops};
}

bool worker_runner_is_waiting(const worker_runner *runner)
{
    const compute *device = runner->replica.device;
    if (runner->flight_count == 0)
        return false;
    if (runner->flights[runner->first_flight].ended_ns && is_held(runner))
        return true;
    return device->ops->group && device->ops->group->is_waiting(device);
}

bool worker_runner_has_room(const worker_runner *runner)
{
    return runner->flight_count < engine_most_steps(&runner->replica.config);
}

bool worker_runner_is_hungry(const worker_runner *runner)
{
    return runner->flight_count <= 1 && !evtimer_pending(runner->due, NULL);
}

void worker_runner_submit(worker_runner *runner, const engine_step *step)
{
    assert(worker_runner_has_room(runner));
    worker_guides_hold(step);
    uint32_t age = runner->flight_count++;
    bool is_ahead = age > 0 && !engine_is_pipeline(&runner->replica.config);
    *flight_at(runner, age) = (flight){.runner = runner, .step = step, .is_ahead = is_ahead};
    if (age == 0)
        set_pace(runner, clock_now_ns());
    else
        evtimer_del(runner->due);
    sem_post(&runner->submitted);
}

void worker_runner_look(worker_runner *runner)
{
    bell_ring(runner->bell);
}

void worker_runner_abandon_orphans(worker_runner *runner)
{
    for (uint32_t age = 0; age < runner->flight_count; age++) {
        flight *f = flight_at(runner, age);
        f->is_abandoned = engine_step_is_orphaned(f->step);
    }
}

/* Starting and stopping */

static void release(worker_runner *runner)
{
    worker_replica_free(&runner->replica); /* First, for until then its device may ring. */
    event_free(runner->due);
    bell_destroy(runner->bell);
    sem_destroy(&runner->submitted);
    sem_destroy(&runner->finished);
    free(runner->failure);
    free(runner);
}

status worker_runner_create(struct event_base *loop, const worker_options *options,
                            worker_group *group, const worker_runner_handlers *handlers, void *user,
                            worker_runner **out)
{
    worker_runner *runner = mem_alloc(1, sizeof *runner);
    runner->options = options;
    runner->group = group;
    runner->handlers = *handlers;
    runner->user = user;
    runner->due = evtimer_new(loop, on_due, runner);
    sem_init(&runner->submitted, 0, 0);
    sem_init(&runner->finished, 0, 0);
    if (bell_create(loop, on_bell, runner, &runner->bell) != STATUS_OK) {
        release(runner);
        return STATUS_SYSTEM;
    }

    int error = pthread_create(&runner->thread, NULL, run, runner);
    if (error) {
        release(runner);
        return FAIL(STATUS_SYSTEM, "cannot start the engine's thread: %s", strerror(error));
    }
    *out = runner;
    return STATUS_OK;
}

void worker_runner_destroy(worker_runner *runner)
{
    runner->is_stopping = true;
    sem_post(&runner->submitted);
    pthread_join(runner->thread, NULL);
    release(runner);
}

/* Guides take turns in two lanes. Whatever is known to be slow has a lane of its own, where no step
 * waits for it: a grammar's start, a replay, and a guide whose last masks took long. There the
 * turns go round the grammars, so that the many choices of one request count as one. */
#include "worker/guides.h"

#include <assert.h>
#include <pthread.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "base/bell.h"
#include "base/clock.h"
#include "base/mem.h"
#include "compute/cpu/thread.h"
#include "engine/guide.h"
#include "worker/lexicon.h"

/* How long a device that has its logits may stand idle for masks, which mostly take 50 us each. */
#define GRACE_NS NS_PER_MS
/* A turn that has taken this much processor time is slow, and a replay lets others go first. */
#define SLOW_NS (4 * NS_PER_MS)

/* A second thread keeps a lane moving behind one long turn. */
enum { LANE_THREADS = 2 };
enum { QUICK, SLOW, LANE_COUNT };

typedef struct entry {
    worker_guides *guides;
    void *owner;            /* NULL once it is closed. */
    token_request *request; /* Grows only between turns. */
    uint64_t grammar_hash;
    uint32_t hold_count; /* Steps under way. */
    bool is_working;     /* It is in a lane, or has its turn. */
    bool is_awaited;
    bool is_answered; /* It is in the list for the loop. */
    bool has_missed;  /* Its last draw is to be made again. */
    int lane;
    TAILQ_ENTRY(entry) link;

    /* While it is working, these are its turn's. */
    guide *guide;
    guide_masks masks;
    char *failure;
    bool is_at_fault; /* The failure is the request's, not this worker's. */
} entry;

typedef TAILQ_HEAD(entry_list, entry) entry_list;

typedef struct {
    worker_guides *guides;
    entry_list queue, turns; /* Those that wait, and those that have a thread. */
    pthread_cond_t has_work;
    pthread_t threads[LANE_THREADS];
    uint32_t thread_count;
} lane;

struct worker_guides {
    worker_guided *handler;
    void *user;
    uint32_t vocab_size;
    worker_lexicon *lexicon;
    bell *bell;

    pthread_mutex_t lock; /* For all below, and for the entries. */
    lane lanes[LANE_COUNT];
    entry_list answered;
    bool is_stopping;

    /* For the thread that queues steps. */
    pthread_cond_t changed;
    uint32_t unreached_count; /* Its marks that the device has yet to pass. */
    uint64_t reached_ns;
};

static void free_entry(entry *e)
{
    guide_destroy(e->guide);
    free(e->failure);
    free(e->request);
    free(e);
}

static void enqueue(entry *e)
{
    lane *l = &e->guides->lanes[e->lane];
    e->is_working = true;
    TAILQ_INSERT_TAIL(&l->queue, e, link);
    pthread_cond_signal(&l->has_work);
}

static void answer_if_due(entry *e)
{
    if (!e->is_awaited || e->is_working)
        return;
    e->is_awaited = false;
    e->is_answered = true;
    TAILQ_INSERT_TAIL(&e->guides->answered, e, link);
    bell_ring(e->guides->bell);
}

static bool is_unused(const entry *e)
{
    return !e->owner && !e->hold_count && !e->is_working;
}

/* The lanes' threads */

static status start_guide(entry *e)
{
    const token_rules *rules = &e->request->rules;
    const grammar_vocabulary *vocabulary = NULL;
    if (rules->grammar_bytes)
        TRY(worker_lexicon_get(e->guides->lexicon, rules->grammar_digest, &vocabulary));
    e->is_at_fault = true;
    return guide_create(e->request, e->guides->vocab_size, vocabulary, &e->guide);
}

/* STATUS_AGAIN: it needs another turn. */
static status catch_up(entry *e, uint64_t end_ns)
{
    while (guide_position(e->guide) < e->request->token_count) {
        TRY(guide_take(e->guide));
        if (guide_position(e->guide) < e->request->token_count && clock_thread_ns() > end_ns)
            return STATUS_AGAIN;
    }
    return guide_make_masks(e->guide, &e->masks);
}

/* Takes and leaves the lock, but works without it. */
static void take_turn(lane *l, entry *e)
{
    worker_guides *guides = e->guides;
    TAILQ_INSERT_TAIL(&l->turns, e, link);
    pthread_mutex_unlock(&guides->lock);
    status result = e->guide ? STATUS_OK : start_guide(e);
    uint64_t end_ns = clock_thread_ns() + SLOW_NS;
    if (result == STATUS_OK)
        result = catch_up(e, end_ns);
    if (result != STATUS_OK && result != STATUS_AGAIN)
        e->failure = mem_printf("%s", status_message());
    bool was_slow = clock_thread_ns() > end_ns;

    pthread_mutex_lock(&guides->lock);
    TAILQ_REMOVE(&l->turns, e, link);
    if (e->lane == SLOW)
        pthread_cond_signal(&l->has_work); /* Its kin may have yielded. */
    e->lane = was_slow ? SLOW : QUICK;
    if (result == STATUS_AGAIN)
        enqueue(e);
    else
        e->is_working = false;
}

/* One grammar never has both of the slow lane's threads. */
static bool must_yield(const lane *l, const entry *e)
{
    const entry *other = TAILQ_FIRST(&l->turns);
    return e->owner && e->lane == SLOW && other && other->grammar_hash == e->grammar_hash;
}

static void send_kin_to_back(lane *l, const entry *e)
{
    entry_list kin = TAILQ_HEAD_INITIALIZER(kin);
    for (entry *other = TAILQ_FIRST(&l->queue), *next; other; other = next) {
        next = TAILQ_NEXT(other, link);
        if (other->grammar_hash == e->grammar_hash) {
            TAILQ_REMOVE(&l->queue, other, link);
            TAILQ_INSERT_TAIL(&kin, other, link);
        }
    }
    TAILQ_CONCAT(&l->queue, &kin, link);
}

static entry *take_next(lane *l)
{
    entry *e = TAILQ_FIRST(&l->queue);
    while (e && must_yield(l, e))
        e = TAILQ_NEXT(e, link);
    if (!e)
        return NULL;
    TAILQ_REMOVE(&l->queue, e, link);
    if (e->owner && e->lane == SLOW)
        send_kin_to_back(l, e);
    return e;
}

static void *run_lane(void *user)
{
    lane *l = user;
    worker_guides *guides = l->guides;
    pthread_mutex_lock(&guides->lock);
    while (!guides->is_stopping || !TAILQ_EMPTY(&l->queue)) {
        entry *e = take_next(l);
        if (!e) {
            pthread_cond_wait(&l->has_work, &guides->lock);
            continue;
        }
        if (e->owner)
            take_turn(l, e);
        else
            e->is_working = false;
        answer_if_due(e);
        pthread_cond_signal(&guides->changed);
        if (is_unused(e)) {
            pthread_mutex_unlock(&guides->lock);
            free_entry(e);
            pthread_mutex_lock(&guides->lock);
        }
    }
    pthread_mutex_unlock(&guides->lock);
    return NULL;
}

/* The thread that queues steps, and the device's */

static bool has_masks(const engine_draw *draw)
{
    const entry *e = draw->guide;
    return !e->is_working && !e->failure && !e->masks.is_over &&
           e->request->token_count == draw->sample->position;
}

/* Its masks are being made, or will be once the step before has drawn. */
static bool is_worth_waiting_for(const engine_draw *draw)
{
    const entry *e = draw->guide;
    return e->owner && e->lane == QUICK && !e->has_missed &&
           (e->is_working || e->request->token_count < draw->sample->position);
}

static bool must_wait(const engine_step *step)
{
    for (uint32_t i = 0; i < step->guided_count; i++)
        if (is_worth_waiting_for(&step->guided[i]))
            return true;
    return false;
}

static void on_reached(void *user)
{
    worker_guides *guides = user;
    pthread_mutex_lock(&guides->lock);
    guides->unreached_count--;
    guides->reached_ns = clock_now_ns();
    pthread_cond_signal(&guides->changed);
    pthread_mutex_unlock(&guides->lock);
}

/* Waiting costs nothing until the device has run what is queued. Takes and leaves the lock. */
static void wait_for_masks(worker_guides *guides, const engine_step *step, compute *device)
{
    guides->unreached_count++;
    pthread_mutex_unlock(&guides->lock);
    device->ops->notify(device, on_reached, guides);
    pthread_mutex_lock(&guides->lock);
    while (must_wait(step) && guides->unreached_count)
        pthread_cond_wait(&guides->changed, &guides->lock);

    uint64_t end_ns = guides->reached_ns + GRACE_NS;
    const struct timespec end = clock_timespec(end_ns);
    while (must_wait(step) && clock_now_ns() < end_ns)
        pthread_cond_clockwait(&guides->changed, &guides->lock, CLOCK_MONOTONIC, &end);
}

void worker_guides_serve(const engine_step *step, compute *device)
{
    worker_guides *guides = ((entry *)step->guided[0].guide)->guides;
    pthread_mutex_lock(&guides->lock);
    if (must_wait(step))
        wait_for_masks(guides, step, device);
    for (engine_draw *draw = step->guided; draw < step->guided + step->guided_count; draw++) {
        entry *e = draw->guide;
        e->has_missed = draw->has_missed = !has_masks(draw);
        if (!draw->has_missed) {
            draw->sample->mask = e->masks.mask;
            draw->sample->filter = e->masks.filter;
        }
    }
    pthread_mutex_unlock(&guides->lock);
}

/* The loop */

static entry *lock(void *handle)
{
    entry *e = handle;
    pthread_mutex_lock(&e->guides->lock);
    return e;
}

/* Freeing a large matcher takes time too, so it is left to a lane. */
static void unlock(entry *e)
{
    worker_guides *guides = e->guides;
    if (is_unused(e))
        enqueue(e);
    pthread_mutex_unlock(&guides->lock);
}

void *worker_guide_open(worker_guides *guides, const token_request *request, void *owner)
{
    entry *e = mem_alloc(1, sizeof *e);
    *e = (entry){.guides = guides,
                 .owner = owner,
                 .request = token_request_copy(request),
                 .grammar_hash = XXH3_64bits(request->rules.grammar, request->rules.grammar_bytes),
                 .lane = request->rules.grammar_bytes ? SLOW : QUICK};
    enqueue(lock(e));
    unlock(e);
    return e;
}

void worker_guide_feed(void *handle, uint32_t token)
{
    entry *e = lock(handle);
    assert(!e->is_working);
    token_request_append(e->request, token);
    enqueue(e);
    unlock(e);
}

void worker_guide_await(void *handle)
{
    entry *e = lock(handle);
    e->is_awaited = true;
    answer_if_due(e);
    unlock(e);
}

void worker_guide_close(void *handle)
{
    entry *e = lock(handle);
    if (e->is_answered)
        TAILQ_REMOVE(&e->guides->answered, e, link);
    e->owner = NULL;
    e->is_awaited = false;
    pthread_cond_signal(&e->guides->changed);
    unlock(e);
}

void worker_guides_hold(const engine_step *step)
{
    for (uint32_t i = 0; i < step->guided_count; i++) {
        entry *e = lock(step->guided[i].guide);
        e->hold_count++;
        unlock(e);
    }
}

void worker_guides_let_go(const engine_step *step)
{
    for (uint32_t i = 0; i < step->guided_count; i++) {
        entry *e = lock(step->guided[i].guide);
        e->hold_count--;
        unlock(e);
    }
}

static entry *take_answered(worker_guides *guides)
{
    pthread_mutex_lock(&guides->lock);
    entry *e = TAILQ_FIRST(&guides->answered);
    if (e) {
        TAILQ_REMOVE(&guides->answered, e, link);
        e->is_answered = false;
    }
    pthread_mutex_unlock(&guides->lock);
    return e;
}

static void on_bell(void *user)
{
    worker_guides *guides = user;
    for (const entry *e; (e = take_answered(guides));) {
        token_finish finish = e->masks.is_over ? TOKEN_FINISH_STOP : TOKEN_FINISH_NONE;
        guides->handler(guides->user, e->owner, e->failure ? TOKEN_FINISH_ERROR : finish,
                        e->failure ? e->failure : "", e->failure && e->is_at_fault);
    }
}

/* Starting and stopping */

static status start_threads(worker_guides *guides)
{
    for (lane *l = guides->lanes; l < guides->lanes + LANE_COUNT; l++)
        for (; l->thread_count < LANE_THREADS; l->thread_count++)
            TRY(cpu_thread_start("masks", run_lane, l, &l->threads[l->thread_count]));
    return STATUS_OK;
}

status worker_guides_create(struct event_base *loop, const char *tokenizer_folder,
                            uint32_t vocab_size, worker_guided *handler, void *user,
                            worker_guides **out)
{
    worker_guides *guides = mem_alloc(1, sizeof *guides);
    *guides = (worker_guides){
        .handler = handler,
        .user = user,
        .vocab_size = vocab_size,
        .lexicon = worker_lexicon_create(tokenizer_folder, vocab_size),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .answered = TAILQ_HEAD_INITIALIZER(guides->answered),
        .changed = PTHREAD_COND_INITIALIZER,
    };
    for (lane *l = guides->lanes; l < guides->lanes + LANE_COUNT; l++)
        *l = (lane){guides, TAILQ_HEAD_INITIALIZER(l->queue), TAILQ_HEAD_INITIALIZER(l->turns),
                    .has_work = PTHREAD_COND_INITIALIZER};

    status result = bell_create(loop, on_bell, guides, &guides->bell);
    if (result == STATUS_OK)
        result = start_threads(guides);
    if (result == STATUS_OK)
        *out = guides;
    else
        worker_guides_destroy(guides);
    return result;
}

void worker_guides_destroy(worker_guides *guides)
{
    if (!guides)
        return;
    pthread_mutex_lock(&guides->lock);
    guides->is_stopping = true;
    pthread_mutex_unlock(&guides->lock);
    for (lane *l = guides->lanes; l < guides->lanes + LANE_COUNT; l++) {
        pthread_cond_broadcast(&l->has_work);
        for (uint32_t i = 0; i < l->thread_count; i++)
            pthread_join(l->threads[i], NULL);
    }
    bell_destroy(guides->bell);
    worker_lexicon_destroy(guides->lexicon);
    free(guides);
}

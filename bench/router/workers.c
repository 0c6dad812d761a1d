#include "bench/router/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/mem.h"
#include "bench/serve/random.h"
#include "wire/link.h"

enum { MAX_CONTEXT = 1 << 24, PAGE_TOKENS = 16, PAGE_COUNT = 1 << 26, SPARE_PLACES = 2 };

typedef struct {
    uint64_t request;
    uint32_t attempt, position, end, top_count;
} sequence;

typedef struct {
    front_workers *all;
    wire_endpoint *endpoint;
    wire_link *link; /* Or NULL. */
    sequence *sequences;
    uint32_t sequence_count, step_count;
} stand_in;

struct front_workers {
    const front_settings *settings;
    const load_words *words;
    atomic_uint step_limit;
    atomic_bool stopping;
    pthread_t thread;

    /* The thread's. */
    struct event_base *loop;
    struct event *turn_timer, *beat_timer;
    uint64_t turn_count, start_ns;
    load_random random;
    stand_in members[];
};

static uint32_t draw_word(front_workers *w)
{
    const load_word *word = &w->words->words[load_random_below(&w->random, w->words->count)];
    return strtoul(word->id, NULL, 10);
}

/* False after the sequence's last token. */
static bool send_token(stand_in *s, sequence *q)
{
    wire_message message = {WIRE_TOKEN, q->request, q->attempt, .token.position = q->position++};
    token_result *result = &message.token.result;
    result->token = draw_word(s->all);
    for (; result->top_count < q->top_count; result->top_count++)
        result->top[result->top_count] =
            (token_value){draw_word(s->all), (float)-load_random_share(&s->all->random)};
    if (q->position == q->end)
        message.token.finish = TOKEN_FINISH_LENGTH;
    wire_send(s->link, &message);
    return q->position < q->end;
}

static void send_load(stand_in *s)
{
    wire_load load = {.running = s->sequence_count,
                      .free_pages = PAGE_COUNT - s->sequence_count,
                      .held_pages = s->sequence_count,
                      .step_ns = s->all->settings->gap_ns,
                      .work_ns = 1};
    wire_send(s->link, &(wire_message){WIRE_LOAD, .load = load});
}

static void step(stand_in *s)
{
    s->step_count++;
    for (uint32_t i = s->sequence_count; i-- > 0;)
        if (!send_token(s, &s->sequences[i]))
            s->sequences[i] = s->sequences[--s->sequence_count];
    send_load(s);
}

static void admit(stand_in *s, const wire_message *message)
{
    const token_request *r = &message->admit.request;
    sequence q = {message->request, message->attempt, r->token_count,
                  r->prompt_count + r->max_tokens, MAX(r->sampling.top_count, 0)};
    wire_send(s->link, &(wire_message){WIRE_ADMITTED, q.request, q.attempt, .admitted = {0}});
    if (send_token(s, &q)) {
        s->sequences = mem_resize(s->sequences, s->sequence_count + 1, sizeof q);
        s->sequences[s->sequence_count++] = q;
    }
    send_load(s);
}

static void *on_opened(void *user, wire_link *link)
{
    stand_in *s = user;
    const front_settings *settings = s->all->settings;
    uint32_t share =
        howmany(settings->stream_count + settings->unread_count, settings->worker_count);
    wire_limits limits = {tokenizer_size(s->all->words->tokenizer), MAX_CONTEXT,
                          share + SPARE_PLACES, PAGE_TOKENS, PAGE_COUNT};
    wire_costs costs = {.token_bytes = 1, .parity_tokens = MAX_CONTEXT, .stall_rows = MAX_CONTEXT};
    wire_rank rank = {.layer_count = 1, .head_count = 1};
    uint64_t id = s - s->all->members + 1;
    s->link = link;
    wire_send(link, &(wire_message){WIRE_HELLO, .hello = {id, WIRE_ROLE_DECODE, getpid()}});
    wire_send(link, &(wire_message){WIRE_READY, .ready = {.limits = limits,
                                                          .costs = costs,
                                                          .ranks = &rank,
                                                          .rank_count = 1,
                                                          .stage_count = 1}});
    send_load(s);
    return s;
}

/* No client leaves before the run's end, so there is nothing to cancel. */
static void on_received(void *user, const wire_message *message)
{
    if (message->kind == WIRE_ADMIT)
        admit(user, message);
}

static void on_lost(void *user)
{
    stand_in *s = user;
    s->link = NULL;
    s->sequence_count = 0;
}

/* Turns keep to a timetable, so one that is late does not lower the load. */
static void on_turn(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    front_workers *w = user;
    uint32_t count = w->settings->worker_count;
    stand_in *s = &w->members[w->turn_count++ % count];
    if (s->link && s->step_count < w->step_limit)
        step(s);
    uint64_t due_ns = w->start_ns + w->turn_count * (w->settings->gap_ns / count);
    uint64_t now_ns = clock_now_ns();
    loop_start_timer(w->turn_timer, due_ns - MIN(due_ns, now_ns));
}

static void on_beat(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    front_workers *w = user;
    for (uint32_t i = 0; i < w->settings->worker_count; i++)
        if (w->members[i].link)
            send_load(&w->members[i]);
    if (w->stopping)
        event_base_loopbreak(w->loop);
}

static void *run(void *user)
{
    front_workers *w = user;
    loop_start_timer(w->beat_timer, WIRE_BEAT_MS * NS_PER_MS);
    w->start_ns = clock_now_ns();
    event_active(w->turn_timer, 0, 0);
    event_base_dispatch(w->loop);
    return NULL;
}

static status start(front_workers *w, const address *router)
{
    static const wire_handlers handlers = {on_opened, on_received, on_lost};
    for (stand_in *s = w->members; s < w->members + w->settings->worker_count; s++) {
        s->all = w;
        TRY(wire_dial(w->loop, router, NULL, &handlers, s, &s->endpoint));
    }
    int error = pthread_create(&w->thread, NULL, run, w);
    return error ? FAIL(STATUS_SYSTEM, "cannot start a thread: %s", strerror(error)) : STATUS_OK;
}

static void destroy(front_workers *w)
{
    for (stand_in *s = w->members; s < w->members + w->settings->worker_count; s++) {
        if (s->endpoint)
            wire_close(s->endpoint);
        free(s->sequences);
    }
    event_free(w->turn_timer);
    event_free(w->beat_timer);
    event_base_free(w->loop);
    free(w);
}

status front_workers_start(const front_settings *settings, const load_words *words,
                           const address *router, front_workers **out)
{
    struct event_base *loop = loop_create_precise(EVENT_BASE_FLAG_NO_CACHE_TIME);
    if (!loop)
        return FAIL(STATUS_SYSTEM, "cannot make an event loop");
    front_workers *w = mem_alloc(1, sizeof *w + settings->worker_count * sizeof *w->members);
    w->settings = settings;
    w->words = words;
    w->loop = loop;
    w->turn_timer = evtimer_new(loop, on_turn, w);
    w->beat_timer = event_new(loop, -1, EV_PERSIST, on_beat, w);
    status result = start(w, router);
    if (result == STATUS_OK)
        *out = w;
    else
        destroy(w);
    return result;
}

void front_workers_step(front_workers *workers, uint32_t step_count)
{
    workers->step_limit += step_count;
}

void front_workers_stop(front_workers *workers)
{
    workers->stopping = true;
    pthread_join(workers->thread, NULL);
    destroy(workers);
}

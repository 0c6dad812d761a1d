/* A prompt's first choice leads. The others follow once it has a token, to the worker that by then
 * has the prompt's pages in its cache.
 *
 * A choice waits from when it is submitted until its first token. Only those that wait are in other
 * clients' way, so only they are limited: a batch may run on every place that the workers have. */
#include "router/http/batch.h"

#include "base/clock.h"
#include "base/mem.h"

enum {
    MAX_WAITING = 64,
    MAX_WAITING_BYTES = 1 << 20, /* The loop copies, hashes and encodes what it submits. */
};

typedef struct {
    cluster_request *request; /* While it is in the cluster. */
    uint32_t waiting_bytes;   /* 0 unless it waits. */
} choice;

struct http_batch {
    cluster *workers;
    http_batch_order order;
    choice *choices;
    size_t unfinished_count;
    size_t waiting_count, waiting_bytes;

    size_t led_count;     /* Prompts whose leader has been submitted. */
    size_t pending_count; /* Their choices that have not started, submitted or not. */
    /* A queue with the next follower of each prompt whose leader has started. */
    cluster_sequel *followers;
    size_t first_follower, follower_count;
};

static bool on_output(void *user, const cluster_output *output);

/* Only the very first can be refused. */
static status submit(http_batch *b, cluster_sequel which)
{
    const openai_request *request = b->order.request;
    token_request job = openai_request_choice(request, which.index);
    const char *id = openai_response_id(b->order.response);
    char *name = mem_printf(openai_request_count(request) > 1 ? "%s-%u" : "%s", id, which.index);
    cluster_order order = {&job, name, b->order.arrived_ns, on_output, b, request->choice_count};

    choice *c = &b->choices[which.index];
    status result = STATUS_OK;
    if (which.index == 0)
        result = cluster_submit(b->workers, &order, clock_now_ns(), &c->request);
    else
        c->request = cluster_submit_sequel(b->workers, &order, which, clock_now_ns());
    free(name);
    c->waiting_bytes = job.prompt_count * sizeof *job.tokens + openai_request_rule_bytes(request);
    b->waiting_bytes += c->waiting_bytes;
    b->waiting_count++;
    return result;
}

static status submit_leader(http_batch *b)
{
    size_t n = b->order.request->choice_count;
    b->pending_count += n;
    return submit(b, (cluster_sequel){.index = b->led_count++ * n});
}

static void submit_follower(http_batch *b)
{
    cluster_sequel *next = &b->followers[b->first_follower];
    submit(b, *next);
    if (++next->index % b->order.request->choice_count == 0)
        b->first_follower++;
}

/* However busy the cluster is, a batch has one turn in its queue, as any client has. */
static bool may_submit(const http_batch *b)
{
    if (openai_response_is_behind(b->order.response))
        return false;
    return b->waiting_count == 0 ||
           (b->waiting_count < MAX_WAITING && b->waiting_bytes < MAX_WAITING_BYTES &&
            cluster_has_spare_room(b->workers));
}

/* Leaders stay few, so that their followers come before the pages have left the cache. */
static void top_up(void *user)
{
    http_batch *b = user;
    while (may_submit(b)) {
        if (b->first_follower < b->follower_count)
            submit_follower(b);
        else if (b->led_count < b->order.request->prompt_count && b->pending_count < MAX_WAITING)
            submit_leader(b);
        else
            break;
    }
}

/* With no token to generate, the leader has done all that there is to do. */
static void finish_followers(http_batch *b, uint32_t leader)
{
    for (size_t i = 1; i < b->order.request->choice_count; i++) {
        cluster_output end = {.finish = TOKEN_FINISH_LENGTH, .index = leader + i};
        openai_response_take(b->order.response, &end);
        b->pending_count--;
        b->unfinished_count--;
    }
}

static void on_started(http_batch *b, const cluster_output *output)
{
    choice *c = &b->choices[output->index];
    b->waiting_bytes -= c->waiting_bytes;
    c->waiting_bytes = 0;
    b->waiting_count--;
    b->pending_count--;

    const openai_request *request = b->order.request;
    if (request->choice_count == 1 || output->index % request->choice_count != 0)
        return;
    if (request->asked_tokens == 0)
        finish_followers(b, output->index);
    else
        b->followers[b->follower_count++] = (cluster_sequel){output->index + 1, output->worker};
}

static bool on_output(void *user, const cluster_output *output)
{
    http_batch *b = user;
    http_batch_order order = b->order;
    choice *c = &b->choices[output->index];
    bool wanted = openai_response_take(order.response, output);
    bool has_finished = !wanted || output->finish != TOKEN_FINISH_NONE;
    if (has_finished) {
        c->request = NULL;
        b->unfinished_count--;
    }

    bool has_failed = openai_response_error(order.response);
    if (!has_failed && c->waiting_bytes && (output->token || has_finished)) {
        on_started(b, output);
        top_up(b);
    }
    bool has_ended = has_failed || b->unfinished_count == 0;
    if (has_ended)
        http_batch_cancel(b);
    order.progressed(order.user, has_ended);
    return wanted;
}

status http_batch_start(cluster *workers, const http_batch_order *order, http_batch **out)
{
    http_batch *b = mem_alloc(1, sizeof *b);
    b->workers = workers;
    b->order = *order;
    b->unfinished_count = openai_request_count(order->request);
    b->choices = mem_alloc(b->unfinished_count, sizeof *b->choices);
    b->followers = mem_alloc(order->request->prompt_count, sizeof *b->followers);
    status result = submit_leader(b);
    if (result != STATUS_OK) {
        http_batch_cancel(b);
        return result;
    }
    openai_response_on_caught_up(order->response, top_up, b);
    top_up(b);
    *out = b;
    return STATUS_OK;
}

/* Those that wait go first, or each would be given the place of one that runs. */
void http_batch_cancel(http_batch *b)
{
    size_t count = b->led_count * b->order.request->choice_count;
    for (int waits = 1; waits >= 0; waits--)
        for (size_t i = count; i-- > 0;)
            if (b->choices[i].request && (b->choices[i].waiting_bytes > 0) == waits)
                cluster_cancel(b->workers, b->choices[i].request, clock_now_ns());
    openai_response_on_caught_up(b->order.response, NULL, NULL);
    free(b->choices);
    free(b->followers);
    free(b);
}

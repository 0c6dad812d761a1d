#include "router/http/batch.h"

#include "base/clock.h"
#include "base/mem.h"

struct http_batch {
    cluster *workers;
    http_batch_order order;
    cluster_request *running;
};

static bool on_output(void *user, const cluster_output *output)
{
    http_batch *b = user;
    bool wanted = openai_response_take(b->order.response, output);
    bool has_ended = !wanted || output->finish != TOKEN_FINISH_NONE;
    b->order.progressed(b->order.user, has_ended);
    if (has_ended)
        free(b);
    return wanted;
}

status http_batch_start(cluster *workers, const http_batch_order *order, http_batch **out)
{
    http_batch *b = mem_alloc(1, sizeof *b);
    *b = (http_batch){workers, *order, NULL};
    cluster_order first = {&order->request->tokens,
                           openai_response_id(order->response),
                           order->arrived_ns,
                           on_output,
                           b,
                           1};
    status result = cluster_submit(workers, &first, clock_now_ns(), &b->running);
    if (result == STATUS_OK)
        *out = b;
    else
        free(b);
    return result;
}

void http_batch_cancel(http_batch *b)
{
    cluster_cancel(b->workers, b->running, clock_now_ns());
    free(b);
}

/* batch.h: has the cluster generate every choice of one request, into its response. */
#ifndef ROUTER_HTTP_BATCH_H
#define ROUTER_HTTP_BATCH_H

#include "router/openai/response.h"

typedef struct http_batch http_batch;

typedef struct {
    const openai_request *request;
    openai_response *response;
    uint64_t arrived_ns;
    /* The response has more. Once it has ended the batch is gone; until then this must not cancel
     * it. Never runs inside a call made here. */
    void (*progressed)(void *user, bool has_ended);
    void *user;
} http_batch_order;

/* Fails as cluster_submit does. A batch that has been taken is not refused in part. A choice that
 * fails ends all the others. The request and the response must outlive it. */
status http_batch_start(cluster *workers, const http_batch_order *order, http_batch **out);
void http_batch_cancel(http_batch *batch);

#endif

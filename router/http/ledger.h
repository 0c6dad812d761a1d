/* ledger.h: the replies that are owed: from a request's arrival until the kernel has the last byte
 * of its reply, or the client has left. */
#ifndef ROUTER_HTTP_LEDGER_H
#define ROUTER_HTTP_LEDGER_H

#include <event2/http.h>
#include <sys/queue.h>

/* Starts zeroed, and must outlive its requests. */
typedef struct {
    LIST_HEAD(, http_debt) debts;
    size_t count;
} http_ledger;

/* For the end of the request's handler, when its body has been taken. It leaves by itself. */
void http_ledger_enter(http_ledger *ledger, struct evhttp_request *request);

/* Has the connection closed after the reply, which says so if it has not yet begun. */
void http_close_after(struct evhttp_request *request);
void http_ledger_close_after_each(const http_ledger *ledger);

#endif

/* evhttp has no callback for both ways in which a request ends, but either way it frees the
 * request's buffers. So a debt rides in one of them, as a reference with a clean-up function. */
#include "router/http/ledger.h"

#include <event2/buffer.h>

#include "base/mem.h"

typedef struct http_debt {
    LIST_ENTRY(http_debt) link;
    struct evhttp_request *request;
} http_debt;

static void on_freed(const void *data, size_t size, void *user)
{
    (void)size;
    http_debt *debt = (http_debt *)data;
    http_ledger *ledger = user;
    LIST_REMOVE(debt, link);
    ledger->count--;
    free(debt);
}

void http_ledger_enter(http_ledger *ledger, struct evhttp_request *request)
{
    http_debt *debt = mem_alloc(1, sizeof *debt);
    debt->request = request;
    LIST_INSERT_HEAD(&ledger->debts, debt, link);
    ledger->count++;
    evbuffer_add_reference(evhttp_request_get_input_buffer(request), debt, sizeof *debt, on_freed,
                           ledger);
}

/* As if the client had asked, which evhttp handles rightly in every version of HTTP. */
void http_close_after(struct evhttp_request *request)
{
    struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    evhttp_remove_header(headers, "Connection");
    evhttp_add_header(headers, "Connection", "close");
}

void http_ledger_close_after_each(const http_ledger *ledger)
{
    const http_debt *debt;
    LIST_FOREACH (debt, &ledger->debts, link)
        http_close_after(debt->request);
}

#include "bench/links/probe.h"

#include <string.h>

#include "bench/ask.h"
#include "bench/links/words.h"

static status check_pair(const cJSON *view, const char *transport)
{
    const cJSON *pair = cJSON_GetArrayItem(json_get(view, "pairs"), 0);
    const char *found = cJSON_GetStringValue(json_get(pair, "transport"));
    if (!found)
        return FAIL(STATUS_AGAIN, pair ? "the workers have not paired" : "a worker has not joined");
    if (strcmp(found, transport) != 0)
        return FAIL(STATUS_SYSTEM, "the workers paired by %s, not %s", found, transport);
    return STATUS_OK;
}

status links_probe_pair(const address *router, const char *transport)
{
    cJSON *view;
    TRY(bench_ask_view(router, &view));
    status result = check_pair(view, transport);
    cJSON_Delete(view);
    return result;
}

status links_probe_counts(const address *router, const char *transport, links_counts *out)
{
    buffer body = {0};
    status result = bench_ask(router, "/metrics", &body);
    const char *page = buffer_text(&body);
    if (result == STATUS_OK)
        *out = (links_counts){
            bench_sum_samples(page, "baton_requests_placed_total", "placement=\"split\""),
            bench_sum_samples(page, "baton_kv_transfer_failures_total", "reason="),
            bench_sum_samples(page, "baton_kv_transfer_bytes_total",
                              links_say("transport=\"%s\"", transport).text),
        };
    buffer_free(&body);
    return result;
}

#include "bench/ask.h"

#include <string.h>

#include "base/mem.h"
#include "bench/serve/http.h"

enum { MAX_VALUES = 1 << 16 };

status bench_ask(const address *router, const char *route, buffer *body)
{
    char *url = mem_printf("http://%s%s", router->text, route);
    status result = load_http_get(&(load_target){.url = url}, body);
    free(url);
    if (result != STATUS_OK)
        return FAIL(STATUS_AGAIN, "the router gave no %s: %s", route, status_message());
    return STATUS_OK;
}

status bench_ask_view(const address *router, cJSON **view)
{
    buffer body = {0};
    status result = bench_ask(router, "/cluster", &body);
    if (result == STATUS_OK)
        result = json_parse(buffer_text(&body), body.size, MAX_VALUES, view);
    buffer_free(&body);
    return result;
}

double bench_sum_samples(const char *page, const char *name, const char *label)
{
    char *start = mem_printf("\n%s{", name);
    double sum = 0;
    for (const char *at = page; (at = strstr(at, start)); at++) {
        size_t size = strcspn(at + 1, "\n");
        const char *value = memrchr(at + 1, ' ', size);
        if (value && memmem(at + 1, size, label, strlen(label)))
            sum += strtod(value, NULL);
    }
    free(start);
    return sum;
}

#include "router/welcome.h"

#include <stdio.h>
#include <string.h>

#include "base/grouped.h"
#include "router/status/table.h"

static void print_quoted(const char *word)
{
    putchar('\'');
    for (const char *c = word; *c; c++) {
        if (*c == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*c);
    }
    putchar('\'');
}

static void print_capacity(const cluster *workers)
{
    uint64_t pool_tokens = cluster_pool_tokens(workers);
    uint32_t max_context = cluster_get_limits(workers).max_context;
    printf("KV cache size: %s tokens\n", grouped(pool_tokens).text);
    printf("Maximum concurrency for %s tokens per request: %.2fx\n", grouped(max_context).text,
           (double)pool_tokens / max_context);
}

static bool are_alike(const cJSON *a, const cJSON *b)
{
    return !strcmp(json_get_text(a, "role"), json_get_text(b, "role")) &&
           !strcmp(overview_say_shape(a).text, overview_say_shape(b).text);
}

/* A line for each run of like workers that have several ranks. */
static void print_shapes(const cluster *workers)
{
    buffer json = {0};
    cluster_write_view(workers, &json);
    cJSON *view = cJSON_Parse(json.data);
    const cJSON *worker;
    unsigned count = 0;
    cJSON_ArrayForEach (worker, json_get(view, "workers")) {
        count++;
        if (worker->next && are_alike(worker, worker->next))
            continue;
        if (*overview_say_shape(worker).text)
            printf("%u %s worker%s: %s\n", count, json_get_text(worker, "role"),
                   count == 1 ? "" : "s", overview_say_shape(worker).text);
        count = 0;
    }
    cJSON_Delete(view);
    buffer_free(&json);
}

void welcome_print(const service_options *options, const cluster *workers)
{
    print_shapes(workers);
    print_capacity(workers);

    buffer body = {0};
    buffer_puts(&body, "{\"model\": ");
    json_write_text(&body, options->model.names.items[0]);
    buffer_puts(&body, ", \"messages\": [{\"role\": \"user\", \"content\": \"Why is the sky "
                       "blue?\"}], \"max_tokens\": 64}");

    printf("Application startup complete.\nDashboard: http://%s/\nTry it:\n",
           options->http_at.text);
    printf("curl 'http://%s/v1/chat/completions' -H 'Content-Type: application/json' %s-d ",
           options->http_at.text,
           options->http.api_keys.count ? "-H \"Authorization: Bearer $VLLM_API_KEY\" " : "");
    print_quoted(body.data);
    putchar('\n');
    fflush(stdout);
    buffer_free(&body);
}

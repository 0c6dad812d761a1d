#include "router/welcome.h"

#include <stdio.h>

#include "base/json.h"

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

void welcome_print(const http_config *config, const address *at)
{
    buffer body = {0};
    buffer_puts(&body, "{\"model\": ");
    json_write_text(&body, config->names.items[0]);
    buffer_puts(&body, ", \"messages\": [{\"role\": \"user\", \"content\": \"Why is the sky "
                       "blue?\"}], \"max_tokens\": 64}");

    printf("Application startup complete.\nTry it:\n"
           "curl 'http://%s/v1/chat/completions' -H 'Content-Type: application/json' %s-d ",
           at->text, config->api_keys.count ? "-H \"Authorization: Bearer $VLLM_API_KEY\" " : "");
    print_quoted(body.data);
    putchar('\n');
    fflush(stdout);
    buffer_free(&body);
}

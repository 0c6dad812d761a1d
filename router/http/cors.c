#include "router/http/cors.h"

#include <string.h>

#include "router/http/exchange.h"

/* An origin that was copied from the address bar ends in a slash. */
static bool is_word(const char *listed, const char *word, size_t size)
{
    return strncasecmp(listed, word, size) == 0 && !listed[size + strspn(listed + size, "/")];
}

static bool allows(const option_list *list, const char *word, size_t size)
{
    for (uint32_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], "*") == 0 || is_word(list->items[i], word, size))
            return true;
    return false;
}

static bool allows_headers(const option_list *list, const char *names)
{
    static const char gaps[] = ", \t";
    for (names += strspn(names, gaps); *names; names += strspn(names, gaps)) {
        size_t size = strcspn(names, gaps);
        /* No POST can do without the first. */
        if (!is_word("Content-Type", names, size) && !allows(list, names, size))
            return false;
        names += size;
    }
    return true;
}

static void answer_preflight(const http_config *config, struct evhttp_request *request,
                             bool is_welcome, const char *method)
{
    const char *headers = http_header(request, "Access-Control-Request-Headers");
    const char *lacking = NULL;
    if (!is_welcome)
        lacking = "origins";
    else if (!allows(&config->allowed_methods, method, strlen(method)))
        lacking = "methods";
    else if (headers && !allows_headers(&config->allowed_headers, headers))
        lacking = "headers";

    if (lacking) {
        openai_error error = {0};
        openai_refuse(&error, 400, NULL,
                      "This request from another site is outside the server's --allowed-%s.",
                      lacking);
        http_refuse(request, NULL, &error);
        return;
    }
    http_add_header(request, "Access-Control-Allow-Methods", method);
    if (headers)
        http_add_header(request, "Access-Control-Allow-Headers", headers);
    http_add_header(request, "Access-Control-Max-Age", "600");
    http_respond(request, HTTP_OK, "text/plain", &(buffer){0});
}

bool http_cors_answer(const http_config *config, struct evhttp_request *request)
{
    const option_list *origins = &config->allowed_origins;
    if (origins->count)
        http_add_header(request, "Vary", "Origin");
    const char *origin = http_header(request, "Origin");
    if (!origin)
        return false;

    bool is_welcome = allows(origins, origin, strlen(origin));
    if (is_welcome) {
        /* A browser takes no wildcard for a request that has credentials. */
        bool is_any = !config->allow_credentials && allows(origins, "*", 1);
        http_add_header(request, "Access-Control-Allow-Origin", is_any ? "*" : origin);
        http_add_header(request, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
        if (config->allow_credentials)
            http_add_header(request, "Access-Control-Allow-Credentials", "true");
    }
    const char *method = http_header(request, "Access-Control-Request-Method");
    if (!method || evhttp_request_get_command(request) != EVHTTP_REQ_OPTIONS)
        return false;
    answer_preflight(config, request, is_welcome, method);
    return true;
}

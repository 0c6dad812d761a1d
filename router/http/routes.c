#include "router/http/routes.h"

#include <string.h>

#include "base/mem.h"
#include "base/version.h"
#include "router/http/auth.h"

/* Appends the body, or sets the error. `rest` is what the path has after the route's. */
typedef void getter(const http_site *site, const char *rest, buffer *body, openai_error *error);

static void refuse_early(const http_site *site, openai_error *error)
{
    openai_refuse(error, 503, NULL, "The router is %s.", site->activity);
}

static void refuse_late(openai_error *error)
{
    openai_refuse(error, 503, NULL, "The router is shutting down. Try again, or try another.");
}

static void get_live(const http_site *site, const char *rest, buffer *body, openai_error *error)
{
    (void)site, (void)rest, (void)body, (void)error;
}

static void get_health(const http_site *site, const char *rest, buffer *body, openai_error *error)
{
    (void)rest, (void)body;
    if (site->draining) {
        refuse_late(error);
    } else if (!site->backend.model) {
        refuse_early(site, error);
    } else if (!cluster_is_healthy(site->backend.workers)) {
        buffer progress = {0};
        cluster_write_progress(site->backend.workers, &progress);
        openai_refuse(error, 503, NULL, "%s", buffer_text(&progress));
        buffer_free(&progress);
    }
}

static void get_version(const http_site *site, const char *rest, buffer *body, openai_error *error)
{
    (void)site, (void)rest, (void)error;
    buffer_puts(body, "{\"version\":\"" BATON_VERSION "\"}");
}

static void get_cluster(const http_site *site, const char *rest, buffer *body, openai_error *error)
{
    (void)rest, (void)error;
    cluster_write_view(site->backend.workers, body);
}

static void get_metrics(const http_site *site, const char *rest, buffer *body, openai_error *error)
{
    (void)rest, (void)error;
    cluster_write_metrics(site->backend.workers, body);
}

static void get_models(const http_site *site, const char *rest, buffer *body, openai_error *error)
{
    (void)rest, (void)error;
    openai_model_write_list(site->backend.model, cluster_get_limits(site->backend.workers), body);
}

static void get_model(const http_site *site, const char *rest, buffer *body, openai_error *error)
{
    char *name = evhttp_uridecode(rest, false, NULL);
    openai_model_check_name(site->backend.model, name, error);
    openai_model_write_card(site->backend.model, name, cluster_get_limits(site->backend.workers),
                            body);
    free(name);
}

typedef enum { NEEDS_MODEL, NEEDS_WORKERS, NEEDS_NOTHING } route_needs;

typedef struct {
    const char *path; /* One that ends in a slash takes any path that starts with it. */
    getter *get;      /* NULL for a POST. */
    const char *type;
    http_call_kind kind;
    route_needs needs;
    bool open; /* It needs no key. */
} route;

static const route ROUTES[] = {
    {"/v1/chat/completions", .kind = HTTP_CALL_CHAT},
    {"/v1/completions", .kind = HTTP_CALL_COMPLETION},
    {"/tokenize", .kind = HTTP_CALL_TOKENIZE},
    {"/detokenize", .kind = HTTP_CALL_DETOKENIZE},
    {"/v1/models", get_models, .type = HTTP_JSON},
    {"/v1/models/", get_model, .type = HTTP_JSON},
    {"/version", get_version, .type = HTTP_JSON, .needs = NEEDS_NOTHING},
    {"/cluster", get_cluster, .type = HTTP_JSON, .needs = NEEDS_WORKERS},
    {"/metrics", get_metrics, "text/plain; version=0.0.4; charset=utf-8", .needs = NEEDS_WORKERS,
     .open = true},
    {"/health", get_health, "text/plain", .needs = NEEDS_NOTHING, .open = true},
    {"/ping", get_health, "text/plain", .needs = NEEDS_NOTHING, .open = true},
    {"/live", get_live, "text/plain", .needs = NEEDS_NOTHING, .open = true},
};

/* Slashes may be doubled or trail, as when a base URL that ends in one is joined to a path. */
static bool matches(const route *r, const char *path, const char **rest)
{
    const char *wanted = r->path;
    for (; *wanted; wanted++) {
        if (*path != *wanted)
            return false;
        path += *wanted == '/' && wanted[1] ? strspn(path, "/") : 1;
    }
    *rest = path;
    return wanted[-1] == '/' || !path[strspn(path, "/")];
}

static const route *find_route(const char *path, const char **rest)
{
    for (const route *r = ROUTES; r < ROUTES + COUNT_OF(ROUTES); r++)
        if (matches(r, path, rest))
            return r;
    return NULL;
}

/* evhttp takes the "v1" of "//v1/models" for a host, so it is asked only about a whole URL. */
static char *copy_path(struct evhttp_request *request)
{
    const char *target = evhttp_request_get_uri(request);
    if (*target != '/')
        target = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    return target ? mem_printf("%.*s", (int)strcspn(target, "?#"), target) : mem_printf("/");
}

static void answer_get(const http_site *site, const route *r, const char *rest,
                       struct evhttp_request *request)
{
    buffer body = {0};
    openai_error error = {0};
    r->get(site, rest, &body, &error);
    if (error.code)
        http_refuse(request, &error);
    else
        http_respond(request, HTTP_OK, r->type, &body);
    buffer_free(&body);
}

static bool is_early(const http_site *site, const route *r)
{
    return (r->needs == NEEDS_MODEL && !site->backend.model) ||
           (r->needs == NEEDS_WORKERS && !site->backend.workers);
}

bool http_route_is_early(const http_site *site, struct evhttp_request *request)
{
    if (site->backend.model)
        return false;
    char *path = copy_path(request);
    const char *rest;
    const route *r = find_route(path, &rest);
    free(path);
    return r && is_early(site, r);
}

void http_route(http_site *site, struct evhttp_request *request, bool has_room)
{
    char *path = copy_path(request);
    const char *rest = "";
    const route *r = find_route(path, &rest);
    enum evhttp_cmd_type method = evhttp_request_get_command(request);

    openai_error error = {0};
    if (!(r && r->open) && !http_is_authorized(site->api_keys, request)) {
        http_add_header(request, "WWW-Authenticate", "Bearer");
        openai_refuse(&error, 401, NULL,
                      "The API key is missing or wrong. Send 'Authorization: Bearer KEY'.");
    } else if (!r) {
        openai_refuse(&error, 404, NULL,
                      "There is no route %.200s. OpenAI clients need a base URL that ends in /v1.",
                      path);
    } else if (!(method & (r->get ? EVHTTP_REQ_GET | EVHTTP_REQ_HEAD : EVHTTP_REQ_POST))) {
        http_add_header(request, "Allow", r->get ? "GET, HEAD" : "POST");
        openai_refuse(&error, 405, NULL, "%s takes %s.", r->path, r->get ? "GET" : "POST");
    } else if (is_early(site, r)) {
        refuse_early(site, &error);
    } else if (r->get) {
        answer_get(site, r, rest, request);
    } else if (site->draining) {
        refuse_late(&error);
    } else if (!has_room) {
        openai_refuse(&error, 429, NULL, "The server has too many connections. Try again shortly.");
        cluster_count_refusal(site->backend.workers, STATUS_AGAIN);
    } else {
        http_call_start(&site->backend, request, r->kind);
    }
    if (error.code)
        http_refuse(request, &error);
    free(path);
}

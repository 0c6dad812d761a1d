#include "hub/client.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/version.h"
#include "hub/settings.h"

enum { MAX_REDIRECTS = 10, MAX_FAILURES = 5, FIRST_PAUSE_MS = 200, RECEIVE_BYTES = 512 << 10 };

struct hub_client {
    const char *model;
    buffer endpoint;
    const char *host; /* For messages: the endpoint without its scheme or any password. */
    bool has_token;
    CURL *curl;
    struct curl_slist *headers;
    char error[CURL_ERROR_SIZE];

    hub_sink *sink;
    void *sink_context;
    status sink_result;
};

static size_t pass_to_sink(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    hub_client *c = context;
    c->sink_result = c->sink(c->sink_context, bytes, size);
    return c->sink_result == STATUS_OK ? size : 0;
}

void hub_client_trust(CURL *curl)
{
    /* The curl program reads these variables, but the library does not. */
    const char *bundle = hub_setting("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE");
    bundle = bundle ? bundle : hub_setting("CURL_CA_BUNDLE", NULL);
    if (bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    if (hub_setting("SSL_CERT_DIR", NULL))
        curl_easy_setopt(curl, CURLOPT_CAPATH, hub_setting("SSL_CERT_DIR", NULL));
}

static void configure(hub_client *c)
{
    curl_easy_setopt(c->curl, CURLOPT_USERAGENT, "baton/" BATON_VERSION);
    curl_easy_setopt(c->curl, CURLOPT_HTTPHEADER, c->headers);
    curl_easy_setopt(c->curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(c->curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(c->curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(c->curl, CURLOPT_ERRORBUFFER, c->error);
    curl_easy_setopt(c->curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(c->curl, CURLOPT_WRITEFUNCTION, pass_to_sink);
    curl_easy_setopt(c->curl, CURLOPT_WRITEDATA, c);
    curl_easy_setopt(c->curl, CURLOPT_CONNECTTIMEOUT, hub_setting_timeout_s());
    curl_easy_setopt(c->curl, CURLOPT_LOW_SPEED_TIME, hub_setting_timeout_s());
    curl_easy_setopt(c->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    hub_client_trust(c->curl);
}

/* libcurl leaves out Authorization once a redirect changes the scheme, host or port. */
static status make_headers(hub_client *c)
{
    buffer line = {0};
    buffer_puts(&line, "Authorization: Bearer ");
    size_t bare_size = line.size;
    status s = hub_setting_token(&line);
    c->has_token = line.size > bare_size;
    c->headers = curl_slist_append(NULL, "Accept-Encoding: identity");
    if (c->has_token)
        c->headers = curl_slist_append(c->headers, line.data);
    buffer_free(&line);
    return s;
}

status hub_client_create(const char *model, hub_client **out)
{
    hub_client *c = mem_alloc(1, sizeof *c);
    c->model = model;
    hub_setting_endpoint(&c->endpoint);
    const char *url = c->endpoint.data, *at = strrchr(url, '@'), *slashes = strstr(url, "://");
    c->host = at ? at + 1 : slashes ? slashes + 3 : url;
    c->curl = curl_easy_init();
    status s = c->curl ? make_headers(c) : FAIL(STATUS_SYSTEM, "cannot start libcurl");
    if (s != STATUS_OK) {
        hub_client_destroy(c);
        return s;
    }
    configure(c);
    *out = c;
    return STATUS_OK;
}

void hub_client_destroy(hub_client *c)
{
    curl_easy_cleanup(c->curl);
    curl_slist_free_all(c->headers);
    buffer_free(&c->endpoint);
    free(c);
}

static void aim_at(hub_client *c, const char *revision, const char *name)
{
    char *safe_revision = curl_easy_escape(c->curl, revision, 0);
    char *safe_name = curl_easy_escape(c->curl, name, 0);
    char *url =
        mem_printf("%s/%s/resolve/%s/%s", c->endpoint.data, c->model, safe_revision, safe_name);
    curl_easy_setopt(c->curl, CURLOPT_URL, url);
    free(url);
    curl_free(safe_name);
    curl_free(safe_revision);
}

/* A header of the last reply, or "". The next call overwrites it. */
static const char *header(const hub_client *c, const char *name)
{
    struct curl_header *found;
    return curl_easy_header(c->curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                     : "";
}

static long reply_code(const hub_client *c)
{
    long code = 0;
    curl_easy_getinfo(c->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static status explain_refusal(const hub_client *c, const char *revision, const char *name)
{
    long code = reply_code(c);
    const char *token_remedy = c->has_token ? "check that your token is valid and may read it"
                                            : "set HF_TOKEN to an access token that may read it";
    if (code == 408 || code == 429 || code >= 500)
        return FAIL(STATUS_AGAIN, "%s answered %ld for %s", c->host, code, name);
    if (strcmp(header(c, "X-Error-Code"), "GatedRepo") == 0)
        return FAIL(STATUS_INVALID, "%s is gated: accept its terms at %s/%s, and %s", c->model,
                    c->host, c->model, token_remedy);
    if (strcmp(header(c, "X-Error-Code"), "RevisionNotFound") == 0)
        return FAIL(STATUS_NOT_FOUND,
                    "%s has no revision \"%s\"; name a branch, tag or whole commit", c->model,
                    revision);
    if (code == 404 && *header(c, "X-Repo-Commit"))
        return FAIL(STATUS_NOT_FOUND, "%s has no %s; choose a model in the format of transformers",
                    c->model, name);
    /* The hub does not tell a stranger whether a model is private or unknown. */
    if (code == 401 || code == 403 || code == 404)
        return FAIL(code == 404 ? STATUS_NOT_FOUND : STATUS_INVALID,
                    "\"%s\" is not a folder here, and %s answered %ld for its %s at %s: check the "
                    "spelling; if the model is private, %s",
                    c->model, c->host, code, name, revision, token_remedy);
    return FAIL(STATUS_INVALID, "%s answered %ld for %s; check HF_ENDPOINT", c->host, code, name);
}

static status explain_failure(const hub_client *c, CURLcode code, const char *name)
{
    const char *reason = *c->error ? c->error : curl_easy_strerror(code);
    switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
        if (reply_code(c) == 0)
            break; /* A firewall that drops packets will drop the next ones too. */
        __attribute__((fallthrough));
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return FAIL(STATUS_AGAIN, "the transfer of %s from %s broke off (%s)", name, c->host,
                    reason);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return FAIL(STATUS_SYSTEM,
                    "cannot trust %s (%s); set SSL_CERT_FILE to your network's certificates",
                    c->host, reason);
    default:
        break;
    }
    return FAIL(STATUS_SYSTEM,
                "\"%s\" is not a folder here, and %s is out of reach (%s); check the network, "
                "HTTPS_PROXY and HF_ENDPOINT",
                c->model, c->host, reason);
}

static bool read_commit(const hub_client *c, hub_hash *commit)
{
    const char *text = header(c, "X-Repo-Commit");
    return hub_hash_parse(text, strlen(text), HUB_SHA1_DIGITS, commit);
}

static bool read_etag(const hub_client *c, hub_hash *etag)
{
    const char *text = header(c, *header(c, "X-Linked-Etag") ? "X-Linked-Etag" : "ETag");
    text += strspn(text, "W/\"");
    size_t size = strcspn(text, "\"");
    return hub_hash_parse(text, size, HUB_SHA1_DIGITS, etag) ||
           hub_hash_parse(text, size, HUB_SHA256_DIGITS, etag);
}

/* The Content-Length of a redirect is that of its own body. */
static bool read_size(const hub_client *c, int64_t *size_bytes)
{
    bool linked = *header(c, "X-Linked-Size") || reply_code(c) != 200;
    const char *text = header(c, linked ? "X-Linked-Size" : "Content-Length");
    char *end;
    *size_bytes = strtoll(text, &end, 10);
    return end != text && !*end && *size_bytes >= 0;
}

/* A redirect within the hub leads to the file's facts. One to its storage comes with them. */
static CURLcode ask_head(hub_client *c)
{
    curl_easy_setopt(c->curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(c->curl, CURLOPT_FOLLOWLOCATION, 0L);
    curl_easy_setopt(c->curl, CURLOPT_FAILONERROR, 0L);
    curl_easy_setopt(c->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)0);
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        CURLcode code = curl_easy_perform(c->curl);
        char *next = NULL;
        curl_easy_getinfo(c->curl, CURLINFO_REDIRECT_URL, &next);
        const char *location = header(c, "Location");
        if (code != CURLE_OK || !next || location[0] != '/' || location[1] == '/')
            return code;
        curl_easy_setopt(c->curl, CURLOPT_URL, next);
    }
    return CURLE_TOO_MANY_REDIRECTS;
}

static status describe_once(hub_client *c, const char *revision, const char *name, hub_file *file)
{
    *file = (hub_file){.name = name};
    aim_at(c, revision, name);
    CURLcode code = ask_head(c);
    if (code != CURLE_OK)
        return explain_failure(c, code, name);
    bool has_commit = read_commit(c, &file->commit);
    if (reply_code(c) >= 400)
        return explain_refusal(c, revision, name);
    const char *lacking = !has_commit                        ? "X-Repo-Commit"
                          : !read_etag(c, &file->etag)       ? "ETag"
                          : !read_size(c, &file->size_bytes) ? "size"
                                                             : NULL;
    if (lacking)
        return FAIL(STATUS_INVALID,
                    "%s answered %ld for %s with no valid %s; check that HF_ENDPOINT names a hub, "
                    "and that no proxy stands in the way",
                    c->host, reply_code(c), name, lacking);
    return STATUS_OK;
}

status hub_client_describe(hub_client *c, const char *revision, const char *name, hub_file *file)
{
    status s;
    unsigned failure_count = 0;
    do
        s = describe_once(c, revision, name, file);
    while (s == STATUS_AGAIN && hub_client_pause(++failure_count));
    return s == STATUS_AGAIN ? FAIL(STATUS_SYSTEM, "%s; try again later", status_message()) : s;
}

status hub_client_fetch(hub_client *c, const hub_file *file, int64_t offset, hub_sink *sink,
                        void *context)
{
    c->sink = sink;
    c->sink_context = context;
    c->sink_result = STATUS_OK;
    aim_at(c, file->commit.text, file->name);
    curl_easy_setopt(c->curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(c->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(c->curl, CURLOPT_FAILONERROR, 1L); /* An error page must not reach the sink. */
    curl_easy_setopt(c->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)offset);
    CURLcode code = curl_easy_perform(c->curl);
    TRY(c->sink_result);
    if (offset > 0 && (reply_code(c) == 416 || (code == CURLE_RANGE_ERROR && reply_code(c) < 400)))
        return FAIL(STATUS_UNSUPPORTED, "%s cannot resume %s", c->host, file->name);
    if (reply_code(c) >= 400)
        return explain_refusal(c, file->commit.text, file->name);
    return code == CURLE_OK ? STATUS_OK : explain_failure(c, code, file->name);
}

typedef struct {
    buffer *start;
    size_t size;
} peek;

/* A server that knows no ranges sends the whole file, and is cut off. */
static status keep_start(void *context, const void *bytes, size_t size)
{
    peek *p = context;
    const size_t room = p->size - p->start->size;
    buffer_append(p->start, bytes, MIN(size, room));
    return size <= room ? STATUS_OK : STATUS_UNSUPPORTED;
}

static status peek_once(hub_client *c, const hub_file *file, peek *p)
{
    char *range = mem_printf("0-%zu", p->size - 1);
    curl_easy_setopt(c->curl, CURLOPT_RANGE, range);
    free(range);
    buffer_truncate(p->start, 0);
    status s = hub_client_fetch(c, file, 0, keep_start, p);
    curl_easy_setopt(c->curl, CURLOPT_RANGE, NULL);
    if (p->start->size == p->size)
        return STATUS_OK;
    return s == STATUS_OK ? FAIL(STATUS_AGAIN, "the hub sent only a part of %s", file->name) : s;
}

status hub_client_peek(hub_client *c, const hub_file *file, size_t size, buffer *start)
{
    status s;
    unsigned failure_count = 0;
    do
        s = peek_once(c, file, &(peek){start, size});
    while (s == STATUS_AGAIN && hub_client_pause(++failure_count));
    return s == STATUS_AGAIN ? FAIL(STATUS_SYSTEM, "%s; try again later", status_message()) : s;
}

bool hub_client_pause(unsigned failure_count)
{
    if (failure_count >= MAX_FAILURES)
        return false;
    uint64_t pause_ns = FIRST_PAUSE_MS * NS_PER_MS << (failure_count - 1);
    log_warning("%s; trying again", status_message());
    clock_sleep(pause_ns);
    return true;
}

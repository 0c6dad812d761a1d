#include "router/status/fetch.h"

#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/version.h"
#include "hub/client.h"

/* 500 workers of each kind make 250,000 pairs, of about 230 bytes and 11 values each. */
enum { MAX_BODY_BYTES = 64 << 20, MAX_VALUES = 4 << 20 };

#define WHICH_ADDRESS "give the router's --host and --port, not its --cluster-listen"

static size_t keep(char *bytes, size_t one, size_t size, void *user)
{
    (void)one;
    buffer *body = user;
    buffer_append(body, bytes, size);
    return body->size <= MAX_BODY_BYTES ? size : 0;
}

static status explain_transfer(const overview_target *target, CURL *curl, CURLcode code)
{
    const char *url = target->url.shown.data, *cause = curl_easy_strerror(code);
    long number = 0;
    switch (code) {
    case CURLE_COULDNT_CONNECT:
        curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &number);
        return FAIL(STATUS_SYSTEM,
                    "cannot reach %s: %s; start a router there, or give its address, as in `baton "
                    "status HOST:PORT`. Other hosts reach it only if it has --host 0.0.0.0",
                    url, number ? strerror((int)number) : cause);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
        return FAIL(STATUS_NOT_FOUND, "cannot reach %s: %s; check the name, or give an IP address",
                    url, cause);
    case CURLE_OPERATION_TIMEDOUT:
        return FAIL(STATUS_SYSTEM,
                    "%s did not answer within %g s; check that the router is running and that no "
                    "firewall is in the way, or raise --timeout",
                    url, (double)target->timeout_ns / NS_PER_S);
    case CURLE_SSL_CONNECT_ERROR:
        return FAIL(STATUS_SYSTEM, "cannot speak TLS with %s; a router itself takes http://", url);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return FAIL(STATUS_SYSTEM,
                    "cannot trust the certificate of %s; check the host's name, and name the file "
                    "of its authority in SSL_CERT_FILE",
                    url);
    case CURLE_WRITE_ERROR:
        return FAIL(STATUS_INVALID, "%s sent over %d MiB; if it is a router, read its /metrics",
                    url, MAX_BODY_BYTES >> 20);
    default:
        return FAIL(STATUS_SYSTEM, "%s gave no whole HTTP reply (%s); " WHICH_ADDRESS, url, cause);
    }
}

static status check_reply(const overview_target *target, CURL *curl)
{
    const char *url = target->url.shown.data;
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    if (code == 200)
        return STATUS_OK;
    if (code == 401 || code == 403)
        return FAIL(STATUS_INVALID, "%s %s; give the router's with --api-key or VLLM_API_KEY", url,
                    target->api_key.size ? "refused the API key" : "wants an API key");
    if (code >= 500)
        return FAIL(
            STATUS_SYSTEM,
            "%s answered HTTP %ld; try again if the router is starting, and if that is a proxy, "
            "check the router behind it",
            url, code);
    if (code / 100 == 3) /* The key is for the address that was typed. */
        return FAIL(STATUS_INVALID, "%s redirects (HTTP %ld); give the URL that it leads to", url,
                    code);
    return FAIL(STATUS_NOT_FOUND, "%s is not a baton router: /cluster is HTTP %ld; " WHICH_ADDRESS,
                url, code);
}

static status get(const overview_target *target, buffer *body)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return FAIL(STATUS_SYSTEM, "cannot start libcurl");
    char *url = mem_printf("%s/cluster", target->url.base.data);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    free(url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton/" BATON_VERSION);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)howmany(target->timeout_ns, NS_PER_MS));
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* Or a slow look-up outlasts the timeout. */
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    if (target->url.is_this_host)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (target->api_key.size) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, target->api_key.data);
    }
    hub_client_trust(curl);

    CURLcode code = curl_easy_perform(curl);
    status result =
        code == CURLE_OK ? check_reply(target, curl) : explain_transfer(target, curl, code);
    curl_easy_cleanup(curl);
    return result;
}

status overview_fetch(const overview_target *target, buffer *body, cJSON **view)
{
    TRY(get(target, body));
    cJSON *tree = NULL;
    if (json_parse(body->data, body->size, MAX_VALUES, &tree) != STATUS_OK ||
        !cJSON_IsArray(json_get(tree, "workers")) || !cJSON_IsArray(json_get(tree, "pairs"))) {
        cJSON_Delete(tree);
        return FAIL(STATUS_INVALID,
                    "%s is not a baton router: /cluster lists no workers; " WHICH_ADDRESS,
                    target->url.shown.data);
    }
    *view = tree;
    return STATUS_OK;
}

#include "router/service.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "hub/hub.h"
#include "router/welcome.h"

#define FIELD(name) .offset = offsetof(service_options, name)

const option service_http_options[] = {
    {"host", "HOST", "127.0.0.1", "Where to serve HTTP. 0.0.0.0 is every interface.", OPTION_TEXT,
     FIELD(host)},
    {"port", "N", "8000", "The HTTP port. 0 takes any free one.", OPTION_COUNT, FIELD(port), 0,
     65535},
    {"api-key", "KEY...", NULL,
     "Ask for one of these as a bearer token, on all routes but the probes and /metrics. "
     "VLLM_API_KEY sets one without showing it in `ps`.",
     OPTION_LIST, FIELD(http.api_keys)},
    {"served-model-name", "NAME...", NULL,
     "What clients call the model; replies use the first. By default, MODEL as typed.", OPTION_LIST,
     FIELD(http.names)},
    {"revision", "REV", NULL, "The branch, tag or commit of a Hugging Face name.", OPTION_TEXT,
     FIELD(revision)},
    {"chat-template", "FILE", NULL, "A Jinja template to use instead of the model's.", OPTION_TEXT,
     FIELD(http.chat_template)},
    {"generation-config", "auto|vllm|FOLDER", "auto",
     "Where sampling defaults come from: the model's generation_config.json, nowhere, or that "
     "file in FOLDER.",
     OPTION_TEXT, FIELD(http.generation_config)},
    {0},
};

const option service_cluster_options[] = {
    {"cluster-listen", "HOST:PORT", NULL,
     "Where workers join. `baton router` needs it; `baton serve` takes any free port on loopback "
     "by default.",
     OPTION_TEXT, FIELD(cluster_listen)},
    WIRE_KEY_OPTION(offsetof(service_options, key_file)),
    {"split", "auto|always|never", "auto", "When a prefill worker computes the prompt.",
     OPTION_CHOICE, FIELD(cluster.split)},
    {"split-min-tokens", "N", "128",
     "auto splits a prompt with at least this many uncached tokens.", OPTION_COUNT,
     FIELD(cluster.split_min_tokens), 1, 1 << 24},
    {"max-num-queued-reqs", "N", "1024", "Requests that may wait for a full worker. More get 429.",
     OPTION_COUNT, FIELD(cluster.max_queued), 1, 1 << 20},
    {"resume-timeout", "SECONDS", "60",
     "How long requests wait for a decode worker after the last one is lost.", OPTION_SECONDS,
     FIELD(cluster.resume_timeout_ns)},
    {0},
};

status service_check_options(service_options *options)
{
    http_config *http = &options->http;
    if (http->names.count == 0)
        http->names = (option_list){{http->model}, 1};
    options->cluster.model_name = http->names.items[0];
    const char *key = getenv("VLLM_API_KEY");
    if (http->api_keys.count == 0 && key && *key)
        http->api_keys = (option_list){{key}, 1};

    if (address_resolve(options->host, options->port, &options->http_at) != STATUS_OK)
        return FAIL(STATUS_INVALID, "--host: %s; give a name or an address, without a port",
                    status_message());
    if (!options->cluster_listen)
        return FAIL(STATUS_INVALID, "--cluster-listen is missing; give the address that workers "
                                    "will dial, such as 127.0.0.1:7000");
    TRY(address_parse_flag("--cluster-listen", options->cluster_listen, &options->cluster_at));
    if (options->key_file)
        return wire_key_load_and_keep(options->key_file, &options->key, &options->key_fd);
    return wire_key_require(false, "--cluster-listen", &options->cluster_at);
}

void service_stop(service *s, int exit_status)
{
    s->stopping = true;
    s->exit_status = exit_status;
    event_base_loopbreak(s->loop);
}

static void on_signal(evutil_socket_t number, short what, void *user)
{
    (void)what;
    service *s = user;
    if (!s->stopping)
        log_info("stopping on SIG%s", sigabbrev_np(number));
    service_stop(s, EXIT_SUCCESS);
}

static void on_tick(evutil_socket_t fd, short what, void *workers)
{
    (void)fd, (void)what;
    cluster_tick(workers, clock_now_ns());
}

status service_open(service *s, service_options *options)
{
    s->options = options;
    signal(SIGPIPE, SIG_IGN);
    TRY(hub_find(options->http.model, options->revision, HUB_METADATA, &s->folder));
    options->http.folder = s->folder;

    s->loop = event_base_new();
    if (!s->loop)
        return FAIL(STATUS_SYSTEM, "cannot make an event loop: %s", strerror(errno));
    static const int numbers[COUNT_OF(s->signals)] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        s->signals[i] = evsignal_new(s->loop, numbers[i], on_signal, s);
        evsignal_add(s->signals[i], NULL);
    }

    s->cluster = cluster_create(&options->cluster);
    s->tick = event_new(s->loop, -1, EV_PERSIST, on_tick, s->cluster);
    event_add(s->tick, &(struct timeval){.tv_usec = CLUSTER_TICK_MS * 1000L});
    TRY(cluster_listen(s->cluster, s->loop, &options->cluster_at,
                       options->key_file ? &options->key : NULL, &s->links));
    log_info("workers join at %s", options->cluster_at.text);
    if (options->key_file && address_is_loopback(&options->cluster_at))
        log_info("only this host's can join; --cluster-listen 0.0.0.0:PORT lets others in");
    return STATUS_OK;
}

status service_run(service *s)
{
    service_options *options = s->options;
    TRY(http_server_create(s->loop, &options->http, s->cluster, &options->http_at, &s->http));
    log_info("listening on http://%s", options->http_at.text);
    if (address_is_loopback(&options->http_at))
        log_info("only this host can connect; --host 0.0.0.0 lets others in");

    /* Asking after every turn, rather than on a timer, means that no client sees a healthy
     * cluster before we do. */
    while (!s->stopping) {
        if (event_base_loop(s->loop, EVLOOP_ONCE) < 0)
            return FAIL(STATUS_SYSTEM, "the event loop failed: %s", strerror(errno));
        if (!s->was_healthy && cluster_is_healthy(s->cluster)) {
            s->was_healthy = true;
            welcome_print(&options->http, &options->http_at);
        }
    }
    return STATUS_OK;
}

int service_close(service *s, status result)
{
    if (result != STATUS_OK)
        log_error("%s", status_message());
    if (s->cluster)
        cluster_abandon(s->cluster, "the server is stopping; send the request again",
                        clock_now_ns());
    if (s->links)
        wire_close(s->links);
    if (s->http) {
        event_base_loop(s->loop, EVLOOP_NONBLOCK); /* Sends the errors to the clients. */
        http_server_destroy(s->http);
    }
    if (s->cluster) {
        event_free(s->tick);
        cluster_destroy(s->cluster);
    }
    if (s->loop) {
        for (size_t i = 0; i < COUNT_OF(s->signals); i++)
            event_free(s->signals[i]);
        event_base_free(s->loop);
    }
    free(s->folder);
    return result == STATUS_OK ? s->exit_status : EXIT_FAILURE;
}

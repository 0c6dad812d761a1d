#include "router/service_options.h"

#include <stdlib.h>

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
    {"shutdown-timeout", "SECONDS", "30",
     "After SIGTERM, how long the requests under way have to finish.", OPTION_WAIT,
     FIELD(shutdown_timeout_ns)},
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
    {"split-min-tokens", "N", "128", "auto never splits a prompt with fewer uncached tokens.",
     OPTION_COUNT, FIELD(cluster.split_min_tokens), 1, 1 << 24},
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

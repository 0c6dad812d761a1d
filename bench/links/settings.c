#include "bench/links/settings.h"

#include <string.h>

#include "base/mem.h"
#include "bench/lab.h"

#define DEFAULT_RATES "1,10,25"
#define DEFAULT_GPU "H100"

typedef struct {
    links_settings settings;
    const char *rates, *transports, *computed, *lengths, *served_lengths, *gpu;
    option_list links;
} typed;

#define TYPED(name) .offset = offsetof(typed, name)
#define FIELD(name) TYPED(settings.name)

static const option run_options[] = {
    {"output", "NAME", "links", "Write NAME.html, NAME.json, and the main plot as NAME.svg.",
     OPTION_TEXT, FIELD(output)},
    {"lengths", "N[,...]", "256,1024,4096,16384", "Prompt lengths, in tokens.", OPTION_TEXT,
     TYPED(lengths)},
    {"rounds", "N", "5", "Time each case up to so many times, and take the median.", OPTION_COUNT,
     FIELD(rounds.count), 1, LINKS_MAX_ROUNDS},
    {"case-seconds", "SECONDS", "4", "Start no further round that would take a case past this.",
     OPTION_SECONDS, FIELD(rounds.time_ns)},
    {"computed", "KIND:GBIT[:US][,...]|none", "ethernet:100,infiniband:200,infiniband:400",
     "Links that are not present, whose rows come from a formula. US is a latency in microseconds.",
     OPTION_TEXT, TYPED(computed)},
    {"ranks", "N", "16",
     "For the cost of tensor parallelism across a link: a worker's ranks, half at each end.",
     OPTION_COUNT, FIELD(rank_count), 2, COMPUTE_MAX_RANKS},
    {0},
};

static const option shaped_options[] = {
    {"rates", "GBIT[,...]", NULL, "In Gb/s. By default " DEFAULT_RATES ".", OPTION_TEXT,
     TYPED(rates)},
    {"transports", "tcp|ucx|fabric[,...]", NULL, "Each is timed at each rate. By default tcp.",
     OPTION_TEXT, TYPED(transports)},
    {0},
};

static const option real_options[] = {
    {"listen", "HOST:PORT", NULL, "Be the far end, until stopped. 0.0.0.0 is every link.",
     OPTION_TEXT, FIELD(listen)},
    {"peer", "HOST:PORT", NULL, "Measure the links to this listener.", OPTION_TEXT, FIELD(peer)},
    {"link", "NAME[,KEY=VALUE...]", NULL,
     "One link to the peer; repeat it. The keys are transport, device (repeatable), peer-device "
     "and address where they differ, rate in Gb/s, streams and gid-index.",
     OPTION_LIST, TYPED(links)},
    WIRE_KEY_OPTION(offsetof(typed, settings.key_file)),
    {0},
};

static const option pace_options[] = {
    {"shape", "MODEL|CONFIG.json", NULL,
     "Whose KV to pace; no weights are read. By default MODEL's, or else Qwen3-8B's.", OPTION_TEXT,
     FIELD(shape)},
    {"pace-gpu", "NAME", NULL, "T4, L4, A10, L40S, A100, H100 or H200. By default " DEFAULT_GPU ".",
     OPTION_TEXT, TYPED(gpu)},
    {"pace-efficiency", "SHARE", "0.6", "How much of that GPU's published peak prefill reaches.",
     OPTION_SHARE, FIELD(efficiency)},
    {"pace-tokens-per-s", "N", NULL, "Instead of a GPU: a prefill rate that you have measured.",
     OPTION_COUNT, FIELD(tokens_per_s), 1, 100000000},
    {"pace-share", "SHARE", NULL, "Instead of a GPU: make KV at this share of each link's rate.",
     OPTION_SHARE, FIELD(link_share)},
    {0},
};

static const option serve_options[] = {
    {"serve-lengths", "N[,...]", "256,1024", "Prompt lengths, in tokens.", OPTION_TEXT,
     TYPED(served_lengths)},
    {"serve-requests", "N", "3", "Requests of each length.", OPTION_COUNT, FIELD(request_count), 1,
     LINKS_MAX_ROUNDS},
    {0},
};

static status blame(const char *flag, status result)
{
    return result == STATUS_OK ? result : FAIL(result, "%s: %s", flag, status_message());
}

static status read_shaped(typed *t)
{
    links_specs *specs = &t->settings.measured;
    if (t->links.count || t->settings.key_file)
        return FAIL(STATUS_INVALID, "--link and --cluster-key-file are for two hosts; add --peer "
                                    "with the listener's HOST:PORT");
    TRY(blame("--rates and --transports",
              links_parse_shaped(t->rates ? t->rates : DEFAULT_RATES,
                                 t->transports ? t->transports : "tcp", specs)));
    /* Left to choose, a transport would take an RDMA port, and so go round the shaping. */
    for (links_spec *spec = specs->items; spec < specs->items + specs->count; spec++) {
        memcpy(spec->devices, BENCH_LAB_DEVICE, sizeof BENCH_LAB_DEVICE);
        memcpy(spec->peer_devices, BENCH_LAB_DEVICE, sizeof BENCH_LAB_DEVICE);
    }
    return STATUS_OK;
}

static status read_real(typed *t)
{
    links_settings *s = &t->settings;
    if (t->rates || t->transports)
        return FAIL(STATUS_INVALID, "--rates and --transports are for shaped links on one host; "
                                    "between two, name each link with --link");
    if (s->listen && (s->peer || t->links.count))
        return FAIL(STATUS_INVALID,
                    "--listen is for one host, and --peer and --link for the other");
    TRY(s->listen ? address_parse_flag("--listen", s->listen, &s->at)
                  : address_parse_peer("--peer", s->peer, &s->at));
    TRY(wire_key_require(s->key_file != NULL, s->listen ? "--listen" : "--peer", &s->at));
    if (t->links.count == 0)
        t->links = (option_list){{"the link"}, 1};
    for (uint32_t i = 0; i < t->links.count; i++)
        TRY(blame("--link", links_parse_real(t->links.items[i], &s->measured)));
    return STATUS_OK;
}

static status read_typed(typed *t)
{
    links_settings *s = &t->settings;
    if ((t->gpu != NULL) + (s->tokens_per_s > 0) + (s->link_share > 0) > 1)
        return FAIL(STATUS_INVALID,
                    "give only one of --pace-gpu, --pace-tokens-per-s and --pace-share");
    if (model_gpu_find(t->gpu ? t->gpu : DEFAULT_GPU, &s->gpu) != STATUS_OK)
        return FAIL(STATUS_INVALID, "--pace-gpu: %s; for another, give --pace-tokens-per-s",
                    status_message());
    if (s->rank_count % 2)
        return FAIL(STATUS_INVALID, "--ranks %u cannot be halved; give an even number",
                    s->rank_count);
    TRY(blame("--lengths", links_parse_lengths(t->lengths, &s->lengths)));
    TRY(blame("--serve-lengths", links_parse_lengths(t->served_lengths, &s->served_lengths)));
    TRY(blame("--computed", links_parse_computed(t->computed, &s->computed)));
    return s->listen || s->peer ? read_real(t) : read_shaped(t);
}

bool links_settings_parse(int argc, char **argv, links_settings *out, int *exit_status)
{
    typed t = {0};
    const option_group groups[] = {
        {.title = "Flags", .options = run_options, .target = &t},
        {.title = "Shaped links, on one host", .options = shaped_options, .target = &t},
        {.title = "Real links, between two hosts", .options = real_options, .target = &t},
        {.title = "Pacing, as a GPU would make the KV", .options = pace_options, .target = &t},
        {.title = "Serving MODEL end to end", .options = serve_options, .target = &t},
        {.title = "For this host's workers. Those of pages, steps and number formats also pace",
         .options = worker_engine_options,
         .target = &t.settings.worker,
         .given = &t.settings.worker_words},
    };
    const option_command command = {
        .usage = "baton-bench links [MODEL] [FLAG...]",
        .about = "Puts the same KV hand-offs through several links, and writes a page that "
                 "compares them. By default the links are shaped ones between two network "
                 "namespaces, and the KV is Qwen3-8B's, paced as an H100 would make it. A MODEL "
                 "with weights is also served end to end over each link.",
        .model = &t.settings.model,
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    bool parsed = options_parse(&command, argc, argv, exit_status) &&
                  options_accept(&command, read_typed(&t), exit_status);
    *out = t.settings;
    return parsed;
}

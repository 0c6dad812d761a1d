#include "bench/kv/settings.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "bench/items.h"
#include "bench/kv/pool.h"
#include "wire/key.h"
#include "worker/options.h"

typedef struct {
    bench_kv_settings settings;
    option_list transports, page_sizes, prompt_lengths;
    const char *handoff_bytes, *pool_bytes, *pass_bytes;
    int page_size_index;
    worker_kv_dtype kv_dtype;
    buffer given;
} typed;

#define TYPED(name) .offset = offsetof(typed, name)
#define FIELD(name) TYPED(settings.name)

static const option what[] = {
    {"transport", "auto|tcp|shm|ucx|fabric[,...]", NULL,
     "Each is a demand. By default, all that work here.", OPTION_LIST, TYPED(transports)},
    {"page-bytes", "SIZE[,...]", NULL,
     "One layer's keys and values in one page. By default 8K,64K,1M.", OPTION_LIST,
     TYPED(page_sizes)},
    {"handoff-bytes", "SIZE", "16M", "Rounded up to whole pages.", OPTION_TEXT,
     TYPED(handoff_bytes)},
    {"input-len", "N[,...]", NULL, "With MODEL: tokens in a hand-off. By default 128,1024,4096.",
     OPTION_LIST, TYPED(prompt_lengths)},
    {"block-size", "16|32|64|128", "128", "With MODEL: tokens in a page.", OPTION_CHOICE,
     TYPED(page_size_index)},
    {"kv-cache-dtype", WORKER_KV_DTYPES, "auto", "With MODEL: as for a worker.", OPTION_CHOICE,
     TYPED(kv_dtype)},
    {0},
};

static const option how[] = {
    {"pool-bytes", "SIZE", NULL,
     "The pool at each end. By default 256M, or the largest hand-off up to 2G. With --listen: the "
     "most that a peer may ask for, by default 2G.",
     OPTION_TEXT, TYPED(pool_bytes)},
    {"pass-bytes", "SIZE", NULL, "Moved in one pass, as whole hand-offs. By default, the pool.",
     OPTION_TEXT, TYPED(pass_bytes)},
    {"passes", "N", "5", "Passes to time, after one that warms up.", OPTION_COUNT,
     FIELD(pass_count), 1, 1000},
    {"in-flight", "N", "1", "Hand-offs under way at once.", OPTION_COUNT, FIELD(in_flight), 1,
     1024},
    {"cores", "N", "1", "Pin each end to so many CPUs. 0 pins neither.", OPTION_COUNT,
     FIELD(core_count), 0, 1024},
    {"device", "cpu|cuda", "cpu", "Where both pools are.", OPTION_CHOICE, FIELD(device)},
    {"gpu", "N", NULL, "Which of this host's visible GPUs to use, counted from 0.", OPTION_COUNT,
     FIELD(gpu), 0, 1023},
    {"json", NULL, NULL, "Print one JSON object instead of a table.", OPTION_SWITCH, FIELD(json)},
    {"csv", NULL, NULL, "Print CSV instead of a table.", OPTION_SWITCH, FIELD(csv)},
    {0},
};

static const option hosts[] = {
    {"listen", "HOST:PORT", NULL, "Receive from any --peer, until stopped.", OPTION_TEXT,
     FIELD(listen)},
    {"peer", "HOST:PORT", NULL, "Send to that listener instead of a process on this host.",
     OPTION_TEXT, FIELD(peer)},
    WIRE_KEY_OPTION(offsetof(typed, settings.key_file)),
    {0},
};

/* Values */

typedef status value_reader(const char *text, uint64_t *out);

static status read_transport(const char *text, uint64_t *out)
{
    *out = bench_find_transport(text);
    if (*out < KVX_TRANSPORT_COUNT)
        return STATUS_OK;
    return FAIL(STATUS_INVALID, "give one of %s", kvx_flags[0].value);
}

static status read_page_size(const char *text, uint64_t *out)
{
    TRY(bench_parse_bytes(text, out));
    return bench_shape_of_page(*out, &(bench_shape){0});
}

static status read_prompt_length(const char *text, uint64_t *out)
{
    uint32_t count;
    TRY(options_parse_count(&(option){.min = 1, .max = BENCH_MAX_TOKENS}, text, &count));
    *out = count;
    return STATUS_OK;
}

static status read_value(const char *flag, const char *text, value_reader *read, uint64_t *out)
{
    if (text && read(text, out) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s %s: %s", flag, text, status_message());
    return STATUS_OK;
}

typedef struct {
    const char *flag;
    value_reader *read;
    bench_numbers *values;
} listing;

static status add_value(char *item, void *user)
{
    listing *l = user;
    if (!*item)
        return STATUS_OK;
    if (l->values->count == OPTION_LIST_MAX)
        return FAIL(STATUS_INVALID, "%s: give at most %d values", l->flag, OPTION_LIST_MAX);
    return read_value(l->flag, item, l->read, &l->values->items[l->values->count++]);
}

/* Values may stand apart, or have commas between them. */
static status read_list(const char *flag, const option_list *words, const char *initial,
                        value_reader *read, bench_numbers *out)
{
    listing l = {flag, read, out};
    for (uint32_t i = 0; i < words->count; i++)
        TRY(bench_read_items(words->items[i], add_value, &l));
    if (words->count > 0 && out->count == 0)
        return FAIL(STATUS_INVALID, "%s needs a value", flag);
    return words->count > 0 ? STATUS_OK : bench_read_items(initial, add_value, &l);
}

/* Flags together */

/* `flags` has a blank after each name. Returns the first given that is among them, or that is not.
 */
static const char *find_given(const typed *t, const char *flags, bool among)
{
    for (size_t at = 0; at < t->given.size; at += strlen(t->given.data + at) + 1) {
        const char *word = t->given.data + at;
        char name[64];
        snprintf(name, sizeof name, "%.*s ", (int)strcspn(word, "="), word);
        if ((strstr(flags, name) != NULL) == among)
            return word;
    }
    return NULL;
}

static status check_combination(const typed *t)
{
    const bench_kv_settings *s = &t->settings;
    const char *stray;
    if (s->listen) {
        stray = s->model ? s->model
                         : find_given(t,
                                      "--listen --cluster-key-file --pool-bytes --gpu --transport "
                                      "--kv-transport --kv-device --kv-gid-index ",
                                      false);
        if (stray)
            return FAIL(STATUS_INVALID,
                        "%s does not go with --listen; the end with --peer decides "
                        "what is timed",
                        stray);
        if (s->transports_are_demanded && s->transports.count > 1)
            return FAIL(STATUS_INVALID, "with --listen give one transport, or none to allow all");
    }
    if (s->model && (stray = find_given(t, "--page-bytes --handoff-bytes ", true)))
        return FAIL(STATUS_INVALID,
                    "%s does not go with a model; give --block-size and --input-len", stray);
    if (!s->model && (stray = find_given(t, "--input-len --block-size --kv-cache-dtype ", true)))
        return FAIL(STATUS_INVALID, "%s needs a MODEL, before the flags", stray);
    if (s->json && s->csv)
        return FAIL(STATUS_INVALID, "give --json or --csv, not both");
    return STATUS_OK;
}

static status read_address(bench_kv_settings *s)
{
    const char *flag = s->listen ? "--listen" : "--peer";
    if (s->listen)
        TRY(address_parse_flag(flag, s->listen, &s->at));
    else if (s->peer)
        TRY(address_parse_peer(flag, s->peer, &s->at));
    else
        return address_parse("127.0.0.1:0", &s->at);
    return wire_key_require(s->key_file != NULL, flag, &s->at);
}

static status read_typed(typed *t)
{
    bench_kv_settings *s = &t->settings;
    bool as_for_workers = find_given(t, "--kv-transport ", true);
    if (as_for_workers && t->transports.count > 0)
        return FAIL(STATUS_INVALID, "give --transport or --kv-transport, not both");
    s->transports_are_demanded = as_for_workers || t->transports.count > 0;
    TRY(read_list("--transport", &t->transports,
                  as_for_workers ? kvx_transport_name(s->transfer.transport) : "tcp,shm,ucx,fabric",
                  read_transport, &s->transports));
    TRY(read_list("--page-bytes", &t->page_sizes, "8K,64K,1M", read_page_size, &s->page_sizes));
    TRY(read_list("--input-len", &t->prompt_lengths, "128,1024,4096", read_prompt_length,
                  &s->prompt_lengths));
    TRY(read_value("--handoff-bytes", t->handoff_bytes, bench_parse_bytes, &s->handoff_bytes));
    TRY(read_value("--pool-bytes", t->pool_bytes, bench_parse_bytes, &s->pool_bytes));
    TRY(read_value("--pass-bytes", t->pass_bytes, bench_parse_bytes, &s->pass_bytes));
    s->page_tokens = 16U << t->page_size_index;
    s->kv_type = worker_kv_type(t->kv_dtype);
    TRY(check_combination(t));
    return read_address(s);
}

bool bench_kv_settings_parse(int argc, char **argv, bench_kv_settings *out, int *exit_status)
{
    typed t = {0};
    const option_group groups[] = {
        {"What to move", what, &t, .given = &t.given},
        {"How to time it", how, &t, .given = &t.given},
        {"Between two hosts", hosts, &t, .given = &t.given},
        {"As for a worker", kvx_flags, &t.settings.transfer, .given = &t.given},
    };
    const option_command command = {
        .usage = "baton-bench kv [MODEL] [FLAG...]",
        .about = "Times hand-offs of KV between two processes, through the workers' own code, from "
                 "scattered pages to scattered pages, and verifies every byte. MODEL, a folder, a "
                 "config.json or a Hugging Face name, gives the shapes; no weights are read. A "
                 "SIZE is 4096, 8K, 64KiB or 1M, in powers of 1024.",
        .model = &t.settings.model,
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    bool parsed = options_parse(&command, argc, argv, exit_status) &&
                  options_accept(&command, read_typed(&t), exit_status);
    buffer_free(&t.given);
    *out = t.settings;
    return parsed;
}

/* speed.c: times Qwen3-8B's shapes. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/mem.h"
#include "bench/percentile.h"
#include "tests/gpu/check/checkpoint.h"
#include "tests/gpu/check/client.h"
#include "tests/gpu/check/figure.h"
#include "tests/gpu/check/server.h"
#include "tests/gpu/check/steps.h"

enum { BATCH_SIZE = 32, LOADED_LAYERS = 8, READ_BYTES = 16 << 20 };

static const check_shape QWEN3_8B = {CHECK_QWEN3, 36,  4096,   12288,        32,
                                     8,           128, 151936, .tied = false};
static const check_shape SMALL = {CHECK_QWEN3, 2, 128, 128, 2, 1, 128, 272, .tied = false};

/* The vocabulary and the activations; and a layer's weights with its KV for the whole batch. */
static const double FIXED_BYTES = 4e9, LAYER_BYTES = 0.93e9;

/* 0 is no target. */
typedef struct {
    const char *card;
    double one_ms, batch_ms, prefill_ms, shipping_percent, ready_s;
} targets;

static const targets known_targets[] = {
    {"H100", 6.1, 12.8, 92, 3, 5},
    {"H200", 6.1 * 0.8, 12.8 * 0.8, 92, 3, 5},
};

typedef struct {
    check_shape shape;
    uint32_t token_count, output_count;
    targets targets;
} plan;

/* Writes the config. A smaller card gets as many layers as leave room for two workers. */
static plan make_plan(const check_host *host, uint32_t max_layers)
{
    plan p = {.shape = SMALL, .token_count = 4, .output_count = 4};
    if (!host->small) {
        double room = (0.7 * (double)host->card.memory_bytes - FIXED_BYTES) / LAYER_BYTES;
        if (room < 1)
            check_skip("the card has too little memory for Qwen3-8B's shapes");
        p = (plan){.shape = QWEN3_8B, .token_count = 4096, .output_count = 128};
        p.shape.layer_count = MIN((uint32_t)room, max_layers);
        printf("Qwen3-8B's shapes, with %u of its %u layers and random weights\n",
               p.shape.layer_count, QWEN3_8B.layer_count);
    }
    for (size_t i = 0; i < COUNT_OF(known_targets); i++)
        if (p.shape.layer_count == QWEN3_8B.layer_count &&
            strstr(host->card.name, known_targets[i].card))
            p.targets = known_targets[i];
    check_write_config(&p.shape);
    return p;
}

static double number(const cJSON *object, const char *key)
{
    return cJSON_GetNumberValue(json_get(object, key));
}

static const cJSON *run_bench(const check_host *host, const char *flags)
{
    check_command command = {0};
    check_add_word(&command, "%s/bin/baton-bench", host->folder);
    check_add_line(&command, "steps " CHECK_MODEL " --device cuda --json %s", flags);
    if (host->small)
        check_add_line(&command,
                       "--decodes 1 --prefills 1 --max-num-seqs 2 --max-num-batched-tokens 8");
    int exit_status = check_wait(check_start(&command, "figures.json"));
    if (exit_status != 0)
        check_fail("baton-bench ended with status %d", exit_status);
    check_expect_tuned();
    cJSON *figures;
    check_must(json_load(".", "figures.json", &figures));
    return figures;
}

static void print_timing(const plan *p, const cJSON *row)
{
    const char *work = cJSON_GetStringValue(json_get(row, "work"));
    double count = number(row, "sequences"), median_s = number(row, "median_s");
    bool decode = strcmp(work, "decode") == 0;
    double target = decode ? (count == 1 ? p->targets.one_ms : p->targets.batch_ms)
                    : strcmp(work, "prefill") == 0 ? p->targets.prefill_ms
                                                   : 0;
    char what[64];
    snprintf(what, sizeof what, "%s, %.0f x %u tokens", work, count, p->token_count);
    check_figure(what, 1e3 * median_s, "ms", target);
    printf(" %.2f to %.2f, %.0f %s\n", 1e3 * number(row, "fastest_s"),
           1e3 * number(row, "slowest_s"),
           (decode ? number(row, "bytes") / 1e9 : number(row, "flops") / 1e12) / median_s,
           decode ? "GB/s" : "TFLOPS");
}

void check_speed_steps(const check_host *host, const char *unused)
{
    (void)unused;
    plan p = make_plan(host, QWEN3_8B.layer_count);
    const cJSON *row,
        *figures = run_bench(host, mem_printf("--load-format dummy --tokens %u --batch-sizes 1,%d",
                                              p.token_count, host->small ? 2 : BATCH_SIZE));
    printf("%s\n", cJSON_GetStringValue(json_get(figures, "device")));
    check_figure_line("loading, weights aside",
                      number(figures, "load_s") - number(figures, "weights_s"), "s", 0);
    cJSON_ArrayForEach (row, json_get(figures, "timings"))
        print_timing(&p, row);
    check_figure_line("shipping the KV adds", 100 * (number(figures, "shipping_ratio") - 1), "%",
                      p.targets.shipping_percent);
}

static void print_gaps(const check_reply *reply)
{
    uint32_t count = reply->output_count - 1;
    double *gaps_ms = mem_alloc(count, sizeof *gaps_ms);
    for (uint32_t i = 0; i < count; i++)
        gaps_ms[i] = 1e3 * (reply->arrivals_s[i + 1] - reply->arrivals_s[i]);
    bench_sort(gaps_ms, count);
    check_figure("a client's gap between tokens", gaps_ms[count / 2], "ms", 0);
    printf(" %.2f to %.2f\n", gaps_ms[0], gaps_ms[count - 1]);
    free(gaps_ms);
}

void check_speed_server(const check_host *host, const char *unused)
{
    (void)unused;
    plan p = make_plan(host, QWEN3_8B.layer_count);
    check_server server = check_serve(
        host, mem_printf(CHECK_SPLIT " --device cuda --load-format dummy "
                                     "--max-model-len auto%s",
                         host->small ? " --max-num-seqs 2 --max-num-batched-tokens 8" : ""));
    printf("baton serve, with both workers on this card, and one split request at a time\n");
    check_figure_line("start to ready, weights made up", server.ready_s, "s", p.targets.ready_s);
    static const char *const turns[] = {"first token of the first request",
                                        "first token of the second"};
    check_reply reply;
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        reply = check_prompt(i, p.shape.vocab_size, p.token_count, p.output_count);
        check_generate(server.url, &reply, 1, false);
        check_figure_line(turns[i], 1e3 * reply.arrivals_s[0], "ms", 0);
    }
    print_gaps(&reply);
    check_expect_split(&server, COUNT_OF(turns));
    check_stop(&server);
}

/* Returns bytes per second. */
static double read_weights(void)
{
    static char chunk[READ_BYTES];
    int file = open(CHECK_WEIGHTS, O_RDONLY);
    uint64_t start_ns = clock_now_ns(), total = 0;
    ssize_t size = -1;
    while (file >= 0 && (size = read(file, chunk, sizeof chunk)) > 0)
        total += size;
    if (size < 0)
        check_fail("cannot read %s: %s", CHECK_WEIGHTS, strerror(errno));
    close(file);
    return (double)total / clock_seconds(clock_now_ns() - start_ns);
}

void check_speed_load(const check_host *host, const char *unused)
{
    (void)unused;
    plan p = make_plan(host, LOADED_LAYERS);
    check_write_weights(&p.shape);
    read_weights();
    double read_rate = read_weights();
    const cJSON *figures =
        run_bench(host, "--work decode --tokens 2 --batch-sizes 1 --max-model-len 64");
    double size = number(figures, "weight_bytes");
    printf("%.2f GB of safetensors, in the page cache\n", size / 1e9);
    check_figure_line("loading it onto the card", size / number(figures, "weights_s") / 1e9, "GB/s",
                      0);
    check_figure_line("merely reading it, in one thread", read_rate / 1e9, "GB/s", 0);
}

/* baton-bench tokenizer: times the encoding of whole files, on one thread. */
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/options.h"
#include "bench/commands.h"
#include "bench/percentile.h"
#include "bench/serve/words.h"
#include "tokenizer/tokenizer.h"

enum { JSON_FORMAT = 1, ROUND_COUNT = 5 };

typedef struct {
    const char *path;
    size_t size_bytes, token_count;
    double median_s;
    char digest[2 * crypto_hash_sha256_BYTES + 1]; /* Of the ids, for a peer to compare. */
} timing;

typedef struct {
    const char *model;
    bool json;
    timing *timings;
    size_t timing_count;
} bench;

/* Each round starts with an empty list, as a request does. */
static status time_text(const tokenizer *t, const buffer *text, timing *out)
{
    double rounds_s[ROUND_COUNT];
    for (size_t round = 0; round < ROUND_COUNT; round++) {
        token_list ids = {0};
        uint64_t start_ns = clock_thread_ns();
        status s = tokenizer_encode(t, buffer_text(text), text->size, false, &ids);
        rounds_s[round] = clock_seconds(clock_thread_ns() - start_ns);

        unsigned char hash[crypto_hash_sha256_BYTES];
        crypto_hash_sha256(hash, (const unsigned char *)ids.ids, ids.count * sizeof *ids.ids);
        sodium_bin2hex(out->digest, sizeof out->digest, hash, sizeof hash);
        out->token_count = ids.count;
        free(ids.ids);
        if (s != STATUS_OK)
            return FAIL(s, "%s: %s", out->path, status_message());
    }
    bench_sort(rounds_s, ROUND_COUNT);
    out->median_s = bench_percentile(rounds_s, ROUND_COUNT, 50);
    out->size_bytes = text->size;
    return STATUS_OK;
}

static status measure(bench *b)
{
    tokenizer *t = NULL;
    status s = load_tokenizer_of_model(b->model, &t);
    for (size_t i = 0; i < b->timing_count && s == STATUS_OK; i++) {
        buffer text = {0};
        s = file_read_text(NULL, b->timings[i].path, &text);
        if (s == STATUS_OK)
            s = time_text(t, &text, &b->timings[i]);
        buffer_free(&text);
    }
    tokenizer_destroy(t);
    return s;
}

static void print_table(const bench *b)
{
    printf("     bytes     tokens  median ms     MB/s  file\n");
    for (const timing *t = b->timings; t < b->timings + b->timing_count; t++)
        printf("%10zu %10zu %10.3f %8.1f  %s\n", t->size_bytes, t->token_count, t->median_s * 1e3,
               t->size_bytes ? (double)t->size_bytes / t->median_s / 1e6 : 0, t->path);
}

static void print_json(const bench *b)
{
    printf("{\"format\": %d, \"files\": [", JSON_FORMAT);
    for (const timing *t = b->timings; t < b->timings + b->timing_count; t++) {
        buffer path = {0};
        json_write_text(&path, t->path);
        printf("%s\n {\"path\": %s, \"bytes\": %zu, \"tokens\": %zu, \"median_s\": %g, "
               "\"sha256\": \"%s\"}",
               t == b->timings ? "" : ",", path.data, t->size_bytes, t->token_count, t->median_s,
               t->digest);
        buffer_free(&path);
    }
    printf("]}\n");
}

/* Takes the files out of the command line, and returns how many words are left. No flag of this
 * command has a value, so they are all the plain words after the first. */
static int take_files(bench *b, int argc, char **argv)
{
    b->timings = mem_alloc(argc, sizeof *b->timings);
    int left = 1;
    for (int i = 1, plain = 0; i < argc; i++)
        if (argv[i][0] != '-' && plain++)
            b->timings[b->timing_count++].path = argv[i];
        else
            argv[left++] = argv[i];
    argv[left] = NULL;
    return left;
}

static int run(bench *b, const option_command *command)
{
    if (b->timing_count == 0) {
        status_set_message("name at least one FILE of text after MODEL");
        return options_refuse(command);
    }
    if (measure(b) != STATUS_OK) {
        log_error("%s", status_message());
        return EXIT_FAILURE;
    }
    (b->json ? print_json : print_table)(b);
    return EXIT_SUCCESS;
}

static const option options[] = {
    {"json", NULL, NULL, "Print JSON instead of a table.", OPTION_SWITCH,
     .offset = offsetof(bench, json)},
    {0},
};

int bench_tokenizer(int argc, char **argv)
{
    bench b = {0};
    const option_group group = {.title = "Flags", .options = options, .target = &b};
    const option_command command = {
        .usage = "baton-bench tokenizer MODEL FILE... [FLAG...]",
        .about = "Encodes each FILE whole, as one prompt, and gives the thread's CPU time in the "
                 "median of five rounds. MODEL needs only its tokenizer.",
        .model = &b.model,
        .groups = &group,
        .group_count = 1,
    };
    int exit_status;
    if (options_parse(&command, take_files(&b, argc, argv), argv, &exit_status))
        exit_status = run(&b, &command);
    free(b.timings);
    return exit_status;
}

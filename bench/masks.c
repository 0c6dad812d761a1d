/* baton-bench masks: times token masks under JSON schemas that are each used once. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/options.h"
#include "bench/commands.h"
#include "bench/percentile.h"
#include "bench/serve/words.h"
#include "grammar/grammar.h"
#include "grammar/schema.h"

enum { JSON_FORMAT = 1, MAX_LINE_VALUES = 1 << 20 };

typedef struct {
    const char *model, *path;
    bool json;
} settings;

typedef struct {
    tokenizer *tokenizer;
    grammar_vocabulary *vocabulary;
    uint32_t *mask;
    double vocabulary_s;
    buffer first_masks, masks; /* Of doubles, in seconds. */
} bench;

static void record(buffer *samples, uint64_t start_ns)
{
    buffer_append(samples, &(double){clock_seconds(clock_now_ns() - start_ns)}, sizeof(double));
}

/* All that a router and a worker do between a request's schema and its first mask. */
static status compile(bench *b, const cJSON *schema, grammar_matcher **m)
{
    grammar_builder *builder = grammar_builder_create();
    grammar_node root;
    buffer program = {0};
    status result = grammar_schema(builder, schema, &root);
    if (result == STATUS_OK)
        result = grammar_builder_finish(builder, root, &program);
    if (result == STATUS_OK)
        result = grammar_matcher_create(b->vocabulary, program.data, program.size, m);
    grammar_builder_destroy(builder);
    buffer_free(&program);
    return result == STATUS_OK ? grammar_matcher_fill_mask(*m, b->mask) : result;
}

static status follow(bench *b, grammar_matcher *m, const token_list *tokens)
{
    for (size_t i = 0; i < tokens->count; i++) {
        uint32_t token = tokens->ids[i];
        if (!(b->mask[token / 32] >> token % 32 & 1))
            return FAIL(STATUS_INVALID, "the schema does not allow token %zu of the text", i + 1);
        uint64_t start_ns = clock_now_ns();
        TRY(grammar_matcher_take_token(m, token));
        TRY(grammar_matcher_fill_mask(m, b->mask));
        record(&b->masks, start_ns);
    }
    return grammar_matcher_is_complete(m) ? STATUS_OK
                                          : FAIL(STATUS_INVALID, "the text ends too early");
}

static status time_case(bench *b, const cJSON *line)
{
    const cJSON *schema = json_get(line, "schema");
    const char *text = cJSON_GetStringValue(json_get(line, "text"));
    if (!schema || !text)
        return FAIL(STATUS_INVALID,
                    "give an object with a \"schema\", and a \"text\" that fits it");
    token_list tokens = {0};
    TRY(tokenizer_encode(b->tokenizer, text, strlen(text), false, &tokens));
    grammar_matcher *m = NULL;
    uint64_t start_ns = clock_now_ns();
    status result = compile(b, schema, &m);
    record(&b->first_masks, start_ns);
    if (result == STATUS_OK)
        result = follow(b, m, &tokens);
    grammar_matcher_destroy(m);
    free(tokens.ids);
    return result;
}

static status time_lines(bench *b, const char *path, const char *at)
{
    for (size_t number = 1; *at; number++) {
        size_t size = strcspn(at, "\n");
        cJSON *line = NULL;
        status result = STATUS_OK;
        if (strspn(at, " \t\r") < size)
            result = json_parse(at, size, MAX_LINE_VALUES, &line);
        if (line)
            result = time_case(b, line);
        cJSON_Delete(line);
        if (result != STATUS_OK)
            return FAIL(result, "%s, line %zu: %s", path, number, status_message());
        at += size + (at[size] == '\n');
    }
    return b->masks.size ? STATUS_OK : FAIL(STATUS_INVALID, "%s has no schemas", path);
}

static status load_vocabulary(bench *b, const char *model)
{
    TRY(load_tokenizer_of_model(model, &b->tokenizer));
    uint64_t start_ns = clock_now_ns();
    b->vocabulary = grammar_vocabulary_create(b->tokenizer, tokenizer_size(b->tokenizer));
    b->vocabulary_s = clock_seconds(clock_now_ns() - start_ns);
    b->mask = mem_alloc(howmany(tokenizer_size(b->tokenizer), 32), sizeof *b->mask);
    return STATUS_OK;
}

static void print_samples(const char *name, buffer *samples, bool json)
{
    double *seconds = (double *)samples->data, mean = 0;
    size_t count = samples->size / sizeof *seconds;
    bench_sort(seconds, count);
    for (size_t i = 0; i < count; i++)
        mean += seconds[i] / (double)count;
    double unit = json ? 1 : 1e6;
    printf(json ? ", \"%s\": {\"count\": %zu, \"mean_s\": %g, \"p50_s\": %g, \"p90_s\": %g, "
                  "\"p99_s\": %g, \"max_s\": %g}"
                : "%-10s %7zu %9.1f %9.1f %9.1f %9.1f %9.1f\n",
           name, count, unit * mean, unit * bench_percentile(seconds, count, 50),
           unit * bench_percentile(seconds, count, 90), unit * bench_percentile(seconds, count, 99),
           unit * seconds[count - 1]);
}

static void print(bench *b, bool json)
{
    if (json)
        printf("{\"format\": %d, \"tokens\": %u, \"vocabulary_s\": %g", JSON_FORMAT,
               tokenizer_size(b->tokenizer), b->vocabulary_s);
    else
        printf("%u tokens, arranged in %.2f s. Times are in microseconds.\n\n"
               "             count      mean       p50       p90       p99       max\n",
               tokenizer_size(b->tokenizer), b->vocabulary_s);
    print_samples("first_mask", &b->first_masks, json);
    print_samples("mask", &b->masks, json);
    if (json)
        printf("}\n");
}

static const option options[] = {
    {"json", NULL, NULL, "Print JSON instead of a table.", OPTION_SWITCH,
     .offset = offsetof(settings, json)},
    {0},
};

int bench_masks(int argc, char **argv)
{
    settings s = {0};
    const option_command command = {
        .usage = "baton-bench masks MODEL FILE [FLAG...]",
        .about =
            "Times the token masks of structured output. Each line of FILE is an object with "
            "a \"schema\" and a \"text\" that fits it. The schema is compiled once, and a mask "
            "is made after each token of the text. MODEL needs only a tokenizer.",
        .model = &s.model,
        .operand = &s.path,
        .groups = &(option_group){.title = "Flags", .options = options, .target = &s},
        .group_count = 1,
    };
    int exit_status;
    if (!options_parse(&command, argc, argv, &exit_status))
        return exit_status;
    if (!s.path) {
        status_set_message("give a FILE of schemas after the model");
        return options_refuse(&command);
    }

    bench b = {0};
    buffer lines = {0};
    status result = file_read_text(NULL, s.path, &lines);
    if (result == STATUS_OK)
        result = load_vocabulary(&b, s.model);
    if (result == STATUS_OK)
        result = time_lines(&b, s.path, buffer_text(&lines));
    if (result == STATUS_OK)
        print(&b, s.json);
    else
        log_error("%s", status_message());
    buffer_free(&lines);
    buffer_free(&b.first_masks);
    buffer_free(&b.masks);
    free(b.mask);
    grammar_vocabulary_destroy(b.vocabulary);
    tokenizer_destroy(b.tokenizer);
    return result == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

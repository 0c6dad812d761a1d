#include "bench/serve/schemas.h"

#include <stdio.h>

#include "base/mem.h"
#include "bench/percentile.h"
#include "bench/serve/summary.h"

enum { FIELD_COUNT = 6, RECORD_COUNT = 1000 };

/* Strings are bounded, so that a model that rambles still meets every kind of mask. */
static const char *const fields[] = {
    "{\"type\":\"string\",\"maxLength\":40}",
    "{\"type\":\"integer\",\"minimum\":0,\"maximum\":100000}",
    "{\"enum\":[\"open\",\"closed\",\"pending\"]}",
    "{\"anyOf\":[{\"type\":\"string\",\"maxLength\":80},{\"type\":\"null\"}]}",
    "{\"type\":\"string\",\"pattern\":\"^[A-Z]{2}-[0-9]{4}$\"}",
    "{\"type\":\"array\",\"items\":{\"type\":\"string\",\"maxLength\":20},\"maxItems\":3}",
    "{\"type\":\"boolean\"}",
};

void load_schema_write(uint32_t number, buffer *out)
{
    buffer_printf(out,
                  "{\"type\":\"json_schema\",\"json_schema\":{\"name\":\"records\",\"schema\":{"
                  "\"type\":\"array\",\"minItems\":%d,\"items\":{\"type\":\"object\","
                  "\"additionalProperties\":false,\"properties\":{",
                  RECORD_COUNT);
    for (uint32_t i = 0; i < FIELD_COUNT; i++)
        buffer_printf(out, "%s\"%c%u\":%s", i ? "," : "", 'a' + i, number,
                      fields[(number + i) % COUNT_OF(fields)]);
    buffer_puts(out, "},\"required\":[");
    for (uint32_t i = 0; i < FIELD_COUNT; i++)
        buffer_printf(out, "%s\"%c%u\"", i ? "," : "", 'a' + i, number);
    buffer_puts(out, "]}}}}");
}

typedef enum { FREE, SCHEMAS, RATIO, COLUMN_COUNT } column;
typedef enum { TPOT, TTFT, THROUGHPUT, FIGURE_COUNT } figure;
typedef double round_table[FIGURE_COUNT][COLUMN_COUNT];

static status check_whole(const load_plan *plan, const load_result *result,
                          const load_summary *summary)
{
    if (result->interrupted)
        return FAIL(STATUS_SYSTEM, "interrupted");
    uint64_t wanted = 0;
    for (uint32_t i = 0; i < result->count; i++) {
        if (result->replies[i].state == LOAD_FAILED)
            return FAIL(STATUS_SYSTEM, "a request failed: %s", result->replies[i].error);
        wanted += plan->traffic->requests[i].output_len;
    }
    if (summary->output_tokens != wanted)
        return FAIL(STATUS_SYSTEM, "some replies were short, so the runs cannot be compared; give "
                                   "--ignore-eos");
    return STATUS_OK;
}

static status run_side(load_plan plan, uint32_t round, column side, round_table table)
{
    plan.first_schema = side == SCHEMAS ? 1 + round * plan.traffic->count : 0;
    load_result result;
    TRY(load_run(&plan, &result));
    load_summary summary = load_summarize(&result, NULL);
    table[TPOT][side] = load_percentile(&summary.series[LOAD_TPOT], 50);
    table[TTFT][side] = load_percentile(&summary.series[LOAD_TTFT], 50);
    table[THROUGHPUT][side] = summary.output_per_s;
    status checked = check_whole(&plan, &result, &summary);
    load_summary_free(&summary);
    load_result_free(&result);
    return checked;
}

static void print_medians(round_table *rounds, uint32_t count)
{
    static const char *const names[] = {"Median TPOT (ms)", "Median TTFT (ms)", "Output (tok/s)"};
    double *values = mem_alloc(count, sizeof *values);
    printf("%-18s %10s %10s %10s   %s\n", "", "free", "schemas", "ratio", "its range");
    for (figure f = 0; f < FIGURE_COUNT; f++) {
        printf("%-18s", names[f]);
        for (column c = 0; c < COLUMN_COUNT; c++) {
            for (uint32_t i = 0; i < count; i++)
                values[i] =
                    c == RATIO ? rounds[i][f][SCHEMAS] / rounds[i][f][FREE] : rounds[i][f][c];
            bench_sort(values, count);
            printf(" %10.3f", bench_percentile(values, count, 50));
        }
        printf("   %.3f to %.3f\n", values[0], values[count - 1]);
    }
    free(values);
}

/* The sides take turns to go first. Round 0 fills the caches, and is not counted. */
status load_schemas_compare(const load_plan *plan, uint32_t round_count)
{
    round_table *rounds = mem_alloc(round_count + 1, sizeof *rounds);
    status result = run_side(*plan, 0, SCHEMAS, rounds[0]);
    for (uint32_t round = 1; round <= round_count; round++)
        for (uint32_t turn = 0; turn < 2 && result == STATUS_OK; turn++)
            result = run_side(*plan, round, (round + turn) % 2 ? FREE : SCHEMAS, rounds[round]);
    if (result == STATUS_OK)
        print_medians(rounds + 1, round_count);
    free(rounds);
    return result;
}

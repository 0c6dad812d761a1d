#include "bench/stepper.h"

#include <inttypes.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/mem.h"
#include "bench/shipper.h"

/* What a batch points to stays as it is until its step has finished. */
typedef struct {
    compute_batch batch;
    uint32_t *tokens;
    compute_sequence *sequences;
    compute_sample *samples;
} step;

struct bench_stepper {
    const worker_replica *replica;
    const token_sampling *sampling;
    uint32_t sequence_count, token_count, page_count; /* The last two are for each sequence. */
    uint32_t *tokens, *pages;
    uint32_t prefill_count;
    step steps[ENGINE_MAX_DEPTH];
    uint32_t queued_count, finished_count;
    bench_shipper *shipper;
    arena memory;
};

static status check_room(const worker_replica *replica, uint32_t sequence_count,
                         uint32_t token_count)
{
    const engine_config *config = &replica->config;
    uint64_t page_count = (uint64_t)sequence_count * howmany(token_count, config->page_tokens);
    if (token_count > config->max_context)
        return FAIL(STATUS_INVALID, "--tokens %u is more than the context of %u; lower it",
                    token_count, config->max_context);
    if (sequence_count > MIN(config->max_sequences, config->max_rows))
        return FAIL(
            STATUS_INVALID,
            "a batch of %u needs a --max-num-seqs and a --max-num-batched-tokens of as many",
            sequence_count);
    if (page_count > config->page_count)
        return FAIL(STATUS_INVALID,
                    "%u sequences of %u tokens need %" PRIu64 " pages, and the KV pool has %u; "
                    "lower --batch-sizes or --tokens, or raise %s",
                    sequence_count, token_count, page_count, config->page_count,
                    replica->pool_flag);
    return STATUS_OK;
}

static void allocate_step(arena *memory, uint32_t count, step *s)
{
    s->tokens = arena_alloc(memory, count, sizeof *s->tokens);
    s->batch.sequences = s->sequences = arena_alloc(memory, count, sizeof *s->sequences);
    s->batch.samples = s->samples = arena_alloc(memory, count, sizeof *s->samples);
    s->batch.results = arena_alloc(memory, count, sizeof *s->batch.results);
    s->batch.overflowed = arena_alloc(memory, count, sizeof *s->batch.overflowed);
}

status bench_stepper_create(const worker_replica *replica, uint32_t sequence_count,
                            uint32_t token_count, const token_sampling *sampling,
                            bench_stepper **out)
{
    bench_shipper *shipper;
    TRY(check_room(replica, sequence_count, token_count));
    TRY(bench_shipper_create(replica, &shipper));

    bench_stepper *s = mem_alloc(1, sizeof *s);
    s->replica = replica;
    s->sampling = sampling;
    s->sequence_count = sequence_count;
    s->token_count = token_count;
    s->page_count = howmany(token_count, replica->config.page_tokens);
    s->shipper = shipper;
    for (int i = 0; i < ENGINE_MAX_DEPTH; i++)
        allocate_step(&s->memory, sequence_count, &s->steps[i]);

    unsigned short seed[3] = {0};
    s->tokens = arena_alloc(&s->memory, (size_t)sequence_count * token_count, sizeof *s->tokens);
    for (size_t i = 0; i < (size_t)sequence_count * token_count; i++)
        s->tokens[i] = (uint32_t)nrand48(seed) % replica->config.vocab_size;
    s->pages = arena_alloc(&s->memory, (size_t)sequence_count * s->page_count, sizeof *s->pages);
    for (uint32_t i = 0; i < sequence_count * s->page_count; i++)
        s->pages[i] = i;
    *out = s;
    return STATUS_OK;
}

void bench_stepper_destroy(bench_stepper *s)
{
    bench_shipper_destroy(s->shipper);
    arena_free(&s->memory);
    free(s);
}

static const uint32_t *tokens_of(const bench_stepper *s, uint32_t sequence)
{
    return s->tokens + (size_t)sequence * s->token_count;
}

static const uint32_t *pages_of(const bench_stepper *s, uint32_t sequence)
{
    return s->pages + (size_t)sequence * s->page_count;
}

static compute_sample last_sample(const bench_stepper *s, uint32_t sequence, uint32_t row)
{
    return (compute_sample){.row = row,
                            .position = s->token_count,
                            .prompt_count = s->token_count - 1,
                            .history = tokens_of(s, sequence),
                            .sampling = s->sampling,
                            .top_count = TOKEN_NO_LOGPROBS};
}

static uint32_t count_under_way(const bench_stepper *s)
{
    return s->queued_count - s->finished_count;
}

/* Arithmetic on NaN draws less power than on data, so that its time would mean nothing. */
static status finish_oldest(bench_stepper *s)
{
    compute *device = s->replica->device;
    const compute_batch *batch = &s->steps[s->finished_count++ % ENGINE_MAX_DEPTH].batch;
    TRY(device->ops->finish(device));
    for (uint32_t i = 0; i < batch->sequence_count; i++)
        if (batch->overflowed[i] ||
            (batch->sample_count && batch->results[i].token == TOKEN_INVALID))
            return FAIL(STATUS_INVALID, "the model's values are not finite; try --dtype bfloat16");
    return STATUS_OK;
}

static void queue_rows(bench_stepper *s, uint32_t first_sequence, bench_step shape,
                       const model_observer *observer)
{
    step *next = &s->steps[s->queued_count++ % ENGINE_MAX_DEPTH];
    for (uint32_t i = 0; i < shape.sequence_count; i++) {
        uint32_t row = i * shape.row_count, sequence = first_sequence + i;
        next->sequences[i] =
            (compute_sequence){row, shape.row_count, shape.position, pages_of(s, sequence)};
        next->samples[i] = last_sample(s, sequence, row + shape.row_count - 1);
    }
    next->batch.tokens = tokens_of(s, first_sequence) + shape.position;
    next->batch.row_count = shape.sequence_count * shape.row_count;
    next->batch.sequence_count = shape.sequence_count;
    next->batch.sample_count = shape.is_sampled ? shape.sequence_count : 0;
    model_queue(s->replica->model, &next->batch, observer);
}

status bench_stepper_run(bench_stepper *s, bench_step shape)
{
    queue_rows(s, 0, shape, NULL);
    return finish_oldest(s);
}

status bench_stepper_prefill(bench_stepper *s, bench_prefill kind, double *seconds)
{
    uint32_t sequence = s->prefill_count++ % s->sequence_count;
    uint64_t start_ns = clock_now_ns();
    const model_observer *observer = NULL;
    if (kind == BENCH_PREFILL_SHIPPED)
        observer = bench_shipper_expect(s->shipper, pages_of(s, sequence), s->token_count);
    for (uint32_t first = 0; first < s->token_count; first += s->replica->config.max_rows) {
        if (count_under_way(s) == s->replica->device->depth)
            TRY(finish_oldest(s));
        uint32_t count = MIN(s->token_count - first, s->replica->config.max_rows);
        bool is_sampled = kind == BENCH_PREFILL_SAMPLED && first + count == s->token_count;
        queue_rows(s, sequence, (bench_step){1, count, first, is_sampled}, observer);
    }
    while (count_under_way(s))
        TRY(finish_oldest(s));
    if (observer)
        TRY(bench_shipper_wait(s->shipper));
    *seconds = clock_seconds(clock_now_ns() - start_ns);
    return STATUS_OK;
}

static void queue_decode(bench_stepper *s, uint32_t count)
{
    bool pending = count_under_way(s) > 0;
    uint32_t last = s->token_count - 1;
    step *next = &s->steps[s->queued_count++ % ENGINE_MAX_DEPTH];
    for (uint32_t i = 0; i < count; i++) {
        next->tokens[i] = pending ? COMPUTE_PENDING + i : tokens_of(s, i)[last];
        next->sequences[i] = (compute_sequence){i, 1, last, pages_of(s, i)};
        next->samples[i] = last_sample(s, i, i);
    }
    next->batch.tokens = next->tokens;
    next->batch.row_count = next->batch.sequence_count = next->batch.sample_count = count;
    model_queue(s->replica->model, &next->batch, NULL);
}

status bench_stepper_decode(bench_stepper *s, uint32_t sequence_count, uint32_t step_count,
                            double *seconds)
{
    for (double unused; s->prefill_count < sequence_count;)
        TRY(bench_stepper_prefill(s, BENCH_PREFILL_KV, &unused));

    uint64_t last_ns = clock_now_ns();
    for (uint32_t done = 0; done < step_count; done++) {
        while (count_under_way(s) < MIN(s->replica->device->depth, step_count - done))
            queue_decode(s, sequence_count);
        TRY(finish_oldest(s));
        uint64_t now_ns = clock_now_ns();
        seconds[done] = clock_seconds(now_ns - last_ns);
        last_ns = now_ns;
    }
    return STATUS_OK;
}

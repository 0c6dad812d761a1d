/* The ops between ranks, each rank a process. All values are small whole numbers, which bf16 holds,
 * so every result is exact. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/mem.h"
#include "compute/cuda/device.h"
#include "compute/cuda/state.h"
#include "tests/gpu/rig.h"
#include "tests/support/forked.h"
#include "tests/support/says.h"

#ifdef EMULATED_CUDA_RUNTIME_API_H
#define IS_EMULATED true
#else
#define IS_EMULATED false
#endif

#if !IS_EMULATED && __has_include(<nccl.h>)
#include <nccl.h>
#define SAME(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #ours)
SAME(sizeof(nccl_id), sizeof(ncclUniqueId));
SAME(offsetof(nccl_config, version), offsetof(ncclConfig_t, version));
SAME(offsetof(nccl_config, blocking), offsetof(ncclConfig_t, blocking));
SAME(NCCL_SYSTEM_ERROR, ncclSystemError);
SAME(NCCL_IN_PROGRESS, ncclInProgress);
SAME(NCCL_U32, ncclUint32);
SAME(NCCL_F32, ncclFloat32);
SAME(NCCL_BF16, ncclBfloat16);
SAME(NCCL_SUM, ncclSum);
#endif

/* Neither a row nor the vocabulary divides evenly. */
enum { HIDDEN = 7, VOCAB = 75, LOGIT_ROWS = 4, SEQUENCES = 8, MAX_ROWS = 259, PAGE_TOKENS = 128 };
enum { WITHOUT_NCCL = 77, FORCED_TOKEN = 70 };

typedef struct {
    uint32_t row_count;
    bool is_prompt, has_masks, replays;
} plan;

/* Only the graph of 4 rows leaves all its logits for masks. */
static const plan plans[] = {
    {3, .replays = true}, {3, .has_masks = true, .replays = true},
    {5, .replays = true}, {5, .has_masks = true},
    {2, .replays = true}, {MAX_ROWS, .is_prompt = true},
    {1, .replays = true},
};

typedef struct {
    compute_batch batch;
    uint32_t tokens[MAX_ROWS], meant[MAX_ROWS]; /* The second has none pending. */
    compute_sequence sequences[SEQUENCES];
    compute_sample samples[SEQUENCES];
    token_result results[SEQUENCES];
    bool overflowed[SEQUENCES];
    float *hidden, *logits; /* Pinned copies. */
} step;

typedef struct {
    const compute_group *group;
    compute *c;
    cuda_card *card;
    compute_range share;
    const compute_weight *table;
    compute_rows hidden, partial, addend, own_logits, logits;
    step steps[COUNT_OF(plans)];
} rank;

static float embedding(uint32_t token, uint32_t i)
{
    return (float)(token + i);
}

static float addend(uint32_t of_rank, size_t index)
{
    return (float)((of_rank + 1) * (index % 5));
}

static uint32_t best_token(uint32_t sample)
{
    return (23 * (sample % LOGIT_ROWS) + 5) % VOCAB;
}

static float logit(uint32_t sample, uint32_t token)
{
    return token == best_token(sample) ? VOCAB : (float)token;
}

static compute_rows rows_of(const rank *r, const float *values, size_t count)
{
    compute_rows rows;
    gpu_rig_must(r->c->ops->allocate(r->c, count, COMPUTE_WIDE, &rows));
    if (values)
        gpu_rig_copy(r->card, rows.data, values, count * sizeof *values);
    return rows;
}

static void forward(void *user, const compute_batch *batch)
{
    const rank *r = user;
    compute *c = r->c;
    const compute_group_ops *ops = c->ops->group;
    const compute_place place = r->group->place;
    if (compute_stage(place) > 0) {
        ops->receive(c, r->hidden);
    } else {
        c->ops->embed(c, r->table, r->partial);
        ops->reduce(c, r->partial, r->hidden, false);
    }
    ops->reduce(c, r->addend, r->hidden, true);
    if (compute_stage(place) + 1 < place.stage_count) {
        ops->send(c, r->hidden);
        return;
    }
    for (uint32_t first = 0; first < batch->sample_count; first += LOGIT_ROWS) {
        const uint32_t count = MIN(LOGIT_ROWS, batch->sample_count - first);
        ops->gather(c, r->own_logits, count, r->logits);
        if (place.rank == 0)
            c->ops->sample(c, r->logits, first, count);
    }
}

static status join(rank *r, const compute_group *group, bool eager)
{
    setenv("CMOCKA_TEST_ABORT", "1", true); /* Or a child would go on to the next test. */
    int gpu_count = 0;
    assert_int_equal(cudaGetDeviceCount(&gpu_count), cudaSuccess);
    const compute_options options = {
        .gpu = forked_take_gpu(group, gpu_count), .memory_share = 0.9, .eager = eager};
    r->group = group;
    gpu_rig_must(cuda_device_open(&options, &r->c));
    r->card = &cuda_device_of(r->c)->card;

    compute_link_costs costs;
    TRY(r->c->ops->group->join(r->c, group, &costs));
    assert_true(costs.row_ns && costs.bytes_per_s && strstr(costs.via, "NCCL 2."));
    return STATUS_OK;
}

static void open_rank(rank *r, const compute_group *group)
{
    const status joined = join(r, group, false);
    if (joined == STATUS_NOT_FOUND)
        _exit(WITHOUT_NCCL);
    gpu_rig_must(joined);

    static float values[MAX_ROWS * HIDDEN];
    const compute_place place = group->place;
    r->share = compute_vocabulary_share(VOCAB, place.tensor_size, compute_column(place));
    for (uint32_t i = 0; i < r->share.count * HIDDEN; i++)
        values[i] = embedding(r->share.first + i / HIDDEN, i % HIDDEN);
    const compute_tensor table = {values, COMPUTE_F32, r->share.count, HIDDEN,
                                  .stride_bytes = sizeof(float[HIDDEN])};
    const compute_weight_source source = {COMPUTE_MATRIX, 1, {table}, .out = &r->table};
    gpu_rig_must(r->c->ops->load(r->c, &source, 1, NULL));

    r->hidden = rows_of(r, NULL, COUNT_OF(values));
    r->partial = rows_of(r, NULL, COUNT_OF(values));
    r->logits = rows_of(r, NULL, (size_t)LOGIT_ROWS * VOCAB);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = addend(place.rank, i);
    r->addend = rows_of(r, values, COUNT_OF(values));
    for (uint32_t i = 0; i < LOGIT_ROWS * r->share.count; i++)
        values[i] = logit(i / r->share.count, r->share.first + i % r->share.count);
    r->own_logits = rows_of(r, values, (size_t)LOGIT_ROWS * r->share.count);

    compute_limits limits = gpu_rig_limits(MAX_ROWS, SEQUENCES, MAX_ROWS);
    limits.page_tokens = PAGE_TOKENS;
    limits.vocab_size = VOCAB;
    r->card->tuned = 0;
    gpu_rig_must(r->c->ops->reserve(r->c, &limits));
    gpu_rig_must(r->c->ops->rehearse(r->c, forward, r));
}

static void force_token(void *user)
{
    static const uint32_t filter[howmany(VOCAB, 32)] = {[FORCED_TOKEN / 32] = 1U
                                                                              << FORCED_TOKEN % 32};
    step *s = user;
    for (uint32_t i = 0; s->batch.results && i < s->batch.sample_count; i++)
        s->samples[i].filter = filter;
}

static uint32_t drawn(uint32_t step_index, uint32_t sample)
{
    return plans[step_index].has_masks ? FORCED_TOKEN : best_token(sample);
}

/* Without a pipeline, rows take the tokens of the step before, in the opposite order. */
static void make_batch(rank *r, uint32_t index)
{
    static const uint32_t zeros[MAX_ROWS];
    static const token_sampling greedy = {.top_p = 1, .repetition_penalty = 1};
    const plan *p = &plans[index];
    const bool draws = r->group->place.rank == 0;
    const uint32_t count = p->is_prompt ? 1 : p->row_count, each = p->row_count / count;
    const uint32_t pending_count =
        index && r->group->place.stage_count == 1 ? r->steps[index - 1].batch.sample_count : 0;
    step *s = &r->steps[index];
    for (uint32_t row = 0; row < p->row_count; row++) {
        const uint32_t sample = pending_count - 1 - row;
        s->meant[row] = row < pending_count ? drawn(index - 1, sample) : (31 * row + index) % VOCAB;
        s->tokens[row] = row < pending_count ? COMPUTE_PENDING + sample : s->meant[row];
    }
    for (uint32_t i = 0; i < count; i++) {
        s->sequences[i] = (compute_sequence){i * each, each, 0, zeros};
        s->samples[i] = (compute_sample){i * each, .sampling = draws ? &greedy : NULL};
    }
    s->batch = (compute_batch){
        .row_count = p->row_count,
        .sequence_count = count,
        .sample_count = count,
        .tokens = s->tokens,
        .sequences = s->sequences,
        .samples = s->samples,
        .results = draws ? s->results : NULL,
        .overflowed = s->overflowed,
        .await_masks = p->has_masks ? force_token : NULL,
        .user = s,
    };
    gpu_rig_must(cuda_card_pin(r->card, sizeof(float[MAX_ROWS][HIDDEN]), "a test", &s->hidden));
    gpu_rig_must(cuda_card_pin(r->card, sizeof(float[LOGIT_ROWS][VOCAB]), "a test", &s->logits));
}

static void queue(rank *r, uint32_t index)
{
    const step *s = &r->steps[index];
    const bool due = r->c->ops->begin(r->c, &s->batch);
    assert_int_equal(due, !plans[index].replays);
    if (due)
        forward(r, &s->batch);
    cudaMemcpyAsync(s->hidden, r->hidden.data, sizeof(float[MAX_ROWS][HIDDEN]), cudaMemcpyDefault,
                    r->card->stream);
    cudaMemcpyAsync(s->logits, r->logits.data, sizeof(float[LOGIT_ROWS][VOCAB]), cudaMemcpyDefault,
                    r->card->stream);
    r->c->ops->end(r->c);
}

static void finish(const rank *r, uint32_t index)
{
    const step *s = &r->steps[index];
    const compute_place place = r->group->place;
    gpu_rig_must(r->c->ops->finish(r->c));
    for (uint32_t i = 0; i < s->batch.row_count * HIDDEN; i++) {
        float wanted = embedding(s->meant[i / HIDDEN], i % HIDDEN);
        for (uint32_t k = place.rank - compute_column(place); k < compute_rank_count(place); k++)
            wanted += addend(k, i);
        if (s->hidden[i] != wanted)
            fail_msg("rank %u, step %u, value %u: %g, not %g", place.rank, index, i, s->hidden[i],
                     wanted);
    }
    for (uint32_t i = 0; place.rank == 0 && i < s->batch.sample_count; i++) {
        assert_int_equal(s->results[i].token, drawn(index, i));
        for (uint32_t token = 0; !plans[index].has_masks && token < VOCAB; token++)
            assert_true(s->logits[i % LOGIT_ROWS * VOCAB + token] == logit(i, token));
    }
}

static void run_steps(compute_group *group, void *unused)
{
    (void)unused;
    static rank r;
    open_rank(&r, group);
    for (uint32_t i = 0; i < COUNT_OF(plans); i++)
        make_batch(&r, i);

    /* The first stage finishes a step before the next has begun it. */
    const bool is_first = compute_stage(group->place) == 0;
    if (!is_first)
        forked_meet();
    queue(&r, 0);
    for (uint32_t i = 0; i < COUNT_OF(plans); i++) {
        if (i + 1 < COUNT_OF(plans))
            queue(&r, i + 1);
        finish(&r, i);
        if (i == 0 && is_first)
            forked_meet();
    }
    assert_false(r.c->ops->group->is_waiting(r.c));
    forked_meet();
    r.c->ops->destroy(r.c);
}

static void run(uint32_t tensor_size, uint32_t stage_count,
                void (*body)(compute_group *group, void *user), const void *user)
{
    const compute_group shape = {{0, tensor_size, stage_count}, MAX_ROWS, HIDDEN, VOCAB, LOGIT_ROWS,
                                 .timeout_ns = 50 * NS_PER_S};
    const int outcome = forked_run(shape, body, (void *)user);
    if (outcome == WITHOUT_NCCL) {
        print_message("NCCL is absent\n");
        skip();
    }
    assert_int_equal(outcome, 0);
}

static void test_a_stage_of_three(void **state)
{
    (void)state;
    run(3, 1, run_steps, NULL);
}

static void test_three_stages_of_two(void **state)
{
    (void)state;
    run(2, 3, run_steps, NULL);
}

/* Rank 1 never begins the step, and perhaps dies. */
static void wait_in_vain(compute_group *group, void *dies)
{
    static rank r;
    open_rank(&r, group);
    if (group->place.rank == 0) {
        make_batch(&r, 0);
        queue(&r, 0);
        while (!r.c->ops->group->is_waiting(r.c))
            usleep(1000);
    }
    forked_meet();
    if (group->place.rank == 1 && dies)
        _exit(0);
    if (dies) {
        assert_int_equal(r.c->ops->finish(r.c), STATUS_SYSTEM);
        assert_says("on the way to rank 1");
    } else if (group->place.rank == 1) {
        assert_false(r.c->ops->group->is_waiting(r.c));
        forked_meet();
    }
    r.c->ops->destroy(r.c);
    if (!dies && group->place.rank == 0)
        forked_meet();
}

static void test_a_rank_can_leave_in_the_midst_of_a_wait(void **state)
{
    (void)state;
    run(2, 1, wait_in_vain, NULL);
}

/* Between cards that reach each other's memory, real NCCL never notices. */
static void test_a_rank_that_dies_fails_the_step(void **state)
{
    (void)state;
    if (!IS_EMULATED)
        skip();
    run(2, 1, wait_in_vain, "dies");
}

typedef struct {
    const char *settings[2]; /* Each rank's EMULATED_NCCL. */
    bool second_is_eager;
    const char *words;
} refusal;

static const refusal refusals[] = {
    {{"none", "none"}, .words = "needs NCCL 2.18 or later, and cannot load it"},
    {{"2804", "2804"}, .words = "this host has NCCL 2.8.4"},
    {{"22105", "22800"}, .words = "rank 0 has NCCL 2.21.5 and rank 1 has NCCL 2.28.0"},
    {{"", ""}, true, "only one of ranks 0 and 1 has --enforce-eager"},
    {{"small-shm", "small-shm"}, .words = "--shm-size"},
    {{"unreachable", "unreachable"}, .words = "NCCL did not reach rank "},
};

static void be_refused(compute_group *group, void *unused)
{
    (void)unused;
    const uint32_t own = group->place.rank;
    unsetenv("NCCL_SOCKET_IFNAME");
    if (own)
        setenv("NCCL_SOCKET_IFNAME", "ib0", true);
    for (const refusal *c = refusals; c < refusals + COUNT_OF(refusals); c++) {
        static rank r;
        setenv("EMULATED_NCCL", c->settings[own], true);
        if (strcmp(c->settings[own], "unreachable") == 0)
            group->timeout_ns = 20 * NS_PER_MS;
        assert_int_not_equal(join(&r, group, own && c->second_is_eager), STATUS_OK);
        assert_says(c->words);
        r.c->ops->destroy(r.c);
    }
    assert_string_equal(getenv("NCCL_SOCKET_IFNAME"), own ? "ib0" : "=lo");
}

static void test_a_join_that_fails_says_why(void **state)
{
    (void)state;
    if (!IS_EMULATED)
        skip();
    run(2, 1, be_refused, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stage_of_three),
        cmocka_unit_test(test_three_stages_of_two),
        cmocka_unit_test(test_a_rank_can_leave_in_the_midst_of_a_wait),
        cmocka_unit_test(test_a_rank_that_dies_fails_the_step),
        cmocka_unit_test(test_a_join_that_fails_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The CPU's collectives, between devices on threads of their own, over real sockets. */
#include <assert.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/mem.h"
#include "compute/cpu/keeper.h"
#include "compute/cpu/links.h"
#include "tests/support/cpu_ranks.h"
#include "tests/support/cpu_rig.h"
#include "tests/support/says.h"

/* The most rows are eight frames of a reduce, which is more than a ring of three ranks holds. */
enum { HIDDEN = 1001, MAX_ROWS = 500, MAX_FLOATS = MAX_ROWS * HIDDEN };
enum { NOISE_FLOATS = 2 << 20, RANK_APART = 1009 };

static const kvx_transport TRANSPORTS[] = {KVX_SHM, KVX_TCP};

/* Of many magnitudes, so that a sum shows its order. */
static float noise[NOISE_FLOATS];

static int make_noise(void **state)
{
    (void)state;
    dice d = {9};
    for (size_t i = 0; i < NOISE_FLOATS; i++)
        noise[i] = rig_random(&d, 1) * (float)(1U << dice_below(&d, 12));
    return 0;
}

static const float *noise_of(uint32_t rank, uint32_t step)
{
    return noise + (size_t)rank * RANK_APART + step;
}

static rig_worker worker_of(uint32_t tensor_size, uint32_t stage_count, kvx_transport transport)
{
    rig_worker w = {.group = {.place = {0, tensor_size, stage_count},
                              .max_rows = MAX_ROWS,
                              .hidden_size = HIDDEN,
                              .vocab_size = 1,
                              .transfer.options = kvx_default_options}};
    w.group.transfer.options.transport = transport;
    return w;
}

static void assert_runs(rig_worker worker, rig_script *script)
{
    if (rig_run_ranks(&worker, script) != STATUS_OK)
        fail_msg("tensor %u, %u stages, %s: %s", worker.group.place.tensor_size,
                 worker.group.place.stage_count,
                 kvx_transport_name(worker.group.transfer.options.transport), status_message());
}

static void assert_fails(rig_worker worker, rig_script *script, const char *words)
{
    assert_int_not_equal(rig_run_ranks(&worker, script), STATUS_OK);
    assert_says(words);
}

static float *floats_of(const rig_rank *r, size_t count)
{
    compute_rows rows;
    const status result = r->device->ops->allocate(r->device, count, COMPUTE_WIDE, &rows);
    assert(result == STATUS_OK);
    return rows.data;
}

static bool have_same_bits(const void *a, const void *b, size_t float_count)
{
    return memcmp(a, b, float_count * sizeof(float)) == 0;
}

/* A rank that finds a wrong result goes on, or the others would wait for it. */
static status verdict(const rig_rank *r, uint32_t wrong_count)
{
    TRY(r->device->ops->finish(r->device));
    return wrong_count ? FAIL(STATUS_INVALID, "%u results are wrong", wrong_count) : STATUS_OK;
}

/* Sums */

static bool reduces_rightly(const rig_rank *r, uint32_t step, uint32_t row_count, float *room)
{
    const compute_place place = r->group.place;
    const size_t count = (size_t)row_count * HIDDEN;
    const bool accumulate = step % 2, in_place = step % 4 == 2;
    float *hidden = room, *partial = in_place ? hidden : room + MAX_FLOATS + 1;
    const float *before = noise_of(COMPUTE_MAX_RANKS, step);
    memcpy(hidden, before, (count + 1) * sizeof(float));
    memcpy(partial, noise_of(place.rank, step), count * sizeof(float));
    rig_rank_begin(r, row_count, NULL);
    r->device->ops->group->reduce(r->device, rig_rows(partial), rig_rows(hidden), accumulate);

    /* Each rank checks all of a short result, and its own sample of a long one. */
    const size_t stride = row_count > 3 ? 13 : 1;
    const uint32_t first_rank = place.rank - compute_column(place);
    for (size_t i = place.rank % stride; i < count; i += stride) {
        float sum = noise_of(first_rank, step)[i];
        for (uint32_t column = 1; column < place.tensor_size; column++)
            sum += noise_of(first_rank + column, step)[i];
        if (hidden[i] != (accumulate ? sum + before[i] : sum))
            return false;
    }
    return hidden[count] == before[count];
}

static status reduce_all_sizes(rig_rank *r)
{
    static const uint32_t row_counts[] = {1, 1, 3, 65, 66, MAX_ROWS, 140, 2};
    TRY(rig_rank_join(r, NULL, 0));
    float *room = floats_of(r, (size_t)2 * MAX_FLOATS + 1);
    uint32_t wrong_count = 0;
    for (uint32_t step = 0; step < COUNT_OF(row_counts); step++)
        wrong_count += !reduces_rightly(r, step, row_counts[step], room);
    return verdict(r, wrong_count);
}

static void partials_are_added_from_column_0_up(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(TRANSPORTS); i++)
        for (uint32_t size = 1 + i; size <= 5; size++)
            assert_runs(worker_of(size, 1, TRANSPORTS[i]), reduce_all_sizes);
}

static status check_costs(rig_rank *r)
{
    TRY(rig_rank_join(r, NULL, 0));
    const compute_link_costs *c = &r->costs;
    const bool has_others = r->group.place.tensor_size > 1;
    const char *via = r->group.transfer.options.transport == KVX_TCP ? "tcp (lo)" : "shm";
    if ((c->row_ns > 0) == has_others && (c->bytes_per_s > 0) == has_others &&
        strcmp(c->via, has_others ? via : "") == 0)
        return STATUS_OK;
    return FAIL(STATUS_INVALID, "%ju ns, %ju B/s, '%s'", c->row_ns, c->bytes_per_s, c->via);
}

static void joining_measures_the_stage(void **state)
{
    (void)state;
    assert_runs(worker_of(2, 1, KVX_AUTO), check_costs);
    assert_runs(worker_of(2, 1, KVX_TCP), check_costs);
    assert_runs(worker_of(1, 2, KVX_AUTO), check_costs);
}

/* The vocabulary */

static compute_range share_of(const rig_rank *r)
{
    const compute_place place = r->group.place;
    return compute_vocabulary_share(r->group.vocab_size, place.tensor_size, place.rank);
}

static status gather_logits(rig_rank *r)
{
    TRY(rig_rank_join(r, NULL, 0));
    const size_t vocab_size = r->group.vocab_size, most = r->group.max_logit_rows;
    const compute_range own = share_of(r);
    float *share = floats_of(r, most * own.count);
    float *logits = r->group.place.rank == 0 ? floats_of(r, most * vocab_size) : NULL;
    const uint32_t row_counts[] = {1, most, 2};
    uint32_t wrong_count = 0;
    for (uint32_t step = 0; step < COUNT_OF(row_counts); step++) {
        const float *all = noise_of(0, step);
        for (size_t row = 0; row < row_counts[step]; row++)
            memcpy(share + row * own.count, all + row * vocab_size + own.first,
                   own.count * sizeof(float));
        r->device->ops->group->gather(r->device, rig_rows(share), row_counts[step],
                                      rig_rows(logits));
        wrong_count += logits && !have_same_bits(logits, all, row_counts[step] * vocab_size);
    }
    return verdict(r, wrong_count);
}

static void shares_of_logits_meet_in_rank_0(void **state)
{
    (void)state;
    static const struct {
        uint32_t tensor_size, vocab_size, row_count;
        kvx_transport transport;
    } cases[] = {
        {1, 50, 3, KVX_SHM},
        {3, 70001, 25, KVX_SHM}, /* A share is more than a ring. */
        {2, 70001, 16, KVX_TCP},
        {5, 40, 3, KVX_TCP}, /* Two ranks have no tokens, rank 0 among them. */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rig_worker w = worker_of(cases[i].tensor_size, 1, cases[i].transport);
        w.group.vocab_size = cases[i].vocab_size;
        w.group.max_logit_rows = cases[i].row_count;
        assert_runs(w, gather_logits);
    }
}

static status embed_tokens(rig_rank *r)
{
    static const uint32_t tokens[] = {0, 15, 16, 31, 32, 49};
    const compute_range own = share_of(r);
    const compute_weight *table;
    const compute_tensor part = {.data = noise + (size_t)own.first * HIDDEN,
                                 .type = COMPUTE_F32,
                                 .rows = own.count,
                                 .columns = HIDDEN,
                                 .stride_bytes = HIDDEN * sizeof(float)};
    TRY(rig_rank_join(r, &(compute_weight_source){COMPUTE_MATRIX, 1, {part}, .out = &table}, 1));
    float *rows = floats_of(r, COUNT_OF(tokens) * HIDDEN);
    memcpy(rows, noise, COUNT_OF(tokens) * HIDDEN * sizeof(float));
    rig_rank_begin(r, COUNT_OF(tokens), tokens);
    r->device->ops->embed(r->device, table, rig_rows(rows));
    r->device->ops->group->reduce(r->device, rig_rows(rows), rig_rows(rows), false);
    uint32_t wrong_count = 0;
    for (size_t i = 0; i < COUNT_OF(tokens) * HIDDEN; i++)
        wrong_count += rows[i] != noise[(size_t)tokens[i / HIDDEN] * HIDDEN + i % HIDDEN];
    return verdict(r, wrong_count);
}

static void a_token_is_embedded_by_the_rank_that_holds_it(void **state)
{
    (void)state;
    rig_worker w = worker_of(3, 1, KVX_SHM);
    w.group.vocab_size = 50;
    assert_runs(w, embed_tokens);
}

/* Stages */

/* The later stages start only once the first has sent a step for each, one of them the largest. */
static status pass_steps(rig_rank *r)
{
    static const uint32_t row_counts[] = {MAX_ROWS, 1, 7, MAX_ROWS, MAX_ROWS, 262, 1};
    TRY(rig_rank_join(r, NULL, 0));
    const compute_group_ops *ops = r->device->ops->group;
    const uint32_t stage = compute_stage(r->group.place), stage_count = r->group.place.stage_count;
    float *hidden = floats_of(r, MAX_FLOATS), *room = floats_of(r, (size_t)2 * MAX_FLOATS + 1);
    uint32_t wrong_count = 0;
    for (uint32_t step = 0; step < COUNT_OF(row_counts); step++) {
        const size_t count = (size_t)row_counts[step] * HIDDEN;
        if (step == (stage == 0 ? stage_count : 0))
            rig_ranks_meet();
        rig_rank_begin(r, row_counts[step], NULL);
        if (stage > 0) {
            ops->receive(r->device, rig_rows(hidden));
            wrong_count += !have_same_bits(hidden, noise_of(stage - 1, step), count);
        }
        wrong_count += !reduces_rightly(r, step, 1, room);
        rig_rank_begin(r, row_counts[step], NULL);
        memcpy(hidden, noise_of(stage, step), count * sizeof(float));
        if (stage + 1 < stage_count)
            ops->send(r->device, rig_rows(hidden));
        memset(hidden, 0, count * sizeof(float));
    }
    return verdict(r, wrong_count);
}

static void rows_pass_from_stage_to_stage(void **state)
{
    (void)state;
    assert_runs(worker_of(1, 3, KVX_TCP), pass_steps);
    assert_runs(worker_of(3, 2, KVX_SHM), pass_steps);
}

/* Failures */

static _Atomic(const compute *) waiter;

static status leave_rank_0_waiting(rig_rank *r)
{
    TRY(rig_rank_join(r, NULL, 0));
    compute *c = r->device;
    const compute_group_ops *ops = c->ops->group;
    const uint32_t rank = r->group.place.rank;
    if (rank == 0)
        waiter = c;
    if (ops->is_waiting(c))
        return FAIL(STATUS_INVALID, "it waits for nothing");
    rig_ranks_meet();
    if (rank == compute_rank_count(r->group.place) - 1) {
        for (int ms = 0; !ops->is_waiting(waiter); ms++) {
            assert(ms < 60000);
            usleep(1000);
        }
        c->ops->destroy(c);
        r->device = NULL;
        return STATUS_OK;
    }
    const compute_rows rows = rig_rows(floats_of(r, MAX_FLOATS));
    rig_rank_begin(r, MAX_ROWS, NULL);
    for (int op = 0; op < 3; op++)
        if (r->group.place.stage_count > 1)
            ops->receive(c, rows);
        else
            ops->reduce(c, rows, rows, false);
    return ops->is_waiting(c) ? FAIL(STATUS_INVALID, "it still waits") : c->ops->finish(c);
}

static void a_rank_that_goes_away_is_named(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(TRANSPORTS); i++) {
        assert_fails(worker_of(3, 1, TRANSPORTS[i]), leave_rank_0_waiting,
                     "at rank 0: lost the link with rank 2 at 127.0.0.1:");
        assert_fails(worker_of(1, 2, TRANSPORTS[i]), leave_rank_0_waiting,
                     "at rank 0: lost the link with rank 1 at 127.0.0.1:");
    }
}

static status join_only(rig_rank *r)
{
    return rig_rank_join(r, NULL, 0);
}

static void a_rank_without_the_key_cannot_join(void **state)
{
    (void)state;
    rig_worker w = worker_of(2, 1, KVX_AUTO);
    w.stranger = 1;
    assert_int_not_equal(rig_run_ranks(&w, join_only), STATUS_OK);
    assert_says("at rank 0: cannot reach rank 1 at 127.0.0.1:");
}

static status reduce_unlike_steps(rig_rank *r)
{
    TRY(rig_rank_join(r, NULL, 0));
    const compute_rows rows = rig_rows(floats_of(r, MAX_FLOATS));
    rig_rank_begin(r, 1 + r->group.place.rank, NULL);
    r->device->ops->group->reduce(r->device, rows, rows, false);
    return r->device->ops->finish(r->device);
}

/* In a shared ring, a frame can be damaged after it has been posted. */
static status damage_a_frame(rig_rank *r)
{
    const bool sends = r->group.place.rank == 1;
    cpu_links *links;
    TRY(cpu_links_open(&r->group, (uint32_t[COMPUTE_MAX_RANKS]){sends}, &links));
    cpu_links_enter(links);
    if (sends) {
        uint8_t *frame = cpu_links_take(links, 0);
        cpu_links_post(links, HIDDEN);
        frame[HIDDEN - 1] ^= 1;
    }
    rig_ranks_meet();
    const bool was_read = !sends && cpu_links_read(links, 1, HIDDEN);
    cpu_links_leave(links, false);
    rig_ranks_meet();
    const status result = was_read ? STATUS_OK : cpu_links_status(links);
    cpu_links_close(links);
    return result;
}

static void a_wrong_frame_fails_the_step(void **state)
{
    (void)state;
    assert_fails(worker_of(2, 1, KVX_SHM), reduce_unlike_steps,
                 "at rank 0: fell out of step with rank 1");
    assert_fails(worker_of(2, 1, KVX_SHM), damage_a_frame, "the link damages bytes");
}

/* Heartbeats */

static void count_tick(evutil_socket_t fd, short what, void *count)
{
    (void)fd, (void)what;
    ++*(atomic_uint *)count;
}

static void the_loop_turns_while_nobody_claims_it(void **state)
{
    (void)state;
    cpu_keeper *keeper;
    assert_int_equal(cpu_keeper_create(&keeper), STATUS_OK);
    atomic_uint count = 0;
    struct event *tick = evtimer_new(cpu_keeper_claim(keeper), count_tick, &count);
    for (unsigned on_duty = 0; on_duty < 2; on_duty++) {
        evtimer_add(tick, &(struct timeval){.tv_usec = 20000});
        cpu_keeper_leave(keeper, on_duty);
        for (int i = 0; i < 5000 && count == on_duty; i++)
            usleep(1000);
        cpu_keeper_claim(keeper);
        assert_int_equal(count, on_duty + 1);
    }
    event_free(tick);
    cpu_keeper_destroy(keeper);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(partials_are_added_from_column_0_up),
        cmocka_unit_test(joining_measures_the_stage),
        cmocka_unit_test(shares_of_logits_meet_in_rank_0),
        cmocka_unit_test(a_token_is_embedded_by_the_rank_that_holds_it),
        cmocka_unit_test(rows_pass_from_stage_to_stage),
        cmocka_unit_test(a_rank_that_goes_away_is_named),
        cmocka_unit_test(a_rank_without_the_key_cannot_join),
        cmocka_unit_test(a_wrong_frame_fails_the_step),
        cmocka_unit_test(the_loop_turns_while_nobody_claims_it),
    };
    return cmocka_run_group_tests(tests, make_noise, NULL);
}

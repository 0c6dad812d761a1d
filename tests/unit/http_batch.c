/* A call's choices in a cluster whose workers the test plays. */
#include "base/log.h"
#include "router/cluster/state.h"
#include "router/http/batch.h"
#include "tests/support/byte_model.h"
#include "tests/support/cluster_rig.h"
#include "tests/support/dice.h"

typedef struct {
    openai_request *request;
    openai_response *response;
    http_batch *batch; /* NULL once it has ended. */
} call;

/* Stands in for the library's, as each of thousands of choices would have a line. */
void log_line(const char *level, const char *format, ...)
{
    (void)level, (void)format;
}

static void on_progressed(void *user, bool has_ended)
{
    call *c = user;
    assert_non_null(c->batch);
    if (has_ended)
        c->batch = NULL;
}

static void start(rig *r, call *c, size_t prompt_count, int length, int n, bool stream)
{
    buffer json = {0};
    buffer_printf(&json, "{\"max_tokens\": 3, \"n\": %d, \"stream\": %s, \"prompt\": [", n,
                  stream ? "true" : "false");
    for (size_t i = 0; i < prompt_count; i++)
        buffer_printf(&json, "%s\"%0*zu\"", i ? "," : "", length - 1, i); /* It gains a BOS. */
    buffer_puts(&json, "]}");

    openai_error error = {0};
    cJSON *body = openai_parse_body(json.data, json.size, &error);
    c->request = openai_request_create(byte_model(), body, false, BYTE_MODEL_LIMITS, &error);
    assert_string_equal(error.message, "");
    c->response = openai_response_create(c->request, "x");
    http_batch_order order = {c->request, c->response, r->now_ns, on_progressed, c};
    assert_int_equal(http_batch_start(r->cluster, &order, &c->batch), STATUS_OK);
    cJSON_Delete(body);
    buffer_free(&json);
}

static void finish(rig *r, call *c)
{
    if (c->batch)
        http_batch_cancel(c->batch);
    assert_int_equal(r->cluster->free_slot_count, r->cluster->slot_count);
    openai_response_destroy(c->response);
    openai_request_destroy(c->request);
}

static void say_of(rig_worker *w, const cluster_request *about, wire_message message)
{
    rig_answer(w, &(wire_message){.request = about->id, .attempt = about->attempt}, message);
}

static void advance(rig_worker *w, const cluster_request *request)
{
    const token_request *job = request->job;
    bool is_last = job->token_count + 1 == job->prompt_count + job->max_tokens;
    wire_message token = {
        .kind = WIRE_TOKEN,
        .token = {job->token_count, {.token = 'a'}, is_last ? TOKEN_FINISH_LENGTH : 0},
    };
    say_of(w, request, request->is_asked ? (wire_message){.kind = WIRE_ADMITTED} : token);
}

/* Returns how many choices the first one's worker gets, while no worker reports its cache. */
static uint32_t count_at_home(void **state, int length, int n)
{
    rig *r = rig_create(state, CLUSTER_SPLIT_AUTO, 0);
    rig_worker *home = rig_join(r, DECODE), *other = rig_join(r, DECODE);
    rig_worker *prefill = rig_join(r, PREFILL);
    call c;
    start(r, &c, 1, length, n, false);
    rig_admit(home);
    assert_int_equal(home->counts[WIRE_ADMIT] + other->counts[WIRE_ADMIT], 1);

    rig_pair(prefill, home, 1000000000);
    rig_draw(home, length, TOKEN_FINISH_NONE);
    assert_int_equal(home->counts[WIRE_ADMIT] + other->counts[WIRE_ADMIT], n);
    assert_int_equal(home->last[WIRE_ADMIT].admit.prefill, 0);
    finish(r, &c);
    return home->counts[WIRE_ADMIT];
}

static void choices_follow_the_first_while_its_worker_has_places(void **state)
{
    assert_int_equal(count_at_home(state, 500, RIG_MAX_SEQUENCES + 1), RIG_MAX_SEQUENCES);
}

static void choices_with_no_page_to_share_spread_out(void **state)
{
    assert_int_equal(count_at_home(state, RIG_PAGE_TOKENS, RIG_MAX_SEQUENCES),
                     RIG_MAX_SEQUENCES / 2);
}

static void a_cancelled_batch_gives_its_places_to_none_of_its_own(void **state)
{
    rig *r = rig_create(state, CLUSTER_SPLIT_NEVER, 0);
    rig_worker *w = rig_join(r, DECODE);
    call c;
    start(r, &c, 100, 10, 1, false);
    assert_int_equal(r->cluster->queued_count, RIG_MAX_QUEUED / 2);
    finish(r, &c);
    assert_int_equal(w->counts[WIRE_ADMIT], RIG_MAX_SEQUENCES);
    assert_int_equal(w->counts[WIRE_CANCEL], RIG_MAX_SEQUENCES);
}

static const cluster_request *any_request(const rig_worker *w, dice *d)
{
    const cluster_request *request = TAILQ_FIRST(&w->member->requests);
    for (uint32_t i = request ? dice_below(d, w->member->request_count) : 0; i > 0; i--)
        request = TAILQ_NEXT(request, links[DECODE]);
    return request;
}

static void stir(rig *r, rig_worker **w, dice *d, bool may_fail)
{
    const cluster_request *request = any_request(*w, d);
    uint32_t roll = dice_below(d, 1000);
    if (roll < 2 && r->worker_count < COUNT_OF(r->workers)) {
        rig_say(*w, (wire_message){.kind = may_fail ? WIRE_LOAD : WIRE_DRAINING});
        rig_leave(*w);
        *w = rig_join(r, DECODE);
    } else if (!request) {
        rig_tick(r, 1);
    } else if (roll < 4 && may_fail) {
        say_of(*w, request,
               (wire_message){.kind = WIRE_ENDED, .ended = {TOKEN_FINISH_ERROR, "no", false}});
    } else if (roll < 5 && may_fail) {
        cluster_abandon(r->cluster, "stopping", r->now_ns);
    } else if (roll < 50) {
        say_of(*w, request,
               (wire_message){.kind = request->is_asked ? WIRE_REFUSED : WIRE_PREEMPTED});
    } else {
        advance(*w, request);
    }
}

static void run_one(uint64_t seed)
{
    dice d = {seed};
    void *state;
    rig *r = rig_create(&state, CLUSTER_SPLIT_NEVER, 0);
    rig_worker *workers[] = {rig_join(r, DECODE), rig_join(r, DECODE)};
    bool stream = seed & 1, may_fail = seed & 2;
    call c;
    start(r, &c, 1 + dice_below(&d, 12), 5 + dice_below(&d, 40), 1 + dice_below(&d, 20), stream);

    buffer events = {0};
    for (int step = 0; c.batch; step++) {
        assert_true(step < 100000);
        stir(r, &workers[dice_below(&d, 2)], &d, may_fail);
        if (stream && dice_below(&d, 200) == 0)
            openai_response_write_events(c.response, events.size + 20000, &events);
    }
    assert_true(!stream || openai_response_write_events(c.response, SIZE_MAX, &events));
    if (!may_fail || !openai_response_error(c.response))
        assert_int_equal(openai_response_usage(c.response).output_count,
                         3 * openai_request_count(c.request));
    buffer_free(&events);
    finish(r, &c);
    rig_tear_down(&state);
}

/* Workers refuse, preempt, leave and fail at random, and the reader is late. */
static void a_batch_ends_once_and_whole_or_with_an_error(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 60; seed++)
        run_one(seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(choices_follow_the_first_while_its_worker_has_places),
        RIG_TEST(choices_with_no_page_to_share_spread_out),
        RIG_TEST(a_cancelled_batch_gives_its_places_to_none_of_its_own),
        cmocka_unit_test(a_batch_ends_once_and_whole_or_with_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

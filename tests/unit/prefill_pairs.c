/* Rank 0 of a prefill worker, with the test playing its ranks, their rings and its routers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "prefill/pairs.h"
#include "tests/support/sides.h"

enum { LAYERS = 5, HEADS = 4, PAGE = 4, PAGES = 96, ROWS = 16, LONGEST = 64, TOPICS = 8 };
enum { RANKS = 8, DECODERS = 2, ROUTERS = 2, SLOTS = 3, MAX_OUTLETS = 4096, MAX_PROMPTS = 128 };
enum { HEAD_TOKENS = 16 }; /* So many of one head fill a frame. */

static const compute_kv_group kv = {LAYERS, HEADS, 16384, 16384, .type = COMPUTE_BF16};
static const handoff_extent extent = {LAYERS, HEADS};

/* Encoded records, oldest first. */
typedef struct {
    buffer items[256];
    uint32_t first, end;
} queue;

typedef struct {
    uint32_t from, to, connection, free_slots, sent_count;
    uint64_t decode;
    bool is_dialled, is_up;
    bool is_stuck; /* Its receiver hands back no slot. */
} outlet;

typedef struct {
    uint32_t topic, length, router;
    uint64_t decode;
    uint32_t next_token[RANKS][LAYERS][HEADS]; /* Of what each decode rank has been sent. */
    bool is_committed, is_over;
} prompt;

typedef struct {
    engine *engine;
    prefill_pairs *pairs;
    const engine_step *step; /* Under way, with so many layers stored. */
    uint32_t stored_count;
    uint32_t cells[LAYERS][PAGES * PAGE]; /* The topic and the position of what each holds. */

    wire_rank ranks[1 + DECODERS][WIRE_MAX_RANKS];
    handoff_side sides[1 + DECODERS]; /* This worker's, and each decode worker's by its id. */
    queue orders[RANKS], movers[RANKS], reports[RANKS];
    uint32_t stalled; /* A rank that does nothing, or RANKS. */
    outlet outlets[MAX_OUTLETS];
    uint32_t outlet_count, largest_frame; /* In tokens of one head. */

    bool is_ready[1 + DECODERS]; /* This and the next are as some router last heard. */
    uint64_t bytes_per_s;
    prompt prompts[MAX_PROMPTS]; /* By request, which is also the grant. */
    uint32_t prompt_count;
} rig;

static rig *r;

static void push(queue *q, const prefill_record *record)
{
    assert_true(q->end - q->first < COUNT_OF(q->items));
    prefill_record_encode(record, &q->items[q->end++ % COUNT_OF(q->items)]);
}

static bool pop(queue *q, uint32_t rank, void (*take)(uint32_t, const prefill_record *))
{
    if (q->first == q->end)
        return false;
    buffer *bytes = &q->items[q->first++ % COUNT_OF(q->items)];
    arena memory = {0};
    prefill_record record;
    assert_int_equal(prefill_record_decode(bytes->data, bytes->size, &memory, &record), STATUS_OK);
    buffer_free(bytes);
    take(rank, &record);
    arena_free(&memory);
    return true;
}

/* The ranks */

static void hear(uint32_t rank, const prefill_record *report)
{
    (void)rank;
    prefill_pairs_on_report(r->pairs, report, 0);
}

static void tell(uint32_t rank, prefill_record report)
{
    if (rank == 0)
        hear(0, &report);
    else
        push(&r->reports[rank], &report);
}

static bool is_live(const prefill_record *pack)
{
    const outlet *o = &r->outlets[pack->route];
    return o->is_up && o->connection == pack->pack.connection;
}

static void obey(uint32_t rank, const prefill_record *order)
{
    assert_true(order->route < MAX_OUTLETS);
    outlet *o = &r->outlets[order->route];
    assert_int_equal(o->is_dialled, order->kind != PREFILL_DIAL);
    if (order->kind == PREFILL_DIAL) {
        *o = (outlet){rank, order->dial.rank, .decode = order->dial.decode, .is_dialled = true};
        assert_int_equal(order->dial.at[0] - '0', o->to);
        r->outlet_count = MAX(r->outlet_count, order->route + 1);
    } else if (order->kind == PREFILL_HANG_UP) {
        o->is_dialled = o->is_up = false;
    } else if (is_live(order)) {
        assert_true(o->free_slots-- > 0);
        push(&r->movers[rank], order);
    } else {
        assert_int_not_equal(rank, 0);
        tell(rank, (prefill_record){PREFILL_PACKED, .packed = {order->pack.span}});
    }
}

static void deliver(outlet *o, prompt *p, const kvx_label *label)
{
    o->sent_count++;
    for (uint32_t head = label->first_head; head < label->first_head + label->head_count; head++) {
        assert_true(side_rank_holds(&r->ranks[0][o->from], label->layer, head));
        assert_true(side_rank_holds(&r->ranks[o->decode][o->to], label->layer, head));
        uint32_t *next = &p->next_token[o->to][label->layer][head];
        assert_true(label->first_token >= *next);
        *next += label->first_token == *next ? label->token_count : 0;
    }
}

/* However the prompt has ended meanwhile, its pages are still its own. */
static void pack(uint32_t rank, const prefill_record *order)
{
    const kvx_label *label = &order->pack.label;
    prompt *p = &r->prompts[label->grant];
    uint32_t first_page = label->first_token / PAGE, end = label->first_token + label->token_count;
    assert_int_equal(order->pack.page_count, howmany(end, PAGE) - first_page);
    for (uint32_t i = label->first_token; i < end; i++) {
        uint32_t page = order->pack.pages[i / PAGE - first_page];
        assert_int_equal(r->cells[label->layer][page * PAGE + i % PAGE], p->topic * LONGEST + i);
    }
    r->largest_frame = MAX(r->largest_frame, label->token_count * label->head_count);
    if (is_live(order))
        deliver(&r->outlets[order->route], p, label);
    tell(rank, (prefill_record){PREFILL_PACKED, .packed = {order->pack.span}});
}

/* Connects, at 1,000 bytes a second for each rank up to its own, or gets a slot back. */
static bool advance_outlet(uint32_t route)
{
    outlet *o = &r->outlets[route];
    if (!o->is_dialled || o->is_stuck || o->from == r->stalled || (o->is_up && !o->sent_count))
        return false;
    if (o->is_up) {
        o->sent_count--, o->free_slots++;
        tell(o->from, (prefill_record){.kind = PREFILL_ROOM, .route = route});
        return true;
    }
    o->is_up = true;
    o->connection++, o->free_slots = SLOTS, o->sent_count = 0;
    tell(o->from, (prefill_record){PREFILL_READY, route,
                                   .ready = {KVX_TCP, "lo", .bytes_per_s = 1000 + 1000ULL * o->from,
                                             .slot_count = SLOTS}});
    return true;
}

static void break_outlet(uint32_t route)
{
    outlet *o = &r->outlets[route];
    if (!o->is_up)
        return;
    o->is_up = false;
    tell(o->from, (prefill_record){PREFILL_BROKEN, route, .broken = {WIRE_FAULT_LOST}});
}

static bool advance_rank(uint32_t rank, uint32_t which)
{
    return rank != r->stalled && (which == 0   ? pop(&r->orders[rank], rank, obey)
                                  : which == 1 ? pop(&r->movers[rank], rank, pack)
                                               : pop(&r->reports[rank], rank, hear));
}

/* Stores one layer, or ends the step. */
static bool advance_step(void)
{
    if (!r->step && !(r->step = engine_plan(r->engine)))
        return false;
    const compute_batch *b = &r->step->batch;
    if (r->stored_count == LAYERS) {
        engine_complete(r->engine);
        r->step = NULL;
    }
    for (uint32_t i = 0; r->step && i < b->sequence_count; i++)
        for (uint32_t row = 0; row < b->sequences[i].row_count; row++) {
            const compute_sequence *s = &b->sequences[i];
            uint32_t at = s->first_position + row;
            r->cells[r->stored_count][s->pages[at / PAGE] * PAGE + at % PAGE] =
                b->tokens[s->first_row + row] * LONGEST + at;
        }
    r->stored_count = r->step ? r->stored_count + 1 : 0;
    prefiller_on_stored(prefill_pairs_prefiller(r->pairs), r->stored_count, 0);
    return true;
}

static void settle(void)
{
    for (int round = 0; round < 100000; round++) {
        bool has_moved = advance_step();
        for (uint32_t i = 0; i < 3 * RANKS; i++)
            has_moved |= advance_rank(i / 3, i % 3);
        for (uint32_t route = 0; route < r->outlet_count; route++)
            has_moved |= advance_outlet(route);
        if (!has_moved)
            return;
    }
    fail();
}

/* The actions */

static void on_send(void *user, uint32_t router, const wire_message *message)
{
    (void)user, (void)router;
    prompt *p = &r->prompts[message->request];
    if (message->kind == WIRE_PAIRED) {
        r->is_ready[message->paired.decode] = message->paired.ready;
        r->bytes_per_s = message->paired.bytes_per_s;
    } else if (message->kind == WIRE_SENT) {
        assert_false(p->is_over);
        assert_int_equal(p->is_committed, message->sent.fault == WIRE_FAULT_NONE);
        p->is_over = true;
    }
}

static status on_locate(void *user, uint32_t router, uint32_t rank, const char *text, address *out)
{
    (void)user, (void)router, (void)rank;
    *out = (address){.text = {text[0]}};
    return STATUS_OK;
}

static void on_order(void *user, uint32_t rank, const prefill_record *order)
{
    (void)user;
    if (rank == 0)
        obey(0, order);
    else
        push(&r->orders[rank], order);
}

static void on_note(void *user, uint64_t route, const kvx_note *note)
{
    (void)user;
    const outlet *o = &r->outlets[route];
    prompt *p = &r->prompts[note->grant];
    assert_true(o->is_up && o->from == 0 && o->to == 0 && o->decode == p->decode);
    if (note->kind != KVX_COMMIT)
        return;
    p->is_committed = true;
    handoff_side side = r->sides[p->decode];
    for (uint32_t rank = 0; rank < side.count; rank++)
        for (uint32_t i = 0; handoff_is_entry(side, rank) && i < LAYERS * HEADS; i++)
            if (side_rank_holds(&side.ranks[rank], i / HEADS, i % HEADS))
                assert_int_equal(p->next_token[rank][i / HEADS][i % HEADS], p->length);
}

/* The routers */

static void say(uint32_t router, wire_message message)
{
    prefill_pairs_on_message(r->pairs, router, &message, 0);
}

static void ask_to_pair(uint32_t router, uint64_t decode)
{
    handoff_side side = r->sides[decode];
    say(router,
        (wire_message){WIRE_PAIR, .pair = {decode, "0,1,2,3,4,5,6,7", side.ranks, side.count}});
}

static const prompt *order(uint32_t router, uint64_t decode, uint32_t topic, uint32_t length)
{
    uint32_t tokens[LONGEST], id = r->prompt_count++;
    assert_true(id < MAX_PROMPTS);
    for (uint32_t i = 0; i < length; i++)
        tokens[i] = topic;
    r->prompts[id] = (prompt){topic, length, router, .decode = decode};
    say(router,
        (wire_message){WIRE_PREFILL, id, 1, .prefill = {tokens, length, {0}, decode, {id, 0}}});
    return &r->prompts[id];
}

static void lose_router(uint32_t router)
{
    for (prompt *p = r->prompts; p < r->prompts + r->prompt_count; p++)
        p->is_over |= p->router == router;
    prefill_pairs_on_router_lost(r->pairs, router, 0);
}

/* Starting and stopping */

static void start(void)
{
    r->stalled = RANKS;
    r->engine = engine_create(&(engine_config){PAGE, PAGES, MAX_PROMPTS, LONGEST, TOPICS, ROWS,
                                               ROWS, .prefix_caching = true, .depth = 1});
    r->pairs =
        prefill_pairs_create(&(prefill_pairs_config){r->engine, kv, r->sides[0], PAGE, 2 * ROWS},
                             &(prefill_pairs_actions){on_send, on_locate, on_order, on_note, NULL});
}

static void start_shaped(side_shape own, side_shape first, side_shape second)
{
    r = mem_alloc(1, sizeof *r);
    const side_shape shapes[] = {own, first, second};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        r->sides[i] = side_make(extent, shapes[i], r->ranks[i]);
    start();
}

/* What a stalled rank still has is not waited for. */
static int stop(void **state)
{
    (void)state;
    for (uint32_t router = 0; router < ROUTERS; router++)
        lose_router(router);
    settle();
    prefill_pairs_destroy(r->pairs);
    assert_int_equal(engine_get_usage(r->engine).held_pages, 0);
    engine_destroy(r->engine);
    for (uint32_t route = 0; route < r->outlet_count; route++)
        assert_true(!r->outlets[route].is_dialled || r->outlets[route].from == r->stalled);
    for (size_t i = 0; r->stalled < RANKS && i < COUNT_OF(r->orders->items); i++)
        buffer_free(&r->orders[r->stalled].items[i]);
    free(r);
    return 0;
}

/* Tests */

static const side_shape ALONE = {1, 1, 1}, TENSOR_2 = {2, 1, 1}, TENSOR_4 = {4, 1, 1};

static void a_pair_is_ready_while_all_its_routes_are(void **state)
{
    (void)state;
    start_shaped(TENSOR_2, ALONE, ALONE);
    ask_to_pair(0, 1);
    assert_false(advance_rank(1, 0)); /* The second route waits for the first's proof. */
    assert_true(advance_outlet(0) && advance_rank(1, 0));
    assert_false(r->is_ready[1]);
    assert_true(order(0, 1, 0, LONGEST)->is_over);
    settle();
    assert_true(r->is_ready[1]);
    assert_int_equal(r->bytes_per_s, 1333); /* Half at 1,000, and half at 2,000. */

    const prompt *p = order(0, 1, 0, LONGEST);
    break_outlet(1);
    assert_true(advance_rank(1, 2));
    assert_true(!r->is_ready[1] && p->is_over && !p->is_committed);
    settle();
    p = order(0, 1, 0, LONGEST);
    settle();
    assert_true(p->is_committed);
}

static void frames_are_full_whatever_their_heads(void **state)
{
    (void)state;
    start_shaped(ALONE, ALONE, TENSOR_4);
    for (uint64_t decode = 1; decode <= DECODERS; decode++) {
        ask_to_pair(0, decode);
        settle();
        assert_int_equal(r->bytes_per_s, 1000);
        r->largest_frame = 0;
        order(0, decode, 0, LONGEST);
        settle();
        assert_int_equal(r->largest_frame, HEAD_TOKENS);
    }
}

static void a_stalled_rank_keeps_the_pages_that_it_was_told_to_read(void **state)
{
    (void)state;
    start_shaped(TENSOR_2, ALONE, ALONE);
    ask_to_pair(0, 1);
    settle();
    r->stalled = 1;
    const prompt *p = order(0, 1, 0, LONGEST);
    settle();
    assert_int_equal(r->orders[1].end - r->orders[1].first, SLOTS);
    say(0, (wire_message){WIRE_UNPAIR, .pair.decode = 1});
    assert_true(p->is_over);
    assert_int_equal(engine_get_usage(r->engine).held_pages, LONGEST / PAGE);
}

static void a_stalled_decode_rank_holds_up_no_other_pair(void **state)
{
    (void)state;
    start_shaped(TENSOR_2, TENSOR_4, TENSOR_2);
    ask_to_pair(0, 1);
    ask_to_pair(0, 2);
    settle();
    r->outlets[3].is_stuck = true;
    for (uint32_t i = 0; i < PAGES * PAGE / LONGEST + 1; i++)
        order(0, 1, i, LONGEST);
    const prompt *other = order(0, 2, TOPICS - 1, LONGEST);
    settle();
    assert_true(other->is_committed && !r->prompts[0].is_over);
    assert_int_equal(engine_get_usage(r->engine).held_pages, LONGEST / PAGE);
}

static void ranks_of_another_model_are_not_dialled(void **state)
{
    (void)state;
    start_shaped(ALONE, TENSOR_2, ALONE);
    say(0, (wire_message){WIRE_PAIR, .pair = {1, "0", r->ranks[1], 1}});
    say(0, (wire_message){WIRE_PAIR, .pair = {1, "0", r->ranks[1], 2}});
    assert_int_equal(r->outlet_count, 0);
}

static void disturb(dice *d)
{
    uint32_t router = dice_below(d, ROUTERS), id = dice_below(d, r->prompt_count);
    uint64_t decode = dice_between(d, 1, DECODERS);
    switch (dice_below(d, 8)) {
    case 0:
        lose_router(router);
        break;
    case 1:
        say(router, (wire_message){WIRE_UNPAIR, .pair.decode = decode});
        break;
    case 2:
    case 3:
        id = r->prompt_count - 1 - id % 3;
        if (id < r->prompt_count) {
            r->prompts[id].is_over = true;
            say(r->prompts[id].router, (wire_message){WIRE_CANCEL, id, .attempt = 1});
        }
        break;
    default: {
        uint32_t route = dice_below(d, r->outlet_count);
        break_outlet(route);
        if (dice_one_in(d, 2))
            advance_outlet(route); /* Before rank 0 has heard of the break. */
    }
    }
    ask_to_pair(router, decode);
}

static void any_order_of_events_ends_every_prompt_and_frees_every_page(void **state)
{
    uint32_t committed_count = 0, failed_count = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        dice d = {seed};
        if (seed)
            stop(state);
        r = mem_alloc(1, sizeof *r);
        for (size_t i = 0; i < COUNT_OF(r->sides); i++)
            r->sides[i] = side_draw(&d, extent, RANKS, r->ranks[i]);
        start();
        ask_to_pair(0, 1);
        ask_to_pair(1, 2);
        settle();

        for (int i = 0; i < 1500; i++) {
            if (dice_one_in(&d, 40))
                order(dice_below(&d, ROUTERS), dice_between(&d, 1, DECODERS),
                      dice_below(&d, TOPICS), dice_between(&d, 1, LONGEST >> dice_below(&d, 4)));
            if (dice_one_in(&d, 100))
                disturb(&d);
            if (dice_one_in(&d, 2))
                advance_step();
            for (uint32_t n = 0; n < 4; n++) {
                advance_rank(dice_below(&d, r->sides[0].count), dice_below(&d, 3));
                advance_outlet(dice_below(&d, r->outlet_count));
            }
        }
        settle();
        assert_int_equal(engine_get_usage(r->engine).held_pages, 0);
        for (const prompt *p = r->prompts; p < r->prompts + r->prompt_count; p++) {
            assert_true(p->is_over);
            committed_count += p->is_committed;
            failed_count += !p->is_committed;
        }

        for (uint64_t decode = 1; decode <= DECODERS; decode++) {
            ask_to_pair(0, decode);
            settle();
            const prompt *p = order(0, decode, 0, LONGEST);
            settle();
            assert_true(p->is_committed);
        }
    }
    assert_true(committed_count > 500 && failed_count > 200);
}

#define TEST(name) cmocka_unit_test_teardown(name, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_pair_is_ready_while_all_its_routes_are),
        TEST(frames_are_full_whatever_their_heads),
        TEST(a_stalled_rank_keeps_the_pages_that_it_was_told_to_read),
        TEST(a_stalled_decode_rank_holds_up_no_other_pair),
        TEST(ranks_of_another_model_are_not_dialled),
        TEST(any_order_of_events_ends_every_prompt_and_frees_every_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

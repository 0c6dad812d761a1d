/* The masks that a request's rules give, and the threads that bring them to a step. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/mem.h"
#include "engine/guide.h"
#include "grammar/regex.h"
#include "tests/support/byte_model.h"
#include "tests/support/says.h"
#include "tests/support/scratch.h"
#include "worker/guides.h"

enum { VOCAB = 264, EOS = BYTE_MODEL_EOS, GATE = BYTE_MODEL_BOS, PATIENCE_S = 60 };

static const uint32_t prompt[] = {GATE, 'p'}, stops[] = {EOS, '!', UINT32_MAX};
static char *folder;
static uint64_t digest;
static grammar_vocabulary *vocabulary;
static buffer program;

static int set_up(void **state)
{
    tokenizer *t;
    assert_int_equal(scratch_create(state), 0);
    byte_model_write(folder = *state);
    assert_int_equal(tokenizer_load(folder, &t), STATUS_OK);
    digest = grammar_digest(t);
    vocabulary = grammar_vocabulary_create(t, VOCAB);
    tokenizer_destroy(t);
    return 0;
}

static int tear_down(void **state)
{
    grammar_vocabulary_destroy(vocabulary);
    buffer_free(&program);
    return scratch_remove(state);
}

/* It lasts until the next call. */
static token_rules matching(const char *pattern)
{
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    buffer_free(&program);
    assert_int_equal(grammar_regex(b, pattern, strlen(pattern), GRAMMAR_REGEX_WHOLE, &root),
                     STATUS_OK);
    assert_int_equal(grammar_builder_finish(b, root, &program), STATUS_OK);
    grammar_builder_destroy(b);
    return (token_rules){(const uint8_t *)program.data, program.size, .grammar_digest = digest};
}

/* In texts, ^ is the gate and $ the end of a sequence. */
static token_request *request_after(token_rules rules, const char *output)
{
    token_request *r = token_request_copy(&(token_request){
        prompt, COUNT_OF(prompt), COUNT_OF(prompt), 64, COUNT_OF(stops), stops, .rules = rules});
    for (; *output; output++)
        token_request_append(r, *output == '^' ? GATE : (uint32_t)*output);
    return r;
}

/* Lists what a mask allows or, after a minus, what it does not. */
static void spell(const uint32_t *mask, buffer *text)
{
    bool allows_most = mask && mask[0] & 1;
    buffer_puts(text, allows_most ? "-" : "");
    for (uint32_t token = 0; mask && token < VOCAB; token++)
        if ((mask[token / 32] >> token % 32 & 1) != allows_most)
            buffer_putc(text, token == EOS ? '$' : (char)token);
    buffer_puts(text, mask ? "" : "all");
}

static void assert_masks(const uint32_t *mask, const uint32_t *filter, const char *expected)
{
    buffer text = {0};
    spell(mask, &text);
    buffer_putc(&text, ' ');
    spell(filter, &text);
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
}

/* Expects "MASK FILTER", "over" or "stuck". */
static void check(token_rules rules, const char *output, const char *expected)
{
    token_request *request = request_after(rules, output);
    guide *g;
    guide_masks masks;
    assert_true(guide_is_needed(request));
    assert_int_equal(guide_create(request, VOCAB, vocabulary, &g), STATUS_OK);
    while (guide_position(g) < request->token_count)
        assert_int_equal(guide_take(g), STATUS_OK);
    if (guide_make_masks(g, &masks) != STATUS_OK) {
        assert_string_equal("stuck", expected);
        assert_says("no token fits");
    } else if (masks.is_over) {
        assert_string_equal("over", expected);
    } else {
        assert_masks(masks.mask, masks.filter, expected);
    }
    guide_destroy(g);
    free(request);
}

static void stop_tokens_come_only_where_a_grammar_is_complete(void **state)
{
    (void)state;
    token_rules rules = matching("[ab!]c?");
    check(rules, "", "ab all");
    check(rules, "a", "!c$ all");
    check(rules, "ac", "!$ all");
    rules.min_tokens = 2;
    check(rules, "a", "!c$ -!$");
    check(rules, "ac", "!$ all");
    rules.min_tokens = 3;
    check(rules, "ac", "over");
}

static void a_gate_counts_once_and_only_in_the_output(void **state)
{
    (void)state;
    token_rules rules = matching("ab");
    rules.has_gate = true;
    rules.gate = GATE;
    check(rules, "", "all -!$");
    check(rules, "ab", "all -!$");
    check(rules, "ax^", "a all");
    check(rules, "^ab", "!$ all");
}

static void a_bad_word_loses_its_last_token(void **state)
{
    (void)state;
    static const uint32_t words[] = {1, 'x', 3, 'a', 'b', 'c', 2, 'b', 'd', 2, 'p', 'q'};
    const token_rules rules = {.bad_words = words, .bad_count = COUNT_OF(words)};
    check(rules, "", "all -x");
    check(rules, "b", "all -dx");
    check(rules, "aab", "all -cdx");
    check(rules, "abp", "all -qx");
}

static void rules_that_leave_no_token_are_an_error(void **state)
{
    (void)state;
    static const uint32_t allowed[] = {'a', '!'}, words[] = {2, 'a', 'a'};
    token_rules rules = {.allowed = allowed,
                         .allowed_count = 2,
                         .bad_words = words,
                         .bad_count = 3,
                         .min_tokens = 2};
    check(rules, "", "all a");
    check(rules, "a", "stuck");

    rules = matching("ab");
    rules.allowed = allowed;
    rules.allowed_count = 1;
    check(rules, "", "a a");
    check(rules, "a", "stuck");
}

/* The threads */

static struct {
    struct event_base *loop;
    worker_guides *guides;
    token_finish finish;
    buffer reason;
    void *to_feed;
    void (*reached)(void *user);
    void *reached_user;
} rig;

static void on_guided(void *user, void *owner, token_finish finish, const char *reason,
                      bool is_requests_fault)
{
    (void)is_requests_fault;
    (void)user;
    assert_ptr_equal(owner, &rig);
    rig.finish = finish;
    buffer_free(&rig.reason);
    buffer_puts(&rig.reason, reason);
}

static void start(const char *tokenizer_folder)
{
    rig.loop = event_base_new();
    assert_int_equal(
        worker_guides_create(rig.loop, tokenizer_folder, VOCAB, on_guided, NULL, &rig.guides),
        STATUS_OK);
    event_base_loopexit(rig.loop, &(struct timeval){.tv_sec = PATIENCE_S});
}

static int stop(void **state)
{
    (void)state;
    worker_guides_destroy(rig.guides);
    event_base_free(rig.loop);
    buffer_free(&rig.reason);
    return 0;
}

static token_finish await(void *handle)
{
    rig.finish = TOKEN_FINISH_COUNT;
    worker_guide_await(handle);
    event_base_loop(rig.loop, EVLOOP_ONCE);
    return rig.finish;
}

static void *open_after(token_rules rules, const char *output)
{
    token_request *request = request_after(rules, output);
    void *handle = worker_guide_open(rig.guides, request, &rig);
    free(request);
    return handle;
}

/* With a token to feed, it is a GPU whose step before draws that, and whose next takes forever. */
static void notify(compute *c, void (*reached)(void *user), void *user)
{
    (void)c;
    rig.reached = reached;
    rig.reached_user = user;
    if (rig.to_feed)
        worker_guide_feed(rig.to_feed, 'b');
    else
        reached(user);
}

static void a_step_waits_for_masks_only_while_that_is_free(void **state)
{
    (void)state;
    start(folder);
    compute device = {.ops = &(compute_ops){.notify = notify}};
    compute_sample samples[] = {{.position = 3}, {.position = 3}};
    engine_draw draws[] = {{open_after(matching("ab?c"), "a"), .sample = &samples[0]},
                           {open_after(matching("xy"), ""), .sample = &samples[1]}};
    const engine_step step = {.guided = draws, .guided_count = 2};
    assert_int_equal(await(draws[0].guide), TOKEN_FINISH_NONE);
    assert_int_equal(await(draws[1].guide), TOKEN_FINISH_NONE);

    worker_guides_serve(&step, &device); /* The second's token never comes. */
    assert_false(draws[0].has_missed);
    assert_true(draws[1].has_missed);
    assert_masks(samples[0].mask, samples[0].filter, "bc all");

    samples[0].position++;
    rig.to_feed = draws[0].guide;
    worker_guides_hold(&step);
    worker_guides_serve(&step, &device);
    rig.reached(rig.reached_user);
    worker_guide_close(draws[0].guide);
    worker_guide_close(draws[1].guide);
    assert_false(draws[0].has_missed);
    assert_masks(samples[0].mask, samples[0].filter, "c all"); /* The step still holds them. */
    worker_guides_let_go(&step);
}

static void assert_ends(token_rules rules, const char *output, token_finish finish,
                        const char *words)
{
    void *handle = open_after(rules, output);
    assert_int_equal(await(handle), finish);
    assert_non_null(strstr(buffer_text(&rig.reason), words));
    worker_guide_close(handle);
}

static void a_guide_says_why_no_token_can_follow(void **state)
{
    (void)state;
    start(folder);
    token_rules rules = matching("ab");
    rules.min_tokens = 9;
    assert_ends(rules, "ab", TOKEN_FINISH_STOP, "");
    assert_ends(rules, "ax", TOKEN_FINISH_ERROR, "");
    rules.grammar_bytes--;
    assert_ends(rules, "", TOKEN_FINISH_ERROR, "");
    rules.grammar_digest++;
    assert_ends(rules, "", TOKEN_FINISH_ERROR, "the same --tokenizer");
}

static void only_a_grammar_needs_the_tokenizer(void **state)
{
    (void)state;
    start("/nonexistent");
    assert_ends(matching("ab"), "", TOKEN_FINISH_ERROR, "the router's --tokenizer");
    assert_ends((token_rules){.allowed = prompt, .allowed_count = 1}, "", TOKEN_FINISH_NONE, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stop_tokens_come_only_where_a_grammar_is_complete),
        cmocka_unit_test(a_gate_counts_once_and_only_in_the_output),
        cmocka_unit_test(a_bad_word_loses_its_last_token),
        cmocka_unit_test(rules_that_leave_no_token_are_an_error),
        cmocka_unit_test_teardown(a_step_waits_for_masks_only_while_that_is_free, stop),
        cmocka_unit_test_teardown(a_guide_says_why_no_token_can_follow, stop),
        cmocka_unit_test_teardown(only_a_grammar_needs_the_tokenizer, stop),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

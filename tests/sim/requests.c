/* A seed's requests. They come in bursts, and most begin like some other. */
#include "base/mem.h"
#include "tests/sim/scenario.h"

enum { MAX_SCORED_PROMPT = 24, MAX_STOPS = 3 };

static uint32_t draw_token(dice *d)
{
    return dice_below(d, sim_poison_token(SCENARIO_VOCABULARY));
}

static void draw_prompt(scenario *s, uint32_t *tokens, uint32_t count)
{
    dice *d = &s->dice;
    dice stem = {dice_below(d, SCENARIO_STEMS)};
    uint32_t shared_count = dice_one_in(d, 4) ? count : dice_below(d, count);
    for (uint32_t i = 0; i < count; i++)
        tokens[i] = draw_token(i < shared_count ? &stem : d);
    if (s->poison_count && dice_one_in(d, 4)) {
        s->poison_count--;
        tokens[dice_below(d, count)] = sim_poison_token(SCENARIO_VOCABULARY);
    }
}

static sim_habits draw_habits(scenario *s)
{
    dice *d = &s->dice;
    sim_habits habits = {.router = dice_below(d, s->config.router_count)};
    if (dice_one_in(d, 10))
        habits.wanted_count = dice_between(d, 1, SCENARIO_MAX_OUTPUT / 2);
    if (dice_one_in(d, 6))
        habits.patience_ns = scenario_draw_ms(s, 0, dice_one_in(d, 2) ? 150 : 2000);
    habits.has_companion = dice_one_in(d, 10);
    return habits;
}

static void on_arrival(void *user, void *load)
{
    (void)load;
    scenario *s = user;
    dice *d = &s->dice;
    bool is_scored = dice_one_in(d, 12);
    uint32_t tokens[SCENARIO_MAX_PROMPT * SCENARIO_MAX_SCALE], stops[MAX_STOPS];
    uint32_t count =
        dice_between(d, 1, is_scored ? MAX_SCORED_PROMPT : SCENARIO_MAX_PROMPT * s->scale);
    draw_prompt(s, tokens, count);
    for (uint32_t i = 0; i < MAX_STOPS; i++)
        stops[i] = draw_token(d);

    token_request request = {
        .tokens = tokens,
        .token_count = count,
        .prompt_count = count,
        .stop_tokens = stops,
        .prompt_top_count = is_scored ? 0 : TOKEN_NO_LOGPROBS,
        .sampling = {.top_p = 1, .repetition_penalty = 1, .top_count = TOKEN_NO_LOGPROBS},
    };
    request.max_tokens = dice_between(d, !is_scored, SCENARIO_MAX_OUTPUT);
    request.stop_count = dice_below(d, MAX_STOPS + 1);
    request.salt[0] = dice_one_in(d, 8);
    request.rules.grammar = (const uint8_t *)"";
    request.rules.grammar_bytes = dice_one_in(d, 4); /* No stand-in reads it. */
    sim_habits habits = draw_habits(s);
    sim_submit(s->world, &request, &habits);
}

void scenario_draw_requests(scenario *s)
{
    dice *d = &s->dice;
    s->poison_count = dice_one_in(d, 5) ? dice_between(d, 1, 2) : 0;
    s->request_count = dice_between(d, 4, SCENARIO_MAX_REQUESTS);
    uint32_t pause_ms = dice_between(d, 100, 1500);
    s->calm_ns = scenario_draw_ms(s, 0, 500);
    for (uint32_t i = 0; i < s->request_count; i++) {
        s->calm_ns += scenario_draw_ms(s, 0, dice_one_in(d, 4) ? pause_ms : 20);
        s->arrivals_ns[i] = s->calm_ns;
        sim_after(s->world, s->calm_ns, on_arrival, s);
    }
}

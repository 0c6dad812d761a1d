/* The clients of a simulated run, which send and judge as `baton-bench serve` does. */
#include "base/mem.h"
#include "bench/plan/play.h"
#include "bench/sim/prompts.h"

static sim_handler send_due;

static void judge(const plan_client *c, uint64_t first_token_ns)
{
    plan_play *r = c->play;
    const load_limits *limits = &r->plan->settings.load.limits;
    const double first_ms = 1e3 * clock_seconds(first_token_ns - c->sent_ns);
    const double whole_ms = 1e3 * clock_seconds(sim_now_ns(r->world) - c->sent_ns);
    const double gap_ms = (whole_ms - first_ms) / MAX(c->request->output_len - 1, 1);
    const bool is_late = first_ms > limits->ttft_ms, is_slow = gap_ms > limits->tpot_ms;
    const bool is_long = whole_ms > limits->e2el_ms, has_waited = first_ms > whole_ms / 2;
    r->late_count += is_late || (is_long && has_waited);
    r->slow_count += is_slow || (is_long && !has_waited);
    r->bad_count += is_late || is_slow || is_long;
}

static void on_token(void *user, const sim_outcome *so_far)
{
    const plan_client *c = user;
    plan_play *r = c->play;
    if (so_far->output_count == 0) {
        r->answered_count++;
    } else if (r->gaps_to_skip-- == 0) {
        r->gaps_s[r->gap_count++] = clock_seconds(sim_now_ns(r->world) - so_far->last_token_ns);
        r->gaps_to_skip = r->gap_stride - 1;
    }
    if (so_far->output_count + 1 == c->request->output_len) {
        judge(c, so_far->output_count ? so_far->first_token_ns : sim_now_ns(r->world));
        r->ended_count++;
        sim_after(r->world, 0, send_due, r);
    }
}

static void on_time(void *user, void *load)
{
    ((plan_play *)user)->is_awaiting = false;
    send_due(user, load);
}

static void on_arrived(void *user, void *load)
{
    (void)load;
    plan_client *c = user;
    const plan_play *r = c->play;
    sim_spell_request(r->traffic, c - r->clients, r->plan->config.vocab_size, r->tokens);
    c->outcome = sim_get_outcome(sim_submit_plain(r->world, r->tokens, c->request->input_len,
                                                  c->request->output_len,
                                                  &(sim_habits){.on_token = on_token, .user = c}));
}

/* Under --max-concurrency a request's times start when it is sent, and otherwise when it is due. */
static void send_due(void *user, void *load)
{
    (void)load;
    plan_play *r = user;
    const load_traffic *traffic = r->traffic;
    const uint64_t now_ns = sim_now_ns(r->world);
    while (!r->is_awaiting && r->sent_count < traffic->count &&
           r->sent_count - r->ended_count < r->most_open) {
        const load_request *request = &traffic->requests[r->sent_count];
        const uint64_t due_ns = r->start_ns + request->due_ns;
        if (due_ns > now_ns) {
            r->is_awaiting = true;
            sim_after(r->world, due_ns - now_ns, on_time, r);
            return;
        }
        plan_client *c = &r->clients[r->sent_count++];
        *c = (plan_client){r, request, r->plan->settings.load.flags.concurrency ? now_ns : due_ns,
                           NULL};
        sim_after(r->world, sim_draw_ns(r->world, plan_wake_ns(r->plan)), on_arrived, c);
    }
}

void plan_start_clients(plan_play *r)
{
    r->start_ns = sim_now_ns(r->world);
    send_due(r, NULL);
}

/* A request's time on a prefill worker.
 *
 *   reserved --ADMITTED--> granted --COMPUTED, SENT--> sent --RECEIVED--> over
 *
 * The two workers report over different links, so RECEIVED may come at any point after the grant.
 */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "router/cluster/state.h"

void handoff_reserve(cluster_request *r)
{
    cluster_pair *pair = r->placement.pair;
    request_attach(r, pair->ends[PREFILL]);
    pair->ends[PREFILL]->owed_tokens += r->placement.credit_tokens;
    pair->owed_bytes += r->placement.size_bytes;
    r->transport = pair->transport;
}

static void return_credit(cluster_request *r)
{
    r->at[PREFILL]->owed_tokens -= r->placement.credit_tokens;
    r->placement.credit_tokens = 0;
    r->is_granted = false;
}

void handoff_end(cluster_request *r)
{
    if (!r->at[PREFILL])
        return;
    if (r->is_granted)
        request_tell(r, PREFILL, (wire_message){.kind = WIRE_CANCEL});
    if (r->is_asked) {
        r->at[PREFILL]->promised_work -= r->placement.work;
        r->placement.work = 0;
    }
    return_credit(r);
    r->placement.pair->owed_bytes -= r->placement.size_bytes;
    r->placement.pair = NULL;
    request_detach(r, PREFILL);
}

static bool has_other_pair(const cluster_member *decode, uint64_t prefill)
{
    const cluster_pair *pair;
    TAILQ_FOREACH (pair, &decode->pairs, links[DECODE])
        if (pair->transport && pair->ends[PREFILL]->id != prefill &&
            member_takes_work(pair->ends[PREFILL]))
            return true;
    return false;
}

/* A prompt gets one more prefill worker. After that, the decode worker is the surest way. */
static bool may_try_another(const cluster_request *r, wire_fault fault)
{
    return (fault == WIRE_FAULT_LOST || fault == WIRE_FAULT_TIMEOUT) && r->at[PREFILL] &&
           !r->failed_prefill && has_other_pair(r->at[DECODE], r->at[PREFILL]->id);
}

static void count_fault(cluster *c, const cluster_request *r, wire_fault fault,
                        bool is_placed_again)
{
    c->stats.fault_counts[fault]++;
    log_warning("a hand-off to decode worker %016" PRIx64 " failed (%s); %s", r->at[DECODE]->id,
                cluster_fault_name(fault),
                is_placed_again ? "the prompt is placed again" : "that worker computes the prompt");
}

static void place_again(cluster *c, cluster_request *r, wire_fault fault)
{
    count_fault(c, r, fault, true);
    r->failed_prefill = r->at[PREFILL]->id;
    request_tell(r, DECODE, (wire_message){.kind = WIRE_CANCEL});
    request_resume(c, r, CLUSTER_RESUME_PREFILL_LOST);
}

/* No KV is coming. A hand-off that is recalled is counted when the decode worker answers. */
static void give_up(cluster *c, cluster_request *r, wire_fault fault)
{
    if (may_try_another(r, fault)) {
        place_again(c, r, fault);
        return;
    }
    handoff_end(r);
    request_tell(r, DECODE, (wire_message){.kind = WIRE_RECALL, .recall = {fault}});
}

void handoff_begin(cluster *c, cluster_request *r, wire_grant grant)
{
    if (!r->at[PREFILL]) {
        give_up(c, r, WIRE_FAULT_LOST);
        return;
    }
    wire_message order = {
        .kind = WIRE_PREFILL,
        .prefill = {r->job->tokens, r->job->token_count - 1, {0}, r->at[DECODE]->id, grant},
    };
    memcpy(order.prefill.salt, r->job->salt, sizeof order.prefill.salt);
    request_tell(r, PREFILL, order);
    r->is_granted = true;
    r->at[PREFILL]->recent_work += r->placement.work;
}

void handoff_on_prefill_lost(cluster *c, cluster_request *r, bool was_draining)
{
    if (r->is_granted && !was_draining)
        request_strike(c, r);
    if (r->is_asked)
        handoff_end(r);
    else if (r->strike_count == CLUSTER_MAX_STRIKES - 1)
        place_again(c, r, WIRE_FAULT_LOST); /* The queue keeps it apart from others like it. */
    else
        give_up(c, r, WIRE_FAULT_LOST);
}

static void on_received(cluster *c, cluster_request *r, const wire_message *message)
{
    wire_fault fault = message->received.fault;
    if (may_try_another(r, fault)) {
        place_again(c, r, fault);
        return;
    }
    if (fault != WIRE_FAULT_NONE) {
        count_fault(c, r, fault, false);
    } else if (r->transport) {
        r->transport->size_bytes += message->received.size_bytes;
        r->transport->frame_count += message->received.frame_count;
        metrics_observe(&r->transport->seconds, clock_seconds(message->received.duration_ns));
        account_received(&r->account, &c->stats,
                         message->received.size_bytes / MAX(r->at[DECODE]->costs.token_bytes, 1));
        bool has_tail = r->account.phase == CLUSTER_PHASE_TRANSFER;
        if (r->placement.pair)
            pair_measure(r->placement.pair, message,
                         has_tail ? c->now_ns - r->account.since_ns : 0);
    }
    account_enter(&r->account,
                  fault == WIRE_FAULT_NONE ? CLUSTER_PHASE_DECODE : CLUSTER_PHASE_PREFILL,
                  c->now_ns);
    handoff_end(r);
}

void handoff_on_message(cluster *c, cluster_request *r, const wire_message *message)
{
    if (message->kind == WIRE_RECEIVED) {
        on_received(c, r, message);
    } else if (message->kind == WIRE_COMPUTED && r->is_granted) {
        account_computed(&r->account, message->computed.wait_ns, c->now_ns);
    } else if (message->kind == WIRE_SENT && r->is_granted) {
        return_credit(r);
        if (message->sent.fault != WIRE_FAULT_NONE)
            give_up(c, r, message->sent.fault);
    }
}

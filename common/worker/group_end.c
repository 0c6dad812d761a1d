/* The end of a group. Every rank that sees a failure tells rank 0 and waits, so that it is not
 * taken for dead itself. Rank 0 picks the cause and tells them all, and each host logs that once.
 */
#include <stdio.h>

#include "base/log.h"
#include "worker/group_state.h"
#include "worker/shape.h"

enum {
    POLL_MS = 1,
    INQUIRY_MS = 250, /* A device may miss a rank a moment before its link or its parent does. */
    PATIENCE_MS = 2000,
    SUSPECT_SILENCE_MS = 4 * WIRE_BEAT_MS,
};

static void stop_loop(worker_group *g)
{
    g->is_ending = true;
    event_base_loopbreak(g->config.loop);
}

/* A host's lowest rank takes the others with it, and rank 0 takes them all. */
static bool is_better(const worker_group *g, uint32_t rank, group_evidence evidence)
{
    if (g->failure.evidence == GROUP_LOST_LINK && g->failure.rank == 0)
        return false;
    if (evidence == GROUP_LOST_LINK && (rank == 0 || g->failure.evidence == GROUP_LOST_LINK))
        return rank == 0 || rank < g->failure.rank;
    return evidence > g->failure.evidence;
}

void group_blame(worker_group *g, uint32_t rank, group_evidence evidence)
{
    stop_loop(g);
    bool has_owned_up = g->members[rank].has_owned_up;
    g->members[rank].has_owned_up |= evidence == GROUP_OWN_WORD && rank > 0;
    if (g->has_verdict || has_owned_up || !is_better(g, rank, evidence))
        return;
    g->failure.evidence = evidence;
    g->failure.rank = rank;
    snprintf(g->failure.story, sizeof g->failure.story, "%s", status_message());
    const group_record blame = {
        .kind = GROUP_BLAME, .rank = rank, .number = evidence, .text = g->failure.story};
    group_tell(g, g->members[0].link, &blame); /* Rank 0 has no link to itself. */
}

void group_take_verdict(worker_group *g, const group_record *end)
{
    stop_loop(g);
    g->has_verdict = true;
    g->failure.evidence = *end->text ? GROUP_VERDICT : GROUP_NO_FAILURE;
    g->failure.rank = end->rank;
    snprintf(g->failure.story, sizeof g->failure.story, "%s", end->text);
}

void worker_group_fail(worker_group *g, const char *message)
{
    if (g->rank_count == 1)
        status_set_message("%s", message);
    else
        status_set_message("%s failed: %s", g->members[g->place.rank].name, message);
    group_blame(g, g->place.rank, GROUP_OWN_WORD);
}

void worker_group_leave(worker_group *g, bool at_once)
{
    if (g->members[0].link)
        group_tell(g, g->members[0].link, &(group_record){.kind = GROUP_LEAVE, .number = at_once});
    else
        stop_loop(g);
}

/* The loop has stopped, and all else with it, so the links and the children are served by hand. */
static void wait_while(worker_group *g, bool (*is_worth_it)(worker_group *g), unsigned most_ms)
{
    const uint64_t deadline_ns = clock_now_ns() + most_ms * NS_PER_MS;
    for (;;) {
        if (g->endpoint)
            wire_serve(g->endpoint);
        group_reap_kin(g);
        if (!is_worth_it(g) || clock_now_ns() > deadline_ns)
            return;
        clock_sleep(POLL_MS * NS_PER_MS);
    }
}

static bool has_link(worker_group *g)
{
    for (uint32_t rank = 0; rank < g->rank_count; rank++)
        if (g->members[rank].link && g->members[rank].silent_ns <= SUSPECT_SILENCE_MS * NS_PER_MS)
            return true;
    return false;
}

static bool awaits_verdict(worker_group *g)
{
    return !g->has_verdict && has_link(g);
}

static void find_verdict(worker_group *g)
{
    if (g->failure.evidence) {
        wait_while(g, has_link, INQUIRY_MS);
        group_blame_silence(g, SUSPECT_SILENCE_MS * NS_PER_MS);
    }
    g->has_verdict = true;
    const group_record end = {.kind = GROUP_END, .rank = g->failure.rank, .text = g->failure.story};
    group_tell_all(g, &end);
}

/* Those that have heard the end, and can be trusted to go by themselves. */
static bool has_leaving_kin(worker_group *g)
{
    for (uint32_t rank = 0; rank < g->rank_count; rank++) {
        const group_rank *m = &g->members[rank];
        if (m->child && rank != g->failure.rank && (m->has_come || g->place.rank > 0))
            return true;
    }
    return false;
}

bool worker_group_end(worker_group *g)
{
    g->is_ending = true;
    if (g->place.rank == 0)
        find_verdict(g);
    else if (g->failure.evidence)
        wait_while(g, awaits_verdict, PATIENCE_MS);

    /* A host's first rank logs what all can know: the verdict, or that rank 0 is gone. */
    const bool is_known = g->has_verdict || (g->failure.rank == 0 && g->members[0].has_come);
    if (g->failure.evidence && (worker_shape_is_first(g->config.options) || !is_known))
        log_error("%s", g->failure.story);
    g->has_verdict = true;

    if (g->place.rank == 0)
        wait_while(g, has_link, PATIENCE_MS);
    if (g->endpoint)
        wire_close(g->endpoint);
    g->endpoint = NULL;
    wait_while(g, has_leaving_kin, PATIENCE_MS);
    group_kill_kin(g);
    wait_while(g, group_reap_kin, PATIENCE_MS);
    return !g->failure.evidence;
}

/* Rank 0 listens, and the others dial. A host's first rank is welcomed before it starts the rest,
 * so a host that is refused has taken no rank's place, and is refused only once. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "wire/identity.h"
#include "worker/group_state.h"
#include "worker/master.h"
#include "worker/shape.h"
#include "worker/worker.h"

/* One end of a link, which may never turn out to be a rank's. */
typedef struct {
    worker_group *group;
    wire_link *link;
    group_rank *member;
    bool is_refused;
} caller;

void group_name(worker_group *g, uint32_t rank, const char *detail)
{
    group_rank *m = &g->members[rank];
    int size =
        snprintf(m->name, sizeof m->name, "rank %u on host %u", rank, worker_group_host(g, rank));
    if (detail)
        snprintf(m->name + size, sizeof m->name - size, " (%s)", detail);
}

static void admit(caller *c, uint32_t rank, const char *detail)
{
    c->member = &c->group->members[rank];
    c->member->link = c->link;
    c->member->has_come = true;
    group_name(c->group, rank, detail);
}

/* Rank 0's side */

static status check_hello(const worker_group *g, const group_record *hello)
{
    if (wire_identity_compare(hello->text, g->terms.data) != STATUS_OK)
        return FAIL(STATUS_INVALID, "the hosts differ in %s. Give them all the same",
                    status_message());
    if (hello->rank >= g->rank_count)
        return FAIL(STATUS_INVALID, "the worker has only %u ranks", g->rank_count);
    if (g->members[hello->rank].has_come)
        return FAIL(STATUS_INVALID,
                    "the worker has its %s already. Give each host a --node-rank of its own, and "
                    "each worker a --master-port",
                    g->members[hello->rank].name);
    return STATUS_OK;
}

static void take_hello(caller *c, const group_record *hello)
{
    worker_group *g = c->group;
    if (check_hello(g, hello) != STATUS_OK) {
        c->is_refused = true;
        log_warning("refused a rank %u (%s), and told it: %s", hello->rank, hello->name,
                    status_message());
        group_tell(g, c->link, &(group_record){.kind = GROUP_REFUSE, .text = status_message()});
        return;
    }
    admit(c, hello->rank, hello->name);
    if (hello->rank % g->host_ranks == 0)
        log_info("%s has come", c->member->name);
    const group_record welcome = {
        .kind = GROUP_WELCOME, .name = g->detail, .number = g->config.transfer->worker};
    group_tell(g, c->link, &welcome);
}

/* The others' side */

static void take_welcome(caller *c, const group_record *welcome)
{
    worker_group *g = c->group;
    admit(c, 0, welcome->name);
    g->config.transfer->worker = worker_rank_id(welcome->number, g->place.rank);
    group_offer(g);
    if (!worker_shape_is_first(g->config.options))
        return;
    log_info("joined %s at %s", c->member->name, g->config.master->text);
    if (group_start_kin(g) != STATUS_OK)
        worker_group_fail(g, status_message());
}

static void take_refusal(worker_group *g, const group_record *refusal)
{
    status_set_message("rank 0 at %s refused %s: %s", g->config.master->text,
                       g->members[g->place.rank].name, refusal->text);
    group_blame(g, g->place.rank, GROUP_OWN_WORD);
}

/* Links */

static void *on_opened(void *group, wire_link *link)
{
    worker_group *g = group;
    caller *c = mem_alloc(1, sizeof *c);
    *c = (caller){.group = g, .link = link};
    const group_record hello = {
        .kind = GROUP_HELLO, .rank = g->place.rank, .name = g->detail, .text = g->terms.data};
    if (g->place.rank > 0)
        group_tell(g, link, &hello);
    return c;
}

/* What dials a wrong port is told so, if it is a worker, and otherwise goes unheard. */
static void hear_stranger(caller *c, const wire_message *message)
{
    worker_group *g = c->group;
    if (message->kind == WIRE_HELLO)
        wire_send(c->link, &(wire_message){
                               .kind = WIRE_REJECT,
                               .reject.reason = "that is no router, but a worker's --master-port",
                           });
    if (message->kind != WIRE_RANK || message->rank.topic != WORKER_TOPIC_GROUP)
        return;

    arena memory = {0};
    group_record r;
    if (group_record_decode(message->rank.bytes, message->rank.size, &memory, &r) == STATUS_OK) {
        if (g->place.rank == 0 && r.kind == GROUP_HELLO)
            take_hello(c, &r);
        else if (g->place.rank > 0 && r.kind == GROUP_WELCOME)
            take_welcome(c, &r);
        else if (g->place.rank > 0 && r.kind == GROUP_REFUSE)
            take_refusal(g, &r);
    }
    arena_free(&memory);
}

static void on_received(void *peer, const wire_message *message)
{
    caller *c = peer;
    worker_group *g = c->group;
    if (c->member)
        group_hear(g, c->member - g->members, message);
    else if (!c->is_refused && !g->is_ending)
        hear_stranger(c, message);
}

static void on_lost(void *peer)
{
    caller *c = peer;
    if (c->member) {
        c->member->link = NULL;
        status_set_message("lost %s: it has ended or been stopped, or its host is cut off",
                           c->member->name);
        group_blame(c->group, c->member - c->group->members, GROUP_LOST_LINK);
    }
    free(c);
}

static status open_endpoint(worker_group *g)
{
    static const wire_handlers handlers = {on_opened, on_received, on_lost};
    const worker_group_config *c = &g->config;
    const wire_key *key = c->transfer->key;
    status result = g->place.rank == 0
                        ? wire_listen(c->loop, c->master, key, &handlers, g, &g->endpoint)
                        : wire_dial(c->loop, c->master, key, &handlers, g, &g->endpoint);
    if (result != STATUS_OK)
        return FAIL(result, "--master-addr and --master-port: %s", status_message());
    wire_call_ends_ranks(g->endpoint);
    return STATUS_OK;
}

void group_follow_master(worker_group *g)
{
    address now;
    if (!worker_master_has_moved(g->config.options, g->config.master, &now))
        return;
    wire_close(g->endpoint);
    g->endpoint = NULL;
    *g->config.master = now;
    if (open_endpoint(g) != STATUS_OK)
        worker_group_fail(g, status_message());
}

status group_meet(worker_group *g)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(g->detail, sizeof g->detail, "%s, pid %d", host, getpid());
    group_name(g, g->place.rank, g->detail);
    g->members[g->place.rank].has_come = true;
    g->start_ns = clock_now_ns();
    worker_shape_terms(g->config.options, &g->terms);
    TRY(open_endpoint(g));
    return g->place.rank == 0 ? group_start_kin(g) : STATUS_OK;
}

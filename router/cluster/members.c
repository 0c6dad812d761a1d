/* Who is in the cluster, and which of them are paired. */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "router/cluster/state.h"
#include "wire/identity.h"

const char *cluster_role_name(wire_role role)
{
    return role == WIRE_ROLE_PREFILL ? "prefill" : "decode";
}

static void log_member(const cluster_member *m, const char *news)
{
    log_info("%s worker %016" PRIx64 " (pid %u) %s", cluster_role_name(m->role), m->id, m->pid,
             news);
}

/* Pairs */

const char *cluster_ring_place(const cluster_pair *pair, wire_role role)
{
    return pair->in_gpu[role] ? "gpu" : "host";
}

cluster_pair *cluster_find_pair(const cluster_member *prefill, uint64_t decode)
{
    cluster_pair *pair;
    TAILQ_FOREACH (pair, &prefill->pairs, link)
        if (pair->decode->id == decode)
            break;
    return pair;
}

static void add_pair(cluster_member *prefill, cluster_member *decode)
{
    cluster_pair *pair = mem_alloc(1, sizeof *pair);
    pair->decode = decode;
    TAILQ_INSERT_TAIL(&prefill->pairs, pair, link);
    prefill->send(prefill->peer,
                  &(wire_message){.kind = WIRE_PAIR, .pair = {decode->id, decode->kv_address}});
}

static void remove_pairs(const cluster_member *gone)
{
    cluster_member *prefill;
    TAILQ_FOREACH (prefill, &gone->cluster->members[WIRE_ROLE_PREFILL], link)
        for (cluster_pair *pair = TAILQ_FIRST(&prefill->pairs), *next; pair; pair = next) {
            next = TAILQ_NEXT(pair, link);
            if (pair->decode == gone)
                prefill->send(prefill->peer,
                              &(wire_message){.kind = WIRE_UNPAIR, .pair = {gone->id, ""}});
            if (pair->decode == gone || prefill == gone) {
                TAILQ_REMOVE(&prefill->pairs, pair, link);
                free(pair);
            }
        }
}

static void check_assembled(cluster *c)
{
    uint32_t ready[WIRE_ROLE_COUNT] = {0}, pair_count = 0;
    const cluster_member *m;
    const cluster_pair *pair;
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++)
        TAILQ_FOREACH (m, &c->members[role], link) {
            ready[role] += m->state == MEMBER_READY;
            TAILQ_FOREACH (pair, &m->pairs, link)
                pair_count += pair->transport != NULL;
        }
    uint32_t prefill = c->config.expected[WIRE_ROLE_PREFILL];
    uint32_t decode = c->config.expected[WIRE_ROLE_DECODE];
    c->assembled |= ready[WIRE_ROLE_PREFILL] >= prefill && ready[WIRE_ROLE_DECODE] >= decode &&
                    pair_count >= prefill * decode;
}

bool cluster_is_healthy(const cluster *c)
{
    return c->assembled && cluster_get_limits(c).vocab_size;
}

static void on_paired(cluster_member *m, const wire_message *message)
{
    cluster_pair *pair = cluster_find_pair(m, message->paired.decode);
    if (!pair)
        return;
    pair->transport = NULL;
    pair->bytes_per_s = 0;
    if (!message->paired.ready)
        return;
    pair->transport = cluster_stats_transport(&m->cluster->stats, message->paired.transport);
    pair->bytes_per_s = message->paired.bytes_per_s;
    snprintf(pair->via, sizeof pair->via, "%s", message->paired.via);
    pair->in_gpu[WIRE_ROLE_PREFILL] = message->paired.from_gpu;
    pair->in_gpu[WIRE_ROLE_DECODE] = message->paired.to_gpu;
    log_info(
        "KV moves from %016" PRIx64 " to %016" PRIx64 " over %s at %.2f GB/s (%s; %s to %s memory)",
        m->id, pair->decode->id, pair->transport->name, pair->bytes_per_s / 1e9, pair->via,
        cluster_ring_place(pair, WIRE_ROLE_PREFILL), cluster_ring_place(pair, WIRE_ROLE_DECODE));
    check_assembled(m->cluster);
}

/* Joining and leaving */

static void retire(cluster_member *m, uint64_t now_ns)
{
    if (m->state == MEMBER_UNKNOWN)
        return;
    log_member(m, "has left");
    remove_pairs(m);
    TAILQ_REMOVE(&m->cluster->members[m->role], m, link);
    m->state = MEMBER_UNKNOWN;
    cluster_evacuate(m, now_ns);
}

static void on_hello(cluster_member *m, const wire_message *message, uint64_t now_ns)
{
    cluster *c = m->cluster;
    m->id = message->hello.worker;
    m->role = message->hello.role;
    m->pid = message->hello.pid;

    /* A worker may notice that its link is lost before we do. */
    cluster_member *old;
    TAILQ_FOREACH (old, &c->members[m->role], link)
        if (old->id == m->id) {
            retire(old, now_ns);
            break;
        }
    m->state = MEMBER_LOADING;
    TAILQ_INSERT_TAIL(&c->members[m->role], m, link);
}

/* Ready members all agree with each other, so the first stands for them all. */
static status check_newcomer(const cluster *c, const wire_message *ready)
{
    const wire_limits *limits = &ready->ready.limits;
    if (!limits->vocab_size || !limits->page_tokens)
        return FAIL(STATUS_INVALID, "it has no vocabulary or no pages");
    const cluster_member *m;
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++)
        TAILQ_FOREACH (m, &c->members[role], link) {
            if (m->state != MEMBER_READY)
                continue;
            if (wire_identity_compare(ready->ready.identity, m->identity) == STATUS_OK)
                return STATUS_OK;
            return FAIL(STATUS_INVALID,
                        "it differs from the workers already there (%s); start every worker on "
                        "the same checkpoint",
                        status_message());
        }
    return STATUS_OK;
}

static void on_ready(cluster_member *m, const wire_message *message, uint64_t now_ns)
{
    cluster *c = m->cluster;
    if (check_newcomer(c, message) != STATUS_OK) {
        log_warning("refused the %s worker with pid %u: %s", cluster_role_name(m->role), m->pid,
                    status_message());
        m->send(m->peer, &(wire_message){.kind = WIRE_REJECT, .reject = {status_message()}});
        retire(m, now_ns);
        return;
    }
    m->state = MEMBER_READY;
    m->identity = mem_printf("%s", message->ready.identity);
    m->kv_address = mem_printf("%s", message->ready.kv_address);
    m->limits = message->ready.limits;
    m->credit_tokens = message->ready.credit_tokens;
    log_member(m, "is ready");

    bool prefills = m->role == WIRE_ROLE_PREFILL;
    cluster_member *other;
    TAILQ_FOREACH (other, &c->members[prefills ? WIRE_ROLE_DECODE : WIRE_ROLE_PREFILL], link)
        if (other->state == MEMBER_READY)
            add_pair(prefills ? m : other, prefills ? other : m);
    check_assembled(c);
}

static void on_load(cluster_member *m, const wire_load *load)
{
    if (load->running < m->load.running || load->held_pages < m->load.held_pages)
        m->full = false;
    m->load = *load;
}

void cluster_receive(cluster_member *m, const wire_message *message, uint64_t now_ns)
{
    if (m->state == MEMBER_UNKNOWN) {
        if (message->kind == WIRE_HELLO && !m->id)
            on_hello(m, message, now_ns);
    } else if (m->state == MEMBER_LOADING) {
        if (message->kind == WIRE_READY)
            on_ready(m, message, now_ns);
    } else if (message->kind == WIRE_LOAD) {
        on_load(m, &message->load);
    } else if (message->kind == WIRE_PAIRED) {
        on_paired(m, message);
    } else {
        cluster_advance(m, message, now_ns);
    }
    /* Tokens are nearly all of the traffic, and only a last one makes room. */
    if (message->kind != WIRE_TOKEN || message->token.finish != TOKEN_FINISH_NONE)
        cluster_dispatch(m->cluster);
}

cluster_member *cluster_join(cluster *c, const cluster_link_ops *ops, void *link)
{
    cluster_member *m = mem_alloc(1, sizeof *m);
    *m = (cluster_member){.cluster = c, .send = ops->send, .peer = link};
    TAILQ_INIT(&m->requests);
    TAILQ_INIT(&m->pairs);
    return m;
}

void cluster_leave(cluster_member *m, uint64_t now_ns)
{
    retire(m, now_ns);
    cluster_dispatch(m->cluster);
    free(m->identity);
    free(m->kv_address);
    free(m);
}

cluster *cluster_create(const cluster_config *config)
{
    cluster *c = mem_alloc(1, sizeof *c);
    c->config = *config;
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++)
        TAILQ_INIT(&c->members[role]);
    TAILQ_INIT(&c->queue);
    cluster_stats_init(&c->stats);
    return c;
}

void cluster_tick(cluster *c, uint64_t now_ns)
{
    (void)now_ns;
    cluster_dispatch(c);
}

bool cluster_has_process(const cluster *c, uint32_t pid)
{
    const cluster_member *m;
    for (wire_role role = 0; role < WIRE_ROLE_COUNT; role++)
        TAILQ_FOREACH (m, &c->members[role], link)
            if (m->pid == pid)
                return true;
    return false;
}

void cluster_write_progress(const cluster *c, buffer *text)
{
    buffer_puts(text, TAILQ_EMPTY(&c->members[WIRE_ROLE_DECODE]) ? "No decode worker has joined."
                                                                 : "The workers are loading.");
}

void cluster_destroy(cluster *c)
{
    assert(c->free_slot_count == c->slot_count);
    free(c->slots);
    free(c->free_slots);
    free(c);
}

#include "router/children.h"

#include <inttypes.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"
#include "base/spawn.h"
#include "router/programs.h"
#include "router/vitals.h"
#include "worker/environment.h"

static const uint64_t GRACE_NS = 3 * NS_PER_S;

typedef struct {
    children *all;
    wire_role role;
    char *program;
    buffer arguments;
    vitals vitals;
    struct event *restart, *last_words;

    pid_t pid;   /* 0 while it is not running. The rest is about this life. */
    uint64_t id; /* In the cluster, where a worker of another host or container may have its pid. */
    enum { SPARED, KILLED_HUNG, KILLED_ALONE, KILLED_STALE } fate;
    uint32_t lost_host;
} child;

struct children {
    void (*started)(void *user); /* Or NULL. */
    void *watcher;
    struct event_base *loop;
    children_config config;
    struct event *sigchld, *check;
    child **items;
    uint32_t count;
};

static status spawn(child *c)
{
    randombytes_buf(&c->id, sizeof c->id);
    c->id |= 1; /* As every worker's is. */
    char id[64];
    snprintf(id, sizeof id, WORKER_ID_VARIABLE "=%016" PRIx64, c->id);
    TRY(spawn_start_with(c->program, &c->arguments, &(spawn_extras){.variable = id}, &c->pid));
    c->fate = SPARED;
    if (c->all->started)
        c->all->started(c->all->watcher);
    return STATUS_OK;
}

static void restart_later(child *c)
{
    uint64_t pause_ns = vitals_end(&c->vitals) * NS_PER_MS;
    log_warning("%s; starting it again in %.1f s", status_message(), clock_seconds(pause_ns));
    loop_start_timer(c->restart, pause_ns);
}

static void on_restart(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    if (spawn(user) != STATUS_OK)
        restart_later(user);
}

static vitals_sign sign_of(const children *all, const child *c)
{
    if (cluster_has_ready_worker(all->config.workers, c->id))
        return VITALS_READY;
    return cluster_has_worker(all->config.workers, c->id) ? VITALS_LOADING : VITALS_ABSENT;
}

static void on_check(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    const children *all = user;
    for (uint32_t i = 0; i < all->count; i++) {
        child *c = all->items[i];
        if (c->pid == 0 || !vitals_check(&c->vitals, sign_of(all, c)))
            continue;
        log_warning("%s (pid %d) has been out of the cluster for %" PRIu64 " s, and is killed",
                    basename(c->program), c->pid, c->vitals.absent_ms / 1000);
        c->fate = KILLED_HUNG;
        kill(c->pid, SIGKILL);
    }
}

static void on_last_words_over(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    child *c = user;
    c->fate = KILLED_ALONE;
    kill(c->pid, SIGKILL);
}

void children_give_up(children *all, uint32_t index, uint32_t host)
{
    child *c = all->items[index];
    if (c->pid == 0 || evtimer_pending(c->last_words, NULL))
        return;
    c->lost_host = host;
    loop_start_timer(c->last_words, GRACE_NS);
}

static void describe_end(const child *c, int how)
{
    char *name = mem_printf("%s (pid %d)", basename(c->program), c->pid);
    if (WIFSIGNALED(how) && c->fate == KILLED_HUNG)
        status_set_message("%s was stopped or hung", name);
    else if (WIFSIGNALED(how) && c->fate == KILLED_ALONE)
        status_set_message("%s lost its ranks on host %u (see the log there)", name, c->lost_host);
    else
        spawn_describe_end(name, how);
    free(name);
}

static bool has_running(const children *all, wire_role role)
{
    for (uint32_t i = 0; i < all->count; i++)
        if (all->items[i]->pid && all->items[i]->role == role)
            return true;
    return false;
}

static void on_sigchld(evutil_socket_t number, short what, void *user)
{
    (void)number, (void)what;
    children *all = user;
    for (uint32_t i = 0; i < all->count; i++) {
        child *c = all->items[i];
        int how;
        if (c->pid == 0 || waitpid(c->pid, &how, WNOHANG) <= 0)
            continue;
        describe_end(c, how);
        c->pid = 0;
        evtimer_del(c->last_words);
        if (c->fate == KILLED_STALE && spawn(c) == STATUS_OK)
            continue;
        children_end end = {
            .index = i,
            .role = c->role,
            .exit_status = WIFEXITED(how) ? WEXITSTATUS(how) : -1,
            .was_asked = spawn_was_asked(how),
            .was_ready = c->vitals.was_ready,
            .was_last = !has_running(all, c->role),
        };
        if (all->config.ended(all->config.user, &end))
            restart_later(c);
    }
}

children *children_create(struct event_base *loop, const children_config *config)
{
    children *all = mem_alloc(1, sizeof *all);
    *all = (children){.loop = loop, .config = *config};
    all->sigchld = evsignal_new(loop, SIGCHLD, on_sigchld, all);
    evsignal_add(all->sigchld, NULL);
    all->check = event_new(loop, -1, EV_PERSIST, on_check, all);
    if (config->workers)
        loop_start_timer(all->check, VITALS_CHECK_MS * NS_PER_MS);
    return all;
}

status children_add(children *all, wire_role role, const buffer *arguments)
{
    static const char *const programs[WIRE_ROLE_COUNT] = {"prefilld", "decoded"};
    char *path;
    TRY(programs_find(programs[role], &path));

    child *c = mem_alloc(1, sizeof *c);
    c->all = all;
    c->role = role;
    c->program = path;
    buffer_append(&c->arguments, arguments->data, arguments->size);
    c->restart = evtimer_new(all->loop, on_restart, c);
    c->last_words = evtimer_new(all->loop, on_last_words_over, c);
    c->vitals.meeting_ms = all->config.meeting_ns / NS_PER_MS;
    all->items = mem_resize(all->items, all->count + 1, sizeof(child *));
    all->items[all->count++] = c;
    return STATUS_OK;
}

uint32_t children_count(const children *all)
{
    return all->count;
}

status children_start(children *all, uint32_t index)
{
    child *c = all->items[index];
    if (c->pid == 0)
        return spawn(c);
    log_warning("%s (pid %d) has outlived its rank 0, and is killed", basename(c->program), c->pid);
    c->fate = KILLED_STALE;
    kill(c->pid, SIGKILL);
    return STATUS_OK;
}

void children_watch(children *all, void (*started)(void *user), void *user)
{
    all->started = started;
    all->watcher = user;
}

pid_t children_pid(const children *all, uint32_t index)
{
    return all->items[index]->pid;
}

static void reap(const child *c, uint64_t deadline_ns)
{
    while (waitpid(c->pid, NULL, WNOHANG) == 0) {
        if (clock_now_ns() > deadline_ns) {
            log_warning("%s (pid %d) did not stop, and is killed", basename(c->program), c->pid);
            kill(c->pid, SIGKILL);
            waitpid(c->pid, NULL, 0);
            return;
        }
        clock_sleep(2 * NS_PER_MS);
    }
}

void children_destroy(children *all)
{
    for (uint32_t i = 0; i < all->count; i++) {
        const child *c = all->items[i];
        if (c->pid) {
            kill(c->pid, SIGCONT);
            kill(c->pid, SIGINT);
        }
    }
    uint64_t deadline_ns = clock_now_ns() + GRACE_NS;
    for (uint32_t i = 0; i < all->count; i++) {
        child *c = all->items[i];
        if (c->pid)
            reap(c, deadline_ns);
        event_free(c->restart);
        event_free(c->last_words);
        free(c->program);
        buffer_free(&c->arguments);
        free(c);
    }
    event_free(all->check);
    event_free(all->sigchld);
    free(all->items);
    free(all);
}

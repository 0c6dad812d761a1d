/* The ranks that a host's first one starts: the same program, with the flags that it was given. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/mem.h"
#include "base/spawn.h"
#include "worker/group_state.h"

bool group_reap_kin(worker_group *g)
{
    bool is_any_left = false;
    for (uint32_t rank = 0; rank < g->rank_count; rank++) {
        group_rank *m = &g->members[rank];
        int how;
        if (!m->child || waitpid(m->child, &how, WNOHANG) == 0) {
            is_any_left |= m->child != 0;
            continue;
        }
        m->child = 0;
        if (spawn_was_asked(how)) {
            worker_group_leave(g, true);
        } else {
            spawn_describe_end(m->name, how);
            group_blame(g, rank, GROUP_EXIT);
        }
    }
    return is_any_left;
}

void group_kill_kin(const worker_group *g)
{
    for (uint32_t rank = 0; rank < g->rank_count; rank++)
        if (g->members[rank].child)
            kill(g->members[rank].child, SIGKILL);
}

static void on_sigchld(evutil_socket_t number, short events, void *group)
{
    (void)number, (void)events;
    group_reap_kin(group);
}

static status start(worker_group *g, const char *program, uint32_t rank)
{
    const address *master = g->config.master;
    buffer words = {0};
    buffer_append(&words, g->config.arguments->data, g->config.arguments->size);
    buffer_add_word(&words, "--master-addr=%.*s", (int)(strrchr(master->text, ':') - master->text),
                    master->text);
    buffer_add_word(&words, "--master-port=%u", address_port(master));
    buffer_add_word(&words, "--as-rank=%u", rank);
    status result = spawn_start(program, &words, &g->members[rank].child);
    buffer_free(&words);

    char *detail =
        mem_printf("%.*s, pid %d", (int)strcspn(g->detail, ","), g->detail, g->members[rank].child);
    group_name(g, rank, detail);
    free(detail);
    return result;
}

status group_start_kin(worker_group *g)
{
    char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        return FAIL(STATUS_SYSTEM, "cannot find this program, to start the other ranks: %s",
                    strerror(errno));
    g->sigchld = evsignal_new(g->config.loop, SIGCHLD, on_sigchld, g);
    evsignal_add(g->sigchld, NULL);
    status result = STATUS_OK;
    for (uint32_t i = 1; i < g->host_ranks && result == STATUS_OK; i++)
        result = start(g, program, g->place.rank + i);
    free(program);
    return result;
}

#include "router/children.h"

#include <argz.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "router/programs.h"
#include "router/vitals.h"

enum { EXIT_CANNOT_RUN = 127 };

static const uint64_t GRACE_NS = 3 * NS_PER_S;

typedef struct child {
    struct child *next;
    wire_role role;
    char **argv; /* argv[0] is its own allocation, and the rest point into `words`. */
    char *words;
    pid_t pid; /* 0 while it is not running. */
    vitals vitals;
    bool is_hung; /* And we have killed it. */
    struct event *restart;
} child;

struct children {
    struct event_base *loop;
    const cluster *workers;
    struct event *sigchld, *check;
    children_ended *ended;
    void *user;
    child *first;
};

/* Runs between fork and exec in a program with threads, so it makes only system calls. */
static _Noreturn void become(char **argv, pid_t parent)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    /* The router alone decides when its workers stop. Outside the terminal's group, writing to the
     * log could earn a SIGTTOU. */
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
        execv(argv[0], argv);
    _exit(EXIT_CANNOT_RUN);
}

static status spawn(child *c)
{
    /* In the child, the event loop's handlers would report its signals as ours. */
    sigset_t every, before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    pid_t parent = getpid(), pid = fork();
    if (pid == 0)
        become(c->argv, parent);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (pid < 0)
        return FAIL(STATUS_SYSTEM, "cannot start %s: %s", c->argv[0], strerror(errno));
    c->pid = pid;
    c->is_hung = false;
    return STATUS_OK;
}

static void restart_later(child *c)
{
    uint64_t pause_ns = vitals_end(&c->vitals) * NS_PER_MS;
    log_warning("%s; starting it again in %.1f s", status_message(), clock_seconds(pause_ns));
    struct timeval pause = clock_timeval(pause_ns);
    evtimer_add(c->restart, &pause);
}

static void on_restart(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    if (spawn(user) != STATUS_OK)
        restart_later(user);
}

static vitals_sign sign_of(const children *all, const child *c)
{
    if (cluster_has_ready_process(all->workers, c->pid))
        return VITALS_READY;
    return cluster_has_process(all->workers, c->pid) ? VITALS_LOADING : VITALS_ABSENT;
}

static void on_check(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    const children *all = user;
    for (child *c = all->first; c; c = c->next) {
        if (c->pid == 0 || !vitals_check(&c->vitals, sign_of(all, c)))
            continue;
        log_warning("%s (pid %d) has been out of the cluster for %u s, and is killed",
                    basename(c->argv[0]), c->pid, c->vitals.absent_ms / 1000);
        c->is_hung = true;
        kill(c->pid, SIGKILL);
    }
}

static void describe_end(const child *c, int how)
{
    const char *name = basename(c->argv[0]);
    if (WIFEXITED(how))
        status_set_message("%s (pid %d) ended with status %d", name, c->pid, WEXITSTATUS(how));
    else if (c->is_hung)
        status_set_message("%s (pid %d) was stopped or hung", name, c->pid);
    else
        status_set_message("%s (pid %d) was ended by signal %d (%s%s)", name, c->pid, WTERMSIG(how),
                           strsignal(WTERMSIG(how)),
                           WTERMSIG(how) == SIGKILL ? ", perhaps for want of memory" : "");
}

static bool has_running(const children *all, wire_role role)
{
    const child *c = all->first;
    while (c && (c->pid == 0 || c->role != role))
        c = c->next;
    return c;
}

/* A worker that is asked ends with 0, unless it has yet to reach main. */
static bool was_asked(int how)
{
    return WIFEXITED(how) ? WEXITSTATUS(how) == EXIT_SUCCESS
                          : WTERMSIG(how) == SIGTERM || WTERMSIG(how) == SIGINT;
}

static void on_sigchld(evutil_socket_t number, short what, void *user)
{
    (void)number, (void)what;
    children *all = user;
    for (child *c = all->first; c; c = c->next) {
        int how;
        if (c->pid == 0 || waitpid(c->pid, &how, WNOHANG) <= 0)
            continue;
        describe_end(c, how);
        c->pid = 0;
        children_end end = {
            .role = c->role,
            .exit_status = WIFEXITED(how) ? WEXITSTATUS(how) : -1,
            .was_asked = was_asked(how),
            .was_ready = c->vitals.was_ready,
            .was_last = !has_running(all, c->role),
        };
        if (all->ended(all->user, &end))
            restart_later(c);
    }
}

children *children_create(struct event_base *loop, const cluster *workers, children_ended *ended,
                          void *user)
{
    children *all = mem_alloc(1, sizeof *all);
    *all = (children){.loop = loop, .workers = workers, .ended = ended, .user = user};
    all->sigchld = evsignal_new(loop, SIGCHLD, on_sigchld, all);
    evsignal_add(all->sigchld, NULL);
    struct timeval period = clock_timeval(VITALS_CHECK_MS * NS_PER_MS);
    all->check = event_new(loop, -1, EV_PERSIST, on_check, all);
    event_add(all->check, &period);
    return all;
}

status children_start(children *all, wire_role role, const buffer *arguments)
{
    static const char *const programs[WIRE_ROLE_COUNT] = {"prefilld", "decoded"};
    char *path;
    TRY(programs_find(programs[role], &path));

    child *c = mem_alloc(1, sizeof *c);
    c->role = role;
    c->words = mem_copy(arguments->data, arguments->size, 1);
    c->argv = mem_alloc(argz_count(c->words, arguments->size) + 2, sizeof *c->argv);
    c->argv[0] = path;
    argz_extract(c->words, arguments->size, c->argv + 1);
    c->restart = evtimer_new(all->loop, on_restart, c);
    c->next = all->first;
    all->first = c;
    return spawn(c);
}

static void reap(const child *c, uint64_t deadline_ns)
{
    while (waitpid(c->pid, NULL, WNOHANG) == 0) {
        if (clock_now_ns() > deadline_ns) {
            log_warning("%s (pid %d) did not stop, and is killed", basename(c->argv[0]), c->pid);
            kill(c->pid, SIGKILL);
            waitpid(c->pid, NULL, 0);
            return;
        }
        nanosleep(&(struct timespec){.tv_nsec = 2 * NS_PER_MS}, NULL);
    }
}

void children_destroy(children *all)
{
    for (const child *c = all->first; c; c = c->next) {
        if (c->pid) {
            kill(c->pid, SIGCONT);
            kill(c->pid, SIGINT);
        }
    }
    uint64_t deadline_ns = clock_now_ns() + GRACE_NS;
    for (child *c = all->first, *next; c; c = next) {
        next = c->next;
        if (c->pid)
            reap(c, deadline_ns);
        event_free(c->restart);
        free(c->argv[0]);
        free(c->argv);
        free(c->words);
        free(c);
    }
    event_free(all->check);
    event_free(all->sigchld);
    free(all);
}

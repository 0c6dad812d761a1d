#include "router/launcher.h"

#include <errno.h>
#include <event2/buffer.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mem.h"
#include "base/spawn.h"
#include "router/programs.h"

#define REMEDY "install the " LAUNCHER_PROGRAM " of this release"

/* For its workers to free their GPUs, and for Ray to hear of it. */
static const uint64_t GRACE_NS = 10 * NS_PER_S;

/* From the socket's closing to the end of the process, whose status says more. */
static const uint64_t EXIT_LAG_NS = 2 * NS_PER_S;

struct launcher {
    launcher_listener *listener;
    void *user;
    pid_t pid;
    int fd;
    struct evbuffer *in, *out;
    struct event *readable, *writable, *sigchld, *deadline;
    uint64_t answer_timeout_ns;
    bool has_reserved, has_hung_up, is_over;
};

/* It stays a zombie, so that the number of its process group is not given out again. */
static bool has_ended(const launcher *l, int *how)
{
    siginfo_t end = {0};
    waitid(P_PID, l->pid, &end, WEXITED | WNOHANG | WNOWAIT);
    *how = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : W_EXITCODE(0, end.si_status);
    return end.si_pid != 0;
}

/* Hearing */

static void tell(launcher *l, const launcher_message *message)
{
    l->has_reserved |= message->kind == LAUNCHER_RESERVED;
    l->is_over = message->kind != LAUNCHER_RESERVED;
    evtimer_del(l->deadline);
    if (l->is_over)
        event_del(l->readable);
    l->listener(l->user, message);
}

static void tell_failure(launcher *l)
{
    launcher_message message = {.kind = LAUNCHER_ERROR, .exit_status = EXIT_FAILURE};
    snprintf(message.why, sizeof message.why, "%s", status_message());
    if (!l->is_over)
        tell(l, &message);
}

static status take_line(launcher *l, const char *line, size_t size)
{
    launcher_message message;
    TRY(launcher_message_parse(line, size, &message));
    if (l->has_reserved && message.kind != LAUNCHER_ERROR)
        return FAIL(STATUS_INVALID, "it is a second answer");
    tell(l, &message);
    return STATUS_OK;
}

static status take_lines(launcher *l)
{
    while (!l->is_over) {
        ev_ssize_t end = evbuffer_search(l->in, "\n", 1, NULL).pos;
        size_t size = end < 0 ? evbuffer_get_length(l->in) : (size_t)end;
        if (size > LAUNCHER_MAX_LINE_KIB << 10)
            return FAIL(STATUS_INVALID, "it has over %d KiB", LAUNCHER_MAX_LINE_KIB);
        if (end < 0)
            break;
        TRY(take_line(l, (const char *)evbuffer_pullup(l->in, end + 1), size));
        evbuffer_drain(l->in, size + 1);
    }
    return STATUS_OK;
}

/* Takes all that has come. That is bounded, as two lines at most are heard. */
static void on_readable(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    launcher *l = user;
    int size = 0;
    while (!l->is_over && (size = evbuffer_read(l->in, l->fd, -1)) > 0) {
        if (take_lines(l) == STATUS_OK)
            continue;
        status_set_message(LAUNCHER_PROGRAM " sent a wrong line: %s; " REMEDY, status_message());
        tell_failure(l);
    }
    if (l->is_over || (size < 0 && errno == EAGAIN))
        return;
    l->has_hung_up = true;
    event_del(l->readable);
    loop_start_timer(l->deadline, EXIT_LAG_NS);
}

/* The socket may stay open in a process that it started. */
static void on_sigchld(evutil_socket_t number, short what, void *user)
{
    (void)number, (void)what;
    launcher *l = user;
    int how;
    if (!has_ended(l, &how))
        return;
    on_readable(l->fd, EV_READ, l);
    char *name = mem_printf(LAUNCHER_PROGRAM " (pid %d)", l->pid);
    spawn_describe_end(name, how);
    free(name);
    tell_failure(l);
}

static void on_deadline(evutil_socket_t fd, short what, void *user)
{
    (void)fd, (void)what;
    launcher *l = user;
    if (l->has_hung_up)
        status_set_message(LAUNCHER_PROGRAM " (pid %d) has closed its socket; " REMEDY, l->pid);
    else
        status_set_message(LAUNCHER_PROGRAM " has placed no workers in %g s; see `ray status`, or "
                                            "raise --join-timeout",
                           clock_seconds(l->answer_timeout_ns));
    tell_failure(l);
}

/* Speaking */

/* Any other failure means that it has gone, which the reading side reports. */
static void on_writable(evutil_socket_t fd, short what, void *user)
{
    (void)what;
    launcher *l = user;
    if ((evbuffer_write(l->out, fd) >= 0 || errno == EAGAIN) && evbuffer_get_length(l->out))
        event_add(l->writable, NULL);
}

void launcher_say(launcher *l, const char *line)
{
    evbuffer_add(l->out, line, strlen(line));
    on_writable(l->fd, EV_WRITE, l);
}

/* Its life */

static status spawn(const char *path, pid_t *pid, int *fd)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL(STATUS_SYSTEM, "cannot make a socket for %s: %s", path, strerror(errno));
    char words[] = "launch";
    status result = spawn_start_with(path, &(buffer){.data = words, .size = sizeof words},
                                     &(spawn_extras){.channel = &ends[1]}, pid);
    close(ends[1]);
    if (result != STATUS_OK) {
        close(ends[0]);
        return result;
    }
    evutil_make_socket_nonblocking(ends[0]);
    *fd = ends[0];
    return STATUS_OK;
}

status launcher_start(struct event_base *loop, uint64_t answer_timeout_ns,
                      launcher_listener *listener, void *user, launcher **out)
{
    char *path = programs_search(LAUNCHER_PROGRAM);
    if (!path)
        return FAIL(STATUS_NOT_FOUND, LAUNCHER_PROGRAM " is neither beside baton nor on PATH; "
                                                       "install it where Ray is installed");
    pid_t pid;
    int fd;
    status result = spawn(path, &pid, &fd);
    free(path);
    TRY(result);

    launcher *l = mem_alloc(1, sizeof *l);
    *l = (launcher){
        .listener = listener,
        .user = user,
        .pid = pid,
        .fd = fd,
        .in = evbuffer_new(),
        .out = evbuffer_new(),
        .readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, l),
        .writable = event_new(loop, fd, EV_WRITE, on_writable, l),
        .sigchld = evsignal_new(loop, SIGCHLD, on_sigchld, l),
        .deadline = evtimer_new(loop, on_deadline, l),
        .answer_timeout_ns = answer_timeout_ns,
    };
    loop_start_timer(l->deadline, answer_timeout_ns);
    event_add(l->readable, NULL);
    evsignal_add(l->sigchld, NULL);
    event_active(l->sigchld, EV_SIGNAL, 1); /* It may have ended already. */
    *out = l;
    return STATUS_OK;
}

void launcher_dismiss(launcher *l)
{
    shutdown(l->fd, SHUT_RDWR);
    kill(l->pid, SIGCONT);
    const uint64_t deadline_ns = clock_now_ns() + GRACE_NS;
    for (int how; !has_ended(l, &how);) {
        if (clock_now_ns() > deadline_ns) {
            log_warning(LAUNCHER_PROGRAM " (pid %d) did not stop, and is killed", l->pid);
            break;
        }
        clock_sleep(2 * NS_PER_MS);
    }
    launcher_kill(l);
}

void launcher_kill(launcher *l)
{
    kill(l->pid, SIGKILL); /* It may have yet to make its group. */
    kill(-l->pid, SIGKILL);
    waitpid(l->pid, NULL, 0);
    event_free(l->readable);
    event_free(l->writable);
    event_free(l->sigchld);
    event_free(l->deadline);
    evbuffer_free(l->in);
    evbuffer_free(l->out);
    close(l->fd);
    free(l);
}

#include "bench/process.h"

#include <argz.h>
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "bench/kv/child.h"
#include "bench/kv/listener.h"
#include "router/programs.h"

enum { QUOTED_BYTES = 700 };

static status spawn(bench_process *p, char *path, const buffer *words)
{
    p->log = memfd_create(p->name, MFD_CLOEXEC);
    if (p->log < 0)
        return FAIL(STATUS_SYSTEM, "cannot keep the log of %s: %s", p->name, strerror(errno));
    char **argv = mem_alloc(argz_count(words->data, words->size) + 2, sizeof *argv);
    argv[0] = path;
    argz_extract(words->data, words->size, argv + 1);

    pid_t pid;
    status result = bench_child_fork(&pid);
    if (pid == 0) {
        dup2(p->log, STDOUT_FILENO);
        dup2(p->log, STDERR_FILENO);
        if (!p->far || bench_lab_enter_far(p->far) == STATUS_OK) {
            execvp(path, argv);
            status_set_message("cannot run it: %s", strerror(errno));
        }
        dprintf(STDERR_FILENO, "%s\n", status_message());
        _exit(EXIT_FAILURE);
    }
    free(argv);
    if (result == STATUS_OK)
        p->pid = pid;
    else
        close(p->log);
    return result;
}

status bench_process_start(bench_process *p, const char *program, const buffer *words)
{
    char *path;
    TRY(programs_find(program, &path));
    p->name = program;
    status result = spawn(p, path, words);
    free(path);
    return result;
}

void bench_process_quote(const bench_process *p)
{
    struct stat log;
    char tail[QUOTED_BYTES + 1] = "";
    if (fstat(p->log, &log) != 0 ||
        pread(p->log, tail, QUOTED_BYTES, MAX(log.st_size - QUOTED_BYTES, 0)) <= 0)
        return;
    /* A wrong command line ends with a pointer to --help. */
    char *end = strstr(tail, "\nSee `");
    if (end || (end = strrchr(tail, '\n')))
        *end = '\0';
    const char *line = strrchr(tail, '\n');
    status_set_message("%s; %s last said: %s", status_message(), p->name, line ? line + 1 : tail);
}

static void forget(bench_process *p)
{
    close(p->log);
    p->pid = 0;
}

status bench_process_check(bench_process *p)
{
    int how;
    if (p->pid && waitpid(p->pid, &how, WNOHANG) == 0)
        return STATUS_OK;
    status_set_message("%s has ended", p->name);
    if (p->pid) {
        if (WIFSIGNALED(how))
            status_set_message("%s was ended by SIG%s", p->name, sigabbrev_np(WTERMSIG(how)));
        bench_process_quote(p);
        forget(p);
    }
    return STATUS_SYSTEM;
}

void bench_process_stop(bench_process *p)
{
    if (!p->pid)
        return;
    bench_child_stop(p->pid);
    forget(p);
}

status bench_process_run(const char *line)
{
    buffer words = {0};
    buffer_add_word(&words, "%s", line);
    for (size_t i = 0; i < words.size; i++)
        words.data[i] = words.data[i] == ' ' ? '\0' : words.data[i];
    size_t skipped = strlen(words.data) + 1;

    bench_process p = {.name = words.data};
    status result = spawn(&p, words.data,
                          &(buffer){.data = words.data + skipped, .size = words.size - skipped});
    if (result == STATUS_OK) {
        int how;
        if (TEMP_FAILURE_RETRY(waitpid(p.pid, &how, 0)) < 0 || how != 0) {
            result = FAIL(STATUS_SYSTEM, "`%s` failed", line);
            bench_process_quote(&p);
        }
        forget(&p);
    }
    buffer_free(&words);
    return result;
}

status bench_make_key(int *fd)
{
    uint8_t secret[32];
    randombytes_buf(secret, sizeof secret);
    *fd = memfd_create("baton-key", 0);
    if (*fd < 0 || write(*fd, secret, sizeof secret) != sizeof secret)
        return FAIL(STATUS_SYSTEM, "cannot keep a cluster key: %s", strerror(errno));
    return STATUS_OK;
}

status bench_find_port(address *at)
{
    int fd;
    TRY(bench_listener_bind(at, &fd));
    close(fd);
    return STATUS_OK;
}

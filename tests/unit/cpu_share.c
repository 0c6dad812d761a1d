/* Sharing memory between real processes. Whoever fills it writes its own pid there. */
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/mem.h"
#include "compute/cpu/share.h"

enum {
    COUNT = 1200000, /* Pids: a few huge pages, and part of one. */
    LONG_MS = 20000,
    SHORT_MS = 500,
    FILLING = -1, /* A child's report that it has begun to fill. */
    NOBODY = 65534,
};

/* A child reports over `link`, and lives until it is killed. */
typedef struct {
    pid_t pid;
    int link;
} child;

typedef struct {
    const char *key;
    uint32_t patience_ms;
    bool pauses; /* While filling, until a byte comes. */
    int link;
} plan;

static char key[64], other_key[64];
static child children[8];
static size_t child_count;

static void report(int link, pid_t value)
{
    if (write(link, &value, sizeof value) != sizeof value)
        _exit(1);
}

static pid_t hear(const child *c)
{
    pid_t value = 0;
    assert_int_equal(poll(&(struct pollfd){c->link, POLLIN, 0}, 1, LONG_MS), 1);
    assert_int_equal(read(c->link, &value, sizeof value), sizeof value);
    return value;
}

static status fill(void *user, void *memory)
{
    const plan *p = user;
    if (p->pauses) {
        report(p->link, FILLING);
        poll(&(struct pollfd){p->link, POLLIN, 0}, 1, LONG_MS);
    }
    for (pid_t *at = memory, pid = getpid(); at < (pid_t *)memory + COUNT; at++)
        *at = pid;
    return STATUS_OK;
}

static status open_share(plan *p, cpu_share **out)
{
    uint64_t patience_ns = (p->patience_ms ? p->patience_ms : LONG_MS) * NS_PER_MS;
    return cpu_share_open(&(cpu_share_request){p->key, COUNT * sizeof(pid_t), fill, p, patience_ns},
                          out);
}

/* Who filled it; or 0 if it is not whole. */
static pid_t filler_of(const cpu_share *share)
{
    const pid_t *pids = cpu_share_data(share);
    return memcmp(pids, pids + 1, (COUNT - 1) * sizeof *pids) == 0 ? pids[0] : 0;
}

/* Returns twice, with a pid of 0 in the child. */
static child *fork_child(void)
{
    int links[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, links), 0);
    child *c = &children[child_count++];
    c->pid = fork();
    assert_true(c->pid >= 0);
    c->link = links[c->pid == 0];
    close(links[c->pid != 0]);
    if (c->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(60);
    }
    return c;
}

static _Noreturn void report_and_stay(const child *self, pid_t value)
{
    report(self->link, value);
    pause();
    _exit(0);
}

static child *start(plan p)
{
    child *c = fork_child();
    if (c->pid == 0) {
        cpu_share *share;
        p.link = c->link;
        report_and_stay(c, open_share(&p, &share) == STATUS_OK ? filler_of(share) : 0);
    }
    return c;
}

static child *start_filler(plan p)
{
    child *c = start(p);
    assert_int_equal(hear(c), p.pauses ? FILLING : c->pid);
    return c;
}

static void end(child *c)
{
    if (c->pid > 0) {
        kill(c->pid, SIGKILL);
        waitpid(c->pid, NULL, 0);
        close(c->link);
    }
    c->pid = 0;
}

static void freeze(const child *c)
{
    kill(c->pid, SIGSTOP);
    assert_int_equal(waitpid(c->pid, NULL, WUNTRACED), c->pid);
}

static int end_all(void **state)
{
    (void)state;
    while (child_count > 0)
        end(&children[--child_count]);
    return 0;
}

static void test_only_the_same_key_shares(void **state)
{
    (void)state;
    child *first = start_filler((plan){.key = key});
    assert_int_equal(hear(start((plan){.key = key})), first->pid);
    start_filler((plan){.key = other_key});
    start_filler((plan){.key = NULL});
}

static void test_one_of_a_crowd_fills(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(children); i++)
        start((plan){.key = key});
    pid_t filler = hear(&children[0]);
    assert_true(filler > 0);
    for (size_t i = 1; i < COUNT_OF(children); i++)
        assert_int_equal(hear(&children[i]), filler);
}

static void test_the_copy_lasts_as_long_as_any_holder(void **state)
{
    (void)state;
    child *holder = start_filler((plan){.key = key});
    const pid_t filler = holder->pid;
    for (int i = 0; i < 3; i++) {
        child *next = start((plan){.key = key});
        assert_int_equal(hear(next), filler);
        end(holder);
        holder = next;
    }
    end(holder);
    start_filler((plan){.key = key});
}

static void test_a_slow_filler_is_waited_for(void **state)
{
    (void)state;
    child *first = start_filler((plan){.key = key, .pauses = true});
    child *second = start((plan){.key = key, .patience_ms = SHORT_MS});
    usleep(2 * SHORT_MS * 1000);
    report(first->link, 0);
    assert_int_equal(hear(second), first->pid);
}

static void test_a_waiter_takes_over_from_a_dead_filler(void **state)
{
    (void)state;
    child *first = start_filler((plan){.key = key, .pauses = true});
    child *second = start((plan){.key = key});
    usleep(50000);
    end(first);
    assert_int_equal(hear(second), second->pid);
    assert_int_equal(hear(start((plan){.key = key})), second->pid);
}

static void test_stopped_holders_block_nobody(void **state)
{
    (void)state;
    child *first = start_filler((plan){.key = key}), *second = start((plan){.key = key});
    assert_int_equal(hear(second), first->pid);
    freeze(first);
    child *third = start((plan){.key = key});
    assert_int_equal(hear(third), first->pid);
    freeze(second);
    freeze(third);
    start_filler((plan){.key = key, .patience_ms = SHORT_MS});
}

static void test_a_receiver_cannot_write(void **state)
{
    (void)state;
    child *first = start_filler((plan){.key = key});
    cpu_share *share;
    assert_int_equal(open_share(&(plan){.key = key}, &share), STATUS_OK);
    assert_int_equal(filler_of(share), first->pid);
    assert_int_equal(mprotect((void *)cpu_share_data(share), 1, PROT_READ | PROT_WRITE), -1);
    cpu_share_close(share);
}

/* The address that `key` stands for, from the one listener that this process then has. */
static socklen_t find_name(struct sockaddr_un *name)
{
    cpu_share *share;
    assert_int_equal(open_share(&(plan){.key = key}, &share), STATUS_OK);
    socklen_t size = 0;
    bool found = false;
    for (int descriptor = 0; !found && descriptor < 256; descriptor++) {
        size = sizeof *name;
        found = getsockname(descriptor, (struct sockaddr *)name, &size) == 0 &&
                strncmp(name->sun_path + 1, "baton-weights", 13) == 0;
    }
    cpu_share_close(share);
    assert_true(found);
    return size;
}

static void test_another_user_neither_takes_nor_gives(void **state)
{
    (void)state;
    if (geteuid() != 0)
        skip(); /* Only root can be two users. */
    struct sockaddr_un name = {0};
    const socklen_t size = find_name(&name);

    child *holder = start_filler((plan){.key = key}), *taker = fork_child();
    if (taker->pid == 0) {
        int s = socket(AF_UNIX, SOCK_STREAM, 0);
        bool asked = setuid(NOBODY) == 0 && connect(s, (struct sockaddr *)&name, size) == 0;
        report_and_stay(taker, asked ? (pid_t)read(s, &(char){0}, 1) : -1);
    }
    assert_int_equal(hear(taker), 0);
    end(holder);

    /* It never answers, so only a check of its user lets a process with endless patience go on. */
    child *giver = fork_child();
    if (giver->pid == 0) {
        int s = socket(AF_UNIX, SOCK_STREAM, 0);
        report_and_stay(giver, setuid(NOBODY) == 0 &&
                                   bind(s, (struct sockaddr *)&name, size) == 0 &&
                                   listen(s, 8) == 0);
    }
    assert_true(hear(giver));
    start_filler((plan){.key = key, .patience_ms = 10 * LONG_MS});
}

int main(void)
{
    snprintf(key, sizeof key, "test %d", getpid());
    snprintf(other_key, sizeof other_key, "other test %d", getpid());
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_only_the_same_key_shares, end_all),
        cmocka_unit_test_teardown(test_one_of_a_crowd_fills, end_all),
        cmocka_unit_test_teardown(test_the_copy_lasts_as_long_as_any_holder, end_all),
        cmocka_unit_test_teardown(test_a_slow_filler_is_waited_for, end_all),
        cmocka_unit_test_teardown(test_a_waiter_takes_over_from_a_dead_filler, end_all),
        cmocka_unit_test_teardown(test_stopped_holders_block_nobody, end_all),
        cmocka_unit_test_teardown(test_a_receiver_cannot_write, end_all),
        cmocka_unit_test_teardown(test_another_user_neither_takes_nor_gives, end_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Control links between real processes that are killed, stopped and restarted. The other process
 * is this program, run as `wire_link listen|dial ADDRESS`: it sends each message back. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/support/link_end.h"
#include "tests/support/says.h"

enum { BUSY_S = 6 /* Longer than a stopped process is given. */ };

static void *echo_opened(void *user, wire_link *link)
{
    (void)user;
    return link;
}

static void echo_received(void *link, const wire_message *message)
{
    if (message->kind == WIRE_RECALL)
        sleep(BUSY_S);
    wire_send(link, message);
    if (message->kind == WIRE_REJECT)
        event_base_loopbreak(link_end_loop());
}

static void echo_lost(void *link)
{
    (void)link;
}

static const wire_handlers ECHO = {echo_opened, echo_received, echo_lost};

static int run_echo(const char *role, const char *text)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    address at;
    wire_endpoint *endpoint;
    if (address_parse(text, &at) != STATUS_OK ||
        (strcmp(role, "listen") == 0
             ? wire_listen(link_end_loop(), &at, NULL, &ECHO, NULL, &endpoint)
             : wire_dial(link_end_loop(), &at, NULL, &ECHO, NULL, &endpoint)) != STATUS_OK)
        return EXIT_FAILURE;
    event_base_dispatch(link_end_loop());
    wire_close(endpoint);
    return EXIT_SUCCESS;
}

/* An end in this process, and the process at the other end. */
typedef struct {
    link_end end;
    bool we_listen;
    pid_t pid;
} pair;

static void spawn_echo(pair *p)
{
    char *argv[] = {"wire_link", p->we_listen ? "dial" : "listen", p->end.at.text, NULL};
    assert_int_equal(posix_spawn(&p->pid, "/proc/self/exe", NULL, NULL, argv, environ), 0);
}

static void kill_echo(pair *p)
{
    kill(p->pid, SIGKILL);
    assert_int_equal(waitpid(p->pid, NULL, 0), p->pid);
}

static void start_pair(pair *p, bool we_listen)
{
    p->we_listen = we_listen;
    link_end_listen(&p->end, "127.0.0.1:0");
    if (!we_listen) {
        address router = p->end.at;
        wire_close(p->end.endpoint);
        link_end_dial(&p->end, &router);
    }
    spawn_echo(p);
    AWAIT(p->end.link);
}

static void end_pair(pair *p)
{
    wire_close(p->end.endpoint);
    assert_int_equal(p->end.lost, p->end.opened);
    kill_echo(p);
}

static void round_trip(link_end *end, unsigned count, uint32_t token_count)
{
    unsigned expected = end->received + count;
    link_end_send(end, end->last_request + 1, count, token_count);
    AWAIT(end->received == expected);
    assert_false(end->skipped);
}

static void messages_come_once_and_in_order(void **state)
{
    (void)state;
    for (int we_listen = 0; we_listen < 2; we_listen++) {
        pair p;
        start_pair(&p, we_listen);
        round_trip(&p.end, 20000, 1);
        round_trip(&p.end, 3, 1 << 20);
        for (int i = 0; i < 50; i++)
            round_trip(&p.end, 1, 0);
        assert_int_equal(p.end.lost, 0);
        end_pair(&p);
    }
}

/* By default ZeroMQ drops what is past the thousandth unread frame. */
static void a_backlog_of_frames_loses_none(void **state)
{
    (void)state;
    enum { FRAMES = 5000 };
    for (int we_listen = 0; we_listen < 2; we_listen++) {
        pair p;
        start_pair(&p, we_listen);
        kill(p.pid, SIGSTOP);
        for (unsigned i = 1; i <= FRAMES; i++) {
            link_end_send(&p.end, i, 1, 1000);
            event_base_loop(link_end_loop(), EVLOOP_NONBLOCK);
        }
        kill(p.pid, SIGCONT);
        AWAIT(p.end.received == FRAMES);
        assert_false(p.end.skipped);
        end_pair(&p);
    }
}

static void a_restart_makes_a_new_link_and_replays_nothing(void **state)
{
    (void)state;
    for (int we_listen = 0; we_listen < 2; we_listen++) {
        pair p;
        start_pair(&p, we_listen);
        for (unsigned round = 1; round <= 4; round++) {
            kill_echo(&p);
            spawn_echo(&p);
            if (round % 2)
                usleep(300000); /* ZeroMQ reconnects before the loop hears of the loss. */
            link_end_send(&p.end, 1000, 10, 1); /* An echo of these would count as a skip. */
            AWAIT(p.end.lost == round && p.end.opened == round + 1);
            round_trip(&p.end, 10, 1);
        }
        assert_int_equal(p.end.lost, 4);
        end_pair(&p);
    }
}

static void a_death_loses_only_its_own_idle_link(void **state)
{
    (void)state;
    pair p;
    start_pair(&p, true);
    pair first = p;
    spawn_echo(&p);
    AWAIT(p.end.opened == 2);
    kill_echo(&first);
    AWAIT(p.end.lost == 1);
    round_trip(&p.end, 1, 1);
    assert_int_equal(p.end.lost, 1);
    end_pair(&p);
}

static void last_words_come_before_the_loss(void **state)
{
    (void)state;
    for (int we_listen = 0; we_listen < 2; we_listen++) {
        pair p;
        start_pair(&p, we_listen);
        wire_send(p.end.link, &(wire_message){.kind = WIRE_REJECT, .request = 1});
        AWAIT(p.end.lost == 1);
        assert_int_equal(p.end.received, 1);
        end_pair(&p);
    }
}

static void a_stopped_peer_is_lost_and_a_busy_one_is_not(void **state)
{
    (void)state;
    pair stopped[2], busy[2];
    for (int i = 0; i < 2; i++) {
        start_pair(&stopped[i], i);
        start_pair(&busy[i], i);
        kill(stopped[i].pid, SIGSTOP);
        wire_send(busy[i].end.link, &(wire_message){.kind = WIRE_RECALL, .request = 1});
    }
    for (int i = 0; i < 2; i++) {
        AWAIT(stopped[i].end.lost == 1 && busy[i].end.received == 1);
        assert_int_equal(busy[i].end.lost, 0);
        kill(stopped[i].pid, SIGCONT);
        AWAIT(stopped[i].end.link);
        round_trip(&stopped[i].end, 1, 1);
        end_pair(&stopped[i]);
        end_pair(&busy[i]);
    }
}

static unsigned count_inherited_descriptors(void)
{
    unsigned count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

static void children_inherit_no_descriptor(void **state)
{
    (void)state;
    unsigned before = count_inherited_descriptors();
    pair listener, dialler;
    start_pair(&listener, true);
    start_pair(&dialler, false);
    assert_int_equal(count_inherited_descriptors(), before);
    end_pair(&listener);
    end_pair(&dialler);
}

static void a_port_in_use_is_named(void **state)
{
    (void)state;
    link_end first;
    link_end_listen(&first, "127.0.0.1:0");
    wire_endpoint *second;
    assert_int_equal(wire_listen(link_end_loop(), &first.at, NULL, &ECHO, NULL, &second),
                     STATUS_SYSTEM);
    assert_says(first.at.text);
    assert_says("in use");
    wire_close(first.endpoint);
}

int main(int argc, char **argv)
{
    if (argc == 3)
        return run_echo(argv[1], argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(children_inherit_no_descriptor),
        cmocka_unit_test(messages_come_once_and_in_order),
        cmocka_unit_test(a_backlog_of_frames_loses_none),
        cmocka_unit_test(a_restart_makes_a_new_link_and_replays_nothing),
        cmocka_unit_test(a_death_loses_only_its_own_idle_link),
        cmocka_unit_test(last_words_come_before_the_loss),
        cmocka_unit_test(a_stopped_peer_is_lost_and_a_busy_one_is_not),
        cmocka_unit_test(a_port_in_use_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

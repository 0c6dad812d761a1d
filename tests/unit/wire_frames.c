/* A control link against a peer that breaks the protocol: a bare socket, driven by the test. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zmq.h>

#include "base/mem.h"
#include "tests/support/link_end.h"
#include "wire/frame.h"

enum { EPOCH = 77, URL_SIZE = 128 };

static void *context;

typedef struct {
    void *socket;
    char route[UINT8_MAX]; /* Of the latest frame, if this is a ROUTER. */
    int route_size;
    bool is_router;
} bare;

static bare bare_open(int type)
{
    bare b = {.socket = zmq_socket(context, type), .is_router = type == ZMQ_ROUTER};
    zmq_setsockopt(b.socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    return b;
}

static bare bare_worker(const address *router)
{
    bare b = bare_open(ZMQ_DEALER);
    char url[URL_SIZE];
    snprintf(url, sizeof url, "tcp://%s", router->text);
    assert_int_equal(zmq_connect(b.socket, url), 0);
    return b;
}

/* Also starts the real worker that dials it. */
static bare bare_router(link_end *worker)
{
    bare b = bare_open(ZMQ_ROUTER);
    assert_int_equal(zmq_bind(b.socket, "tcp://127.0.0.1:0"), 0);
    char url[URL_SIZE];
    zmq_getsockopt(b.socket, ZMQ_LAST_ENDPOINT, url, &(size_t){sizeof url});
    address at;
    assert_int_equal(address_parse(url + strlen("tcp://"), &at), STATUS_OK);
    link_end_dial(worker, &at);
    return b;
}

static void bare_send(bare *b, const void *bytes, size_t size)
{
    if (b->is_router)
        zmq_send(b->socket, b->route, b->route_size, ZMQ_SNDMORE);
    assert_int_equal(zmq_send(b->socket, bytes, size, 0), size);
}

static wire_frame header(wire_frame_type type, uint32_t epoch, uint32_t sequence)
{
    return (wire_frame){WIRE_FRAME_MAGIC, WIRE_VERSION, type, epoch, sequence};
}

/* Sends the header with one message, less so many of its last bytes. */
static void bare_send_message(bare *b, wire_frame frame, size_t cut_bytes)
{
    buffer bytes = {0};
    buffer_append(&bytes, &frame, sizeof frame);
    wire_encode(&(wire_message){.kind = WIRE_CANCEL}, &bytes);
    bare_send(b, bytes.data, bytes.size - cut_bytes);
    buffer_free(&bytes);
}

static bool bare_receive(bare *b, wire_frame *frame)
{
    if (b->is_router) {
        b->route_size = zmq_recv(b->socket, b->route, sizeof b->route, ZMQ_DONTWAIT);
        if (b->route_size < 0)
            return false;
    }
    return zmq_recv(b->socket, frame, sizeof *frame, ZMQ_DONTWAIT) >= 0;
}

static wire_frame bare_expect(bare *b, wire_frame_type type)
{
    wire_frame frame;
    AWAIT(bare_receive(b, &frame) && frame.type == type);
    return frame;
}

static wire_frame bare_greet(bare *b, uint16_t version)
{
    wire_frame greeting = header(WIRE_FRAME_GREETING, EPOCH, 0);
    greeting.version = version;
    bare_send(b, &greeting, sizeof greeting);
    return bare_expect(b, WIRE_FRAME_WELCOME);
}

/* Returns the link's epoch. */
static uint32_t bare_welcome(bare *b, uint16_t version)
{
    wire_frame frame = bare_expect(b, WIRE_FRAME_GREETING);
    frame.type = WIRE_FRAME_WELCOME;
    frame.version = version;
    bare_send(b, &frame, sizeof frame);
    return frame.epoch;
}

typedef enum { GAP, REPEAT, OTHER_EPOCH, CUT_MESSAGE, CUT_HEADER, OVERSIZED, FAULT_COUNT } fault;

/* Sends one good frame, one bad one, and a good one again. */
static void commit_fault(bare *b, fault f, uint32_t epoch)
{
    bare_send_message(b, header(WIRE_FRAME_MESSAGES, epoch, 0), 0);
    if (f == OVERSIZED) {
        void *zeros = mem_alloc(WIRE_FRAME_MAX_BYTES + 1, 1);
        memcpy(zeros, (wire_frame[]){header(WIRE_FRAME_MESSAGES, epoch, 1)}, sizeof(wire_frame));
        bare_send(b, zeros, WIRE_FRAME_MAX_BYTES + 1);
        free(zeros);
    } else {
        uint32_t sequence = 1 + (f == GAP) - (f == REPEAT);
        bare_send_message(b, header(WIRE_FRAME_MESSAGES, epoch + (f == OTHER_EPOCH), sequence),
                          (f == CUT_MESSAGE) + (f == CUT_HEADER) * sizeof(wire_frame));
    }
    bare_send_message(b, header(WIRE_FRAME_MESSAGES, epoch, 2), 0);
}

static void a_router_drops_a_faulty_link_and_says_so(void **state)
{
    (void)state;
    link_end router;
    link_end_listen(&router, "127.0.0.1:0");
    for (unsigned f = 0; f < FAULT_COUNT; f++) {
        bare worker = bare_worker(&router.at);
        bare_greet(&worker, WIRE_VERSION);
        commit_fault(&worker, f, EPOCH);
        AWAIT(router.lost == f + 1);
        if (f != OVERSIZED) /* That one ends the connection itself. */
            bare_expect(&worker, WIRE_FRAME_FAREWELL);
        assert_int_equal(router.received, f + 1);
        zmq_close(worker.socket);
    }
    wire_close(router.endpoint);
}

static void a_worker_drops_a_faulty_link_and_dials_again(void **state)
{
    (void)state;
    link_end worker;
    bare router = bare_router(&worker);
    for (unsigned f = 0; f < FAULT_COUNT; f++) {
        commit_fault(&router, f, bare_welcome(&router, WIRE_VERSION));
        AWAIT(worker.lost == f + 1);
        assert_int_equal(worker.received, f + 1);
    }
    wire_frame farewell = header(WIRE_FRAME_FAREWELL, bare_welcome(&router, WIRE_VERSION), 0);
    bare_send(&router, &farewell, sizeof farewell);
    bare_expect(&router, WIRE_FRAME_GREETING);
    assert_int_equal(worker.lost, FAULT_COUNT + 1);
    wire_close(worker.endpoint);
    zmq_close(router.socket);
}

static void one_turn_sends_one_frame(void **state)
{
    (void)state;
    link_end worker;
    bare router = bare_router(&worker);
    bare_welcome(&router, WIRE_VERSION);
    AWAIT(worker.link);
    for (unsigned turn = 0; turn < 3; turn++) {
        link_end_send(&worker, 1, 100, 1);
        assert_int_equal(bare_expect(&router, WIRE_FRAME_MESSAGES).sequence, turn);
    }
    link_end_run(50);
    assert_false(bare_receive(&router, &(wire_frame){0}));
    wire_close(worker.endpoint);
    zmq_close(router.socket);
}

static bool logged(const char *format)
{
    char log[4096] = "", wanted[256];
    snprintf(wanted, sizeof wanted, format, WIRE_VERSION + 1, WIRE_VERSION);
    return pread(STDERR_FILENO, log, sizeof log - 1, 0) > 0 && strstr(log, wanted);
}

static int capture_log(void **state)
{
    static int saved;
    saved = dup(STDERR_FILENO);
    *state = &saved;
    int log = memfd_create("log", 0);
    dup2(log, STDERR_FILENO);
    return close(log);
}

static int release_log(void **state)
{
    dup2(*(int *)*state, STDERR_FILENO);
    return close(*(int *)*state);
}

static void a_router_names_both_versions(void **state)
{
    (void)state;
    link_end router;
    link_end_listen(&router, "127.0.0.1:0");
    bare worker = bare_worker(&router.at);
    assert_int_equal(bare_greet(&worker, WIRE_VERSION + 1).version, WIRE_VERSION);
    assert_true(logged("a worker speaks protocol version %d, and this router version %d"));
    assert_int_equal(router.opened, 0);
    zmq_close(worker.socket);
    wire_close(router.endpoint);
}

static void a_worker_names_both_versions_and_waits_for_another_router(void **state)
{
    (void)state;
    link_end worker, right;
    bare wrong = bare_router(&worker);
    bare_welcome(&wrong, WIRE_VERSION + 1);
    AWAIT(logged("speaks protocol version %d, and this worker version %d"));
    assert_int_equal(worker.opened, 0);

    zmq_close(wrong.socket);
    zmq_ctx_term(context); /* Only this waits until the port is free. */
    context = zmq_ctx_new();
    link_end_listen(&right, worker.at.text);
    AWAIT(worker.link);
    wire_close(worker.endpoint);
    wire_close(right.endpoint);
}

static void send_raw(const address *to, const void *bytes, size_t size)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (const struct sockaddr *)&to->storage, to->size), 0);
    assert_true(send(fd, bytes, size, MSG_NOSIGNAL) >= 0);
    link_end_run(1);
    close(fd);
}

static void garbage_on_the_port_harms_no_link(void **state)
{
    (void)state;
    link_end router, worker;
    link_end_listen(&router, "127.0.0.1:0");
    link_end_dial(&worker, &router.at);
    AWAIT(worker.link);

    static const char request[] = "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n";
    send_raw(&router.at, request, strlen(request));
    unsigned seed = 1;
    for (int round = 0; round < 100; round++) {
        uint8_t noise[2000];
        for (size_t i = 0; i < sizeof noise; i++)
            noise[i] = rand_r(&seed) % (round % 2 ? 256 : 8);
        if (round % 3 == 0) /* ZeroMQ's own signature. */
            memcpy(noise, (uint8_t[]){0xff, 0, 0, 0, 0, 0, 0, 0, 1, 0x7f}, 10);
        send_raw(&router.at, noise, rand_r(&seed) % sizeof noise);
    }
    bare stranger = bare_worker(&router.at);
    for (int part = 0; part < 100; part++)
        zmq_send(stranger.socket, "part", 4, ZMQ_SNDMORE);
    bare_send(&stranger, "", 0);
    bare_send_message(&stranger, header(WIRE_FRAME_MESSAGES, EPOCH, 0), 0);
    bare_greet(&stranger, WIRE_VERSION + 1); /* The answer shows that all before it was read. */

    link_end_send(&worker, 1, 1, 1);
    AWAIT(router.last_request == 1);
    assert_int_equal(router.received, 1);
    assert_int_equal(router.opened, 1);
    assert_int_equal(router.lost + worker.lost, 0);
    zmq_close(stranger.socket);
    wire_close(worker.endpoint);
    wire_close(router.endpoint);
}

int main(void)
{
    context = zmq_ctx_new();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_router_drops_a_faulty_link_and_says_so),
        cmocka_unit_test(a_worker_drops_a_faulty_link_and_dials_again),
        cmocka_unit_test(one_turn_sends_one_frame),
        cmocka_unit_test_setup_teardown(a_router_names_both_versions, capture_log, release_log),
        cmocka_unit_test_setup_teardown(a_worker_names_both_versions_and_waits_for_another_router,
                                        capture_log, release_log),
        cmocka_unit_test(garbage_on_the_port_harms_no_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

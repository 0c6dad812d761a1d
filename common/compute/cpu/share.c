#include "compute/cpu/share.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "compute/cpu/mapping.h"
#include "compute/cpu/thread.h"

enum {
    PROTOCOL_VERSION = 1,
    SEALS = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE,
    RETRY_US = 5000,
    LONGEST_FILL_S = 900, /* For a holder that answers, but never finishes. */
};

struct cpu_share {
    cpu_mapping mapping;
    int memory, listener, stop; /* Descriptors, or -1. */
    atomic_bool filled;
    bool serving;
    pthread_t server;
};

typedef struct {
    struct sockaddr_un un;
    socklen_t size;
} share_name;

/* An answer is one byte. Once the memory is filled, it and the listener come with the byte. */
typedef struct {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
    struct msghdr header;
} answer;

typedef enum { HOLDER_SILENT, HOLDER_FILLING, HOLDER_GAVE, HOLDER_FOREIGN } holder_state;

static void answer_init(answer *a)
{
    *a = (answer){.data = {&a->byte, 1}};
    a->header = (struct msghdr){.msg_iov = &a->data,
                                .msg_iovlen = 1,
                                .msg_control = a->control,
                                .msg_controllen = sizeof a->control};
}

static void close_descriptor(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static share_name name_of(const cpu_share_request *request)
{
    XXH128_hash_t hash = XXH3_128bits_withSeed(request->key, strlen(request->key), request->size);
    share_name name = {.un.sun_family = AF_UNIX};
    int length = snprintf(name.un.sun_path + 1, sizeof name.un.sun_path - 1,
                          "baton-weights-%d-%u-%016" PRIx64 "%016" PRIx64, PROTOCOL_VERSION,
                          geteuid(), hash.high64, hash.low64);
    name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    return name;
}

/* An abstract socket has no permissions, so each end checks the other. */
static bool peer_is_this_user(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

static void send_answer(const cpu_share *share, int connection)
{
    answer a;
    answer_init(&a);
    if (share->filled) {
        int descriptors[] = {share->memory, share->listener};
        struct cmsghdr *rights = (struct cmsghdr *)a.control;
        rights->cmsg_len = CMSG_LEN(sizeof descriptors);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), descriptors, sizeof descriptors);
    } else {
        a.header.msg_controllen = 0;
    }
    sendmsg(connection, &a.header, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void *serve(void *user)
{
    const cpu_share *share = user;
    struct pollfd events[] = {{share->stop, POLLIN, 0}, {share->listener, POLLIN, 0}};
    while (!events[0].revents) {
        poll(events, COUNT_OF(events), -1);
        int connection = accept4(share->listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection < 0 && errno != EAGAIN)
            usleep(RETRY_US); /* Out of descriptors: the listener stays readable. */
        if (connection >= 0 && peer_is_this_user(connection))
            send_answer(share, connection);
        close_descriptor(&connection);
    }
    return NULL;
}

static status start_serving(cpu_share *share)
{
    share->stop = eventfd(0, EFD_CLOEXEC);
    if (share->stop < 0)
        return FAIL(STATUS_SYSTEM, "cannot make an eventfd: %s", strerror(errno));
    TRY(cpu_thread_start("weights", serve, share, &share->server));
    share->serving = true;
    return STATUS_OK;
}

static bool claim_name(cpu_share *share, const share_name *name)
{
    share->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (share->listener >= 0 &&
        bind(share->listener, (const struct sockaddr *)&name->un, name->size) == 0 &&
        listen(share->listener, SOMAXCONN) == 0)
        return true;
    close_descriptor(&share->listener);
    return false;
}

static holder_state receive_answer(cpu_share *share, int connection, size_t size)
{
    answer a;
    answer_init(&a);
    if (recvmsg(connection, &a.header, MSG_CMSG_CLOEXEC) != 1)
        return HOLDER_SILENT;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&a.header);
    if (!rights)
        return HOLDER_FILLING;

    int descriptors[] = {-1, -1};
    memcpy(descriptors, CMSG_DATA(rights), MIN(rights->cmsg_len - CMSG_LEN(0), sizeof descriptors));
    share->memory = descriptors[0];
    share->listener = descriptors[1];
    struct stat file;
    int seals = fcntl(share->memory, F_GET_SEALS);
    if (share->listener >= 0 && seals >= 0 && (seals & SEALS) == SEALS &&
        fstat(share->memory, &file) == 0 && (size_t)file.st_size == size)
        return HOLDER_GAVE;
    close_descriptor(&share->memory);
    close_descriptor(&share->listener);
    return HOLDER_FOREIGN;
}

static holder_state ask_holder(cpu_share *share, const share_name *name,
                               const cpu_share_request *request)
{
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0)
        return HOLDER_SILENT;
    struct timeval patience = clock_timeval(request->patience_ns);
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    holder_state state = HOLDER_SILENT;
    if (connect(connection, (const struct sockaddr *)&name->un, name->size) == 0)
        state = peer_is_this_user(connection) ? receive_answer(share, connection, request->size)
                                              : HOLDER_FOREIGN;
    close(connection);
    return state;
}

/* Puts the memfd in the place of the private mapping. */
static status map_memory(cpu_share *share, int protection)
{
    if (mmap(share->mapping.data, share->mapping.size, protection, MAP_SHARED | MAP_FIXED,
             share->memory, 0) == MAP_FAILED)
        return FAIL(STATUS_SYSTEM, "cannot map the shared weights: %s", strerror(errno));
    madvise(share->mapping.data, share->mapping.size, MADV_HUGEPAGE);
    return STATUS_OK;
}

static status fill_for_all(cpu_share *share, const cpu_share_request *request)
{
    TRY(start_serving(share));
    share->memory = memfd_create("baton-weights", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (share->memory < 0 || ftruncate(share->memory, (off_t)request->size) != 0)
        return FAIL(STATUS_SYSTEM, "cannot make memory to share: %s; try --no-share-weights",
                    strerror(errno));
    TRY(map_memory(share, PROT_READ | PROT_WRITE));
    TRY(request->fill(request->user, share->mapping.data));
    if (fcntl(share->memory, F_ADD_SEALS, SEALS) != 0)
        return FAIL(STATUS_SYSTEM, "cannot seal the shared weights: %s; try --no-share-weights",
                    strerror(errno));
    share->filled = true;
    return STATUS_OK;
}

static status obtain(cpu_share *share, const cpu_share_request *request)
{
    const share_name name = name_of(request);
    const uint64_t start_ns = clock_now_ns();
    uint64_t heard_ns = start_ns;
    holder_state state = HOLDER_SILENT;
    while (state != HOLDER_FOREIGN && clock_now_ns() - heard_ns < request->patience_ns &&
           heard_ns - start_ns < LONGEST_FILL_S * NS_PER_S) {
        if (claim_name(share, &name))
            return fill_for_all(share, request);
        state = ask_holder(share, &name, request);
        if (state == HOLDER_GAVE) {
            share->filled = true;
            TRY(map_memory(share, PROT_READ));
            return start_serving(share);
        }
        if (state == HOLDER_FILLING)
            heard_ns = clock_now_ns();
        usleep(RETRY_US);
    }
    log_warning("the process at @%s %s, so this one keeps its own copy of the weights",
                name.un.sun_path + 1,
                state == HOLDER_FOREIGN ? "is not a worker of this user" : "does not answer");
    return request->fill(request->user, share->mapping.data);
}

status cpu_share_open(const cpu_share_request *request, cpu_share **out)
{
    cpu_share *share = mem_alloc(1, sizeof *share);
    share->memory = share->listener = share->stop = -1;
    status result = cpu_mapping_open(request->size, "the weights", &share->mapping);
    if (result == STATUS_OK)
        result = request->key ? obtain(share, request)
                              : request->fill(request->user, share->mapping.data);
    if (result != STATUS_OK) {
        cpu_share_close(share);
        return result;
    }
    mprotect(share->mapping.data, share->mapping.size, PROT_READ);
    *out = share;
    return STATUS_OK;
}

void cpu_share_close(cpu_share *share)
{
    if (!share)
        return;
    if (share->serving) {
        eventfd_write(share->stop, 1);
        pthread_join(share->server, NULL);
    }
    close_descriptor(&share->stop);
    close_descriptor(&share->listener);
    close_descriptor(&share->memory);
    cpu_mapping_close(&share->mapping);
    free(share);
}

const void *cpu_share_data(const cpu_share *share)
{
    return share->mapping.data;
}

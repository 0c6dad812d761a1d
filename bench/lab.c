#include "bench/lab.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/mem.h"
#include "bench/process.h"

enum { LINE_SIZE = 256 };

static status refuse(const char *deed)
{
    return FAIL(STATUS_SYSTEM,
                "cannot %s: %s. Shaped links need root, or a host that allows user namespaces; a "
                "container needs --privileged.",
                deed, strerror(errno));
}

static bool tell_kernel(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool written = write(fd, text, strlen(text)) >= 0;
    close(fd);
    return written;
}

/* The tools that we run keep their capabilities only as the namespace's root. */
static status become_root(void)
{
    char user[LINE_SIZE], group[LINE_SIZE];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER) != 0 || !tell_kernel("/proc/self/setgroups", "deny") ||
        !tell_kernel("/proc/self/uid_map", user) || !tell_kernel("/proc/self/gid_map", group))
        return refuse("make a user namespace");
    return STATUS_OK;
}

static status make_namespace(int *fd)
{
    if (unshare(CLONE_NEWNET) != 0 || (*fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)) < 0)
        return refuse("make a network namespace");
    return STATUS_OK;
}

static status enter(int fd)
{
    return setns(fd, CLONE_NEWNET) == 0 ? STATUS_OK : refuse("enter a network namespace");
}

/* UCX looks for interfaces in /sys, which shows those of the namespace that mounted it. */
static status mount_own_sys(void)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0 ||
        mount("sysfs", "/sys", "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) != 0)
        return refuse("mount a /sys for a network namespace");
    return STATUS_OK;
}

PRINTF_LIKE(3)
static status run_iproute2(const bench_lab *lab, bench_side side, const char *format, ...)
{
    char line[LINE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    TRY(enter(lab->sides[side]));
    status result = bench_process_run(line);
    TRY(enter(lab->sides[BENCH_NEAR]));
    if (result == STATUS_OK)
        return STATUS_OK;
    return FAIL(result,
                "%s. Shaped links need the package iproute2, and a kernel with veth and sch_tbf",
                status_message());
}

static status bring_up(const bench_lab *lab, bench_side side, const char *host, const char *peer)
{
    TRY(run_iproute2(lab, side, "ip link set lo up"));
    TRY(run_iproute2(lab, side, "ip address add %s/30 dev " BENCH_LAB_DEVICE, host));
    TRY(run_iproute2(lab, side, "ip link set " BENCH_LAB_DEVICE " up"));
    return run_iproute2(
        lab, side, "ip route add %s dev " BENCH_LAB_DEVICE " congctl " BENCH_LAB_CONGESTION_CONTROL,
        peer);
}

status bench_lab_open(bench_lab *lab)
{
    /* An ordinary user's path lacks tc. */
    char *path = mem_printf("%s:/usr/sbin:/sbin", getenv("PATH") ? getenv("PATH") : "/usr/bin");
    setenv("PATH", path, 1);
    free(path);

    if (geteuid() != 0)
        TRY(become_root());
    TRY(make_namespace(&lab->sides[BENCH_FAR]));
    TRY(make_namespace(&lab->sides[BENCH_NEAR]));
    /* With the same index at both ends, the kernel may take a second to notice the carrier. */
    TRY(run_iproute2(lab, BENCH_NEAR,
                     "ip link add " BENCH_LAB_DEVICE
                     " index 100 type veth peer name " BENCH_LAB_DEVICE
                     " index 101 netns /proc/%d/fd/%d",
                     getpid(), lab->sides[BENCH_FAR]));
    TRY(bring_up(lab, BENCH_FAR, BENCH_LAB_FAR_HOST, BENCH_LAB_NEAR_HOST));
    TRY(bring_up(lab, BENCH_NEAR, BENCH_LAB_NEAR_HOST, BENCH_LAB_FAR_HOST));
    return mount_own_sys();
}

status bench_lab_enter_far(const bench_lab *lab)
{
    TRY(enter(lab->sides[BENCH_FAR]));
    return mount_own_sys();
}

/* The queue holds all that the sockets can have under way, so it drops nothing. */
status bench_lab_shape(const bench_lab *lab, bench_side from, double bits_per_s, int burst_bytes)
{
    return run_iproute2(lab, from,
                        "tc qdisc replace dev " BENCH_LAB_DEVICE
                        " root tbf rate %.0fbit burst %d limit 64m",
                        bits_per_s, burst_bytes);
}

static status limit_queues(const bench_lab *lab, int packet_count)
{
    for (bench_side side = BENCH_NEAR; side <= BENCH_FAR; side++)
        TRY(run_iproute2(lab, side, "tc qdisc replace dev " BENCH_LAB_DEVICE " root pfifo limit %d",
                         packet_count));
    return STATUS_OK;
}

status bench_lab_cut(const bench_lab *lab)
{
    return limit_queues(lab, 0);
}

status bench_lab_restore(const bench_lab *lab)
{
    return limit_queues(lab, 1 << 16);
}

/* What containers take away. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

/* A large message moves even if its sender is away, which is when a receiver would pull it. */
static void work(struct rank *rank, uint32_t id)
{
    struct message message = numbered(id, 8 * MIB + 1);
    psm2_info_query_arg_t peer[] = { { .mq = rank->mq }, { .epaddr = rank->peers[!rank->index] } };
    uint32_t transport;

    OK(psm2_info_query(PSM2_INFO_QUERY_CONFIG, &transport, COUNT(peer), peer));
    EQUAL(transport == PSM2_INFO_QUERY_CONFIG_AMSH, settings.transport == OVER_SHM);
    exchange_all_kinds(rank, id);
    for (int from = 0; from < 2; from++) {
        struct transfer *send = rank->index == from ? start_send(rank, !from, message) : NULL;

        if (!send)
            receive_blocking(rank, from, message);
        barrier_away(rank);
        if (send)
            finish_send(send);
    }
}

static void work_silently(struct rank *rank)
{
    capture_begin();
    join(rank);
    work(rank, 1);
    leave(rank);
    CHECK(!*capture_end());
}

CASE(container_with_a_tiny_dev_shm, 2, BARE)
{
    isolate(CLONE_NEWNS);
    EQUAL(mount("none", "/dev/shm", "tmpfs", 0, "size=4k"), 0);
    work_silently(rank);
}

CASE(container_with_a_read_only_dev_shm, 2, BARE)
{
    isolate(CLONE_NEWNS | CLONE_NEWIPC);
    EQUAL(mount("none", "/dev/shm", "tmpfs", MS_RDONLY, NULL), 0);
    work_silently(rank);
}

/* For every thread, the library's included. */
static void refuse(unsigned call, unsigned error)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { COUNT(filter), filter };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program))
        skip_case("this system has no seccomp filters");
}

CASE(container_refuses_calls_from_the_start, 2, BARE)
{
    refuse(SYS_process_vm_readv, rank->index ? EPERM : ENOSYS);
    refuse(SYS_membarrier, EPERM);
    work_silently(rank);
}

CASE(container_refuses_calls_later, 2, 0)
{
    work(rank, 1);
    refuse(SYS_process_vm_readv, EPERM);
    refuse(SYS_membarrier, EPERM);
    work(rank, 2);
}

/* The rank goes on as process 1 of a new namespace. Its old self passes on how that ends. */
static void enter_pid_namespace(void)
{
    int status;

    isolate(CLONE_NEWPID);
    const pid_t inner = fork();

    if (inner) {
        EQUAL(waitpid(inner, &status, 0), inner);
        _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
    }
    EQUAL(getpid(), 1);
    EQUAL(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    alarm(settings.deadline_s);
}

static void work_then_lose_rank_1(struct rank *rank)
{
    join(rank);
    work(rank, 1);
    barrier(rank);
    if (rank->index == 0) {
        finish_unreachable(start_send(rank, 1, numbered(2, LARGE)));
        leave(rank);
    }
    vanish(rank);
}

CASE(container_for_each_rank_with_its_own_pids, 2, BARE)
{
    enter_pid_namespace();
    work_then_lose_rank_1(rank);
}

CASE(container_for_one_rank_with_its_own_pids, 2, BARE)
{
    if (rank->index == 1)
        enter_pid_namespace();
    work_then_lose_rank_1(rank);
}

static void be_ordinary(void)
{
    if (!geteuid())
        become_user(NOBODY);
    EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }), 0);
}

CASE(container_for_an_ordinary_user, 2, BARE)
{
    be_ordinary();
    work_silently(rank);
}

/* Descriptors that are on their way to a peer count against this limit, for all ranks together. */
CASE(container_with_many_ranks_and_few_descriptors, 32, BARE)
{
    be_ordinary();
    EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 24, 24 }), 0);
    join(rank);
    for (int to = 0; to < rank->count; to++)
        send_blocking(rank, to, numbered(rank->index, SMALL));
    for (int from = 0; from < rank->count; from++)
        receive_blocking(rank, from, numbered(from, SMALL));
    leave(rank);
}

static void work_until_killed(struct rank *rank)
{
    open_private(rank);
    board->epids[rank->index] = rank->epids[rank->index];
    while (!board->epids[!rank->index])
        pause_for(MILLISECOND);
    rank->peers[!rank->index] = connect_epid(rank->ep, board->epids[!rank->index]);
    exchange(rank, 1);
    board->counters[0]++;
    receive_blocking(rank, ANY_RANK, numbered(2, LARGE));
}

/* Rank 2 makes a fresh system, and looks at it again when the ranks that ran there are dead. */
CASE(container_is_clean_after_a_kill, 3, BARE)
{
    static const char *const directories[] = { "/dev/shm", "/run", "/var/tmp", "/tmp" };

    if (rank->index == 2) {
        isolate_network();
        isolate(CLONE_NEWNS | CLONE_NEWIPC);
        shell("ip link set lo up");
        for (int i = 0; i < COUNT(directories); i++)
            EQUAL(mount("none", directories[i], "tmpfs", 0, NULL), 0);
    }
    barrier_away(rank);
    if (rank->index != 2) {
        enter_namespace_of(2, "net");
        enter_namespace_of(2, "ipc");
        enter_namespace_of(2, "mnt");
        start_library();
        work_until_killed(rank);
    }
    while (board->counters[0] < 2)
        pause_for(MILLISECOND);
    EQUAL(count_lines("/proc/net/udp", ":"), 2);
    kill_rank(0);
    kill_rank(1);
    for (int i = 0; i < COUNT(directories); i++)
        EQUAL(count_entries(directories[i]), 0);
    EQUAL(count_lines("/proc/net/udp", ":"), 0);
    EQUAL(count_lines("/proc/net/unix", "@"), 0);
    EQUAL(count_lines("/proc/sysvipc/shm", ""), 1);
}

#include "engine.h"
#include "exit_watch.h"
#include "fabric.h"
#include "faults.h"
#include "file.h"
#include "node.h"
#include "pcap.h"
#include "processes.h"
#include "server.h"
#include "stats.h"
#include "sysfs.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHORTEST_NAP (30 * MICROSECOND)
#define LONGEST_NAP (4 * MILLISECOND)
#define INSPECTION_INTERVAL (50 * MILLISECOND)

static pid_t command;
static int exit_status = -1;

static void on_signal(struct watch *watch)
{
    struct signalfd_siginfo signal;
    int status;

    if (read(watch->fd, &signal, sizeof(signal)) == sizeof(signal) && signal.ssi_signo != SIGCHLD)
        kill(command, (int)signal.ssi_signo);
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
        if (ended == command)
            exit_status = exit_status_of(status);
}

static void on_front_gone(struct watch *watch)
{
    (void)watch;
    exit_status = EXIT_MODEL_FAILED;
}

/* A short slice lets the engine preempt spinning clients when it wakes (Linux 6.12 and later). */
static void ask_for_prompt_wakeups(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice, deadline, period;
    } attributes = { .size = sizeof(attributes),
                     .nice = getpriority(PRIO_PROCESS, 0),
                     .slice = 100 * MICROSECOND };

    syscall(SYS_sched_setattr, 0, &attributes, 0);
    prctl(PR_SET_TIMERSLACK, 1);
}

/* The command must not inherit any of this. */
static void part_from_command(void)
{
    struct rlimit files;

    signal(SIGPIPE, SIG_IGN);
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    ask_for_prompt_wakeups();
}

/* PIO has no doorbell, so the engine looks again and again: less often, the longer all is quiet. */
static int64_t nap_after(int64_t quiet)
{
    if (!files_exist() && !nodes_are_recovering())
        return NEVER;
    return quiet < 4 * SHORTEST_NAP ? SHORTEST_NAP : (int64_t)smaller(quiet / 4, LONGEST_NAP);
}

static void serve(void)
{
    int64_t last_work = 0, last_inspection = 0;

    while (exit_status < 0) {
        int64_t now = clock_now();
        uint64_t packets = stats.pio_packets + stats.sdma_packets;

        nodes_step(now);
        fabric_step(now);
        bool more = contexts_step(now);
        server_retry_calls();
        if (now - last_inspection > INSPECTION_INTERVAL) {
            last_inspection = now;
            contexts_inspect();
            files_release_unmapped();
        }
        if (packets != stats.pio_packets + stats.sdma_packets)
            last_work = now;
        if (loop_serve(more ? 0 : nap_after(now - last_work)))
            last_work = clock_now();
    }
}

int engine_run(pid_t front, const sigset_t *signals, const sigset_t *command_mask)
{
    static struct watch signal_watch;
    static struct exit_watch front_watch;

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    loop_init();
    loop_add(&signal_watch, signalfd(-1, signals, SFD_CLOEXEC), on_signal);
    int error = exit_watch_add(&front_watch, front, on_front_gone);
    if (error)
        die("cannot watch process %d: %s", front, strerror(-error));
    if (options.pcap)
        pcap_open(options.pcap);
    faults_init();
    nodes_init();
    server_start();
    command = command_start(sysfs_root(), command_mask);
    part_from_command();

    serve();

    end_descendants();
    files_settle();
    sysfs_remove_root();
    if (options.stats)
        stats_print();
    pcap_close();
    return options.strict_exit && !exit_status && stats.broken_rules ? EXIT_BROKEN_RULE
                                                                     : exit_status;
}

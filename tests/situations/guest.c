/* The library is a guest in someone else's process. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

enum { DESCRIPTORS = 256 };

struct household {
    void (*handlers[NSIG])(int);
    bool blocked[NSIG];
    cpu_set_t cpus;
    int inherited; /* descriptors that would survive an exec */
};

static void take_stock(struct household *stock)
{
    sigset_t blocked;

    memset(stock, 0, sizeof(*stock));
    EQUAL(pthread_sigmask(SIG_BLOCK, NULL, &blocked), 0);
    for (int signal = 1; signal < NSIG; signal++) {
        struct sigaction action;

        if (!sigaction(signal, NULL, &action))
            stock->handlers[signal] = action.sa_handler;
        stock->blocked[signal] = sigismember(&blocked, signal) == 1;
    }
    EQUAL(sched_getaffinity(0, sizeof(stock->cpus), &stock->cpus), 0);
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        stock->inherited += fcntl(fd, F_GETFD) == 0;
}

static void check_unchanged(const struct household *before)
{
    struct household after;

    take_stock(&after);
    for (int signal = 1; signal < NSIG; signal++) {
        EQUAL(after.handlers[signal], before->handlers[signal]);
        EQUAL(after.blocked[signal], before->blocked[signal]);
    }
    CHECK(CPU_EQUAL(&after.cpus, &before->cpus));
    EQUAL(after.inherited, before->inherited);
}

/* The default options ask for a CPU to be chosen. */
CASE(guest_leaves_signals_cpus_and_exec_alone, 2, BARE)
{
    struct household before;

    take_stock(&before);
    join(rank);
    struct rank second = *rank;

    open_private(&second);
    exchange_all_kinds(rank, 1);
    check_unchanged(&before);
    leave(rank);
    check_unchanged(&before);
}

CASE(guest_leaves_random_numbers_alone, 2, BARE)
{
    psm2_uuid_t key;

    srandom(settings.seed);
    const long first = random();

    srandom(settings.seed);
    join(rank);
    psm2_uuid_generate(key);
    exchange(rank, 1);
    leave(rank);
    EQUAL(random(), first);
}

/* A thread of the library's that had the signal unblocked would be ended by it. */
CASE(guest_thread_takes_no_signal, 1, 0)
{
    sigset_t wanted;
    int taken;

    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    EQUAL(pthread_sigmask(SIG_BLOCK, &wanted, NULL), 0);
    EQUAL(kill(getpid(), SIGUSR1), 0);
    pause_for(20 * MILLISECOND);
    EQUAL(sigwait(&wanted, &taken), 0);
}

enum child { EXITS, FINALIZES, STARTS_AFRESH, RUNS_A_COMMAND, CHILD_KINDS };

static void run_child(struct rank *rank, enum child kind, int descriptors)
{
    int status;

    if (kind == RUNS_A_COMMAND) {
        shell("! ls -l /proc/self/fd/ | grep -q anypsm");
        return;
    }
    const pid_t child = fork();

    if (child) {
        EQUAL(waitpid(child, &status, 0), child);
        EQUAL(status, 0);
        return;
    }
    EQUAL(count_entries("/proc/self/fd"), descriptors);
    if (kind == STARTS_AFRESH && !SANITIZED) { /* sanitizers allow no thread here */
        open_private(rank);
        connect_rank(rank, !rank->index);
        close_endpoint(rank);
    }
    if (kind == FINALIZES) { /* as a client's destructor does */
        RETURNS(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, 0), PSM2_EP_WAS_CLOSED);
        OK(psm2_finalize());
    }
    if (SANITIZED) /* they would take the parent's memory for leaks */
        _exit(EXIT_SUCCESS);
    exit(EXIT_SUCCESS);
}

CASE(guest_children_in_mid_transfer_harm_nothing, 2, BARE)
{
    const int descriptors = count_entries("/proc/self/fd"), other = !rank->index;

    join(rank);
    for (int round = 0; round < 3 * CHILD_KINDS; round++) {
        struct message incoming = numbered(round << 1 | other, 8 * MIB);
        struct transfer *receive = post_for(rank, other, incoming);
        struct transfer *send =
            start_send(rank, other, numbered(round << 1 | rank->index, 8 * MIB));

        barrier(rank);
        for (int pass = 0; pass < round; pass++)
            progress(rank);
        run_child(rank, round % CHILD_KINDS, descriptors);
        finish_receive(rank, receive, other, incoming);
        finish_send(send);
    }
    leave(rank);
}

static volatile sig_atomic_t ticks;

static void tick(int signal)
{
    (void)signal;
    ticks++;
}

CASE(guest_timer_signal_breaks_no_call, 2, BARE)
{
    struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
    const struct itimerspec period = { { 0, MILLISECOND }, { 0, MILLISECOND } };
    timer_t timer;

    EQUAL(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = tick }, NULL), 0);
    EQUAL(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    EQUAL(timer_settime(timer, 0, &period, NULL), 0);
    for (int round = 0; round < 20; round++) {
        join(rank);
        if (rank->index == round % 2)
            pause_for(10 * MILLISECOND); /* so that the other sleeps in its wait */
        exchange_all_kinds(rank, round);
        leave(rank);
    }
    EQUAL(timer_delete(timer), 0);
    CHECK(ticks > 20);
}

static int log_to_closed_descriptors(void)
{
    static const char line[] = "a line that must go nowhere\n";
    int written = 0;

    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        written += write(fd, line, sizeof(line)) > 0;
    return written;
}

static void *keep_logging(void *stop)
{
    while (!*(atomic_bool *)stop)
        EQUAL(log_to_closed_descriptors(), 0);
    return NULL;
}

/* The descriptors that come with a peer's call arrive in the background, at any moment. */
CASE(guest_takes_no_standard_descriptor_that_is_closed, 2, BARE)
{
    static atomic_bool stop;
    pthread_t logger;

    check_output = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    EQUAL(pthread_create(&logger, NULL, keep_logging, &stop), 0);
    join(rank);
    exchange_all_kinds(rank, 1);
    stop = true;
    EQUAL(pthread_join(logger, NULL), 0);
    barrier(rank);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        EQUAL(dup(check_output), fd);
    leave(rank);
}

static atomic_int faults;

static void unprotect(int signal, siginfo_t *info, void *context)
{
    const uintptr_t page = getpagesize();

    (void)signal, (void)context;
    faults++;
    mprotect((void *)((uintptr_t)info->si_addr / page * page), page, PROT_READ | PROT_WRITE);
}

/* The message arrives while its receiver is away, so the background thread stores it. */
CASE(guest_lets_the_program_track_writes_by_page_protection, 2, 0)
{
    const struct message message = numbered(1, 32 * KIB);
    const struct sigaction action = { .sa_sigaction = unprotect, .sa_flags = SA_SIGINFO };
    psm2_mq_status_t status;
    psm2_mq_req_t req;

    if (rank->index == 1) {
        barrier(rank);
        send_blocking(rank, 0, message);
        return;
    }
    void *pages = mmap(NULL, message.length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(pages != MAP_FAILED);
    EQUAL(sigaction(SIGSEGV, &action, NULL), 0);
    OK(psm2_mq_irecv(rank->mq, 0, 0, 0, pages, message.length, NULL, &req));
    barrier_away(rank);
    while (!faults)
        pause_for(MILLISECOND);
    OK(psm2_mq_wait(&req, &status));
    OK(status.error_code);
    pattern_check(pages, message.length, message.seed);
}

static void limit_file_size(rlim_t bytes)
{
    EQUAL(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ bytes, bytes }), 0);
}

CASE(guest_lives_within_a_limit_on_the_size_of_files, 2, BARE)
{
    limit_file_size(rank->index ? 10 * MIB : 300 * KIB);
    join(rank);
    for (uint32_t id = 1; id < 10; id++)
        exchange_all_kinds(rank, id);
    leave(rank);
}

CASE(shm_limit_on_the_size_of_files_that_is_too_low_is_named, 1, BARE)
{
    limit_file_size(0);
    start_library();
    OK(psm2_error_register_handler(NULL, remember_error));
    EQUAL(psm2_ep_open(board->key, NULL, &rank->ep, &rank->epids[0]), PSM2_SHMEM_SEGMENT_ERR);
    check_contains(last_error, "ulimit -f");
    OK(psm2_finalize());
}

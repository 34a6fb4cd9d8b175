#include "job.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

struct board *board;
static const struct api_case *running;

void progress(struct rank *rank)
{
    psm2_error_t result = psm2_poll(rank->ep);

    CHECK(result == PSM2_OK || result == PSM2_OK_NO_PROGRESS);
    if (result == PSM2_OK_NO_PROGRESS)
        sched_yield();
}

void linger(struct rank *rank)
{
    for (int i = 0; i < 10; i++) {
        progress(rank);
        usleep(200);
    }
}

static void meet(struct rank *rank, bool polling)
{
    int reached = ++board->barriers[rank->index];

    for (int other = 0; other < rank->count; other++) {
        while (board->barriers[other] < reached) {
            if (polling)
                progress(rank);
            else
                usleep(25 * rank->count);
        }
    }
}

void barrier(struct rank *rank)
{
    meet(rank, rank->ep != NULL);
}

void barrier_away(struct rank *rank)
{
    meet(rank, false);
}

void vanish(struct rank *rank)
{
    board->barriers[rank->index] = INT_MAX;
    _exit(EXIT_SUCCESS);
}

void kill_rank(int index)
{
    board->doomed[index] = true;
    EQUAL(kill(board->pids[index], SIGKILL), 0);
    while (board->barriers[index] != INT_MAX)
        usleep(50);
}

void start_library(void)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;

    OK(psm2_init(&major, &minor));
}

static void open_alone(struct rank *rank)
{
    struct psm2_ep_open_opts options;

    OK(psm2_ep_open_opts_get_defaults(&options));
    options.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    OK(psm2_ep_open(board->key, &options, &rank->ep, &rank->epids[rank->index]));
    OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &rank->mq));
}

void open_endpoint(struct rank *rank)
{
    open_alone(rank);
    board->epids[rank->index] = rank->epids[rank->index];
    barrier_away(rank);
    for (int i = 0; i < rank->count; i++)
        rank->epids[i] = board->epids[i];
    barrier_away(rank);
}

void close_endpoint(struct rank *rank)
{
    OK(psm2_mq_finalize(rank->mq));
    OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, LONG_TIMEOUT));
    rank->ep = NULL;
}

psm2_epaddr_t connect_epid(psm2_ep_t ep, psm2_epid_t epid)
{
    psm2_error_t error = PSM2_ERROR_LAST;
    psm2_epaddr_t address = NULL;

    OK(psm2_ep_connect(ep, 1, &epid, NULL, &error, &address, LONG_TIMEOUT));
    OK(error);
    CHECK(address);
    return address;
}

void disconnect_rank(struct rank *rank, int peer, int mode)
{
    psm2_error_t error = PSM2_ERROR_LAST;

    OK(psm2_ep_disconnect2(rank->ep, 1, &rank->peers[peer], NULL, &error, mode,
                           mode == PSM2_EP_DISCONNECT_FORCE ? 0 : LONG_TIMEOUT));
    OK(error);
    EQUAL(rank->peers[peer], NULL);
}

void connect_rank(struct rank *rank, int peer)
{
    rank->peers[peer] = connect_epid(rank->ep, rank->epids[peer]);
}

static void connect_all(struct rank *rank)
{
    psm2_error_t errors[MAX_RANKS];

    OK(psm2_ep_connect(rank->ep, rank->count, rank->epids, NULL, errors, rank->peers,
                       LONG_TIMEOUT));
}

static void *run_rank(void *argument)
{
    struct rank *rank = argument;

    check_name_thread(rank->index);
    barrier(rank);
    running->run(rank);
    note("the end of the case");
    barrier(rank);
    return NULL;
}

static void run_threads(struct rank *first)
{
    const int count = first->count;
    struct rank ranks[MAX_RANKS];
    pthread_t threads[MAX_RANKS];
    pthread_attr_t roomy; /* the cases need more stack than musl's default */

    EQUAL(pthread_attr_init(&roomy), 0);
    EQUAL(pthread_attr_setstacksize(&roomy, (size_t)8 << 20), 0);
    for (int i = 1; i < count; i++) {
        ranks[i] = *first;
        ranks[i].index = i;
        ranks[i].owns_endpoint = false;
        EQUAL(pthread_create(&threads[i], &roomy, run_rank, &ranks[i]), 0);
    }
    EQUAL(pthread_attr_destroy(&roomy), 0);
    run_rank(first);
    for (int i = 1; i < count; i++)
        EQUAL(pthread_join(threads[i], NULL), 0);
}

static void run_with_endpoint(struct rank *rank)
{
    start_library();
    if (settings.transport == OVER_SELF) {
        open_alone(rank);
        for (int i = 1; i < rank->count; i++)
            rank->epids[i] = rank->epids[0];
    } else {
        open_endpoint(rank);
    }
    if (!(running->flags & UNCONNECTED))
        connect_all(rank);

    if (settings.transport == OVER_SELF)
        run_threads(rank);
    else
        run_rank(rank);

    if (rank->ep)
        close_endpoint(rank);
    OK(psm2_finalize());
}

static _Noreturn void run_process(int index, pid_t parent)
{
    struct rank rank = { .index = index, .count = running->ranks, .owns_endpoint = true };

    check_name_thread(index);
    board->pids[index] = getpid();
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    check_set_deadline(settings.deadline_s);
    if (!(running->flags & NO_HANDLER))
        check_install_error_handler();
    if (running->flags & BARE)
        running->run(&rank);
    else
        run_with_endpoint(&rank);
    exit(EXIT_SUCCESS);
}

static void kill_ranks(const pid_t *pids, int count, int status)
{
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_LATE)
        sleep(1); /* the others are about to say where they were */
    for (int i = 0; i < count; i++) {
        if (pids[i])
            kill(pids[i], SIGKILL);
    }
}

static int reap_ranks(pid_t *pids, int count)
{
    int verdict = 0;

    for (int left = count; left > 0;) {
        int status;
        pid_t pid = wait(&status);

        CHECK(pid > 0);
        for (int i = 0; i < count; i++) {
            if (pids[i] != pid)
                continue;
            pids[i] = 0;
            left--;
            if (board->doomed[i] && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
                board->barriers[i] = INT_MAX;
            } else if (status && !verdict) {
                verdict = status;
                kill_ranks(pids, count, status);
            }
        }
    }
    return verdict;
}

int job_run(const struct api_case *test)
{
    const int processes = settings.transport == OVER_SELF ? 1 : test->ranks;
    const pid_t parent = getpid();
    pid_t pids[MAX_RANKS];

    CHECK(test->ranks <= MAX_RANKS);
    running = test;
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    EQUAL(getrandom(board->key, sizeof(board->key), 0), sizeof(board->key));

    fflush(NULL);
    for (int i = 0; i < processes; i++) {
        pids[i] = fork();
        CHECK(pids[i] >= 0);
        if (!pids[i])
            run_process(i, parent);
    }
    int verdict = reap_ranks(pids, processes);

    munmap(board, sizeof(*board));
    return verdict;
}

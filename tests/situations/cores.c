/* Fewer cores than ranks. */
#include <malloc.h>
#include <pthread.h>

#include "support.h"

/* None of the ways to learn of a completion yields by itself. */
enum way { BY_WAIT, BY_PEEK, BY_POLL, BY_PROBE, WAYS };

static void receive_by(struct rank *rank, enum way way, int expected)
{
    psm2_mq_req_t req, peeked;
    int value = -1;

    while (way == BY_PROBE && psm2_mq_iprobe(rank->mq, 0, 0, NULL))
        continue;
    OK(psm2_mq_irecv(rank->mq, 0, 0, 0, &value, sizeof(value), NULL, &req));
    while (way == BY_PEEK && psm2_mq_ipeek(rank->mq, &peeked, NULL))
        continue;
    while (way == BY_POLL && psm2_mq_test(&req, NULL))
        psm2_poll(rank->ep);
    OK(psm2_mq_wait(&req, NULL));
    EQUAL(value, expected);
}

/* It is CPU time that is limited, since others may have the core too. A rank that kept the core
 * until its time slice ended would use milliseconds.
 */
CASE(cores_one_serves_two_ranks, 2, BARE)
{
    static const char *const names[WAYS] = { "wait", "ipeek", "poll", "iprobe" };
    enum { MESSAGES = 400 };

    confine_to(1);
    join(rank);
    for (int way = 0; way < WAYS; way++) {
        const int64_t start = read_clock(CLOCK_PROCESS_CPUTIME_ID);

        for (int i = 0; i < MESSAGES; i++) {
            if (rank->index == i % 2)
                OK(psm2_mq_send(rank->mq, rank->peers[!rank->index], 0, 0, &i, sizeof(i)));
            else
                receive_by(rank, way, i);
        }
        const int64_t used = read_clock(CLOCK_PROCESS_CPUTIME_ID) - start;

        figure("rank %d, by %s: %.1f us of CPU a message", rank->index, names[way],
               (double)used / 1e3 / MESSAGES);
        CHECK(used < 250 * MICROSECOND * MESSAGES);
    }
    leave(rank);
}

static void all_to_all(struct rank *rank, uint32_t length)
{
    struct transfer *sends[MAX_RANKS], *receives[MAX_RANKS];
    const int count = rank->count;

    for (int from = 0; from < count; from++)
        receives[from] = post_for(rank, from, numbered(from << 8 | rank->index, length));
    for (int to = 0; to < count; to++)
        sends[to] = start_send(rank, to, numbered(rank->index << 8 | to, length));
    for (int peer = 0; peer < count; peer++) {
        finish_receive(rank, receives[peer], peer, numbered(peer << 8 | rank->index, length));
        finish_send(sends[peer]);
    }
}

static void oversubscribe_two_cores(struct rank *rank, uint32_t longest)
{
    static const uint32_t lengths[] = { 8, 1000, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 100000 };
    const int64_t start = now();
    int64_t most = 0;

    confine_to(2);
    join(rank);
    if (rank->index == 0)
        check_time("connecting", start, 60 * SECOND);
    for (int i = 0; i < COUNT(lengths) && lengths[i] <= longest; i++)
        all_to_all(rank, lengths[i]);
    malloc_trim(0); /* of the case's own buffers */
    barrier_away(rank);
    board->values[rank->index] = proc_bytes("/proc/self/smaps_rollup", "Pss:");
    barrier_away(rank);
    for (int i = 0; i < rank->count; i++)
        most = board->values[i] > most ? board->values[i] : most;
    if (rank->index == 0) {
        check_time("connecting and the all-to-alls", start, 100 * SECOND);
        check_memory("the largest PSS", most, 8 * MIB);
    }
    leave(rank);
}

CASE(cores_two_serve_64_ranks, 64, BARE)
{
    oversubscribe_two_cores(rank, 4 * KIB);
}

CASE(cores_two_serve_64_ranks_with_large_messages, 64, BARE | LONG)
{
    oversubscribe_two_cores(rank, UINT32_MAX);
}

#define LONG_WAIT SECOND

static void check_idle_since(const char *what, int64_t start, int64_t used)
{
    const double share =
        (double)(read_clock(CLOCK_PROCESS_CPUTIME_ID) - used) / (double)(now() - start);

    figure("%s: %.2f%% of a core", what, 100 * share);
    CHECK(share < 0.25);
}

static void *wait_for_a_message(void *rank)
{
    receive_blocking(rank, 0, numbered(1, SMALL));
    return NULL;
}

/* Rank 0 sleeps outside the library, and each of the others waits for it in its own way. */
CASE(cores_are_free_during_long_waits, 5, 0)
{
    static const char *const names[] = { "away", "a receive", "a send", "8 threads", "a close" };
    const int64_t start = now(), used = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    pthread_t threads[8];

    if (rank->index == 0) {
        pause_for(LONG_WAIT);
        check_idle_since(names[0], start, used);
        send_blocking(rank, 1, numbered(1, SMALL));
        receive_blocking(rank, 2, numbered(1, LARGE));
        for (int i = 0; i < COUNT(threads); i++)
            send_blocking(rank, 3, numbered(1, SMALL));
        receive_blocking(rank, 4, numbered(1, LARGE));
        return;
    }
    if (rank->index == 1) {
        wait_for_a_message(rank);
    } else if (rank->index == 2) {
        send_blocking(rank, 0, numbered(1, LARGE));
    } else if (rank->index == 3) {
        for (int i = 0; i < COUNT(threads); i++)
            EQUAL(pthread_create(&threads[i], NULL, wait_for_a_message, rank), 0);
        for (int i = 0; i < COUNT(threads); i++)
            EQUAL(pthread_join(threads[i], NULL), 0);
    } else {
        struct transfer *send = start_send(rank, 0, numbered(1, LARGE));

        close_endpoint(rank);
        free_transfer(send);
    }
    check_idle_since(names[rank->index], start, used);
}

CASE(cores_are_free_while_a_peer_is_stopped, 3, UNCONNECTED)
{
    enum { SLEEPER = 2, MESSAGES = 100 };

    if (rank->index != 1)
        connect_rank(rank, SLEEPER - rank->index);
    barrier(rank);
    if (rank->index == 0) {
        stop_rank(SLEEPER);
        board->counters[0] = 1;
    }
    while (!board->counters[0])
        pause_for(MILLISECOND);
    const int64_t start = now(), used = read_clock(CLOCK_PROCESS_CPUTIME_ID);

    if (rank->index == 1) {
        EQUAL(try_connect(rank, rank->epids[SLEEPER], LONG_WAIT), PSM2_TIMEOUT);
        check_idle_since("a connect", start, used);
        resume_rank(SLEEPER);
    }
    for (int i = 0; i < MESSAGES; i++) {
        if (rank->index == 0)
            send_blocking(rank, SLEEPER, numbered(i, 30000));
        else if (rank->index == SLEEPER)
            receive_blocking(rank, 0, numbered(i, 30000));
    }
    if (rank->index == 0)
        check_idle_since("sends that find no room", start, used);
}

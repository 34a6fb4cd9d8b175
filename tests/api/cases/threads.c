/* Several threads of one process on one MQ. */
#include <pthread.h>
#include <sched.h>

#include "am_rig.h"

enum { WORKERS = 4, ROUNDS = 48 };

struct worker {
    struct rank *rank;
    int number;
    void (*work)(const struct worker *worker);
    pthread_t thread;
};

static void *run_worker(void *argument)
{
    const struct worker *worker = argument;

    check_name_thread(worker->rank->index);
    worker->work(worker);
    return NULL;
}

static void run_workers(struct rank *rank, void (*work)(const struct worker *worker))
{
    struct worker workers[WORKERS];

    for (int i = 0; i < WORKERS; i++) {
        workers[i] = (struct worker){ .rank = rank, .number = i, .work = work };
        EQUAL(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]), 0);
    }
    for (int i = 0; i < WORKERS; i++)
        EQUAL(pthread_join(workers[i].thread, NULL), 0);
}

static struct message for_worker(const struct worker *worker, int from, int round)
{
    return tagged(TAG(worker->number, from, 0), round << 8 | worker->number << 1 | from,
                  kind_lengths[(round + worker->number) % (KINDS - 1)]);
}

static void ping_pong(const struct worker *worker)
{
    struct rank *rank = worker->rank;
    const int other = !rank->index;

    for (int round = 0; round < ROUNDS; round++) {
        struct message message = for_worker(worker, round % 2, round);

        if (rank->index == round % 2)
            send_blocking(rank, other, round % 3 ? message : synchronous(message));
        else if (round % 5)
            receive_blocking(rank, other, message);
        else
            finish_receive(rank, claim_message(rank, other, message, message.length), other,
                           message);
        withdraw(post_for(rank, ANY_RANK, numbered(0, 1)));
    }
}

CASE(thread_blocking_calls_share_a_queue, 2, DATA)
{
    run_workers(rank, ping_pong);
}

/* As in Open MPI: only the peek and the test are serialised, and any thread reaps any request,
 * perhaps before the call that started it has returned.
 */
static void reap_until_done(struct rank *rank, const struct transfer *own)
{
    static pthread_mutex_t reaping = PTHREAD_MUTEX_INITIALIZER;

    while (!own->reaped) {
        psm2_mq_status2_t status;
        psm2_mq_req_t req;

        pthread_mutex_lock(&reaping);
        const bool found = psm2_mq_ipeek2(rank->mq, &req, NULL) == PSM2_OK;

        if (found) {
            OK(psm2_mq_test2(&req, &status));
            struct transfer *done = status.context;

            done->status = status;
            done->reaped = true;
        }
        pthread_mutex_unlock(&reaping);
        if (!found)
            sched_yield();
    }
}

static void swap_through_reaper(const struct worker *worker)
{
    struct rank *rank = worker->rank;
    const int other = !rank->index;

    for (int round = 0; round < ROUNDS; round++) {
        struct message incoming = for_worker(worker, other, round);
        struct transfer *send = start_send(rank, other, for_worker(worker, rank->index, round));
        struct transfer *receive = post_for(rank, other, incoming);

        reap_until_done(rank, receive);
        verify_receive(receive, &receive->status, rank->peers[other], incoming);
        reap_until_done(rank, send);
        verify_send(send, &send->status);
    }
}

CASE(thread_any_thread_reaps, 2, DATA)
{
    run_workers(rank, swap_through_reaper);
}

/* Each send can end only if a thread beside a blocked one gets in to post the receive. */
static void block_or_release(const struct worker *worker)
{
    struct rank *rank = worker->rank;
    const int from = worker->number % 2 ? !rank->index : rank->index;
    struct message message = synchronous(numbered(from << 8 | worker->number / 2, LARGE));

    if (from == rank->index) {
        send_blocking(rank, !from, message);
    } else {
        await_message(rank, from, message);
        receive_blocking(rank, from, message);
    }
}

CASE(thread_blocked_send_lets_others_in, 2, 0)
{
    run_workers(rank, block_or_release);
}

/* A wait that has gone to sleep must wake for what another thread does, with no packet to help. */
static void wait_or_wake(const struct worker *worker)
{
    struct rank *rank = worker->rank;
    struct message message = numbered(worker->number / 2, SMALL);

    if (worker->number % 2) {
        receive_blocking(rank, 0, message);
        return;
    }
    for (int i = 0; i < 10; i++)
        linger(rank);
    send_blocking(rank, 0, message);
}

CASE(thread_long_wait_sees_a_send_to_self, 1, 0)
{
    run_workers(rank, wait_or_wake);
}

static void connect_and_talk(const struct worker *worker)
{
    static _Atomic psm2_epaddr_t first;
    struct rank own = *worker->rank;
    const int other = !own.index;
    psm2_epaddr_t known = NULL;

    connect_rank(&own, other);
    CHECK(atomic_compare_exchange_strong(&first, &known, own.peers[other]) ||
          known == own.peers[other]);

    struct transfer *send = start_send(&own, other, for_worker(worker, own.index, 1));

    receive_blocking(&own, other, for_worker(worker, other, 1));
    finish_send(send);
}

CASE(thread_connects_agree, 2, UNCONNECTED)
{
    run_workers(rank, connect_and_talk);
}

static void *poll_forever(void *argument)
{
    struct rank *rank = argument;
    psm2_mq_req_t req;

    for (;;) {
        psm2_mq_ipeek(rank->mq, &req, NULL);
        progress(rank);
        pthread_testcancel();
    }
    return NULL;
}

/* libfabric stops its progress thread in this way. */
CASE(thread_poller_can_be_cancelled, 2, 0)
{
    for (int round = 0; round < 5; round++) {
        pthread_t poller;
        void *result;

        EQUAL(pthread_create(&poller, NULL, poll_forever, rank), 0);
        exchange(rank, round);
        EQUAL(pthread_cancel(poller), 0);
        EQUAL(pthread_join(poller, &result), 0);
        EQUAL(result, PTHREAD_CANCELED);
    }
    exchange(rank, 99);
}

static struct rank *looking_rank;
static atomic_int lookups_in_handlers;

HANDLER(look_up_self)
{
    psm2_epconn_t found;

    sched_yield();
    OK(psm2_ep_epid_lookup2(looking_rank->ep, looking_rank->epids[0], &found));
    lookups_in_handlers++;
    return 0;
}

static void send_or_look_up(const struct worker *worker)
{
    psm2_epconn_t found;

    for (int round = 0; !worker->number && round < 4 * ROUNDS; round++)
        am_send_empty(worker->rank, 0, 0, 0);
    while (lookups_in_handlers < 4 * ROUNDS) {
        OK(psm2_ep_epid_lookup(worker->rank->epids[0], &found));
        progress(worker->rank);
    }
}

/* One lookup goes from the list of endpoints to an endpoint's lock, and the other the other way. */
CASE(thread_lookups_and_handlers_do_not_deadlock, 1, 0)
{
    looking_rank = rank;
    am_register(rank, (psm2_am_handler_fn_t[]){ look_up_self }, 1);
    run_workers(rank, send_or_look_up);
}

/* Any call from any of eight threads. ThreadSanitizer is the judge of what they cannot check. */
#include <pthread.h>

#include "support.h"

enum { THREADS = 8, ROUNDS = 60, COUNTER = 0 };

struct worker {
    struct rank rank;
    int number;
    uint64_t random;
    pthread_t thread;
};

static atomic_int handled;

static int count_request(psm2_am_token_t token, psm2_amarg_t *args, int nargs, void *payload,
                         uint32_t length)
{
    psm2_epaddr_t source;
    psm2_epid_t epid;

    (void)args, (void)nargs, (void)payload, (void)length;
    OK(psm2_am_get_source(token, &source));
    OK(psm2_epaddr_to_epid(source, &epid));
    handled++;
    return 0;
}

static void ask_about_the_peer(struct rank *rank, int other)
{
    psm2_info_query_arg_t peer[] = { { .mq = rank->mq }, { .epaddr = rank->peers[other] } };
    psm2_epconn_t connection;
    uint32_t mtu;
    int shares;

    EQUAL(connect_epid(rank->ep, rank->epids[other]), rank->peers[other]);
    OK(psm2_ep_epid_lookup(rank->epids[other], &connection));
    OK(psm2_ep_epid_lookup2(rank->ep, rank->epids[other], &connection));
    EQUAL(connection.addr, rank->peers[other]);
    OK(psm2_ep_epid_share_memory(rank->ep, rank->epids[other], &shares));
    OK(psm2_info_query(PSM2_INFO_QUERY_MTU, &mtu, COUNT(peer), peer));
}

static void change_options(struct worker *worker, int other)
{
    struct rank *rank = &worker->rank;
    uint32_t threshold = next_random(&worker->random) % (64 * KIB);
    psm2_mq_stats_t stats;
    psm2_mq_t mq;

    OK(psm2_mq_setopt(rank->mq, PSM2_MQ_RNDV_SHM_SZ, &threshold));
    OK(psm2_mq_setopt(rank->mq, PSM2_MQ_RNDV_HFI_SZ, &threshold));
    OK(psm2_mq_getopt(rank->mq, PSM2_MQ_RNDV_HFI_SZ, &threshold));
    psm2_mq_get_stats(rank->mq, &stats);
    OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq));
    OK(psm2_error_register_handler(rank->ep, PSM2_ERRHANDLER_NO_HANDLER));
    psm2_epaddr_setlabel(rank->peers[other], "the other");
    psm2_epaddr_setctxt(rank->peers[other], &handled);
    EQUAL(psm2_epaddr_getctxt(rank->peers[other]), &handled);
}

/* An endpoint comes, is connected to by the shared one, and goes. */
static void meet_a_passing_endpoint(struct rank *rank)
{
    struct rank passing = *rank;
    psm2_error_t error;

    start_library();
    open_private(&passing);
    psm2_epaddr_t address = connect_epid(rank->ep, passing.epids[rank->index]);

    OK(psm2_ep_disconnect(rank->ep, 1, &address, NULL, &error, LONG_TIMEOUT));
    close_endpoint(&passing);
    OK(psm2_finalize());
}

static void make_another_call(struct worker *worker, int other)
{
    struct rank *rank = &worker->rank;
    const uint64_t choice = next_random(&worker->random) % 16;
    psm2_mq_req_t req;

    if (choice == 0) {
        meet_a_passing_endpoint(rank);
    } else if (choice < 4) {
        ask_about_the_peer(rank, other);
    } else if (choice < 8) {
        change_options(worker, other);
    } else if (choice < 12) {
        withdraw(post_for(rank, other, numbered(UINT32_MAX, 1)));
    } else {
        psm2_mq_ipeek(rank->mq, &req, NULL);
        progress(rank);
    }
}

static void receive_somehow(struct worker *worker, int from, struct message message)
{
    struct rank *rank = &worker->rank;
    const uint64_t choice = next_random(&worker->random) % 3;
    struct transfer *receive =
        choice ? post_for(rank, from, message) : claim_message(rank, from, message, message.length);
    psm2_mq_status2_t status;

    if (choice == 1) {
        finish_receive(rank, receive, from, message);
        return;
    }
    while (psm2_mq_test2(&receive->req, &status))
        progress(rank);
    verify_receive(receive, &status, rank->peers[from], message);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct rank *rank = &worker->rank;
    const int other = !rank->index;

    check_name_thread(rank->index);
    for (int round = 0; round < ROUNDS; round++) {
        struct message message = numbered(worker->number << 16 | round,
                                          kind_lengths[(round + worker->number) % (KINDS - 1)]);
        struct transfer *send = start_send(rank, other, message);

        OK(psm2_am_request_short(rank->peers[other], COUNTER, NULL, 0, NULL, 0, 0, NULL, NULL));
        make_another_call(worker, other);
        receive_somehow(worker, other, message);
        finish_send(send);
    }
    return NULL;
}

CASE(thread_eight_make_any_calls, 2, 0)
{
    const psm2_am_handler_fn_t handler = count_request;
    static struct worker workers[THREADS];
    int index;

    OK(psm2_am_register_handlers(rank->ep, &handler, 1, &index));
    barrier(rank);
    for (int i = 0; i < THREADS; i++) {
        workers[i] =
            (struct worker){ *rank, i, .random = settings.seed << 8 | i << 1 | rank->index };
        EQUAL(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        EQUAL(pthread_join(workers[i].thread, NULL), 0);
    while (handled < THREADS * ROUNDS)
        progress(rank);
}

static void *poll_until_cancelled(void *argument)
{
    const struct rank *rank = argument;

    for (;;) {
        psm2_poll(rank->ep);
        pthread_testcancel();
    }
    return NULL;
}

static void *wait_until_cancelled(void *req)
{
    psm2_mq_wait(req, NULL);
    return NULL;
}

static void cancel(pthread_t thread)
{
    void *result;

    EQUAL(pthread_cancel(thread), 0);
    EQUAL(pthread_join(thread, &result), 0);
    EQUAL(result, PTHREAD_CANCELED);
}

CASE(thread_is_cancelled_with_traffic_under_way, 2, 0)
{
    for (int round = 0; round < 20; round++) {
        struct transfer *receive = post_for(rank, !rank->index, numbered(round, LARGE));
        pthread_t poller;

        EQUAL(pthread_create(&poller, NULL, poll_until_cancelled, rank), 0);
        struct transfer *send = start_send(rank, !rank->index, numbered(round, LARGE));

        pause_for(round * 20 * MICROSECOND);
        cancel(poller);
        finish_receive(rank, receive, !rank->index, numbered(round, LARGE));
        finish_send(send);
    }
}

CASE(thread_is_cancelled_in_a_wait, 2, 0)
{
    struct transfer *receive = post_for(rank, !rank->index, numbered(1, SMALL));
    pthread_t waiter;

    EQUAL(pthread_create(&waiter, NULL, wait_until_cancelled, &receive->req), 0);
    pause_for(20 * MILLISECOND);
    cancel(waiter);
    barrier(rank);
    send_blocking(rank, !rank->index, numbered(1, SMALL));
    finish_receive(rank, receive, !rank->index, numbered(1, SMALL));
}

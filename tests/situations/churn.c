/* Peers come and go. Rank 0 stays. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

enum { CLIENTS = 1000, BATCH = 200, PEER_RECORD = 160 };

static void be_a_client(struct rank *rank, int number)
{
    start_library();
    open_private(rank);
    rank->peers[0] = connect_epid(rank->ep, board->epids[0]);
    board->epids[1] = rank->epids[1];
    send_blocking(rank, 0, numbered(number, 6001));
    receive_blocking(rank, 0, numbered(number, 30002));
    send_blocking(rank, 0, numbered(number, 0));
    if (number % 2)
        close_endpoint(rank);
}

static void run_clients(struct rank *rank)
{
    for (int number = 0; number < CLIENTS; number++) {
        const pid_t client = fork();
        int status;

        if (!client) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            be_a_client(rank, number);
            _exit(EXIT_SUCCESS);
        }
        EQUAL(waitpid(client, &status, 0), client);
        EQUAL(status, 0);
    }
}

static void serve(struct rank *rank, int number, bool disconnecting)
{
    struct transfer *request = post_for(rank, ANY_RANK, numbered(number, 6001));
    psm2_mq_status2_t status;
    psm2_error_t error;

    OK(psm2_mq_wait2(&request->req, &status));
    rank->peers[1] = connect_epid(rank->ep, board->epids[1]);
    verify_receive(request, &status, rank->peers[1], numbered(number, 6001));
    send_blocking(rank, 1, numbered(number, 30002));
    /* After these last words nothing depends on the client, and nothing is sent to it. */
    finish_receive(rank, post_for(rank, ANY_RANK, numbered(number, 0)), 1, numbered(number, 0));
    if (disconnecting)
        OK(psm2_ep_disconnect(rank->ep, 1, &rank->peers[1], NULL, &error, LONG_TIMEOUT));
}

/* Long enough for the latest clients to have been missed, which takes longer over a network. */
static int64_t settled_heap(struct rank *rank)
{
    const int64_t time = settings.transport == OVER_SHM ? 300 * MILLISECOND : 2 * SECOND;

    for (const int64_t end = now() + time; now() < end;)
        linger(rank);
    return heap_bytes();
}

static void outlive_clients(struct rank *rank, bool disconnecting)
{
    int64_t heap = 0;

    if (rank->index == 1) {
        barrier_away(rank);
        run_clients(rank);
        return;
    }
    start_library();
    open_private(rank);
    board->epids[0] = rank->epids[0];
    const int descriptors = count_entries("/proc/self/fd");
    const int mappings = count_lines("/proc/self/maps", "anypsm");

    barrier_away(rank);
    for (int number = 0; number < CLIENTS; number++) {
        /* Pools keep the size that the most clients at once have needed, and those that are gone
         * count until they are missed.  So no batch is larger than the first, however fast. */
        if (number == BATCH)
            heap = settled_heap(rank);
        else if (number && number % BATCH == 0)
            settled_heap(rank);
        serve(rank, number, disconnecting);
    }
    /* An address stays valid until it is disconnected, and so keeps its record. */
    check_memory("the heap's growth over the last 800 clients", settled_heap(rank) - heap,
                 96 * KIB + !disconnecting * (CLIENTS - BATCH) * PEER_RECORD);
    EQUAL(count_entries("/proc/self/fd"), descriptors);
    EQUAL(count_lines("/proc/self/maps", "anypsm"), mappings);
    close_endpoint(rank);
    OK(psm2_finalize());
}

CASE(churn_of_clients_that_are_disconnected, 2, BARE)
{
    outlive_clients(rank, true);
}

CASE(churn_of_clients_that_are_forgotten, 2, BARE | LONG)
{
    outlive_clients(rank, false);
}

static void send_last_words(struct rank *rank)
{
    rank->peers[0] = connect_epid(rank->ep, rank->epids[0]);
    for (int i = 0; i < 200; i++)
        send_blocking(rank, 0, numbered(i, kind_lengths[i % (KINDS - 2)]));
}

/* Rank 0 has made no call meanwhile, and learns of its peer only when that is gone. */
static void read_last_words(struct rank *rank)
{
    while (!kill(board->pids[1], 0))
        pause_for(MILLISECOND);
    connect_rank(rank, 1);
    for (int i = 0; i < 200; i++)
        receive_blocking(rank, 1, numbered(i, kind_lengths[i % (KINDS - 2)]));
    finish_unreachable(post_for(rank, 1, numbered(200, 0)));
}

static void part_after_last_words(struct rank *rank, bool closing, bool finalizing)
{
    start_library();
    open_endpoint(rank);
    if (rank->index == 0)
        read_last_words(rank);
    else
        send_last_words(rank);
    if (closing || rank->index == 0)
        close_endpoint(rank);
    if (finalizing || rank->index == 0)
        OK(psm2_finalize());
}

CASE(churn_last_words_survive_a_close, 2, BARE)
{
    part_after_last_words(rank, true, true);
}

CASE(churn_last_words_survive_a_finalize, 2, BARE)
{
    part_after_last_words(rank, false, true);
}

CASE(churn_last_words_survive_an_exit, 2, BARE)
{
    part_after_last_words(rank, false, false);
}

/* Rank 1 breaks the link by force, and stays.  Rank 0 then connects, which must mend it. */
static void connect_after_a_break(struct rank *rank, bool was_connected)
{
    psm2_epconn_t found;
    psm2_error_t error;

    if (rank->index == 1 || was_connected)
        connect_rank(rank, !rank->index);
    barrier(rank);
    if (rank->index == 1) {
        send_blocking(rank, 0, synchronous(numbered(1, SMALL)));
        struct transfer *send = start_send(rank, 0, numbered(2, LARGE));

        barrier(rank);
        send_blocking(rank, 0,
                      numbered(5, SMALL)); /* so that the break is not the next to be read */
        OK(psm2_ep_disconnect2(rank->ep, 1, &rank->peers[0], NULL, &error, PSM2_EP_DISCONNECT_FORCE,
                               0));
        finish_unreachable(send);
    } else {
        OK(psm2_ep_epid_lookup2(rank->ep, rank->epids[1], &found));
        rank->peers[1] = found.addr;
        receive_blocking(rank, 1, numbered(1, SMALL));
        for (const int64_t end = now() + 50 * MILLISECOND; now() < end;)
            progress(rank); /* so that the background thread is slow to step in */
        barrier_away(rank);
    }
    barrier_away(rank);
    if (rank->index == 0) {
        if (!was_connected)
            finish_unreachable(post_for(rank, 1, numbered(3, 0)));
        connect_rank(rank, 1);
        send_blocking(rank, 1, numbered(4, SMALL));
    }
    barrier(rank);
    if (rank->index == 1) {
        connect_rank(rank, 0);
        receive_blocking(rank, 0, numbered(4, SMALL));
    }
}

CASE(churn_first_connect_mends_a_broken_link, 2, UNCONNECTED)
{
    connect_after_a_break(rank, false);
}

CASE(churn_connect_mends_a_break_not_yet_seen, 2, UNCONNECTED)
{
    connect_after_a_break(rank, true);
}

/* Rank 1 is killed with traffic on its way, and rank 2 takes its port while rank 0 is stopped. */
static void take_over_the_port(struct rank *rank)
{
    char port[16];

    while (!board->counters[0])
        pause_for(MILLISECOND);
    stop_rank(0);
    kill_rank(1);
    snprintf(port, sizeof(port), "%d", (int)psm2_epid_port(board->epids[1]));
    set("PSM2_UDP_PORT_RANGE", port);
    open_private(rank);
    board->epids[2] = rank->epids[2];
    resume_rank(0);
    barrier(rank);
    check_nothing_waits(rank);
    barrier(rank);
    rank->peers[0] = connect_epid(rank->ep, board->epids[0]);
    receive_blocking(rank, 0, numbered(1, 1000));
}

static void send_to_the_old_endpoint(struct rank *rank)
{
    rank->peers[1] = connect_epid(rank->ep, board->epids[1]);
    send_blocking(rank, 1, synchronous(numbered(0, SMALL)));
    stop_rank(1);
    send_blocking(rank, 1, numbered(1, SMALL));
    board->counters[0] = 1;
    while (!board->epids[2])
        pause_for(MILLISECOND);
    finish_unreachable(start_send(rank, 1, numbered(1, LARGE)));
    EQUAL(try_connect(rank, board->epids[1], LONG_TIMEOUT), PSM2_EPID_UNREACHABLE);
    barrier(rank);
    barrier(rank);
    rank->peers[2] = connect_epid(rank->ep, board->epids[2]);
    send_blocking(rank, 2, numbered(1, 1000));
}

CASE(churn_old_traffic_misses_a_new_endpoint, 3, BARE)
{
    start_library();
    if (rank->index == 1)
        use_one_port();
    if (rank->index != 2)
        open_private(rank);
    board->epids[rank->index] = rank->epids[rank->index];
    barrier_away(rank);
    if (rank->index == 0)
        send_to_the_old_endpoint(rank);
    else if (rank->index == 2)
        take_over_the_port(rank);
    while (rank->index == 1) {
        rank->peers[0] = connect_epid(rank->ep, board->epids[0]);
        receive_blocking(rank, 0, numbered(0, SMALL));
    }
    leave(rank);
}

CASE(udp_churn_on_one_port_repeats_no_epid, 1, BARE)
{
    static psm2_epid_t epids[500];

    use_one_port();
    start_library();
    for (int i = 0; i < COUNT(epids); i++) {
        open_private(rank);
        close_endpoint(rank);
        epids[i] = rank->epids[0];
        for (int earlier = 0; earlier < i; earlier++)
            CHECK(epids[earlier] != epids[i]);
    }
    OK(psm2_finalize());
}

/* What is said, and done, when a peer is lost. Rank 1 is that peer. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "support.h"

enum { VICTIM = 1 };

static void join_with(struct rank *rank, const char *on_peer_lost)
{
    set("PSM2_ON_PEER_LOST", on_peer_lost);
    set("PSM2_PEER_TIMEOUT", "1");
    join(rank);
    exchange(rank, 1);
    barrier(rank);
    while (rank->index == VICTIM)
        progress(rank);
    /* A graceful disconnect waits until all is acknowledged. */
    OK(psm2_ep_disconnect(rank->ep, 1, &rank->peers[VICTIM], NULL, &(psm2_error_t){ 0 }, 0));
    connect_rank(rank, VICTIM);
    psm2_epaddr_setlabel(rank->peers[VICTIM], "the victim");
}

static void await_loss(struct rank *rank)
{
    finish_unreachable(post_for(rank, VICTIM, numbered(UINT32_MAX, SMALL)));
}

static void send_two_to_a_stopped_peer(struct rank *rank)
{
    stop_rank(VICTIM);
    for (int i = 0; i < 2; i++)
        send_blocking(rank, VICTIM, numbered(i, SMALL));
}

static void check_one_line(const char *said, const char *cause, const char *undelivered)
{
    EQUAL(count_occurrences(said, "\n"), 1);
    check_contains(said, "lost the victim");
    check_contains(said, cause);
    check_contains(said, undelivered);
}

CASE(udp_lost_to_silence_is_named_with_what_was_undelivered, 2, BARE)
{
    join_with(rank, NULL);
    send_two_to_a_stopped_peer(rank);
    struct transfer *send = start_send(rank, VICTIM, numbered(3, LARGE));

    capture_begin();
    finish_unreachable(send);
    check_one_line(capture_end(), "PSM2_PEER_TIMEOUT", "2 completed sends, 1 unfinished");
    kill_rank(VICTIM);
    leave(rank);
}

CASE(lost_to_death_is_named_with_what_was_undelivered, 2, BARE)
{
    join_with(rank, "continue");
    send_two_to_a_stopped_peer(rank);
    capture_begin();
    kill_rank(VICTIM);
    await_loss(rank);
    check_one_line(capture_end(), "lost the victim", "2 completed sends, 0 unfinished");
    leave(rank);
}

CASE(lost_with_nothing_undelivered_aborts_nothing, 2, BARE)
{
    join_with(rank, "abort");
    kill_rank(VICTIM);
    await_loss(rank);
    leave(rank);
}

/* The signal comes from abort(), at a known place, so the handler may call anything. */
static void expect_abort(int signal)
{
    (void)signal;
    check_one_line(capture_end(), "PSM2_ON_PEER_LOST=abort", "2 completed sends");
    _exit(EXIT_SUCCESS);
}

/* Like Open MPI, it waits with a receive that names nobody. */
CASE(lost_with_data_undelivered_aborts_if_asked, 2, BARE)
{
    join_with(rank, "abort");
    send_two_to_a_stopped_peer(rank);
    CHECK(!sigaction(SIGABRT, &(struct sigaction){ .sa_handler = expect_abort }, NULL));
    capture_begin();
    kill_rank(VICTIM);
    finish_receive(rank, post_for(rank, ANY_RANK, numbered(9, SMALL)), VICTIM, numbered(9, SMALL));
}

CASE(lost_by_closing_is_not_reported, 2, BARE)
{
    set("PSM2_ON_PEER_LOST", "abort");
    join(rank);
    capture_begin();
    if (rank->index == VICTIM) {
        close_endpoint(rank);
    } else {
        check_allow_errors();
        while (psm2_mq_send(rank->mq, rank->peers[VICTIM], 0, 0, NULL, 0) == PSM2_OK)
            progress(rank);
        check_forbid_errors();
        close_endpoint(rank);
    }
    EQUAL(*capture_end(), '\0');
    OK(psm2_finalize());
}

/* Waiting for the verdict would show the loss, and take over a second. */
CASE(udp_lost_peer_holds_up_no_close_for_unfinished_sends, 2, BARE)
{
    join_with(rank, "abort");
    kill_rank(VICTIM);
    struct transfer *send = start_send(rank, VICTIM, numbered(3, LARGE));

    capture_begin();
    close_endpoint(rank);
    EQUAL(*capture_end(), '\0');
    free_transfer(send);
    OK(psm2_finalize());
}

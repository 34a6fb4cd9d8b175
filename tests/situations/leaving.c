/* Rank 1 leaves with completed sends that rank 0 has not asked for. */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>

#include "support.h"

enum { LEAVER = 1, COUNT = 400, LENGTH = 30000, DOZEN = 12 };

typedef psm2_error_t way_out(struct rank *rank);

/* A send that is under way makes a forced disconnect break the link. */
static struct transfer *unmatched;

static psm2_error_t by_closing(struct rank *rank)
{
    return psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, MILLISECOND);
}

static psm2_error_t by_forced_close(struct rank *rank)
{
    return psm2_ep_close(rank->ep, PSM2_EP_CLOSE_FORCE, 0);
}

static psm2_error_t by_finalizing(struct rank *rank)
{
    (void)rank;
    return psm2_finalize();
}

static psm2_error_t disconnect(struct rank *rank, int mode)
{
    psm2_error_t error;

    return psm2_ep_disconnect2(rank->ep, 1, &rank->peers[!rank->index], NULL, &error, mode, 0);
}

static psm2_error_t by_disconnecting(struct rank *rank)
{
    return disconnect(rank, PSM2_EP_DISCONNECT_GRACEFUL);
}

static psm2_error_t by_breaking_the_link(struct rank *rank)
{
    const psm2_error_t error = disconnect(rank, PSM2_EP_DISCONNECT_FORCE);

    finish_unreachable(unmatched);
    return error;
}

static psm2_error_t by_exiting(struct rank *rank)
{
    (void)rank;
    exit(EXIT_SUCCESS);
}

static int exit_now(psm2_am_token_t token, psm2_amarg_t *args, int nargs, void *data,
                    uint32_t length)
{
    (void)token, (void)args, (void)nargs, (void)data, (void)length;
    exit(EXIT_SUCCESS);
}

static psm2_error_t by_exiting_in_a_handler(struct rank *rank)
{
    int index;

    OK(psm2_am_register_handlers(rank->ep, &(psm2_am_handler_fn_t){ exit_now }, 1, &index));
    psm2_am_request_short(rank->peers[LEAVER], index, NULL, 0, NULL, 0, 0, NULL, NULL);
    FAIL("the handler did not run");
}

static void exit_on_completion(void *context)
{
    (void)context;
    exit(EXIT_SUCCESS);
}

static psm2_error_t by_exiting_in_a_completion(struct rank *rank)
{
    psm2_am_request_short(rank->peers[LEAVER], 0, NULL, 0, NULL, 0, 0, exit_on_completion, NULL);
    FAIL("the completion function did not run");
}

/* Rank 0 wants the last message first, so most payloads stay with their sender. */
static void buffer_a_flood(struct rank *rank, bool with_unmatched_send)
{
    set("PSM2_UNEXPECTED_MB", "1");
    join(rank);
    if (with_unmatched_send)
        unmatched = start_send(rank, !rank->index, numbered(COUNT + 1, LARGE));
    for (int i = 0; rank->index == LEAVER && i <= COUNT; i++)
        send_blocking(rank, 0, numbered(i, LENGTH));
    if (rank->index != LEAVER)
        receive_blocking(rank, LEAVER, numbered(COUNT, LENGTH));
    barrier(rank);
}

static void receive_flood(struct rank *rank, int count, uint32_t length)
{
    for (int i = 0; i < count; i++) {
        const struct message message = numbered(i, length);

        finish_receive(rank, post_for(rank, ANY_RANK, message), LEAVER, message);
    }
}

static void await_leavers_end(void)
{
    while (!kill(board->pids[LEAVER], 0))
        pause_for(MILLISECOND);
}

static void leave_before_the_receives(struct rank *rank, way_out *go)
{
    buffer_a_flood(rank, rank->index == LEAVER && go == by_breaking_the_link);
    if (rank->index == LEAVER) {
        board->barriers[LEAVER] = INT_MAX; /* as vanish() does */
        OK(go(rank));
        vanish(rank);
    }
    await_leavers_end();
    receive_flood(rank, COUNT, LENGTH);
    leave(rank);
}

CASE(leaving_by_closing_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_closing);
}

CASE(leaving_by_a_forced_close_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_forced_close);
}

CASE(leaving_by_finalizing_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_finalizing);
}

CASE(leaving_by_disconnecting_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_disconnecting);
}

CASE(leaving_by_breaking_the_link_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_breaking_the_link);
}

CASE(leaving_by_exiting_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_exiting);
}

CASE(leaving_by_exiting_in_a_handler_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_exiting_in_a_handler);
}

CASE(leaving_by_exiting_in_a_completion_loses_nothing, 2, BARE)
{
    leave_before_the_receives(rank, by_exiting_in_a_completion);
}

/* The receiver is away, so it finds the offer and the end of the link together. */
CASE(leaving_by_force_completes_no_send_that_is_lost, 2, 0)
{
    const struct message message = numbered(1, 200000);
    struct transfer *transfer = rank->index == LEAVER ? NULL : post_for(rank, ANY_RANK, message);
    psm2_mq_status2_t status;

    barrier_away(rank);
    if (rank->index == LEAVER) {
        transfer = start_send(rank, 0, message);
        OK(disconnect(rank, PSM2_EP_DISCONNECT_FORCE));
    }
    barrier_away(rank);
    OK(psm2_mq_wait2(&transfer->req, &status));
    board->values[rank->index] = status.error_code;
    free_transfer(transfer);
    barrier(rank);
    CHECK(board->values[LEAVER] != PSM2_OK || board->values[0] == PSM2_OK);
}

CASE(leaving_by_a_forced_disconnect_keeps_delivering, 2, BARE)
{
    buffer_a_flood(rank, false);
    if (rank->index == LEAVER)
        OK(disconnect(rank, PSM2_EP_DISCONNECT_FORCE));
    barrier_away(rank);
    if (rank->index != LEAVER)
        receive_flood(rank, COUNT, LENGTH);
    leave(rank);
}

CASE(leaving_receiver_that_breaks_the_link_loses_nothing, 2, BARE)
{
    buffer_a_flood(rank, rank->index != LEAVER);
    if (rank->index != LEAVER) {
        psm2_epaddr_t address = rank->peers[LEAVER];

        OK(by_breaking_the_link(rank));
        rank->peers[LEAVER] = address;
        receive_flood(rank, COUNT, LENGTH);
    }
    leave(rank);
}

/* What did not come fails its receive. */
static void leave_a_stopped_receiver(struct rank *rank, way_out *go, psm2_error_t error)
{
    buffer_a_flood(rank, rank->index == LEAVER && go == by_breaking_the_link);
    if (rank->index == LEAVER) {
        OK(psm2_error_register_handler(rank->ep, remember_error));
        stop_rank(0);
        capture_begin();
        EQUAL(go(rank), error);
        const char *said = capture_end();

        EQUAL(count_occurrences(said, "it has stopped taking messages; undelivered"), 1);
        resume_rank(0);
        vanish(rank);
    }
    await_leavers_end();
    finish_unreachable(post_for(rank, ANY_RANK, numbered(COUNT / 2, LENGTH)));
    receive_flood(rank, 1, LENGTH);
    leave(rank);
}

CASE(leaving_a_stopped_receiver_fails_a_forced_close, 2, BARE)
{
    leave_a_stopped_receiver(rank, by_forced_close, PSM2_EP_CLOSE_TIMEOUT);
}

CASE(leaving_a_stopped_receiver_fails_finalizing, 2, BARE | LONG)
{
    leave_a_stopped_receiver(rank, by_finalizing, PSM2_EP_CLOSE_TIMEOUT);
}

CASE(leaving_a_stopped_receiver_fails_a_forced_disconnect, 2, BARE)
{
    leave_a_stopped_receiver(rank, by_breaking_the_link, PSM2_TIMEOUT);
}

/* Rank 0 is stopped while the link is broken, and sends before it has noticed. */
CASE(leaving_by_force_is_told_to_a_peer_that_sends_too_late, 2, 0)
{
    psm2_error_t error = PSM2_OK;

    if (rank->index == LEAVER) {
        stop_rank(0);
        unmatched = start_send(rank, 0, numbered(1, LARGE));
        OK(by_breaking_the_link(rank));
        board->counters[0] = 1;
        resume_rank(0);
        return;
    }
    OK(psm2_error_register_handler(rank->ep, remember_error));
    capture_begin();
    while (!board->counters[0])
        continue;
    error = psm2_mq_send(rank->mq, rank->peers[LEAVER], 0, 0, NULL, 0);
    while (psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, LONG_TIMEOUT))
        continue;
    rank->ep = NULL;
    EQUAL(count_occurrences(capture_end(), "1 completed sends"), !error);
}

static void send_a_dozen_and_end(struct rank *rank, bool blocking, uint32_t length)
{
    exchange(rank, 100);
    barrier(rank);
    for (int i = 0; rank->index == LEAVER && i < DOZEN; i++) {
        if (blocking)
            send_blocking(rank, 0, numbered(i, length));
        else
            finish_send(start_send(rank, 0, numbered(i, length)));
    }
    if (rank->index == LEAVER)
        vanish(rank);
    receive_flood(rank, DOZEN, length);
}

CASE(leaving_at_once_after_a_dozen_blocking_sends, 2, 0)
{
    send_a_dozen_and_end(rank, true, 8);
}

CASE(leaving_at_once_after_a_dozen_sends_of_several_packets, 2, 0)
{
    send_a_dozen_and_end(rank, true, 5000);
}

CASE(leaving_at_once_after_a_dozen_completed_sends, 2, 0)
{
    send_a_dozen_and_end(rank, false, SMALL);
}

CASE(leaving_at_once_after_a_dozen_sends_to_each_of_several, 4, 0)
{
    for (int i = 0; rank->index == LEAVER && i < DOZEN * rank->count; i++) {
        if (i % rank->count != LEAVER)
            send_blocking(rank, i % rank->count, numbered(i / rank->count, 8));
    }
    if (rank->index == LEAVER)
        vanish(rank);
    receive_flood(rank, DOZEN, 8);
}

CASE(leaving_at_once_after_a_burst_and_a_pause, 2, 0)
{
    enum { BURST = 3 * DOZEN };

    for (int i = 0; rank->index == LEAVER && i < BURST + 2; i++) {
        if (i == BURST)
            pause_for(300 * MICROSECOND);
        send_blocking(rank, 0, numbered(i, 8));
    }
    if (rank->index == LEAVER)
        vanish(rank);
    receive_flood(rank, BURST + 2, 8);
}

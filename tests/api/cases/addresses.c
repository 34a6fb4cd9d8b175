/* Addresses that a status names stay valid when their peers have gone. */
#include <stdlib.h>

#include "transfer.h"

CASE(disconnected_peer_that_sends_again_keeps_its_address, 2, APART)
{
    if (rank->index == 1) {
        barrier(rank);
        send_blocking(rank, 0, numbered(1, SMALL));
        close_endpoint(rank);
        barrier(rank);
        return;
    }
    psm2_epaddr_t address = rank->peers[1];
    struct transfer *receive = post_for(rank, ANY_RANK, numbered(1, SMALL));
    psm2_epconn_t found;

    disconnect_rank(rank, 1, PSM2_EP_DISCONNECT_GRACEFUL);
    barrier(rank);
    barrier(rank);
    linger(rank);
    rank->peers[1] = address;
    finish_receive(rank, receive, 1, numbered(1, SMALL));
    RETURNS(psm2_ep_epid_lookup2(rank->ep, rank->epids[1], &found), PSM2_OK);
    EQUAL(found.addr, address);
}

enum unreaped { COMPLETION, DEQUEUED_COMPLETION, MESSAGE, PROBED_MESSAGE, WITHDRAWN_RECEIVE };

/* Its message had arrived, so only a copy to a GPU may keep it from being complete already. */
static void dequeue_receive(struct rank *rank)
{
    psm2_mq_req_t req;

    while (getenv("PSM2_CUDA") && psm2_mq_ipeek(rank->mq, &req, NULL) != PSM2_OK)
        progress(rank);
    OK(psm2_mq_ipeek_dequeue(rank->mq, &req));
}

static struct transfer *leave_unreaped(struct rank *rank, enum unreaped what,
                                       struct message message)
{
    struct transfer *receive = NULL;

    await_message(rank, 1, message);
    if (what == WITHDRAWN_RECEIVE) {
        receive_blocking(rank, 1, message);
        return post_for(rank, 1, message);
    }
    if (what == PROBED_MESSAGE) {
        receive = new_receive(SMALL);
        OK(psm2_mq_improbe(rank->mq, 0, 0, &receive->req, NULL));
    } else if (what != MESSAGE) {
        receive = post_for(rank, 1, message);
    }
    if (what == DEQUEUED_COMPLETION)
        dequeue_receive(rank);
    return receive;
}

/* Rank 1 has gone and is disconnected, and rank 2 would take its slot. */
static void check_status_outlives_its_peer(struct rank *rank, enum unreaped what)
{
    const struct message message = numbered(1, SMALL);
    struct transfer *receive = NULL;
    psm2_mq_status2_t status;
    psm2_epid_t named;

    if (rank->index < 2)
        connect_rank(rank, !rank->index);
    if (rank->index == 1)
        send_blocking(rank, 0, message);
    if (rank->index == 0)
        receive = leave_unreaped(rank, what, message);
    barrier(rank);
    if (rank->index == 0)
        disconnect_rank(rank, 1, PSM2_EP_DISCONNECT_GRACEFUL);
    if (rank->index == 0 && what == MESSAGE)
        receive = post_for(rank, ANY_RANK, message);
    if (receive && what == PROBED_MESSAGE)
        OK(psm2_mq_imrecv(rank->mq, 0, receive->buffer.data, SMALL, receive, &receive->req));
    barrier(rank);
    if (rank->index == 1)
        close_endpoint(rank);
    barrier(rank);
    if (rank->index == 0) {
        linger(rank);
        connect_rank(rank, 2);
        OK(psm2_mq_wait2(&receive->req, &status));
        OK(psm2_epaddr_to_epid(status.msg_peer, &named));
        EQUAL(named, rank->epids[1]);
        free_transfer(receive);
    }
}

CASE(status_of_a_completion_outlives_its_peer, 3, UNCONNECTED | APART)
{
    check_status_outlives_its_peer(rank, COMPLETION);
}

CASE(status_of_a_dequeued_completion_outlives_its_peer, 3, UNCONNECTED | APART)
{
    check_status_outlives_its_peer(rank, DEQUEUED_COMPLETION);
}

CASE(status_of_a_waiting_message_outlives_its_peer, 3, UNCONNECTED | APART)
{
    check_status_outlives_its_peer(rank, MESSAGE);
}

CASE(status_of_a_probed_message_outlives_its_peer, 3, UNCONNECTED | APART)
{
    check_status_outlives_its_peer(rank, PROBED_MESSAGE);
}

CASE(status_of_a_withdrawn_receive_outlives_its_peer, 3, UNCONNECTED | APART)
{
    check_status_outlives_its_peer(rank, WITHDRAWN_RECEIVE);
}

/* The sender is away, so the receive is matched but has no data when its peer is disconnected. */
CASE(status_of_a_moving_receive_outlives_its_peer, 3, UNCONNECTED | APART)
{
    const struct message message = numbered(1, 16 * MIB);
    struct transfer *transfer = NULL;
    psm2_mq_status2_t status;
    psm2_epid_t named;

    if (rank->index < 2)
        connect_rank(rank, !rank->index);
    if (rank->index == 1)
        transfer = start_send(rank, 0, message);
    if (rank->index == 0) {
        await_message(rank, 1, message);
        transfer = post_for(rank, ANY_RANK, message);
        disconnect_rank(rank, 1, PSM2_EP_DISCONNECT_FORCE);
    }
    barrier_away(rank);
    if (rank->index == 1) {
        finish_send(transfer);
        close_endpoint(rank);
    }
    barrier(rank);
    if (rank->index == 0) {
        linger(rank);
        connect_rank(rank, 2);
        OK(psm2_mq_wait2(&transfer->req, &status));
        OK(psm2_epaddr_to_epid(status.msg_peer, &named));
        EQUAL(named, rank->epids[1]);
        free_transfer(transfer);
    }
}

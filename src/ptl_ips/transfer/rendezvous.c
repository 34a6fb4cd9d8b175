/* Large and synchronous messages go by rendezvous: an offer, grants from the receiver, and the data
 * of each grant, sent straight from the user's buffer.  This file completes them, on both sides.
 *
 * transfer.granted counts the bytes asked for.  transfer.moved counts those that have arrived, or
 * on the sending side those that are no longer needed.  A head that is taken counts as both at
 * once, and is_sending_head covers the time for which it is needed. */
#include "ptl_ips/transfer/parts.h"

NOINLINE void rendezvous_advance(struct transfer *transfer, uint32_t bytes)
{
    bool is_aborted = !transfer->id;

    transfer->moved += bytes;
    if (transfer->moved != transfer->granted || transfer->is_sending_head ||
        !(transfer->has_failed || transfer->moved == transfer->wanted))
        return;
    enum status failure =
        is_aborted || transfer->is_declined ? STATUS_UNREACHABLE : STATUS_DEVICE_FAILED;
    enum status error = transfer->has_failed ? failure : STATUS_OK;

    if (is_aborted)
        transfer_finish(transfer, error);
    else
        chain_finish_transfer(&((struct xfer_conn *)transfer->msg->peer->link)->moving, transfer,
                              error);
}

/* The send still succeeds if all of it was granted and acknowledged, and only DMA or a dropped head
 * is outstanding. */
static void abort_send(struct xfer_conn *conn, struct transfer *send)
{
    bool is_unanswered = !send->granted && send->wanted == send->length;

    send->has_failed |= is_unanswered || send->granted < send->wanted;
    transfer_release_id(send);
    chain_remove(&conn->moving, &send->link);
    list_append(&xfer_engine_of(conn)->aborted, &send->link);
    rendezvous_advance(send, 0);
}

void rendezvous_abort_sends(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->moving) {
        if (transfer_at(at)->msg->is_send)
            abort_send(conn, transfer_at(at));
    }
}

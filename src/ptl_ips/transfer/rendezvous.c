/* Large and synchronous messages go by rendezvous: an offer, grants from the receiver, and the data
 * of each grant, sent straight from the user's buffer.  This file completes them, on both sides.
 *
 * msg.granted counts the bytes asked for.  msg.moved counts those that have arrived, or on the
 * sending side those that are no longer needed.  A receive's msg.remote_address counts the bytes at
 * its end that must not go in a TID region. */
#include "ptl_ips/transfer/parts.h"

NOINLINE void rendezvous_advance(struct ptl_msg *msg, uint32_t bytes)
{
    bool is_aborted = !msg->id;

    msg->moved += bytes;
    if (msg->moved != msg->granted || !(msg->is_declined || msg->moved == msg->wanted))
        return;
    if (is_aborted)
        ptl_finish(msg, msg->is_declined ? STATUS_UNREACHABLE : STATUS_OK);
    else
        chain_finish(&((struct xfer_conn *)msg->peer->link)->moving, msg,
                     msg->is_declined ? STATUS_DEVICE_FAILED : STATUS_OK);
}

void flow_up_retire(void *owner, uint32_t length)
{
    rendezvous_advance(owner, length);
}

/* The send still succeeds if all of it was granted and acknowledged, and only DMA is
 * outstanding. */
static void abort_send(struct xfer_conn *conn, struct ptl_msg *send)
{
    send->is_declined |= !send->granted || send->granted < send->wanted;
    ids_release(&xfer_engine_of(conn)->host->transfers, &send->id);
    chain_remove(&conn->moving, &send->link);
    list_append(&xfer_engine_of(conn)->aborted, &send->link);
    rendezvous_advance(send, 0);
}

void rendezvous_abort_sends(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->moving) {
        if (ptl_msg_of(at)->is_send)
            abort_send(conn, ptl_msg_of(at));
    }
}

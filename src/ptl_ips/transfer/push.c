/* Sending: messages come in from the message queue, and wait their turn for the flows. */
#include "ptl_ips/transfer/parts.h"

/* A message up to this size may wait to share a system call with the next. */
enum { COALESCED_BYTES = 16 * KIB };

/* The copy of a longer one takes long enough to be worth making after it has left. */
enum { QUICKLY_COPIED_BYTES = 1500 };

static bool admit_eager(struct xfer_conn *conn, struct ptl_msg *msg)
{
    bool awaits_ack = msg->level != LEVEL_COPIED;

    if (!eager_queue(conn, ptl_envelope(msg), msg->buffer, msg->kind, awaits_ack ? msg : NULL))
        return false;
    chain_remove(&conn->pending, &msg->link);
    if (!awaits_ack)
        ptl_up_done(msg, STATUS_OK);
    return true;
}

/* Moves pending messages to the flows, as far as they have room.  False without memory. */
static NOINLINE bool admit_pending(struct xfer_conn *conn)
{
    while (conn->pending.first && flow_conn_has_room(&conn->flow)) {
        struct ptl_msg *msg = ptl_msg_of(conn->pending.first);

        if (!(msg->transfer ? rendezvous_offer(conn, msg) : admit_eager(conn, msg)))
            return false;
    }
    return true;
}

static bool push_flows(struct xfer_conn *conn)
{
    bool finished = !conn->pending.first || admit_pending(conn);

    return flow_conn_push(&conn->flow) && finished;
}

/* TID sends come last, since they may fill the device. */
static NOINLINE bool push_with_rendezvous(struct xfer_conn *conn)
{
    bool finished = regions_push(conn);

    finished &= grants_push(conn);
    finished &= data_queue_read(conn);
    finished &= push_flows(conn);
    finished &= stripes_push(conn);
    finished &= tid_sends_push(conn);
    return finished;
}

bool xfer_push(struct xfer_conn *conn)
{
    return xfer_has_rendezvous(conn) ? push_with_rendezvous(conn) : push_flows(conn);
}

/* The connection is marked ready even if all is sent now, since only a pass can set its timer. */
NOINLINE void xfer_push_soon(struct xfer_conn *conn)
{
    flow_conn_mark_ready(&conn->flow);
    if (!xfer_engine_of(conn)->in_pass && (!xfer_push(conn) || flow_conn_has_unsent(&conn->flow)))
        xfer_engine_of(conn)->host->deferred = true;
}

static bool may_leave_before_copy(struct xfer_conn *conn, uint32_t length)
{
    const struct flow *flow = &conn->flow.flows[0];

    return length > QUICKLY_COPIED_BYTES && !flow->unsent && flow->repaired == flow->lost &&
           !xfer_caps(conn)->has_dma && !xfer_engine_of(conn)->in_pass;
}

/* Where sends are costly, the first small message of a pass leaves at once and corks the
 * connection.  Later ones join a run, which leaves when it is full or at the next pass. */
bool xfer_try_send(struct xfer_conn *conn, struct envelope envelope, const void *data,
                   enum message_kind kind)
{
    bool was_behind = conn->flow.flows[0].unsent;
    bool joins_run = conn->flow.is_corked && envelope.length <= COALESCED_BYTES;

    if (unlikely(conn->pending.first || !flow_conn_has_room(&conn->flow)))
        return false;
    bool is_queued = !joins_run && may_leave_before_copy(conn, envelope.length)
                         ? eager_transmit_and_queue(conn, envelope, data, kind)
                         : eager_queue(conn, envelope, data, kind, NULL);

    if (unlikely(!is_queued))
        return false;
    if (joins_run) {
        struct flow *flow = &conn->flow.flows[0];

        if (!send_is_last(flow, flow->unsent))
            flow_transmit(flow, true);
        xfer_engine_of(conn)->host->deferred = true;
        return true;
    }
    conn->flow.is_corked = conn->flow.may_coalesce && xfer_caps(conn)->has_costly_sends;
    if (likely(!was_behind && conn->flow.flows[0].unsent &&
               flow_transmit_lone(&conn->flow.flows[0])))
        flow_conn_mark_ready(&conn->flow);
    else
        xfer_push_soon(conn);
    return true;
}

void xfer_send(struct xfer_conn *conn, struct ptl_msg *msg)
{
    chain_append(&conn->pending, &msg->link);
    xfer_push_soon(conn);
}

void xfer_accept(struct xfer_conn *conn, struct transfer *transfer)
{
    chain_append(&conn->granting, &transfer->link);
    xfer_up_watch(conn);
    xfer_push_soon(conn);
}

/* The engine as the message queue sees it: messages go in, and wait their turn for the flows. */
#include "ptl_ips/tid.h"

/* A message up to this size may wait to share a system call with the next. */
enum { PATIENT_BYTES = 16 * KIB };

static bool is_kept_back(const struct conn *conn, uint32_t length, bool active)
{
    return conn->throttled && ptl_can_keep_back(length, active);
}

static void keep_back_first(struct chain *pending)
{
    pending->first = &ptl_up_keep_back(ptl_msg_of(pending->first))->link;
}

/* False without memory. */
static NOINLINE bool admit_pending(struct conn *conn)
{
    while (conn->pending.first && conn_has_queue_room(conn)) {
        struct ptl_msg *msg = ptl_msg_of(conn->pending.first);

        if (msg->is_rendezvous) {
            if (!rendezvous_offer(conn, msg))
                return false;
        } else if (is_kept_back(conn, msg->user.send_msglen, msg->is_active)) {
            keep_back_first(&conn->pending);
        } else {
            if (!eager_queue(conn, ptl_envelope(msg), msg->user.buf, msg->is_active))
                return false;
            chain_finish(&conn->pending, msg, PSM2_OK);
        }
    }
    return true;
}

static bool push_flows(struct conn *conn)
{
    bool finished = !conn->pending.first || admit_pending(conn);

    for (unsigned i = 0; i < conn->flow_count; i++) {
        struct flow *flow = &conn->flows[i];

        finished &= likely(!flow->owes_probe) || flow_probe(flow);
        finished &= !flow->unsent || flow_transmit(flow, false);
        finished &= !flow->owed || flow_report(flow);
    }
    return finished;
}

/* Streams come last, since they may fill the device. */
static NOINLINE bool push_with_transfers(struct conn *conn)
{
    bool finished = windows_push(conn);

    finished &= rendezvous_grant(conn);
    finished &= push_flows(conn);
    finished &= streams_push(conn);
    return finished;
}

bool conn_push(struct conn *conn)
{
    return conn_has_transfers(conn) ? push_with_transfers(conn) : push_flows(conn);
}

/* In a pass, its end does the sending.  Outside one, the next pass is still needed for the timer.
 */
static NOINLINE void push_soon(struct conn *conn)
{
    conn_mark_ready(conn);
    if (!conn->ips->in_pass && !conn_push(conn))
        conn->ips->host->deferred = true;
}

static FLATTEN bool ips_try_send(struct psm2_epaddr *peer, struct envelope envelope,
                                 const void *data, bool active)
{
    struct conn *conn = peer->link;
    bool was_behind = conn->flows[0].unsent;

    if (unlikely(conn->pending.first || !conn_has_queue_room(conn) ||
                 is_kept_back(conn, envelope.length, active) ||
                 !eager_queue(conn, envelope, data, active)))
        return false;
    if (conn->sent_this_pass && envelope.length <= PATIENT_BYTES) {
        struct flow *flow = &conn->flows[0];

        if (&flow->unsent->link != chain_last(&flow->queue))
            flow_transmit(flow, true);
        conn->ips->host->deferred = true;
        return true;
    }
    conn->sent_this_pass = conn->flow_count == 1 && conn->ips->rails[0]->caps.has_costly_sends;
    if (likely(!was_behind && conn->flows[0].unsent && flow_transmit_lone(&conn->flows[0])))
        conn_mark_ready(conn);
    else
        push_soon(conn);
    return true;
}

static void ips_send(struct ptl_msg *msg)
{
    struct conn *conn = msg->user.peer->link;

    chain_append(&conn->pending, &msg->link);
    push_soon(conn);
}

static void ips_accept(struct ptl_msg *msg)
{
    struct conn *conn = msg->user.peer->link;

    chain_append(&conn->granting, &msg->link);
    conn_watch(conn);
    push_soon(conn);
}

static void ips_watch(struct psm2_epaddr *peer)
{
    struct conn *conn = peer->link;

    if (peer->unwatched)
        conn_watch(conn);
    else
        flow_probe(&conn->flows[0]);
}

static bool ips_is_flushed(const struct psm2_epaddr *peer)
{
    const struct conn *conn = peer->link;

    for (unsigned i = 0; i < conn->flow_count; i++) {
        if (conn->flows[i].queue.first)
            return false;
    }
    return true;
}

static void ips_reset(struct psm2_epaddr *peer)
{
    conn_close(peer->link);
}

const struct ptl_ops ips_ops = {
    .try_send = ips_try_send,
    .send = ips_send,
    .accept = ips_accept,
    .watch = ips_watch,
    .is_flushed = ips_is_flushed,
    .reset = ips_reset,
    .describe = conn_describe,
};

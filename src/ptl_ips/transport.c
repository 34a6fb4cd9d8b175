/* The engine as the message queue sees it: messages go in, and wait their turn for the flows. */
#include "ptl_ips/tid.h"

/* A message up to this size may wait to share a system call with the next. */
enum { PATIENT_BYTES = 16 * KIB };

/* False without memory. */
static NOINLINE bool admit_pending(struct conn *conn)
{
    while (conn->pending.first && conn_has_queue_room(conn)) {
        struct ptl_msg *msg = ptl_msg_of(conn->pending.first);

        if (msg->is_rendezvous) {
            if (!rendezvous_offer(conn, msg))
                return false;
        } else {
            if (!eager_queue(conn, ptl_envelope(msg), msg->buffer, msg->is_active))
                return false;
            chain_finish(&conn->pending, msg, STATUS_OK);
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
    finished &= rendezvous_queue_read(conn);
    finished &= push_flows(conn);
    finished &= streams_push(conn);
    return finished;
}

bool conn_push(struct conn *conn)
{
    return conn_has_transfers(conn) ? push_with_transfers(conn) : push_flows(conn);
}

static bool ips_has_unsent(const struct peer *peer)
{
    const struct conn *conn = peer->link;

    for (unsigned i = 0; i < conn->flow_count; i++) {
        if (conn->flows[i].unsent)
            return true;
    }
    return false;
}

/* In a pass, its end does the sending.  Outside one, the next pass is still needed for the timer.
 */
static NOINLINE void push_soon(struct conn *conn)
{
    conn_mark_ready(conn);
    if (!conn->ips->in_pass && (!conn_push(conn) || ips_has_unsent(conn->peer)))
        conn->ips->host->deferred = true;
}

static void ips_flush_peer(struct peer *peer)
{
    push_soon(peer->link);
}

static FLATTEN bool ips_try_send(struct peer *peer, struct envelope envelope, const void *data,
                                 bool active)
{
    struct conn *conn = peer->link;
    bool was_behind = conn->flows[0].unsent;

    if (unlikely(conn->pending.first || !conn_has_queue_room(conn) ||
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
    struct conn *conn = msg->peer->link;

    chain_append(&conn->pending, &msg->link);
    push_soon(conn);
}

static void ips_accept(struct ptl_msg *msg)
{
    struct conn *conn = msg->peer->link;

    chain_append(&conn->granting, &msg->link);
    conn_watch(conn);
    push_soon(conn);
}

static void ips_watch(struct peer *peer)
{
    struct conn *conn = peer->link;

    if (peer->unwatched)
        conn_watch(conn);
    else
        flow_probe(&conn->flows[0]);
}

static bool ips_is_flushed(const struct peer *peer)
{
    const struct conn *conn = peer->link;

    for (unsigned i = 0; i < conn->flow_count; i++) {
        if (conn->flows[i].queue.first)
            return false;
    }
    return true;
}

static struct traffic ips_unacknowledged(const struct peer *peer)
{
    const struct conn *conn = peer->link;
    struct traffic total = { 0 };

    for (unsigned i = 0; i < conn->flow_count; i++) {
        chain_for_each(at, &conn->flows[i].queue)
            eager_count(&conn->flows[i], send_at(at), &total);
    }
    return total;
}

static bool ips_may_be_dead(const struct peer *peer)
{
    return conn_is_bouncing(peer->link);
}

static void ips_reset(struct peer *peer)
{
    conn_close(peer->link, LOSS_LEAVING);
}

const struct ptl_ops ips_ops = {
    .try_send = ips_try_send,
    .send = ips_send,
    .accept = ips_accept,
    .watch = ips_watch,
    .is_flushed = ips_is_flushed,
    .unacknowledged = ips_unacknowledged,
    .flush = ips_flush_peer,
    .has_unsent = ips_has_unsent,
    .may_be_dead = ips_may_be_dead,
    .reset = ips_reset,
    .describe = conn_describe,
};

/* The engine as the message queue sees it.  A peer's link is its struct xfer_conn. */
#include "ptl_ips/conn.h"

static FLATTEN bool ips_try_send(struct peer *peer, struct envelope envelope, const void *data,
                                 enum message_kind kind)
{
    return xfer_try_send(peer->link, envelope, data, kind);
}

static void ips_send(struct ptl_msg *msg)
{
    xfer_send(msg->peer->link, msg);
}

static void ips_accept(struct transfer *transfer)
{
    xfer_accept(transfer->msg->peer->link, transfer);
}

static void ips_watch(struct peer *peer)
{
    struct conn *conn = conn_of_peer(peer);

    if (peer->unwatched)
        liveness_watch(conn);
    else
        flow_probe(conn_flow(conn, 0));
}

static bool ips_is_flushed(const struct peer *peer)
{
    return flow_conn_is_acknowledged(&conn_of_peer(peer)->xfer.flow);
}

static struct traffic ips_unacknowledged(const struct peer *peer)
{
    return eager_unacknowledged(peer->link);
}

static void ips_flush_peer(struct peer *peer)
{
    xfer_push_soon(peer->link);
}

static bool ips_has_unsent(const struct peer *peer)
{
    return flow_conn_has_unsent(&conn_of_peer(peer)->xfer.flow);
}

static bool ips_may_be_dead(const struct peer *peer)
{
    return conn_is_bouncing(conn_of_peer(peer));
}

static void ips_reset(struct peer *peer)
{
    conn_close(conn_of_peer(peer), LOSS_LEAVING);
}

const struct ptl_ops ips_ops = {
    .try_send = ips_try_send,
    .send = ips_send,
    .accept = ips_accept,
    .immediate_level = LEVEL_COPIED,
    .watch = ips_watch,
    .is_flushed = ips_is_flushed,
    .unacknowledged = ips_unacknowledged,
    .flush = ips_flush_peer,
    .has_unsent = ips_has_unsent,
    .may_be_dead = ips_may_be_dead,
    .reset = ips_reset,
    .describe = conn_describe,
};

/* A connection's one timer, which stands for the deadlines of all its layers. */
#include "ptl_ips/conn.h"

/* The timer is only ever brought forward: it is cheaper to let it fire for nothing now and then
 * than to move it at every acknowledgement. */
void conn_schedule(struct conn *conn)
{
    uint64_t due = flow_conn_schedule(&conn->xfer.flow, conn->check_due);

    if (unlikely(conn->silence))
        due = MIN(due, liveness_next_fast_probe(conn));
    if (xfer_has_rendezvous(&conn->xfer))
        due = xfer_schedule(&conn->xfer, due);
    if (due < conn->timer.due)
        timer_set(&ips_of(conn)->timers, &conn->timer, due);
}

static void expire_traffic(struct conn *conn)
{
    for (unsigned i = 0; i < conn_flow_count(conn); i++) {
        if (path_deadline_has_passed(&conn->xfer.flow.path, conn_flow(conn, i)->deadline)) {
            flow_expire(conn_flow(conn, i));
            liveness_watch(conn);
        }
    }
    liveness_fast_probe(conn);
    xfer_expire(&conn->xfer);
    flow_conn_mark_ready(&conn->xfer.flow);
}

void conn_expire(struct conn *conn)
{
    if (conn->state == CONN_CLOSING)
        close_expire(conn);
    else if (conn_has_bounced_for_long(conn))
        conn_drop(conn, LOSS_DIED);
    else if (conn->state == CONN_CONNECTING)
        handshake_call(conn);
    else if (conn->check_due <= ips_now(ips_of(conn)) && !liveness_check(conn))
        conn_close(conn, LOSS_SILENT);
    else
        expire_traffic(conn);
}

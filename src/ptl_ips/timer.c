/* A connection's one timer, which stands for the deadlines of all its layers. */
#include "ptl_ips/paths.h"

/* A peer that computes answers sooner than this, by its background thread. */
#define TIMEOUT_OF_TROUBLE (25 * MILLISECOND)

/* The timer is only ever brought forward: it is cheaper to let it fire for nothing now and then
 * than to move it at every acknowledgement. */
void conn_schedule(struct conn *conn)
{
    uint64_t due = flow_conn_schedule(&conn->xfer.flow, conn->check_due);

    if (unlikely(conn->silence))
        due = MIN(due, liveness_next_fast_probe(conn));
    if (xfer_has_rendezvous(&conn->xfer))
        due = xfer_schedule(&conn->xfer, due);
    if (unlikely(conn->has_paths | conn->may_widen)) {
        uint64_t survey_due = survey_schedule(conn);

        due = MIN(due, survey_due);
    }
    if (due < conn->timer.due)
        timer_set(&ips_of(conn)->timers, &conn->timer, due);
}

static bool is_in_trouble(struct conn *conn)
{
    bool is_troubled = flow_conn_has_fruitless_resends(&conn->xfer.flow) ||
                       (xfer_up_is_silent(&conn->xfer) && conn->xfer.flow.suspected_since);

    for (unsigned i = 0; i < conn_flow_count(conn); i++) {
        unsigned timeouts = conn_flow(conn, i)->backoff;

        is_troubled |=
            timeouts && path_timeout(&conn->xfer.flow.path, timeouts - 1) >= TIMEOUT_OF_TROUBLE;
    }
    return is_troubled;
}

static void expire_traffic(struct conn *conn)
{
    for (unsigned i = 0; i < conn_flow_count(conn); i++) {
        if (path_deadline_has_passed(&conn->xfer.flow.path, conn_flow(conn, i)->deadline)) {
            flow_expire(conn_flow(conn, i));
            liveness_watch(conn);
        }
    }
    survey_expire(conn);
    if (is_in_trouble(conn))
        survey_trouble(conn);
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

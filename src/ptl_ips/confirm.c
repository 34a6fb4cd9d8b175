/* For a process that exits without closing: making sure that peers have our last acknowledgements.
 */
#include "ptl_ips/conn.h"

static void forget_response(struct conn *conn)
{
    if (conn->xfer.flow.responded)
        conn_clear_suspicion(conn);
    conn->xfer.flow.responded = false;
}

void ips_begin_confirming(struct ips *ips)
{
    ips_for_each_conn(ips, forget_response);
}

/* A probe carries the acknowledgement, and its answer shows that the acknowledgement has
 * arrived. */
bool ips_confirm(struct ips *ips, bool probing)
{
    bool is_confirmed = true;

    for (uint32_t slot = 0; slot < ips->conns.size; slot++) {
        struct conn *conn = conn_in_slot(ips, slot);
        bool is_awaited =
            conn && conn->state == CONN_UP && !conn->xfer.flow.responded && !conn_is_bouncing(conn);

        for (unsigned i = 0; is_awaited && i < conn_flow_count(conn); i++) {
            bool has_received = conn_flow(conn, i)->expected != WIRE_FIRST_PSN;

            if (has_received && probing)
                flow_probe(conn_flow(conn, i));
            is_confirmed &= !has_received;
        }
    }
    return is_confirmed;
}

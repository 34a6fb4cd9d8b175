/* A connection's state, for people. */
#include "ptl_ips/flow/sender.h"
#include "ptl_ips/paths.h"

#include <stdio.h>

/* In packets. */
static unsigned window_of(struct flow *flow)
{
    if (!flow_conn_of(flow)->sender)
        return flow_hal(flow)->caps.first_window / flow->fragment;
    return (unsigned)(flow_congestion(flow)->window / flow_congestion(flow)->packet);
}

void conn_describe(const struct peer *peer, char *text, size_t size)
{
    const struct conn *conn = conn_of_peer(peer);
    size_t used = snprintf(text, size, "%u probes a second apart unanswered, round trip %u us",
                           conn->xfer.flow.responded ? 0 : conn->silence / CHECKS_PER_SECOND,
                           (unsigned)conn->xfer.flow.path.round_trip);

    snprintf(text + used, size - used, ", payload %u", conn->xfer.flow.mtu);
    paths_describe(conn, text, size);
    used = strlen(text);
    for (unsigned i = 0; i < conn_flow_count(conn) && used + 1 < size; i++) {
        struct flow *flow = conn_flow(conn, i);

        used += snprintf(text + used, size - used,
                         "; flow %u: %u packets unacknowledged, window %u, %u timeouts%s, %u "
                         "buffered or missing",
                         i, flow->sent - flow->acked, window_of(flow), flow->backoff,
                         flow->paused ? ", receiver not ready" : "", flow->seen - flow->expected);
    }
}

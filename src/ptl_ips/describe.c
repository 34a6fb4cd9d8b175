/* A connection's state, for people. */
#include "ptl_ips/engine.h"

#include <stdio.h>

void conn_describe(const struct peer *peer, char *text, size_t size)
{
    const struct conn *conn = peer->link;
    size_t used = snprintf(text, size, "%u probes a second apart unanswered, round trip %u us",
                           conn->heard ? 0 : conn->silence / LOOKS_PER_SECOND, conn->round_trip);

    for (unsigned i = 0; i < conn->flow_count && used < size; i++) {
        const struct flow *flow = &conn->flows[i];

        used += snprintf(
            text + used, size - used,
            "; flow %u: %u packets unacknowledged, window %u, %u timeouts%s, %u held or missing", i,
            flow->sent - flow->acked, flow->window, flow->backoff,
            flow->paused ? ", receiver not ready" : "", flow->seen - flow->expected);
    }
}

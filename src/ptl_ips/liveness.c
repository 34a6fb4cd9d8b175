/* Failure detection.  A peer that something depends on is probed, and is given up when it has been
 * silent for the timeout, or when its port has been closed for long enough.
 *
 * A firewall that rejects a packet sends the same ICMP message as the host of a dead peer.  So a
 * closed port means death only once the peer has been silent for longer than a reload of the rules
 * takes.
 *
 * A host sends us only about one such message a second, and the keepalives of every local process
 * that knows the dead peer compete for those.  So one message must suffice, and for a few seconds a
 * suspected peer is probed often, to draw it. */
#include "base/random.h"
#include "ptl_ips/paths.h"

enum { FEW_CONNS = 64, SLOTS_PER_SWEEP = 4 };

/* Each counts from when the peer was first suspected. */
enum {
    BELIEVED_AFTER_US = 1300 * 1000,       /* a bounce from then on means death */
    FRESH_SILENCE_US = 5 * 1000 * 1000,    /* fast probes stop; see also begin_bouncing() */
    FORGOTTEN_AFTER_US = 10 * 1000 * 1000, /* a bounce no longer counts */
};

#define CHECK_INTERVAL (SECOND / CHECKS_PER_SECOND)
#define FAST_PROBE_INTERVAL (10 * MILLISECOND)

void liveness_watch(struct conn *conn)
{
    if (conn->check_due != NEVER)
        return;
    conn->xfer.peer->unwatched = false;
    conn->silence = 0;
    conn->xfer.flow.responded = false;
    conn->check_phase = 1;
    conn_clear_suspicion(conn);
    conn->check_due = ips_now(ips_of(conn)) + CHECK_INTERVAL;
    flow_conn_mark_ready(&conn->xfer.flow);
}

void xfer_up_watch(struct xfer_conn *conn)
{
    liveness_watch(container_of(conn, struct conn, xfer));
}

bool xfer_up_is_silent(const struct xfer_conn *conn)
{
    return !conn->flow.responded && container_of(conn, struct conn, xfer)->silence;
}

static bool conn_is_depended_on(const struct conn *conn)
{
    const struct peer *peer = conn->xfer.peer;
    bool depended =
        peer->awaited || peer->sends || peer->copies || xfer_has_rendezvous(&conn->xfer);

    for (unsigned i = 0; i < conn_flow_count(conn); i++)
        depended |= conn_flow(conn, i)->arriving || conn_flow(conn, i)->queue.first;
    return depended;
}

/* Answers are of no use if other packets never arrive. */
static void weigh_response(struct conn *conn)
{
    struct flow_conn *flows = &conn->xfer.flow;

    if (flows->responded)
        conn_clear_suspicion(conn);
    if (flows->responded && flow_conn_fruitless(flows) == FRUITLESS_WHEN_STUCK) {
        flows->responded = false;
        conn->net_error = NET_ERROR_SELECTIVE;
    } else if (conn->net_error == NET_ERROR_SELECTIVE) {
        conn->net_error = NET_ERROR_NONE;
    }
}

/* Silence is counted in checks, not by the clock, so that the time for which this process was
 * suspended does not count against the peer. */
bool liveness_check(struct conn *conn)
{
    uint64_t limit = ips_of(conn)->peer_timeout_s;

    weigh_response(conn);
    if (!conn_is_depended_on(conn) && !conn_is_bouncing(conn)) {
        conn->check_due = NEVER;
        conn->xfer.peer->unwatched = true;
        return true;
    }
    unsigned checks =
        conn->xfer.flow.responded && conn->check_phase ? CHECKS_PER_SECOND - conn->check_phase : 1;

    conn->silence = conn->xfer.flow.responded ? 0 : conn->silence + 1;
    conn->xfer.flow.responded = false;
    if (!conn->check_phase ||
        (conn->xfer.flow.suspected_since && conn_flow(conn, 0)->deadline == NEVER))
        flow_probe(conn_flow(conn, 0)); /* even if it responded: it may have died since */
    conn->check_phase = (conn->check_phase + checks) % CHECKS_PER_SECOND;
    conn->check_due = ips_now(ips_of(conn)) + checks * CHECK_INTERVAL;
    if (!conn->silence || conn->silence % CHECKS_PER_SECOND)
        return true;
    regions_revoke(&conn->xfer);
    ptl_up_silent(conn->xfer.peer, conn->silence / CHECKS_PER_SECOND);
    return !limit || conn->silence / CHECKS_PER_SECOND <= limit;
}

void liveness_sweep(struct ips *ips)
{
    if (ips->conns.count <= FEW_CONNS || !ips_hal(ips)->caps.has_bounces)
        return;
    for (unsigned i = 0; i < SLOTS_PER_SWEEP; i++) {
        struct conn *conn = conn_in_slot(ips, ips->sweep_slot++ % ips->conns.size);

        if (conn && conn->state == CONN_UP && conn->xfer.peer->unwatched)
            flow_probe(conn_flow(conn, 0));
    }
}

static struct closed_port *closed_port_for(const struct conn *conn)
{
    struct ips *ips = ips_of(conn);

    return &ips->closed_ports[mix64(epid_node(conn->xfer.peer->epid)) %
                              ARRAY_SIZE(ips->closed_ports)];
}

static bool is_suspected(const struct conn *conn)
{
    return conn->xfer.flow.suspected_since && !conn->xfer.flow.responded;
}

static uint32_t time_suspected(const struct conn *conn)
{
    return ips_microseconds(ips_of(conn)) - conn->xfer.flow.suspected_since;
}

bool conn_is_bouncing(const struct conn *conn)
{
    return conn->has_bounced && is_suspected(conn) && time_suspected(conn) < FORGOTTEN_AFTER_US;
}

/* ICMP messages are scarce, so the bounce that confirms a death may be from any port of the same
 * host. */
bool conn_has_bounced_for_long(const struct conn *conn)
{
    const struct closed_port *last = closed_port_for(conn);
    uint32_t after = last->at - conn->xfer.flow.suspected_since;

    return conn_is_bouncing(conn) && last->node == epid_node(conn->xfer.peer->epid) &&
           after >= BELIEVED_AFTER_US && after <= time_suspected(conn) &&
           paths_have_all_bounced(conn);
}

static bool needs_fast_probes(const struct conn *conn)
{
    return is_suspected(conn) && conn->check_due != NEVER &&
           ips_hal(ips_of(conn))->caps.has_firewalls && time_suspected(conn) >= BELIEVED_AFTER_US &&
           time_suspected(conn) < FRESH_SILENCE_US;
}

uint64_t liveness_next_fast_probe(const struct conn *conn)
{
    return needs_fast_probes(conn) ? ips_now(ips_of(conn)) + FAST_PROBE_INTERVAL : NEVER;
}

void liveness_fast_probe(struct conn *conn)
{
    struct ips *ips = ips_of(conn);

    if (needs_fast_probes(conn) && ips_now(ips) >= ips->next_fast_probe) {
        ips->next_fast_probe = ips_now(ips) + FAST_PROBE_INTERVAL;
        flow_probe(conn_flow(conn, 0));
    }
}

/* A silence that began long before the first bounce has another cause, so the suspicion then starts
 * anew. */
static void begin_bouncing(struct conn *conn)
{
    if (conn->state == CONN_UP) {
        liveness_watch(conn);
        conn->silence = conn->xfer.flow.responded ? 0 : conn->silence;
    }
    if (!is_suspected(conn) || time_suspected(conn) >= FRESH_SILENCE_US)
        conn->xfer.flow.suspected_since = MAX(ips_microseconds(ips_of(conn)), 1);
    conn->xfer.flow.responded = false;
    conn->has_bounced = true;
    conn->net_error = NET_ERROR_CLOSED_PORT;
}

/* Probes and keepalives carry the time at which they left.  That is used in place of the time now,
 * since this process may have been stopped in between. */
void liveness_take_closed_port(struct conn *conn, const struct hal_header *ours)
{
    bool is_call = conn->state == CONN_CONNECTING, is_probe = ours->opcode == OP_PROBE;
    bool is_keepalive = ours->opcode == OP_KEEPALIVE;

    if (is_keepalive && !conn->quiet_rounds)
        conn->quiet_rounds = 1;
    if (is_call || is_probe || is_keepalive)
        *closed_port_for(conn) = (struct closed_port){ epid_node(conn->xfer.peer->epid),
                                                       is_call ? ips_microseconds(ips_of(conn))
                                                               : ours->word[WORD_TIME] };
    if (!is_call && !is_probe && !conn_is_depended_on(conn))
        return;
    if (!conn_is_bouncing(conn))
        begin_bouncing(conn);
    if (conn_has_bounced_for_long(conn))
        conn_drop(conn, LOSS_DIED);
    else if (conn->state == CONN_UP && !paths_have_all_bounced(conn))
        survey_trouble(conn);
}

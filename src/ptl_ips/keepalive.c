/* Keepalives, which hold open the firewalls that forget idle peers.  Each peer gets one in every
 * round, and they are spread evenly over it. */
#include "ptl_ips/conn.h"

enum { MOST_QUIET_ROUNDS = 4 };

#define SHORTEST_ROUND SECOND
#define KEEPALIVE_SPACING (3500 * MICROSECOND)
#define ROUND_FOR_THE_QUIET (3500 * MILLISECOND)

/* A keepalive shows that the peer lives, but not that our packets reach it.  So it clears the
 * suspicion of death, but does not reset the count of missed liveness checks. */
void keepalive_receive(struct conn *conn)
{
    ips_of(conn)->keepalives_in_pass++;
    conn->xfer.flow.suspected_since = 0;
    conn->has_bounced = false;
    conn->quiet_rounds = 0;
}

/* A peer that seems dead gets fewer keepalives: just enough to reopen a firewall. */
static void send_keepalive(struct conn *conn, uint64_t round)
{
    struct ips *ips = ips_of(conn);
    bool is_quiet = conn->quiet_rounds == MOST_QUIET_ROUNDS;
    struct hal_header header;

    if (conn->state != CONN_UP ||
        (is_quiet && ips->keepalive_round % MAX(ROUND_FOR_THE_QUIET / round, 1)))
        return;
    conn->quiet_rounds += conn->quiet_rounds && !is_quiet;
    flow_address(conn_flow(conn, 0), &header, OP_KEEPALIVE);
    header.word[WORD_TIME] = ips_microseconds(ips);
    counters_of(ips)->keepalives_sent += flow_send_header(conn_flow(conn, 0), &header);
}

/* Only an outgoing packet reopens a firewall, and we cannot tell that ours is blocking a peer.  So
 * each peer is sent a keepalive in every round, however recently it has responded. */
void ips_keep_alive(struct ips *ips, uint64_t now)
{
    uint32_t slots = ips->conns.size;

    ips_set_now(ips, now);
    if (!ips_hal(ips)->caps.has_firewalls || !ips->conns.count) {
        ips->kept_alive_at = now;
        return;
    }
    uint64_t round = MAX(SHORTEST_ROUND, ips->conns.count * KEEPALIVE_SPACING);
    uint64_t time_per_slot = round / slots;

    ips->kept_alive_at = MAX(ips->kept_alive_at, now - MIN(now, SHORTEST_ROUND));
    for (; ips->kept_alive_at + time_per_slot <= now; ips->kept_alive_at += time_per_slot) {
        struct conn *conn = conn_in_slot(ips, ips->keepalive_slot);

        if (conn)
            send_keepalive(conn, round);
        ips->keepalive_slot = (ips->keepalive_slot + 1) % slots;
        ips->keepalive_round += !ips->keepalive_slot;
    }
}

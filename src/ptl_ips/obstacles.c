/* What stands between two hosts: reports of packets that did not get through, and firewalls that
 * forget idle peers.
 *
 * A firewall that rejects sends the same message as the host of a peer that has died.  So a closed
 * port is believed only if it stays closed, with nothing heard, for longer than a reload of the
 * rules would take, and than a living peer's next keepalive. */
#include "base/random.h"
#include "ptl_ips/engine.h"

enum {
    BELIEVED_AFTER_US = 1300 * 1000,
    FORGOTTEN_AFTER_US = 4 * 1000 * 1000,

    /* A host sends only about one such message a second, and keepalives to dead peers must not use
     * them all up. */
    MOST_IDLE_BOUNCES = 4,
    ROUNDS_PER_KEEPALIVE_TO_THE_DEAD = 16,
};

#define SHORTEST_ROUND SECOND
#define KEEPALIVE_SPACING (3500 * MICROSECOND)

static struct closed_port *closed_port_for(const struct conn *conn)
{
    struct ips *ips = conn->ips;

    return &ips->closed_ports[mix64(epid_node(conn->peer->epid)) % ARRAY_SIZE(ips->closed_ports)];
}

bool conn_is_bouncing(const struct conn *conn)
{
    return conn->bouncing_since && !conn->heard &&
           ips_microseconds(conn->ips) - conn->bouncing_since < FORGOTTEN_AFTER_US;
}

/* With messages so few, that of any port of the same host has to do. */
bool conn_has_bounced_for_long(const struct conn *conn)
{
    const struct closed_port *last = closed_port_for(conn);

    return conn_is_bouncing(conn) && last->node == epid_node(conn->peer->epid) &&
           last->at - conn->bouncing_since - BELIEVED_AFTER_US < FORGOTTEN_AFTER_US;
}

static void begin_bouncing(struct conn *conn)
{
    if (conn->state == CONN_UP) {
        conn_watch(conn);
        conn->silence = conn->heard ? 0 : conn->silence;
    }
    conn->heard = false;
    conn->bouncing_since = MAX(ips_microseconds(conn->ips), 1);
}

/* Probes and keepalives say when they left, which matters if this process has been stopped since.
 */
static void take_closed_port(struct conn *conn, const struct hal_header *ours)
{
    bool is_call = conn->state == CONN_CONNECTING, is_probe = ours->opcode == OP_PROBE;
    bool is_keepalive = ours->opcode == OP_KEEPALIVE;

    conn->idle_bounces += is_keepalive && conn->idle_bounces < MOST_IDLE_BOUNCES;
    if (is_call || is_probe || is_keepalive)
        *closed_port_for(conn) =
            (struct closed_port){ epid_node(conn->peer->epid),
                                  is_call ? ips_microseconds(conn->ips) : ours->word[WORD_TIME] };
    if (!is_call && !is_probe && !conn_is_depended_on(conn))
        return;
    if (!conn_is_bouncing(conn))
        begin_bouncing(conn);
    else if (conn_has_bounced_for_long(conn))
        conn_drop(conn, LOSS_DIED);
}

void obstacle_take_bounce(struct ips *ips, const struct hal_packet *packet)
{
    const struct hal_header *ours = packet->header;
    struct conn *conn = conn_find(ips, ours->sender);
    bool is_closed_port = packet->obstacle == OBSTACLE_CLOSED_PORT;

    ips->keepalives_in_pass += ours->opcode == OP_KEEPALIVE;
    if (!conn || header_cookie(ours) != conn->cookie)
        return;
    if (ours->opcode != OP_KEEPALIVE)
        conn->obstacle = packet->obstacle;
    if (is_closed_port && conn->state == CONN_CLOSING)
        conn_destroy(conn, PSM2_OK);
    else if (is_closed_port)
        take_closed_port(conn, ours);
}

void obstacle_forget(struct conn *conn)
{
    conn->bouncing_since = 0;
    conn->obstacle = OBSTACLE_NONE;
    conn->idle_bounces = 0;
}

/* It shows that the peer lives, but not that it hears us, and so does not end a silence. */
void obstacle_take_keepalive(struct conn *conn)
{
    conn->ips->keepalives_in_pass++;
    conn->bouncing_since = 0;
    conn->idle_bounces = 0;
}

struct obstacle ips_obstacle(const struct psm2_epaddr *peer)
{
    const struct conn *conn = peer->link;

    return (struct obstacle){ conn->obstacle, conn->ips->translated_address };
}

static void send_keepalive(struct conn *conn)
{
    struct ips *ips = conn->ips;
    struct hal_header header;

    if (conn->state != CONN_UP || (conn->idle_bounces == MOST_IDLE_BOUNCES &&
                                   ips->keepalive_round % ROUNDS_PER_KEEPALIVE_TO_THE_DEAD))
        return;
    flow_address(&conn->flows[0], &header, OP_KEEPALIVE);
    header.word[WORD_TIME] = ips_microseconds(ips);
    ips->counters.keepalives_sent += flow_send_header(&conn->flows[0], &header);
}

/* Only a packet from inside reopens a firewall, and we cannot know that a peer is knocking.  So
 * each is sent one in every round, however lately it was heard. */
void ips_keep_alive(struct ips *ips, uint64_t now)
{
    uint32_t slots = ips->conns.size;

    ips->now = now;
    if (!ips->rails[0]->caps.has_firewalls || !ips->conns.count) {
        ips->kept_alive_at = now;
        return;
    }
    uint64_t time_per_slot = MAX(SHORTEST_ROUND, ips->conns.count * KEEPALIVE_SPACING) / slots;

    ips->kept_alive_at = MAX(ips->kept_alive_at, now - MIN(now, SHORTEST_ROUND));
    for (; ips->kept_alive_at + time_per_slot <= now; ips->kept_alive_at += time_per_slot) {
        struct conn *conn = conn_in_slot(ips, ips->keepalive_slot);

        if (conn)
            send_keepalive(conn);
        ips->keepalive_slot = (ips->keepalive_slot + 1) % slots;
        ips->keepalive_round += !ips->keepalive_slot;
    }
}

/* What stands between two hosts: reports of packets that did not get through, and firewalls that
 * forget idle peers.
 *
 * A firewall that rejects sends the same message as the host of a peer that has died.  So a closed
 * port is believed only of a peer that has been silent for longer than a reload of the rules takes.
 * A host sends us only about one such message a second, and every process here that has the dead
 * peer draws on those with its keepalives.  So one message can be enough, and is hunted for. */
#include "base/random.h"
#include "ptl_ips/engine.h"

enum {
    BELIEVED_AFTER_US = 1300 * 1000,
    FRESH_SILENCE_US = 5 * 1000 * 1000,
    FORGOTTEN_AFTER_US = 10 * 1000 * 1000,
    MOST_QUIET_ROUNDS = 4,
};

#define HUNT_SPACING (10 * MILLISECOND)
#define SHORTEST_ROUND SECOND
#define KEEPALIVE_SPACING (3500 * MICROSECOND)
#define ROUND_FOR_THE_QUIET (3500 * MILLISECOND)

static struct closed_port *closed_port_for(const struct conn *conn)
{
    struct ips *ips = conn->ips;

    return &ips->closed_ports[mix64(epid_node(conn->peer->epid)) % ARRAY_SIZE(ips->closed_ports)];
}

static bool is_doubted(const struct conn *conn)
{
    return conn->doubted_since && !conn->heard;
}

static uint32_t time_in_doubt(const struct conn *conn)
{
    return ips_microseconds(conn->ips) - conn->doubted_since;
}

bool conn_is_bouncing(const struct conn *conn)
{
    return conn->has_bounced && is_doubted(conn) && time_in_doubt(conn) < FORGOTTEN_AFTER_US;
}

/* With messages so few, a second one may be about any port of the same host. */
bool conn_has_bounced_for_long(const struct conn *conn)
{
    const struct closed_port *last = closed_port_for(conn);
    uint32_t after = last->at - conn->doubted_since;

    return conn_is_bouncing(conn) && last->node == epid_node(conn->peer->epid) &&
           after >= BELIEVED_AFTER_US && after <= time_in_doubt(conn);
}

static bool is_hunted(const struct conn *conn)
{
    return is_doubted(conn) && conn->watch_due != NEVER &&
           conn->ips->rails[0]->caps.has_firewalls && time_in_doubt(conn) >= BELIEVED_AFTER_US &&
           time_in_doubt(conn) < FRESH_SILENCE_US;
}

uint64_t conn_next_hunt(const struct conn *conn)
{
    return is_hunted(conn) ? conn->ips->now + HUNT_SPACING : NEVER;
}

void conn_hunt(struct conn *conn)
{
    struct ips *ips = conn->ips;

    if (is_hunted(conn) && ips->now >= ips->next_hunt) {
        ips->next_hunt = ips->now + HUNT_SPACING;
        flow_probe(&conn->flows[0]);
    }
}

/* A long silence has some other cause, so then the time counts from the first bounce. */
static void begin_bouncing(struct conn *conn)
{
    if (conn->state == CONN_UP) {
        conn_watch(conn);
        conn->silence = conn->heard ? 0 : conn->silence;
    }
    if (!is_doubted(conn) || time_in_doubt(conn) >= FRESH_SILENCE_US)
        conn->doubted_since = MAX(ips_microseconds(conn->ips), 1);
    conn->heard = false;
    conn->has_bounced = true;
    conn->obstacle = OBSTACLE_CLOSED_PORT;
}

/* Probes and keepalives say when they left, which matters if this process has been stopped since.
 */
static void take_closed_port(struct conn *conn, const struct hal_header *ours)
{
    bool is_call = conn->state == CONN_CONNECTING, is_probe = ours->opcode == OP_PROBE;
    bool is_keepalive = ours->opcode == OP_KEEPALIVE;

    if (is_keepalive && !conn->quiet_rounds)
        conn->quiet_rounds = 1;
    if (is_call || is_probe || is_keepalive)
        *closed_port_for(conn) =
            (struct closed_port){ epid_node(conn->peer->epid),
                                  is_call ? ips_microseconds(conn->ips) : ours->word[WORD_TIME] };
    if (!is_call && !is_probe && !conn_is_depended_on(conn))
        return;
    if (!conn_is_bouncing(conn))
        begin_bouncing(conn);
    if (conn_has_bounced_for_long(conn))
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
    if (is_closed_port && conn->state == CONN_CLOSING) {
        if (!ips->closing) /* or else the peer may still need our last acknowledgement */
            conn_destroy(conn, STATUS_OK);
        return;
    }
    if (ours->opcode != OP_KEEPALIVE)
        conn->obstacle = packet->obstacle;
    if (is_closed_port)
        take_closed_port(conn, ours);
}

void obstacle_forget(struct conn *conn)
{
    conn->doubted_since = 0;
    conn->has_bounced = false;
    conn->obstacle = OBSTACLE_NONE;
}

/* It shows that the peer lives, but not that it hears us, and so does not end a silence. */
void obstacle_take_keepalive(struct conn *conn)
{
    conn->ips->keepalives_in_pass++;
    conn->doubted_since = 0;
    conn->has_bounced = false;
    conn->quiet_rounds = 0;
}

struct obstacle ips_obstacle(const struct peer *peer)
{
    const struct conn *conn = peer->link;

    return (struct obstacle){ conn->obstacle, conn->ips->translated_address };
}

/* A peer that seems dead gets them as seldom as will still reopen a firewall. */
static void send_keepalive(struct conn *conn, uint64_t round)
{
    struct ips *ips = conn->ips;
    bool is_quiet = conn->quiet_rounds == MOST_QUIET_ROUNDS;
    struct hal_header header;

    if (conn->state != CONN_UP ||
        (is_quiet && ips->keepalive_round % MAX(ROUND_FOR_THE_QUIET / round, 1)))
        return;
    conn->quiet_rounds += conn->quiet_rounds && !is_quiet;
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

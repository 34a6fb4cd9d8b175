/* Ending a connection so that the peer learns of it: CLOSE, repeated until RESET answers. */
#include "ptl_ips/paths.h"

enum { CLOSE_TRIES = 24, QUICK_CLOSE_TRIES = 12 };

#define QUICK_CLOSE_INTERVAL (30 * MILLISECOND)

/* A closing endpoint stays only briefly, and a peer that misses every CLOSE never gets its last
 * acknowledgement.  So the first tries come quickly, even if the round trip seems long. */
static uint64_t close_interval(const struct conn *conn, unsigned tries)
{
    uint64_t timeout = path_timeout(&conn->xfer.flow.path, tries);

    return tries < QUICK_CLOSE_TRIES ? MIN(timeout, QUICK_CLOSE_INTERVAL) : timeout;
}

static void send_close(struct conn *conn)
{
    struct hal *hal = flow_hal(conn_flow(conn, 0));
    uint32_t acks[WIRE_MAX_FLOWS], length = conn_flow_count(conn) * sizeof(acks[0]);
    struct hal_header header;

    for (unsigned i = 0; i < conn_flow_count(conn); i++)
        acks[i] = conn_flow(conn, i)->expected;
    flow_address(conn_flow(conn, 0), &header, OP_CLOSE);
    header.word[WORD_FOR_GOOD] = ips_of(conn)->closing;
    flow_invite_reset(conn_flow(conn, 0), &header);
    if (conn->silence && conn->has_paths)
        paths_send_on_all(conn, &header, acks, length); /* since no survey runs any more */
    else
        hal->ops->send(hal, conn_flow(conn, 0)->route, &header, acks, length);
    timer_set(&ips_of(conn)->timers, &conn->timer,
              ips_now(ips_of(conn)) + close_interval(conn, conn->silence++));
}

void conn_close(struct conn *conn, enum loss loss)
{
    if (conn->state == CONN_CONNECTING) {
        conn_destroy(conn, STATUS_CLOSED);
    } else if (conn->state == CONN_UP) {
        ptl_up_losing(conn->xfer.peer, loss);
        conn_detach_peer(conn, STATUS_UNREACHABLE);
        conn->state = CONN_CLOSING;
        conn->silence = 0;
        send_close(conn);
    }
}

void close_expire(struct conn *conn)
{
    if (conn->silence < CLOSE_TRIES)
        send_close(conn);
    else
        conn_destroy(conn, STATUS_OK);
}

struct reset {
    struct hal_header header;
    uint8_t token[RESET_TOKEN_BYTES];
    uint32_t length;
};

/* False without memory. */
static bool make_reset(const struct ips *ips, const struct hal_header *asked, struct reset *reset)
{
    *reset = (struct reset){ .header = { .opcode = OP_RESET,
                                         .word[WORD_CONN] = asked->word[WORD_SENDER_ID],
                                         .word[WORD_SENDER_ID] = asked->word[WORD_CONN] },
                             .length = ips->sealer ? RESET_TOKEN_BYTES : 0 };
    header_set_cookie(&reset->header, header_cookie(asked));
    return !ips->sealer || sealing_make_token(ips, asked, reset->token);
}

/* A device that cannot tell where the packet came from answers to its epid, by the first rail. */
void close_send_reset(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    uint64_t named = epid_locator(wire_get64(packet->header, WORD_EPID));
    uint64_t source = hal_source(ips_rail(ips, rail), packet, 0);
    struct hal *hal = ips_rail(ips, source ? rail : 0);
    struct reset reset;

    if ((source || rail || hal->ops->is_from(hal, packet, named)) &&
        make_reset(ips, packet->header, &reset))
        hal->ops->send(
            hal, hal->ops->route(hal, source ? source : named, ips->xfer.host->service_level, 0),
            &reset.header, reset.token, reset.length);
}

/* A token ends its connection for whoever sees it.  So none is made for a connection that is up
 * here, nor for one that is connecting, which may yet come up with that cookie. */
static void answer_unopened(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    struct hal_header asked = *packet->header;
    const struct conn *conn = conn_find(ips, asked.word[WORD_CONN]);
    struct hal_packet query = *packet;

    header_set_cookie(&asked, wire_get64(&asked, WORD_COOKIE));
    query.header = &asked;
    if (!conn ||
        (conn->state != CONN_CONNECTING && conn->xfer.flow.cookie != header_cookie(&asked)))
        close_send_reset(ips, rail, &query);
}

void close_take_unopened(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct conn *conn = conn_find(ips, header->word[WORD_CONN]);

    if (header->opcode == OP_SEALED && header->word[WORD_SENDER_ID] &&
        packet->length >= WIRE_SEAL_BYTES)
        answer_unopened(ips, rail, packet);
    else if (header->opcode != OP_RESET)
        ips->keepalives_in_pass++; /* as it may be, and it is no sign of activity in any case */
    else if (!conn)
        counters_of(ips)->strays++;
    else if (sealing_is_reset_of(conn, packet))
        conn_drop(conn, LOSS_RESET);
    else
        counters_of(ips)->forgeries++;
}

void close_receive(struct conn *conn, unsigned rail, const struct hal_packet *packet)
{
    for (unsigned i = 0;
         conn->state == CONN_UP && i < MIN(conn_flow_count(conn), packet->length / 4); i++) {
        uint32_t ack;

        memcpy(&ack, packet->payload + i * sizeof(ack), sizeof(ack));
        xfer_take_ack(conn_flow(conn, i), ack);
    }
    struct reset reset;

    if (!rail || !conn->has_paths)
        close_send_reset(ips_of(conn), rail, packet);
    else if (make_reset(ips_of(conn), packet->header, &reset)) /* the first rail may be down */
        paths_send_on_all(conn, &reset.header, reset.token, reset.length);
    conn_drop(conn, packet->header->word[WORD_FOR_GOOD] ? LOSS_CLOSED : LOSS_RESET);
}

static void close_on_leaving(struct conn *conn)
{
    conn_close(conn, LOSS_LEAVING);
}

void ips_begin_closing(struct ips *ips, uint64_t now)
{
    ips_set_now(ips, now);
    ips->closing = true;
    ips_for_each_conn(ips, close_on_leaving);
}

bool ips_is_closed(const struct ips *ips)
{
    return !ips->conns.count;
}

uint64_t ips_probed_while_closing(const struct ips *ips)
{
    return ips->probed_while_closing;
}

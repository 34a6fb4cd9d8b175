/* From the device to the layer that a packet is for.  The fast path is an undamaged, unmarked
 * packet for a flow of a connection that is up. */
#include "ptl_ips/paths.h"

#include <stdlib.h>

enum { RECEIVE_BATCH = 64, MOST_IN_A_PASS = 256 };

static bool has_cookie_of(const struct conn *conn, const struct hal_header *header)
{
    return !ips_hal(ips_of(conn))->caps.has_cookies ||
           header_cookie(header) == conn->xfer.flow.cookie;
}

/* Takes what every packet of a flow carries: a sign of life, and an acknowledgement. */
static ALWAYS_INLINE void note_response(struct flow *flow, const struct hal_header *header)
{
    struct conn *conn = conn_of(flow);

    conn->xfer.flow.responded = true;
    if (unlikely(!conn->xfer.flow.peer_is_ready)) {
        conn->xfer.flow.peer_is_ready = true;
        flow_conn_mark_ready(&conn->xfer.flow);
    }
    xfer_take_ack(flow, header->word[WORD_ACK]);
}

static ALWAYS_INLINE void take_on_flow(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;

    note_response(flow, header);
    if (likely(opcode_is_sequenced(header->opcode)))
        flow_receive(flow, packet);
    else if (header->opcode == OP_PROBE)
        flow_answer_probe(flow, packet);
    else
        flow_take_report(flow, packet);
}

/* A caller keeps its id while it retries, so packets of an earlier connection at the listener may
 * name the same id.  They can only be a RESET or what draws one, with its sender's id too. */
static bool is_from_its_other_end(const struct conn *conn, const struct hal_header *header)
{
    return header->word[WORD_SENDER_ID] == conn->xfer.flow.remote_id;
}

static bool is_for_a_flow(const struct conn *conn, const struct hal_header *header)
{
    uint8_t opcode = header->opcode;

    return opcode_is_sequenced(opcode) || (opcode >= OP_ACK && opcode <= OP_RNR) ||
           (opcode == OP_PROBE && is_from_its_other_end(conn, header));
}

static bool is_for_a_survey(const struct conn *conn, const struct hal_header *header)
{
    return header->opcode == OP_PATH_REPLY ||
           (header->opcode == OP_PATH_PROBE &&
            (!wire_draws_reset(header) || is_from_its_other_end(conn, header)));
}

static bool is_up_for(const struct conn *conn, const struct hal_header *header)
{
    return conn && conn->state == CONN_UP && has_cookie_of(conn, header);
}

/* NULL if the packet is for no flow of a connection that is up. */
static struct flow *flow_of(struct conn *conn, const struct hal_header *header)
{
    return likely(is_up_for(conn, header) && wire_flow(header) < conn_flow_count(conn))
               ? conn_flow(conn, wire_flow(header))
               : NULL;
}

static void take_piece(struct flow *flow, const struct hal_packet *piece)
{
    struct hal_packet whole;
    void *memory = pieces_receive(flow, piece, &whole);

    if (memory && opcode_is_sequenced(whole.header->opcode) &&
        wire_flow(whole.header) == flow->index)
        take_on_flow(flow, &whole);
    free(memory);
}

/* An undamaged packet.  False if it is for no flow or TID flow. */
static bool take_traffic(struct conn *conn, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct flow *flow = flow_of(conn, header);

    if (!flow)
        return false;
    if (header->opcode == OP_KEEPALIVE) {
        keepalive_receive(conn);
        return true;
    }
    if (is_for_a_flow(conn, header)) {
        if (packet->congested && opcode_is_sequenced(header->opcode))
            flow_answer_congestion(flow, header);
        take_on_flow(flow, packet);
    } else if (header->opcode == OP_POLL) {
        region_receive(&conn->xfer, packet);
    } else if (header->opcode == OP_RESUME) {
        tid_send_resume(&conn->xfer, header);
    } else if (header->opcode == OP_BECN) {
        flow_take_becn(flow);
    } else if (header->opcode == OP_PIECE) {
        take_piece(flow, packet);
    } else if (is_for_a_survey(conn, header)) {
        survey_receive(conn, rail, packet);
    } else {
        return false;
    }
    conn->xfer.flow.responded = true;
    return true;
}

/* An undamaged packet that begins or ends a connection, or is a stray. */
static void take_for_connection(struct ips *ips, unsigned rail, struct conn *conn,
                                const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    bool is_connecting = conn && conn->state == CONN_CONNECTING;

    ips->keepalives_in_pass += header->opcode == OP_KEEPALIVE;
    if (opcode_is_handshake(header->opcode)) {
        handshake_receive(ips, rail, packet);
    } else if (!conn || is_connecting || !has_cookie_of(conn, header) ||
               !is_from_its_other_end(conn, header)) {
        counters_of(ips)->strays++;
        if (!is_connecting && wire_draws_reset(header))
            close_send_reset(ips, rail, packet);
    } else if (header->opcode == OP_CLOSE) {
        close_receive(conn, rail, packet);
    } else if (header->opcode == OP_RESET) {
        conn_drop(conn, LOSS_RESET);
    } else {
        if (header->opcode == OP_PROBE)
            ips->probed_while_closing = ips_now(ips);
        counters_of(ips)->strays++;
    }
}

/* A packet off the fast path, whose header can be trusted. */
static void take_unusual(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct conn *conn = conn_find(ips, header->word[WORD_CONN]);

    counters_of(ips)->congested += packet->congested;
    if (header->opcode == OP_EXPECTED && is_up_for(conn, header)) {
        conn->xfer.flow.responded = true;
        region_receive(&conn->xfer, packet);
    } else if (packet->status == HAL_RECEIVED) {
        if (!take_traffic(conn, rail, packet))
            take_for_connection(ips, rail, conn, packet);
    } else if (packet->status == HAL_PAYLOAD_LOST && flow_of(conn, header) &&
               is_for_a_flow(conn, header)) {
        note_response(flow_of(conn, header), header);
        flow_note_lost_payload(flow_of(conn, header), header);
    } else {
        counters_of(ips)->strays++;
    }
}

/* A packet of ours that did not get through. */
static void take_bounce(struct ips *ips, const struct hal_packet *packet)
{
    const struct hal_header *ours = packet->header;
    struct conn *conn = conn_find(ips, ours->sender);
    bool is_closed_port = packet->net_error == NET_ERROR_CLOSED_PORT;

    ips->keepalives_in_pass += ours->opcode == OP_KEEPALIVE;
    if (!conn || header_cookie(ours) != conn->xfer.flow.cookie || ours->opcode == OP_PATH_REPLY)
        return;
    paths_note_bounce(conn, ours);
    if (ours->opcode == OP_PATH_PROBE) /* perhaps to an address that is not the peer's at all */
        return;
    if (is_closed_port && conn->state == CONN_CLOSING) {
        /* Or else the peer may still need our last acknowledgement, or get it by another path. */
        if (!ips->closing && !conn->has_paths)
            conn_destroy(conn, STATUS_OK);
        return;
    }
    if (ours->opcode != OP_KEEPALIVE)
        conn->net_error = packet->net_error;
    if (is_closed_port)
        liveness_take_closed_port(conn, ours);
}

static COLD void take_exception(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    if (packet->status == HAL_UNOPENED) {
        close_take_unopened(ips, rail, packet);
    } else if (packet->status == HAL_BOUNCED && ips->sealer) {
        sealing_take_bounce(ips, packet);
    } else if (packet->status == HAL_BOUNCED) {
        take_bounce(ips, packet);
    } else if (packet->status == HAL_DAMAGED) {
        counters_of(ips)->damaged++;
        regions_restart_rail(&ips->xfer, rail);
    } else if (packet->status == HAL_BAD_HEADER) {
        counters_of(ips)->damaged++;
    } else {
        take_unusual(ips, rail, packet);
    }
}

static void dispatch_packet(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    bool is_plain = packet->status == HAL_RECEIVED && !packet->congested;
    struct conn *conn = likely(is_plain) ? conn_find(ips, header->word[WORD_CONN]) : NULL;
    struct flow *flow = flow_of(conn, header);

    if (likely(flow && is_for_a_flow(conn, header)))
        take_on_flow(flow, packet);
    else
        take_exception(ips, rail, packet);
}

FLATTEN unsigned ips_receive(struct ips *ips, unsigned rail, bool is_late)
{
    struct hal_packet packets[RECEIVE_BATCH];
    struct hal *hal = ips_rail(ips, rail);
    unsigned total = 0, count;

    do {
        count = hal->ops->receive(hal, packets, RECEIVE_BATCH);
        for (unsigned i = 0; i < count; i++)
            dispatch_packet(ips, rail, &packets[i]);
        total += count;
    } while (count >= (is_late ? 1 : RECEIVE_BATCH) && total < MOST_IN_A_PASS);
    return total;
}

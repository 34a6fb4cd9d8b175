/* Receiving: each packet that a flow delivers goes to the code for its opcode. */
#include "ptl_ips/transfer/parts.h"

/* A packet that begins a message.  Flows overtake each other, so it must wait for its turn among
 * the messages of all of them. */
static enum flow_delivery deliver_message(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct xfer_conn *conn = xfer_conn_of(flow);
    int16_t early_by = (int16_t)((header->kdeth & BITS_ORDER) - conn->order_in);
    enum flow_delivery result;

    if (unlikely(early_by > 0))
        return TOO_EARLY;
    if (unlikely(early_by < 0 || flow->arriving)) {
        flow_conn_break(&conn->flow);
        return DELIVERED;
    }
    if (header->opcode == OP_TINY)
        result = eager_receive_tiny(flow, header);
    else if (header->opcode == OP_EAGER)
        result = eager_receive(flow, packet);
    else
        result = rendezvous_receive_offer(conn, packet);
    if (header->opcode == OP_OFFER && header->kdeth & BIT_HEAD && !conn->flow.broken)
        grant_head(conn, packet);
    conn->order_in += result == DELIVERED || flow->resume;
    return result;
}

static enum flow_delivery continue_data(struct flow *flow, const struct hal_packet *packet)
{
    if (likely(packet->header->opcode == OP_MORE || packet->header->opcode == OP_DATA))
        return rendezvous_receive_data(flow, packet);
    flow_conn_break(flow_conn_of(flow));
    return DELIVERED;
}

static enum flow_delivery deliver_by_opcode(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct xfer_conn *conn = xfer_conn_of(flow);

    if (unlikely(conn->flow.broken))
        return NO_ROOM;
    if (flow->arriving_is_data)
        return continue_data(flow, packet);
    switch (header->opcode) {
    case OP_GRANT:
    case OP_DECLINE:
    case OP_REGION:
        return rendezvous_receive_answer(conn, packet);
    case OP_FINISH:
        return tid_send_finish(conn, header);
    case OP_DATA:
        return rendezvous_receive_data(flow, packet);
    case OP_MORE:
        return eager_receive(flow, packet);
    case OP_EAGER:
        if (!eager_begins_run(header) || flow->resume)
            return eager_receive(flow, packet);
        return deliver_message(flow, packet);
    default:
        return deliver_message(flow, packet);
    }
}

enum flow_delivery flow_up_deliver(struct flow *flow, const struct hal_packet *packet)
{
    enum flow_delivery result = deliver_by_opcode(flow, packet);

    if (likely(result == DELIVERED))
        flow->resume = 0;
    return result;
}

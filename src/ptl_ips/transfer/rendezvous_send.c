/* The sending side of a rendezvous: the offer, and the answers to it. */
#include "ptl_ips/transfer/parts.h"

bool rendezvous_offer(struct xfer_conn *conn, struct ptl_msg *msg)
{
    if (!msg->id && !ids_assign(&xfer_engine_of(conn)->host->transfers, &msg->id))
        return false;
    struct send *send = flow_queue(&conn->flow.flows[0], OP_OFFER, 0);

    if (!send)
        return false;
    wire_set_envelope(&send->header, ptl_envelope(msg));
    send->header.kdeth |= conn->order_out++ | (ptl_up_is_staged(msg) ? BIT_STAGED : 0);
    send->header.word[WORD_OFFER_ID] = msg->id;
    chain_remove(&conn->pending, &msg->link);
    chain_append(&conn->moving, &msg->link);
    xfer_up_watch(conn);
    return true;
}

static bool is_next_grant(const struct xfer_conn *conn, const struct ptl_msg *msg,
                          const struct hal_header *grant)
{
    uint32_t wanted = grant->word[WORD_WANTED], bytes = grant->word[WORD_LENGTH];
    bool is_consistent = msg->granted ? wanted == msg->wanted : wanted <= msg->length;

    return is_consistent && grant->word[WORD_OFFSET] == msg->granted && (bytes || !wanted) &&
           bytes <= wanted - msg->granted && (grant->kdeth & BITS_ORDER) < conn->flow.flow_count;
}

static bool serve_grant(struct xfer_conn *conn, struct ptl_msg *msg,
                        const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct flow *flow = &conn->flow.flows[header->kdeth & BITS_ORDER];

    if (header->opcode == OP_REGION)
        return tid_send_start(flow, msg, packet);
    return data_queue(flow, msg, header->word[WORD_RECEIVE_ID], msg->granted,
                      header->word[WORD_LENGTH]);
}

NOINLINE enum flow_delivery rendezvous_receive_answer(struct xfer_conn *conn,
                                                      const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct ptl_msg *msg = ptl_find(conn->peer, header->word[WORD_SEND_ID], true);
    uint32_t bytes = header->word[WORD_LENGTH];

    if (!msg || !is_next_grant(conn, msg, header) ||
        header->opcode == (bytes ? OP_DECLINE : OP_REGION)) {
        flow_conn_break(&conn->flow);
        return DELIVERED;
    }
    if (!bytes) {
        chain_finish(&conn->moving, msg,
                     header->opcode == OP_DECLINE ? STATUS_UNREACHABLE : STATUS_OK);
        return DELIVERED;
    }
    if (!serve_grant(conn, msg, packet))
        return NO_ROOM;
    msg->wanted = header->word[WORD_WANTED];
    msg->granted += bytes;
    flow_conn_mark_ready(&conn->flow);
    return DELIVERED;
}

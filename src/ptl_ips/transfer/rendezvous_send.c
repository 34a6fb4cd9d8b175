/* The sending side of a rendezvous: the offer, and the answers to it. */
#include "ptl_ips/transfer/parts.h"

bool rendezvous_offer(struct xfer_conn *conn, struct ptl_msg *msg)
{
    struct transfer *transfer = msg->transfer;
    struct send *send = transfer_assign_id(transfer)
                            ? flow_queue(&conn->flow.flows[0], OP_OFFER, sizeof(transfer->length))
                            : NULL;

    if (!send) {
        transfer_release_id(transfer);
        return false;
    }
    wire_set_envelope(&send->header, ptl_envelope(msg));
    send->header.kdeth |=
        conn->order_out++ | msg->kind << BITS_KIND_SHIFT | (ptl_up_is_staged(msg) ? BIT_STAGED : 0);
    send->header.word[WORD_OFFER_ID] = transfer->id;
    if (unlikely(msg->length == UINT32_MAX)) {
        send->length = sizeof(transfer->length);
        memcpy(send->copy, &transfer->length, send->length);
    }
    chain_remove(&conn->pending, &msg->link);
    chain_append(&conn->moving, &transfer->link);
    xfer_up_watch(conn);
    return true;
}

static bool is_next_grant(const struct xfer_conn *conn, const struct transfer *transfer,
                          const struct hal_header *grant)
{
    uint64_t wanted = wire_get64(grant, WORD_WANTED), bytes = grant->word[WORD_GRANTED];
    bool is_consistent =
        transfer->granted ? wanted == transfer->wanted : wanted <= transfer->length;

    return is_consistent && (bytes || !wanted) && bytes <= wanted - transfer->granted &&
           (grant->kdeth & BITS_DATA_FLOW) < conn->flow.flow_count;
}

static bool serve_grant(struct xfer_conn *conn, struct transfer *transfer,
                        const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct flow *flow = &conn->flow.flows[header->kdeth & BITS_DATA_FLOW];

    if (header->opcode == OP_REGION)
        return tid_send_start(flow, transfer, packet);
    flow_conn_note_senders(&conn->flow, header->kdeth >> BITS_SENDERS_SHIFT & WIRE_MOST_SENDERS);
    return data_queue(flow, transfer, header->word[WORD_RECEIVE_ID], transfer->granted,
                      header->word[WORD_GRANTED]);
}

NOINLINE enum flow_delivery rendezvous_receive_answer(struct xfer_conn *conn,
                                                      const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct transfer *transfer = transfer_find(conn->peer, header->word[WORD_SEND_ID], true);
    uint32_t bytes = header->word[WORD_GRANTED];

    if (!transfer || !is_next_grant(conn, transfer, header) ||
        header->opcode == (bytes ? OP_DECLINE : OP_REGION)) {
        flow_conn_break(&conn->flow);
        return DELIVERED;
    }
    if (!bytes) {
        chain_finish_transfer(&conn->moving, transfer,
                              header->opcode == OP_DECLINE ? STATUS_UNREACHABLE : STATUS_OK);
        return DELIVERED;
    }
    if (!serve_grant(conn, transfer, packet))
        return NO_ROOM;
    transfer->wanted = wire_get64(header, WORD_WANTED);
    transfer->granted += bytes;
    flow_conn_mark_ready(&conn->flow);
    return DELIVERED;
}

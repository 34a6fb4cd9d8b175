/* The sending side of a rendezvous: the offer, and the answers to it. */
#include "ptl_ips/transfer/parts.h"

/* Without memory for it, the offer goes alone. */
static void queue_head(struct xfer_conn *conn, struct transfer *transfer, uint32_t bytes)
{
    struct flow *flow = &conn->flow.flows[1];
    struct send *send = data_create(flow, transfer, transfer->id, 0, bytes);

    if (!send)
        return;
    send->header.kdeth |= BIT_HEAD;
    flow_append(flow, send);
    transfer->head = bytes;
    transfer->is_sending_head = true;
}

bool rendezvous_offer(struct xfer_conn *conn, struct ptl_msg *msg)
{
    struct transfer *transfer = msg->transfer;
    uint32_t head = head_choose(conn, transfer);
    struct send *send = transfer_assign_id(transfer)
                            ? flow_queue(&conn->flow.flows[0], OP_OFFER, sizeof(struct wire_offer))
                            : NULL;

    if (!send) {
        transfer_release_id(transfer);
        return false;
    }
    wire_set_envelope(&send->header, ptl_envelope(msg));
    send->header.kdeth |=
        conn->order_out++ | msg->kind << BITS_KIND_SHIFT | (ptl_up_is_staged(msg) ? BIT_STAGED : 0);
    send->header.word[WORD_OFFER_ID] = transfer->id;
    if (head)
        queue_head(conn, transfer, head);
    if (transfer->head || unlikely(msg->length == UINT32_MAX)) {
        struct wire_offer payload = { transfer->length, transfer->head, conn->flow.flows[1].sent };

        send->header.kdeth |= transfer->head ? BIT_HEAD : 0;
        send->length = sizeof(payload);
        memcpy(send->copy, &payload, sizeof(payload));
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

    if (grant->kdeth & BIT_HEAD)
        is_consistent &=
            grant->opcode == OP_GRANT && !transfer->granted && bytes && bytes == transfer->head;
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
    return header->kdeth & BIT_HEAD || data_queue(flow, transfer, header->word[WORD_RECEIVE_ID],
                                                  transfer->granted, header->word[WORD_GRANTED]);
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
    if (bytes && !serve_grant(conn, transfer, packet))
        return NO_ROOM;
    if (transfer->head && !transfer->granted) {
        head_note_outcome(conn, header->kdeth & BIT_HEAD);
        transfer->head = header->kdeth & BIT_HEAD ? bytes : 0;
    }
    if (header->opcode == OP_DECLINE)
        transfer->is_declined = transfer->has_failed = true;
    transfer->wanted = wire_get64(header, WORD_WANTED);
    transfer->granted += bytes;
    flow_conn_mark_ready(&conn->flow);
    rendezvous_advance(transfer, header->kdeth & BIT_HEAD ? bytes : 0);
    return DELIVERED;
}

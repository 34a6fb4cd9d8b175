/* The receiving side of a rendezvous: the offer, and the count of bytes granted and arrived. */
#include "ptl_ips/transfer/tid_region.h"

NOINLINE enum flow_delivery rendezvous_receive_offer(struct xfer_conn *conn,
                                                     const struct hal_header *header)
{
    uint64_t plain_tail = header->kdeth & BIT_STAGED ? 1 : 0;

    return ptl_up_offer(conn->peer, wire_envelope(header), header->word[WORD_OFFER_ID], plain_tail)
               ? DELIVERED
               : NO_ROOM;
}

void rendezvous_describe_grant(struct hal_header *header, const struct ptl_msg *msg,
                               const struct flow *flow, uint32_t bytes)
{
    header->kdeth |= flow->index;
    header->word[WORD_SEND_ID] = msg->remote_id;
    header->word[WORD_RECEIVE_ID] = msg->id;
    header->word[WORD_WANTED] = msg->wanted;
    header->word[WORD_LENGTH] = bytes;
    header->word[WORD_OFFSET] = msg->granted;
}

void rendezvous_count_granted(struct xfer_conn *conn, int64_t bytes)
{
    xfer_engine_of(conn)->granting_conns -= conn->granted_bytes != 0;
    conn->granted_bytes += bytes;
    xfer_engine_of(conn)->granting_conns += conn->granted_bytes != 0;
}

void rendezvous_stop_granting(struct xfer_conn *conn, struct ptl_msg *msg)
{
    chain_remove(&conn->granting, &msg->link);
    chain_append(&conn->moving, &msg->link);
}

/* Counts @bytes of a receive.  If they do not add up, the peer has sent DATA for bytes of a TID
 * region, which breaks the rules. */
static void count_arrived(struct xfer_conn *conn, struct ptl_msg *msg, uint32_t bytes)
{
    uint32_t awaited = msg->granted - msg->moved;

    if (bytes > awaited || (bytes == awaited && regions_refer_to(conn, msg)))
        flow_conn_break(&conn->flow);
    else
        rendezvous_advance(msg, bytes);
}

void rendezvous_end_region(struct xfer_conn *conn, struct ptl_msg *msg, uint32_t bytes,
                           enum wire_outcome outcome)
{
    if (outcome == OUTCOME_FAILED && !msg->is_declined) {
        msg->is_declined = true;
        if (msg->granted < msg->wanted)
            rendezvous_stop_granting(conn, msg);
    }
    if (outcome == OUTCOME_REVOKED)
        rendezvous_count_granted(conn, bytes);
    else
        count_arrived(conn, msg, bytes);
}

enum flow_delivery rendezvous_receive_data(struct xfer_conn *conn, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct ptl_msg *msg = ptl_find(conn->peer, header->word[WORD_RECEIVE_ID], false);
    uint32_t offset = header->word[WORD_OFFSET], end = header->word[WORD_END];
    uint32_t bytes = MIN(packet->length, end - offset);

    if (unlikely(!msg || !bytes || offset > end || end > msg->granted ||
                 bytes > conn->granted_bytes)) {
        flow_conn_break(&conn->flow);
        return DELIVERED;
    }
    if (unlikely(header->kdeth & BIT_SPOILED) && end == msg->wanted)
        msg->is_declined = true;
    if (likely(!msg->is_declined)) {
        uint8_t *to = msg->buffer + offset;

        copy_piece(to, packet->payload, bytes, (uintptr_t)to + COPY_LEAD);
        ptl_up_stored(msg, offset, bytes);
    }
    if (msg->moved + bytes == msg->wanted)
        flow_owe(&conn->flow.flows[wire_flow(header)], OP_ACK);
    rendezvous_count_granted(conn, -(int64_t)bytes);
    count_arrived(conn, msg, bytes);
    if (conn->granting.first)
        flow_conn_mark_ready(&conn->flow);
    return DELIVERED;
}

/* The receiving side of a rendezvous: the offer, and the count of bytes granted and arrived. */
#include "ptl_ips/transfer/tid_region.h"

NOINLINE enum flow_delivery rendezvous_receive_offer(struct xfer_conn *conn,
                                                     const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct envelope envelope = wire_envelope(header);
    struct offer offer = { .tag_low = envelope.low,
                           .tag_high = envelope.high,
                           .kind = wire_kind(header),
                           .length = envelope.length,
                           .id = header->word[WORD_OFFER_ID],
                           .is_staged = header->kdeth & BIT_STAGED };

    if (unlikely(envelope.length == UINT32_MAX)) {
        if (packet->length < sizeof(offer.length)) {
            flow_conn_break(&conn->flow);
            return DELIVERED;
        }
        memcpy(&offer.length, packet->payload, sizeof(offer.length));
    }
    return ptl_up_offer(conn->peer, &offer) ? DELIVERED : NO_ROOM;
}

void rendezvous_describe_grant(struct hal_header *header, const struct transfer *transfer,
                               const struct flow *flow, uint32_t bytes)
{
    header->kdeth |= flow->index;
    header->word[WORD_SEND_ID] = transfer->remote_id;
    header->word[WORD_RECEIVE_ID] = transfer->id;
    wire_set64(header, WORD_WANTED, transfer->wanted);
    header->word[WORD_GRANTED] = bytes;
}

void rendezvous_stop_granting(struct xfer_conn *conn, struct transfer *transfer)
{
    chain_remove(&conn->granting, &transfer->link);
    chain_append(&conn->moving, &transfer->link);
}

/* Counts @bytes of a receive.  If they do not add up, the peer has sent DATA for bytes of a TID
 * region, which breaks the rules. */
static void count_arrived(struct xfer_conn *conn, struct transfer *transfer, uint32_t bytes)
{
    uint64_t awaited = transfer->granted - transfer->moved;

    if (bytes > awaited || (bytes == awaited && regions_refer_to(conn, transfer)))
        flow_conn_break(&conn->flow);
    else
        rendezvous_advance(transfer, bytes);
}

void rendezvous_end_region(struct xfer_conn *conn, struct transfer *transfer, uint32_t bytes,
                           enum wire_outcome outcome)
{
    if (outcome == OUTCOME_FAILED && !transfer->has_failed) {
        transfer->has_failed = true;
        if (transfer->granted < transfer->wanted)
            rendezvous_stop_granting(conn, transfer);
    }
    if (outcome == OUTCOME_REVOKED)
        conn->granted_bytes += bytes;
    else
        count_arrived(conn, transfer, bytes);
}

enum flow_delivery rendezvous_receive_data(struct xfer_conn *conn, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct transfer *transfer = transfer_find(conn->peer, header->word[WORD_RECEIVE_ID], false);
    uint64_t start = wire_get64(header, WORD_GRANT_START);
    uint32_t length = header->word[WORD_GRANT_LENGTH], offset = header->word[WORD_OFFSET];
    uint32_t bytes = MIN(packet->length, length - offset);

    if (unlikely(!transfer || !bytes || offset > length || start > transfer->granted ||
                 length > transfer->granted - start || bytes > conn->granted_bytes)) {
        flow_conn_break(&conn->flow);
        return DELIVERED;
    }
    if (unlikely(header->kdeth & BIT_SPOILED) && start + length == transfer->wanted)
        transfer->has_failed = true;
    if (likely(!transfer->has_failed)) {
        uint8_t *to = transfer_data(transfer, start + offset);

        copy_piece(to, packet->payload, bytes, (uintptr_t)to + COPY_LEAD);
        ptl_up_stored(transfer->msg, start + offset, bytes);
    }
    if (transfer->moved + bytes == transfer->wanted)
        flow_owe(&conn->flow.flows[wire_flow(header)], OP_ACK);
    conn->granted_bytes -= bytes;
    count_arrived(conn, transfer, bytes);
    if (conn->granting.first)
        flow_conn_mark_ready(&conn->flow);
    return DELIVERED;
}

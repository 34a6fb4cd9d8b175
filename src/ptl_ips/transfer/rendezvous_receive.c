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

    if (header->kdeth & BIT_HEAD || unlikely(envelope.length == UINT32_MAX)) {
        if (packet->length < sizeof(struct wire_offer)) {
            flow_conn_break(&conn->flow);
            return DELIVERED;
        }
        offer.length = wire_read_offer(packet).length;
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

static struct data_cursor cursor_of(struct flow *flow, const struct hal_header *data)
{
    uint64_t start = wire_get64(data, WORD_GRANT_START);
    struct data_cursor cursor = { .at = start + data->word[WORD_OFFSET],
                                  .end = start + data->word[WORD_GRANT_LENGTH],
                                  .receive_id = data->word[WORD_RECEIVE_ID],
                                  .is_spoiled = data->kdeth & BIT_SPOILED };

    if (data->kdeth & BIT_HEAD) {
        cursor.receive_id = flow->arriving_is_data
                                ? ((const struct data_cursor *)flow->arriving)->receive_id
                                : head_find_receive(xfer_conn_of(flow), cursor.receive_id);
        cursor.is_dropped = !cursor.receive_id;
    }
    return cursor;
}

void rendezvous_end_data(struct flow *flow)
{
    pool_put(&xfer_engine_of(xfer_conn_of(flow))->cursor_pool, flow->arriving);
    flow->arriving = NULL;
    flow->arriving_is_data = false;
}

/* Notes where a MORE would go, after @bytes at @cursor.  False without memory. */
static bool move_cursor(struct flow *flow, struct data_cursor cursor, uint32_t bytes)
{
    cursor.at += bytes;
    if (cursor.at == cursor.end) {
        if (flow->arriving)
            rendezvous_end_data(flow);
        return true;
    }
    if (!flow->arriving)
        flow->arriving = pool_get(&xfer_engine_of(xfer_conn_of(flow))->cursor_pool);
    if (!flow->arriving)
        return false;
    flow->arriving_is_data = true;
    *(struct data_cursor *)flow->arriving = cursor;
    return true;
}

enum flow_delivery rendezvous_receive_data(struct flow *flow, const struct hal_packet *packet)
{
    struct xfer_conn *conn = xfer_conn_of(flow);
    struct data_cursor cursor = packet->header->opcode == OP_MORE
                                    ? *(const struct data_cursor *)flow->arriving
                                    : cursor_of(flow, packet->header);
    struct transfer *transfer = transfer_find(conn->peer, cursor.receive_id, false);
    uint32_t bytes = MIN(packet->length, cursor.end - cursor.at);
    bool is_granted = transfer && cursor.end <= transfer->granted && bytes <= conn->granted_bytes;

    if (unlikely(!(is_granted || cursor.is_dropped) || !bytes || cursor.at > cursor.end ||
                 (flow->arriving && !flow->arriving_is_data))) {
        flow_conn_break(&conn->flow);
        return DELIVERED;
    }
    if (unlikely(!move_cursor(flow, cursor, bytes)))
        return NO_ROOM;
    if (unlikely(!is_granted))
        return DELIVERED;
    if (unlikely(cursor.is_spoiled) && cursor.end == transfer->wanted)
        transfer->has_failed = true;
    if (likely(!transfer->has_failed)) {
        uint8_t *to = transfer_data(transfer, cursor.at);

        copy_piece(to, packet->payload, bytes, (uintptr_t)to + COPY_LEAD);
        ptl_up_stored(transfer->msg, cursor.at, bytes);
    }
    if (transfer->moved + bytes == transfer->wanted)
        flow_owe(flow, OP_ACK);
    conn->granted_bytes -= bytes;
    count_arrived(conn, transfer, bytes);
    if (conn->granting.first)
        flow_conn_mark_ready(&conn->flow);
    return DELIVERED;
}

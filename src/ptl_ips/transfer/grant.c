/* Which bytes of its rendezvous a receiver asks for next, how, and on which flow. */
#include "ptl_ips/transfer/parts.h"

/* To one peer at once.  It need only keep the sender busy, whose flows keep within our budget. */
enum { MOST_GRANTED = 8 * MIB };

enum { LEAST_REGION = 4 * HAL_PAGE };

/* Bulk flows take turns, which stripes a message over the rails. */
static struct flow *choose_data_flow(struct xfer_conn *conn, uint32_t bytes)
{
    const struct hal_caps *caps = xfer_caps(conn);
    uint32_t least_bulk =
        caps->has_dma ? MIN(caps->dma_threshold, conn->flow.mtu) : conn->flow.mtu + 1U;

    if (conn->flow.flow_count == 1 || bytes < least_bulk)
        return &conn->flow.flows[0];
    unsigned lanes = flow_conn_lane_count(&conn->flow), lanes_left = lanes;
    struct flow *flow;

    do
        flow = &conn->flow.flows[1 + path_next_lane(&conn->flow.path, lanes)];
    while (flow->is_displaced && --lanes_left);
    return flow;
}

/* NULL without memory. */
static struct send *queue_grant(struct flow *flow, struct transfer *transfer, uint32_t bytes)
{
    struct xfer_conn *conn = xfer_conn_of(flow);
    struct send *send =
        flow_queue(&conn->flow.flows[0], transfer->is_declined ? OP_DECLINE : OP_GRANT, 0);

    if (!send)
        return NULL;
    rendezvous_describe_grant(&send->header, transfer, flow, bytes);
    if (bytes > conn->flow.mtu) {
        uint32_t senders = flow_conn_count_as_sender(&conn->flow);

        send->header.kdeth |= MIN(senders, WIRE_MOST_SENDERS) << BITS_SENDERS_SHIFT;
    }
    transfer->granted += bytes;
    conn->granted_bytes += bytes;
    return send;
}

/* Only a receive that has accepted the offer just now, before any of the head has passed. */
void grant_head(struct xfer_conn *conn, const struct hal_packet *offer)
{
    if (!conn->granting.first || conn->flow.flow_count == 1)
        return;
    struct transfer *transfer = transfer_at(chain_last(&conn->granting));
    struct wire_offer payload = wire_read_offer(offer);
    struct flow *flow = &conn->flow.flows[1];

    if (transfer->remote_id != offer->header->word[WORD_OFFER_ID] || transfer->granted ||
        !payload.head || payload.head > transfer->wanted ||
        (uint64_t)conn->granted_bytes + payload.head > MOST_GRANTED ||
        serial_before(payload.head_psn, flow->expected) || !transfer_assign_id(transfer))
        return;
    struct send *grant = queue_grant(flow, transfer, payload.head);

    if (!grant)
        return;
    grant->header.kdeth |= BIT_HEAD;
    transfer->head = payload.head;
    if (transfer->granted == transfer->wanted)
        rendezvous_stop_granting(conn, transfer);
}

enum step { GRANTED, MUST_WAIT, OUT_OF_MEMORY };

/* Whole pages go in a TID region if one can be opened.  A plain GRANT covers the bytes before the
 * first page boundary, and whatever else is left. */
static enum step grant_next(struct xfer_conn *conn, struct transfer *transfer)
{
    uint64_t left = transfer->wanted - transfer->granted;
    uint64_t pageable = left - (left && transfer->sender_is_staged); /* see BIT_STAGED */
    uint32_t unaligned = -((uintptr_t)transfer->msg->buffer + transfer->granted) % HAL_PAGE;
    bool has_pages = regions_are_usable(conn) && pageable >= unaligned + LEAST_REGION;
    uint32_t most = MIN(has_pages ? pageable : left, xfer_engine_of(conn)->grant_size);
    uint32_t bytes = most;

    if (has_pages)
        bytes = unaligned ? unaligned : MAX(bytes / HAL_PAGE, 1) * HAL_PAGE;
    if ((bytes && conn->granted_bytes + bytes > MOST_GRANTED) ||
        (has_pages && regions_are_at_limit(conn)))
        return MUST_WAIT;
    if (bytes && !transfer_assign_id(transfer))
        return OUT_OF_MEMORY;
    struct flow *flow = choose_data_flow(conn, bytes);
    uint32_t mapped =
        has_pages && !unaligned && !flow->is_displaced ? region_grant(flow, transfer, most) : 0;

    transfer->granted += mapped;
    return mapped || queue_grant(flow, transfer, bytes) ? GRANTED : OUT_OF_MEMORY;
}

bool grants_push(struct xfer_conn *conn)
{
    while (conn->granting.first) {
        struct transfer *transfer = transfer_at(conn->granting.first);
        enum step step = grant_next(conn, transfer);

        if (step != GRANTED)
            return step == MUST_WAIT;
        if (!transfer->wanted)
            chain_finish_transfer(&conn->granting, transfer, STATUS_OK);
        else if (transfer->granted == transfer->wanted)
            rendezvous_stop_granting(conn, transfer);
    }
    return true;
}

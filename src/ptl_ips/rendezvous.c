/* Large and synchronous messages: an offer, grants from the receiver, and the data of each grant,
 * sent straight from the user's buffer.  On both sides msg.granted counts the bytes asked for.
 * msg.moved counts those that have arrived, or on the sending side those no longer needed.
 * A receive's msg.remote_address counts the bytes at its end that must not go in a window. */
#include "ptl_ips/tid.h"

enum { LEAST_GRANT_PACKETS = 8 };

bool rendezvous_offer(struct conn *conn, struct ptl_msg *msg)
{
    if (!msg->id && !ids_assign(&conn->ips->host->transfers, &msg->id))
        return false;
    struct send *send = flow_queue(&conn->flows[0], OP_OFFER, 0);

    if (!send)
        return false;
    wire_set_envelope(&send->header, ptl_envelope(msg));
    send->header.kdeth |= conn->order_out++ | (ptl_up_is_staged(msg) ? BIT_STAGED : 0);
    send->header.word[WORD_OFFER_ID] = msg->id;
    chain_remove(&conn->pending, &msg->link);
    chain_append(&conn->moving, &msg->link);
    conn_watch(conn);
    return true;
}

NOINLINE enum verdict rendezvous_receive_offer(struct conn *conn, const struct hal_header *header)
{
    uint64_t plain_tail = header->kdeth & BIT_STAGED ? 1 : 0;

    return ptl_up_offer(conn->peer, wire_envelope(header), header->word[WORD_OFFER_ID], plain_tail)
               ? DELIVERED
               : NO_ROOM;
}

static void count_granted(struct conn *conn, int64_t bytes)
{
    conn->ips->granting_conns -= conn->granted_bytes != 0;
    conn->granted_bytes += bytes;
    conn->ips->granting_conns += conn->granted_bytes != 0;
}

/* Each sender gets an equal share of the receive queue, so one that has stopped holds up no other.
 */
static uint32_t allowance(const struct conn *conn)
{
    const struct ips *ips = conn->ips;
    uint32_t senders = ips->granting_conns + !conn->granted_bytes;
    uint64_t share = (uint64_t)ips->rails[0]->caps.queue_bytes * ips->rail_count / senders;

    return MAX(MIN(share, 1024 * MIB), 2U * LEAST_GRANT_PACKETS * conn->mtu);
}

/* Bulk flows take turns, which stripes a message over the rails. */
static struct flow *choose_data_flow(struct conn *conn, uint32_t bytes)
{
    if (conn->flow_count == 1 || bytes < MIN(conn->ips->rails[0]->caps.dma_threshold, conn->mtu))
        return &conn->flows[0];
    conn->next_rail = (conn->next_rail + 1) % conn_rail_count(conn);
    return &conn->flows[1 + conn->next_rail];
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

static bool queue_grant(struct flow *flow, struct ptl_msg *msg, uint32_t bytes)
{
    struct conn *conn = conn_of(flow);
    struct send *send = flow_queue(&conn->flows[0], msg->is_declined ? OP_DECLINE : OP_GRANT, 0);

    if (!send)
        return false;
    rendezvous_describe_grant(&send->header, msg, flow, bytes);
    msg->granted += bytes;
    count_granted(conn, bytes);
    return true;
}

enum step { GRANTED, MUST_WAIT, OUT_OF_MEMORY };

/* Whole pages go in a window if one is to be had, and an ordinary grant leads up to the first. */
static enum step grant_next(struct conn *conn, struct ptl_msg *msg)
{
    uint32_t allowed = allowance(conn), left = msg->wanted - msg->granted;
    uint32_t pageable = left - MIN(left, msg->remote_address);
    uint32_t head = -((uintptr_t)msg->buffer + msg->granted) % HAL_PAGE;
    bool has_pages = windows_are_usable(conn) && pageable >= head + LEAST_WINDOW;
    uint32_t most = MIN(has_pages ? pageable : left, conn->ips->grant_bytes);
    uint32_t bytes = MIN(most, allowed / 2);

    if (has_pages)
        bytes = head ? head : MAX(bytes / HAL_PAGE, 1) * HAL_PAGE;
    if ((bytes && conn->granted_bytes + bytes > allowed) ||
        (has_pages && windows_are_at_limit(conn)))
        return MUST_WAIT;
    if (bytes && !msg->id && !ids_assign(&conn->ips->host->transfers, &msg->id))
        return OUT_OF_MEMORY;
    struct flow *flow = choose_data_flow(conn, bytes);
    uint32_t mapped = has_pages && !head ? window_grant(flow, msg, most) : 0;

    msg->granted += mapped;
    return mapped || queue_grant(flow, msg, bytes) ? GRANTED : OUT_OF_MEMORY;
}

static void stop_granting(struct conn *conn, struct ptl_msg *msg)
{
    chain_remove(&conn->granting, &msg->link);
    chain_append(&conn->moving, &msg->link);
}

bool rendezvous_grant(struct conn *conn)
{
    while (conn->granting.first) {
        struct ptl_msg *msg = ptl_msg_of(conn->granting.first);
        enum step step = grant_next(conn, msg);

        if (step != GRANTED)
            return step == MUST_WAIT;
        if (!msg->wanted)
            chain_finish(&conn->granting, msg, STATUS_OK);
        else if (msg->granted == msg->wanted)
            stop_granting(conn, msg);
    }
    return true;
}

/* Counts @bytes of a receive.  They do not add up if the peer has sent DATA in a window's place. */
static void count_arrived(struct conn *conn, struct ptl_msg *msg, uint32_t bytes)
{
    uint32_t awaited = msg->granted - msg->moved;

    if (bytes > awaited || (bytes == awaited && windows_refer_to(conn, msg)))
        conn_break(conn);
    else
        rendezvous_settle(msg, bytes);
}

void rendezvous_end_window(struct conn *conn, struct ptl_msg *msg, uint32_t bytes,
                           enum wire_outcome outcome)
{
    if (outcome == OUTCOME_FAILED && !msg->is_declined) {
        msg->is_declined = true;
        if (msg->granted < msg->wanted)
            stop_granting(conn, msg);
    }
    if (outcome == OUTCOME_REVOKED)
        count_granted(conn, bytes);
    else
        count_arrived(conn, msg, bytes);
}

static bool is_next_grant(const struct conn *conn, const struct ptl_msg *msg,
                          const struct hal_header *grant)
{
    uint32_t wanted = grant->word[WORD_WANTED], bytes = grant->word[WORD_LENGTH];
    bool is_consistent = msg->granted ? wanted == msg->wanted : wanted <= msg->length;

    return is_consistent && grant->word[WORD_OFFSET] == msg->granted && (bytes || !wanted) &&
           bytes <= wanted - msg->granted && (grant->kdeth & BITS_ORDER) < conn->flow_count;
}

static void queue_data(struct flow *flow, struct send *send)
{
    flow_vary_path(flow);
    flow_append(flow, send);
}

struct send *rendezvous_queue_data(struct flow *flow, struct ptl_msg *msg, uint32_t receive_id,
                                   uint32_t offset, uint32_t bytes)
{
    struct send *send = send_create(flow, OP_DATA, 0);

    if (!send)
        return NULL;
    send->msg = msg;
    send->data = msg->buffer + offset;
    send->length = bytes;
    send->header.word[WORD_RECEIVE_ID] = receive_id;
    send->header.word[WORD_OFFSET] = offset;
    send->header.word[WORD_END] = offset + bytes;
    if (ptl_up_is_staged(msg))
        list_append(&conn_of(flow)->ips->unread, &send->link);
    else
        queue_data(flow, send);
    return send;
}

bool rendezvous_queue_read(struct conn *conn)
{
    const struct ptl_msg *reading = NULL;

    list_for_each_safe(at, &conn->ips->unread) {
        struct send *send = send_at(at);
        uint32_t end = send->header.word[WORD_END];

        if (send->msg->peer != conn->peer || send->msg == reading)
            continue;
        enum ptl_read read = ptl_up_read(send->msg, end);

        if (read == PTL_READING) {
            reading = send->msg;
            continue;
        }
        if (read == PTL_UNREADABLE && end == send->msg->wanted)
            send->header.kdeth |= BIT_SPOILED;
        list_remove(at);
        queue_data(&conn->flows[wire_flow(&send->header)], send);
    }
    return !reading;
}

static void drop_unread(struct conn *conn)
{
    list_for_each_safe(at, &conn->ips->unread) {
        struct send *send = send_at(at);

        if (send->msg->peer == conn->peer) {
            send->msg->is_declined = true;
            list_remove(at);
            send_retire(conn, send);
        }
    }
}

static bool serve_grant(struct conn *conn, struct ptl_msg *msg, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct flow *flow = &conn->flows[header->kdeth & BITS_ORDER];

    if (header->opcode == OP_WINDOW)
        return stream_start(flow, msg, packet);
    return rendezvous_queue_data(flow, msg, header->word[WORD_RECEIVE_ID], msg->granted,
                                 header->word[WORD_LENGTH]);
}

NOINLINE enum verdict rendezvous_receive_answer(struct conn *conn, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct ptl_msg *msg = ptl_find(conn->peer, header->word[WORD_SEND_ID], true);
    uint32_t bytes = header->word[WORD_LENGTH];

    if (!msg || !is_next_grant(conn, msg, header) ||
        header->opcode == (bytes ? OP_DECLINE : OP_WINDOW)) {
        conn_break(conn);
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
    conn_mark_ready(conn);
    return DELIVERED;
}

enum verdict rendezvous_receive_data(struct conn *conn, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct ptl_msg *msg = ptl_find(conn->peer, header->word[WORD_RECEIVE_ID], false);
    uint32_t offset = header->word[WORD_OFFSET], end = header->word[WORD_END];
    uint32_t bytes = MIN(packet->length, end - offset);

    if (unlikely(!msg || !bytes || offset > end || end > msg->granted ||
                 bytes > conn->granted_bytes)) {
        conn_break(conn);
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
        flow_owe(&conn->flows[wire_flow(header)], OP_ACK);
    count_granted(conn, -(int64_t)bytes);
    count_arrived(conn, msg, bytes);
    if (conn->granting.first)
        conn_mark_ready(conn);
    return DELIVERED;
}

NOINLINE void rendezvous_settle(struct ptl_msg *msg, uint32_t bytes)
{
    bool is_orphan = !msg->id;

    msg->moved += bytes;
    if (msg->moved != msg->granted || !(msg->is_declined || msg->moved == msg->wanted))
        return;
    if (is_orphan)
        ptl_finish(msg, msg->is_declined ? STATUS_UNREACHABLE : STATUS_OK);
    else
        chain_finish(&((struct conn *)msg->peer->link)->moving, msg,
                     msg->is_declined ? STATUS_DEVICE_FAILED : STATUS_OK);
}

static void orphan(struct conn *conn, struct ptl_msg *send)
{
    send->is_declined |= !send->granted || send->granted < send->wanted;
    ids_release(&conn->ips->host->transfers, &send->id);
    chain_remove(&conn->moving, &send->link);
    list_append(&conn->ips->orphans, &send->link);
    rendezvous_settle(send, 0);
}

void rendezvous_fail_all(struct conn *conn)
{
    chain_for_each(at, &conn->moving) {
        if (ptl_msg_of(at)->is_send)
            orphan(conn, ptl_msg_of(at));
    }
    drop_unread(conn);
    chain_fail_all(&conn->moving);
    chain_fail_all(&conn->granting);
    count_granted(conn, -(int64_t)conn->granted_bytes);
}

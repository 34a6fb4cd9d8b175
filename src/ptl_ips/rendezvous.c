/* Large and synchronous messages: an offer, grants from the receiver, and the data of each grant,
 * sent straight from the user's buffer.  On both sides msg.granted counts the bytes asked for.
 * msg.moved counts those that have arrived, or on the sending side those no longer needed. */
#include "ptl_ips/engine.h"

enum { LEAST_GRANT_PACKETS = 8 };

bool rendezvous_offer(struct conn *conn, struct ptl_msg *msg)
{
    if (!msg->id && !ids_assign(&conn->ips->host->transfers, &msg->id))
        return false;
    struct send *send = flow_queue(&conn->flows[0], OP_OFFER, 0);

    if (!send)
        return false;
    wire_set_envelope(&send->header, ptl_envelope(msg));
    send->header.kdeth |= conn->order_out++;
    send->header.word[WORD_OFFER_ID] = msg->id;
    chain_remove(&conn->pending, &msg->link);
    chain_append(&conn->moving, &msg->link);
    conn_watch(conn);
    return true;
}

enum verdict rendezvous_receive_offer(struct conn *conn, const struct hal_header *header)
{
    return ptl_up_offer(conn->peer, wire_envelope(header), header->word[WORD_OFFER_ID], 0)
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
static unsigned choose_data_flow(struct conn *conn, uint32_t bytes)
{
    if (conn->flow_count == 1 || bytes < MIN(conn->ips->rails[0]->caps.dma_threshold, conn->mtu))
        return 0;
    conn->next_rail = (conn->next_rail + 1) % (conn->flow_count - 1);
    return 1 + conn->next_rail;
}

static bool queue_grant(struct conn *conn, struct ptl_msg *msg, uint32_t bytes)
{
    if (bytes && !msg->id && !ids_assign(&conn->ips->host->transfers, &msg->id))
        return false;
    struct send *send = flow_queue(&conn->flows[0], msg->is_declined ? OP_DECLINE : OP_GRANT, 0);

    if (!send)
        return false;
    send->header.kdeth |= choose_data_flow(conn, bytes);
    send->header.word[WORD_SEND_ID] = msg->remote_id;
    send->header.word[WORD_RECEIVE_ID] = msg->id;
    send->header.word[WORD_WANTED] = msg->user.recv_msglen;
    send->header.word[WORD_LENGTH] = bytes;
    send->header.word[WORD_OFFSET] = msg->granted;
    msg->granted += bytes;
    count_granted(conn, bytes);
    return true;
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
        uint32_t allowed = allowance(conn), wanted = msg->user.recv_msglen;
        uint32_t bytes = MIN(wanted - msg->granted, MIN(conn->ips->grant_bytes, allowed / 2));

        if (bytes && conn->granted_bytes + bytes > allowed)
            break;
        if (!queue_grant(conn, msg, bytes))
            return false;
        if (!wanted)
            chain_finish(&conn->granting, msg, PSM2_OK);
        else if (msg->granted == wanted)
            stop_granting(conn, msg);
    }
    return true;
}

static bool is_next_grant(const struct conn *conn, const struct ptl_msg *msg,
                          const struct hal_header *grant)
{
    uint32_t wanted = grant->word[WORD_WANTED], bytes = grant->word[WORD_LENGTH];
    bool is_consistent =
        msg->granted ? wanted == msg->user.recv_msglen : wanted <= msg->user.send_msglen;

    return is_consistent && grant->word[WORD_OFFSET] == msg->granted && (bytes || !wanted) &&
           bytes <= wanted - msg->granted && (grant->kdeth & BITS_ORDER) < conn->flow_count;
}

enum verdict rendezvous_receive_answer(struct conn *conn, const struct hal_header *header)
{
    struct ptl_msg *msg = ptl_find(conn->peer, header->word[WORD_SEND_ID], true);
    uint32_t bytes = header->word[WORD_LENGTH];

    if (!msg || !is_next_grant(conn, msg, header) || (header->opcode == OP_DECLINE && bytes)) {
        conn_break(conn);
        return DELIVERED;
    }
    if (!bytes) {
        chain_finish(&conn->moving, msg,
                     header->opcode == OP_DECLINE ? PSM2_EPID_UNREACHABLE : PSM2_OK);
        return DELIVERED;
    }
    struct send *send = flow_queue(&conn->flows[header->kdeth & BITS_ORDER], OP_DATA, 0);

    if (!send)
        return NO_ROOM;
    send->msg = msg;
    send->data = msg->user.buf + msg->granted;
    send->length = bytes;
    send->header.word[WORD_RECEIVE_ID] = header->word[WORD_RECEIVE_ID];
    send->header.word[WORD_OFFSET] = msg->granted;
    send->header.word[WORD_END] = msg->granted + bytes;
    msg->user.recv_msglen = header->word[WORD_WANTED];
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
                 bytes > msg->granted - msg->moved)) {
        conn_break(conn);
        return DELIVERED;
    }
    ptl_store(msg, offset, packet->payload, bytes);
    msg->moved += bytes;
    count_granted(conn, -(int64_t)bytes);
    if (msg->moved == msg->user.recv_msglen) {
        chain_finish(&conn->moving, msg, PSM2_OK);
        flow_owe(&conn->flows[wire_flow(header)], OP_ACK);
    }
    if (conn->granting.first)
        conn_mark_ready(conn);
    return DELIVERED;
}

void rendezvous_settle(struct ptl_msg *msg, uint32_t bytes)
{
    bool is_orphan = !msg->id;

    msg->moved += bytes;
    if (msg->moved != msg->granted || !(msg->is_declined || msg->moved == msg->user.recv_msglen))
        return;
    if (is_orphan)
        ptl_finish(msg, msg->is_declined ? PSM2_EPID_UNREACHABLE : PSM2_OK);
    else
        chain_finish(&((struct conn *)msg->user.peer->link)->moving, msg,
                     msg->is_declined ? PSM2_EP_DEVICE_FAILURE : PSM2_OK);
}

static void orphan(struct conn *conn, struct ptl_msg *send)
{
    send->is_declined |= !send->granted || send->granted < send->user.recv_msglen;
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
    chain_fail_all(&conn->moving);
    chain_fail_all(&conn->granting);
    count_granted(conn, -(int64_t)conn->granted_bytes);
}

/* The DATA that answers a grant.  For a staged send, it waits until its bytes have been read. */
#include "ptl_ips/transfer/parts.h"

static void append_data(struct flow *flow, struct send *send)
{
    if (stripe_take(flow, send))
        return;
    flow_vary_path(flow);
    flow_append(flow, send);
}

struct send *data_create(struct flow *flow, struct transfer *transfer, uint32_t receive_id,
                         uint64_t start, uint32_t bytes)
{
    struct send *send = send_create(flow, OP_DATA, 0);

    if (!send)
        return NULL;
    send->owner = transfer;
    send->data = transfer_data(transfer, start);
    send->length = bytes;
    send->header.word[WORD_RECEIVE_ID] = receive_id;
    send->header.word[WORD_GRANT_LENGTH] = bytes;
    wire_set64(&send->header, WORD_GRANT_START, start);
    return send;
}

struct send *data_queue(struct flow *flow, struct transfer *transfer, uint32_t receive_id,
                        uint64_t start, uint32_t bytes)
{
    struct send *send = data_create(flow, transfer, receive_id, start, bytes);

    if (!send)
        return NULL;
    if (ptl_up_is_staged(transfer->msg))
        list_append(&xfer_engine_of(xfer_conn_of(flow))->unread, &send->link);
    else
        append_data(flow, send);
    return send;
}

bool data_queue_read(struct xfer_conn *conn)
{
    const struct ptl_msg *reading = NULL;

    list_for_each_safe(at, &xfer_engine_of(conn)->unread) {
        struct send *send = send_at(at);
        struct ptl_msg *msg = send_transfer(send)->msg;
        uint64_t end = wire_get64(&send->header, WORD_GRANT_START) + send->length;

        if (msg->peer != conn->peer || msg == reading)
            continue;
        enum ptl_read read = ptl_up_read(msg, end);

        if (read == PTL_READING) {
            reading = msg;
            continue;
        }
        if (read == PTL_UNREADABLE && end == msg->transfer->wanted)
            send->header.kdeth |= BIT_SPOILED;
        list_remove(at);
        append_data(&conn->flow.flows[wire_flow(&send->header)], send);
    }
    return !reading;
}

void data_drop_unread(struct xfer_conn *conn)
{
    list_for_each_safe(at, &xfer_engine_of(conn)->unread) {
        struct send *send = send_at(at);

        if (send_transfer(send)->msg->peer == conn->peer) {
            send_transfer(send)->has_failed = true;
            list_remove(at);
            send_retire(&conn->flow, send);
        }
    }
}

/* The DATA that answers a grant.  That of a staged send waits until its bytes have been read. */
#include "ptl_ips/transfer/parts.h"

static void append_data(struct flow *flow, struct send *send)
{
    flow_vary_path(flow);
    flow_append(flow, send);
}

struct send *data_queue(struct flow *flow, struct ptl_msg *msg, uint32_t receive_id,
                        uint32_t offset, uint32_t bytes)
{
    struct send *send = send_create(flow, OP_DATA, 0);

    if (!send)
        return NULL;
    send->owner = msg;
    send->data = msg->buffer + offset;
    send->length = bytes;
    send->header.word[WORD_RECEIVE_ID] = receive_id;
    send->header.word[WORD_OFFSET] = offset;
    send->header.word[WORD_END] = offset + bytes;
    if (ptl_up_is_staged(msg))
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
        uint32_t end = send->header.word[WORD_END];

        if (send_msg(send)->peer != conn->peer || send_msg(send) == reading)
            continue;
        enum ptl_read read = ptl_up_read(send_msg(send), end);

        if (read == PTL_READING) {
            reading = send_msg(send);
            continue;
        }
        if (read == PTL_UNREADABLE && end == send_msg(send)->wanted)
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

        if (send_msg(send)->peer == conn->peer) {
            send_msg(send)->is_declined = true;
            list_remove(at);
            send_retire(&conn->flow, send);
        }
    }
}

/* Handing sends to their transports, past flow control. */
#include "mq/parts.h"

bool send_is_ready(struct request *send)
{
    return likely(!send->stage) || send->msg.transfer ||
           ptl_up_read(&send->msg, send->msg.length) != PTL_READING;
}

bool send_read_stage(struct request *send)
{
    if (likely(!send->stage))
        return true;
    /* A rendezvous is read as it goes, but on the network it starts now: once the offer is made,
     * there must be memory to send from. */
    if (send->msg.transfer && send->msg.peer->kind == PTL_IPS)
        ptl_up_read(&send->msg, MIN(send->msg.length, 4 * KIB));
    return !send->stage->error;
}

/* Nothing is queued for oneself, where a refusal means that there is no memory for a copy.  The
 * message is then offered instead. */
void send_enqueue(struct request *send)
{
    struct ptl_msg *msg = &send->msg;

    if (unlikely(msg->peer->kind == PTL_SELF) && !msg->transfer && !request_begin_rendezvous(send))
        send_finish(send, STATUS_NO_MEMORY);
    else
        msg->peer->ops->send(msg);
}

bool send_transmit(struct request *send)
{
    struct ptl_msg *msg = &send->msg;
    const struct ptl_ops *ops = msg->peer->ops;
    bool must_wait = msg->transfer || msg->level > ops->immediate_level;
    bool is_done =
        !send_read_stage(send) ||
        (!must_wait && ops->try_send(msg->peer, ptl_envelope(msg), msg->buffer, msg->kind));

    if (is_done)
        send_finish(send, STATUS_OK);
    else
        send_enqueue(send);
    return is_done;
}

struct request *send_new_copy(struct peer *peer, struct envelope envelope, const void *data,
                              enum message_kind kind)
{
    struct request *copy = mq_new_request(mq_of(peer));

    if (!copy)
        return NULL;
    send_describe(copy, peer, envelope, NULL, NULL);
    if (!request_attach_buffer(copy)) {
        mq_free_request(copy);
        return NULL;
    }
    copy_bytes(copy->msg.buffer, data, envelope.length);
    copy->state = REQUEST_MOVING;
    copy->mode = COMPLETION_SILENT;
    copy->msg.kind = kind;
    request_count_copy(copy, +1);
    return copy;
}

enum status send_unmatched(struct peer *peer, struct envelope envelope, const void *data,
                           enum message_kind kind)
{
    if (peer->ops->try_send(peer, envelope, data, kind))
        return STATUS_OK;
    if (peer->state != PEER_UP)
        return STATUS_UNREACHABLE;
    /* To oneself nothing is queued, so a refusal can only mean that memory has run out. */
    struct request *copy =
        peer->kind == PTL_SELF ? NULL : send_new_copy(peer, envelope, data, kind);

    if (!copy)
        return STATUS_NO_MEMORY;
    peer->ops->send(&copy->msg);
    return STATUS_OK;
}

bool send_control(struct peer *peer, enum control control, uint64_t argument)
{
    return send_unmatched(peer, (struct envelope){ argument, control, 0 }, NULL, KIND_CONTROL) ==
           STATUS_OK;
}

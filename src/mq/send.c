/* Posting sends.  The fast path is an eager message within the quota. */
#include "mq/parts.h"

/* An eager message from a GPU to oneself would cross the bus twice, so it is offered if its receive
 * is posted.  That receive may be meant for an earlier send, if any is still held. */
static bool gains_by_export(const struct request *send)
{
    const struct ptl_msg *msg = &send->msg;

    return send->stage && send->stage->is_worth_exporting && msg->peer->kind == PTL_SELF &&
           !mq_holds_sends(msg->peer) &&
           receive_queue_search(&send->mq->posted[kind_of_receive(msg->kind)], msg->peer,
                                ptl_envelope(msg));
}

static bool can_be_eager(const struct request *send)
{
    const struct ptl_msg *msg = &send->msg;

    return msg->level < LEVEL_MATCHED &&
           mq_is_eager_length(send->mq, msg->peer, request_length(send)) && !gains_by_export(send);
}

static void count_send(const struct request *send)
{
    traffic_add(&send->mq->sent[send->msg.peer->kind], request_length(send));
    if (send->msg.transfer)
        traffic_add(&send->mq->sent_by_rendezvous, request_length(send));
}

void send_note_connected(struct request *send)
{
    if (send->msg.transfer && can_be_eager(send))
        request_end_rendezvous(send);
    count_send(send);
}

/* The eager limit depends on the transport.  Until that is known a send has a transfer in any case,
 * so that it cannot fail later for want of one.  False when memory has run out. */
static bool start_send_slow(struct request *send, bool is_eager)
{
    struct peer *peer = send->msg.peer;
    bool is_connecting = peer_is_connecting(peer);

    if ((is_connecting || !is_eager) && !request_begin_rendezvous(send))
        return false;
    if (!is_connecting)
        count_send(send);
    send->state = REQUEST_MOVING;
    peer->sends++;
    quota_send(send);
    return true;
}

static NOINLINE FLATTEN void send_without_quota(struct request *send)
{
    if (!start_send_slow(send, true))
        request_complete(send, STATUS_NO_MEMORY);
}

static NOINLINE void send_without_room(struct request *send)
{
    send->state = REQUEST_MOVING;
    send->msg.peer->sends++;
    send_enqueue(send);
}

void mq_start_send(struct mq *mq, struct request *send, struct peer *peer, struct envelope envelope,
                   const void *data, void *context)
{
    send_describe(send, peer, envelope, data, context);
    if (unlikely(!throttle_spend(peer, envelope.length))) {
        send_without_quota(send);
        return;
    }
    traffic_add(&mq->sent[peer->kind], envelope.length);
    if (likely(peer->ops->try_send(peer, envelope, data, KIND_TAGGED)))
        mq_queue_completion(mq, send);
    else
        send_without_room(send);
}

static ALWAYS_INLINE bool try_send(struct peer *peer, struct envelope envelope, const void *data,
                                   enum message_kind kind)
{
    struct mq *mq = mq_of(peer);

    if (!mq_is_eager_length(mq, peer, envelope.length) || !throttle_spend(peer, envelope.length))
        return false;
    if (unlikely(!peer->ops->try_send(peer, envelope, data, kind))) {
        peer->quota += throttle_cost(envelope.length);
        return false;
    }
    traffic_add(&mq->sent[peer->kind], envelope.length);
    return true;
}

bool mq_try_send(struct peer *peer, struct envelope envelope, const void *data)
{
    return try_send(peer, envelope, data, KIND_TAGGED);
}

enum status mq_send_copy(struct peer *peer, struct envelope envelope, const void *data,
                         enum message_kind kind)
{
    if (try_send(peer, envelope, data, kind))
        return STATUS_OK;
    struct request *copy = send_new_copy(peer, envelope, data, kind);

    if (!copy)
        return STATUS_NO_MEMORY;
    if (!peer_is_connecting(peer))
        count_send(copy);
    quota_send(copy);
    return STATUS_OK;
}

static bool suits_fast_path(const struct outgoing *outgoing, struct buffer buffer)
{
    return outgoing->kind == KIND_TAGGED && outgoing->level == LEVEL_COPIED &&
           outgoing->mode == COMPLETION_QUEUED && !buffer.stage &&
           mq_is_eager_length(mq_of(outgoing->peer), outgoing->peer, buffer.length);
}

static bool start_any_send(struct request *send, const struct outgoing *outgoing,
                           struct buffer buffer)
{
    struct peer *peer = outgoing->peer;
    struct envelope envelope = { outgoing->tag_low, outgoing->tag_high,
                                 length_saturate(buffer.length) };

    if (suits_fast_path(outgoing, buffer)) {
        mq_start_send(send->mq, send, peer, envelope, buffer.address, outgoing->context);
        return true;
    }
    send_describe(send, peer, envelope, buffer.stage ? NULL : buffer.address, outgoing->context);
    request_set_capacity(send, buffer.length);
    request_set_length(send, buffer.length);
    send->msg.kind = outgoing->kind;
    send->msg.level = outgoing->level;
    send->mode = outgoing->mode;
    send->stage = buffer.stage;
    return start_send_slow(send, can_be_eager(send));
}

struct request *mq_isend(const struct outgoing *outgoing, struct buffer buffer)
{
    struct request *send = mq_new_request(mq_of(outgoing->peer));

    if (likely(send) && likely(start_any_send(send, outgoing, buffer)))
        return send;
    if (send) {
        send->stage = NULL;
        mq_free_request(send);
    }
    if (buffer.stage)
        buffer.stage->ops->end(buffer.stage);
    return NULL;
}

enum status mq_send_active(struct peer *peer, struct envelope envelope, const void *data)
{
    if (unlikely(throttle_has_said_break(peer)))
        return STATUS_UNREACHABLE;
    traffic_add(&mq_of(peer)->sent_active[peer->kind], envelope.length);
    return send_unmatched(peer, envelope, data, KIND_ACTIVE);
}

enum status mq_send_one_sided(struct peer *peer, struct envelope envelope, const void *data)
{
    traffic_add(&mq_of(peer)->sent_active[peer->kind], envelope.length);
    return send_unmatched(peer, envelope, data, KIND_RMA);
}

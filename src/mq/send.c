/* Posting sends.  The fast path is an eager message within the quota. */
#include "mq/parts.h"

static ALWAYS_INLINE bool is_within_eager_limit(const struct mq *mq, const struct peer *peer,
                                                uint64_t length)
{
    return length <= mq->eager_limit[peer->kind];
}

bool mq_reserve_send(const struct mq *mq, struct peer *peer, uint32_t length)
{
    return likely(is_within_eager_limit(mq, peer, length)) && likely(throttle_spend(peer, length));
}

/* For a send of the fast path, for which the transport had no room. */
static NOINLINE void queue_reserved_send(struct request *send)
{
    send->state = REQUEST_MOVING;
    send->msg.peer->sends++;
    send_enqueue(send);
}

void mq_start_send(struct mq *mq, struct request *send, struct peer *peer, struct envelope envelope,
                   const void *data, void *context)
{
    send_describe(send, peer, envelope, data, context);
    traffic_add(&mq->sent[peer->kind], envelope.length);
    if (likely(peer->ops->try_send(peer, envelope, data, KIND_TAGGED)))
        mq_queue_completion(mq, send);
    else
        queue_reserved_send(send);
}

bool mq_try_send(struct peer *peer, struct envelope envelope, const void *data)
{
    struct mq *mq = mq_of(peer);

    if (!mq_reserve_send(mq, peer, envelope.length))
        return false;
    if (unlikely(!peer->ops->try_send(peer, envelope, data, KIND_TAGGED))) {
        peer->quota += throttle_cost(envelope.length);
        return false;
    }
    traffic_add(&mq->sent[peer->kind], envelope.length);
    return true;
}

/* An eager message from a GPU to oneself would cross the bus twice, so it is offered if its receive
 * is posted.  That receive may be meant for an earlier send, if any is still held. */
static bool gains_by_export(const struct request *send)
{
    const struct ptl_msg *msg = &send->msg;

    return send->stage && send->stage->is_worth_exporting && msg->peer->kind == PTL_SELF &&
           !mq_holds_sends(msg->peer) &&
           receive_queue_search(&send->mq->posted[msg->kind], msg->peer, ptl_envelope(msg));
}

static bool can_be_eager(const struct request *send)
{
    const struct ptl_msg *msg = &send->msg;

    return msg->level < LEVEL_MATCHED && kind_is_matched(msg->kind) &&
           is_within_eager_limit(send->mq, msg->peer, request_length(send)) &&
           !gains_by_export(send);
}

static void count_send(const struct request *send)
{
    traffic_add(&send->mq->sent[send->msg.peer->kind], request_length(send));
    if (send->msg.transfer)
        traffic_add(&send->mq->sent_by_rendezvous, request_length(send));
}

void send_note_connected(struct request *send)
{
    if (can_be_eager(send))
        request_end_rendezvous(send);
    count_send(send);
}

/* The eager limit depends on the transport.  Until that is known a send has a transfer in any case,
 * so that it cannot fail later for want of one.  False when memory has run out. */
static bool start_send_slow(struct request *send, const struct outgoing *outgoing,
                            struct buffer buffer)
{
    struct peer *peer = outgoing->peer;
    struct envelope envelope = { outgoing->tag_low, outgoing->tag_high,
                                 length_saturate(buffer.length) };
    bool is_connecting = peer_is_connecting(peer);

    send_describe(send, peer, envelope, buffer.stage ? NULL : buffer.address, outgoing->context);
    request_set_capacity(send, buffer.length);
    request_set_length(send, buffer.length);
    send->msg.kind = outgoing->kind;
    send->msg.level = outgoing->level;
    send->mode = outgoing->mode;
    send->stage = buffer.stage;
    if ((is_connecting || !can_be_eager(send)) && !request_begin_rendezvous(send)) {
        send->stage = NULL;
        return false;
    }
    if (!is_connecting)
        count_send(send);
    send->state = REQUEST_MOVING;
    peer->sends++;
    quota_send(send);
    return true;
}

static bool suits_fast_path(const struct outgoing *outgoing, struct buffer buffer)
{
    return outgoing->kind == KIND_TAGGED && outgoing->level == LEVEL_COPIED &&
           outgoing->mode == COMPLETION_QUEUED && !buffer.stage && buffer.length <= UINT32_MAX;
}

struct request *mq_isend(const struct outgoing *outgoing, struct buffer buffer)
{
    struct peer *peer = outgoing->peer;
    struct request *send = mq_new_request(mq_of(peer));

    if (send && suits_fast_path(outgoing, buffer) &&
        mq_reserve_send(send->mq, peer, buffer.length)) {
        struct envelope envelope = { outgoing->tag_low, outgoing->tag_high, buffer.length };

        mq_start_send(send->mq, send, peer, envelope, buffer.address, outgoing->context);
        return send;
    }
    if (send && start_send_slow(send, outgoing, buffer))
        return send;
    if (send)
        mq_free_request(send);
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

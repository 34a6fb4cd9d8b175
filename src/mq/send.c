#include "mq/stage.h"

static ALWAYS_INLINE void describe_send(struct psm2_mq_req *send, struct psm2_epaddr *peer,
                                        struct envelope envelope, const void *data, void *context)
{
    struct psm2_mq_req_user *user = &send->msg.user;

    user->peer = peer;
    tag_set(&user->tag, envelope.low, envelope.high);
    user->buf = (uint8_t *)data;
    user->buf_len = user->recv_msglen = user->send_msglen = envelope.length;
    user->error_code = PSM2_OK;
    user->context = context;
    send->msg.is_send = true;
}

static ALWAYS_INLINE bool is_eager(const struct psm2_epaddr *peer, uint32_t length,
                                   bool synchronous)
{
    return !synchronous && length <= mq_of(peer)->eager_limit[peer->kind];
}

static ALWAYS_INLINE bool send_at_once(struct psm2_epaddr *peer, struct envelope envelope,
                                       const void *data, bool synchronous)
{
    struct psm2_mq *mq = mq_of(peer);

    if (unlikely(!is_eager(peer, envelope.length, synchronous) ||
                 !peer->ops->try_send(peer, envelope, data, false)))
        return false;
    traffic_add(&mq->sent[peer->kind], envelope.length);
    return true;
}

static NOINLINE void queue_send(struct psm2_mq_req *send)
{
    struct psm2_epaddr *peer = send->msg.user.peer;
    struct psm2_mq *mq = send->mq;

    if (send->msg.is_rendezvous) {
        mq->stats.tx_rndv_num++;
        mq->stats.tx_rndv_bytes += send->msg.user.send_msglen;
    }
    send->state = REQUEST_MOVING;
    peer->sends++;
    peer->ops->send(&send->msg);
}

static void count_and_queue(struct psm2_mq_req *send, bool synchronous)
{
    const struct psm2_mq_req_user *user = &send->msg.user;

    traffic_add(&send->mq->sent[user->peer->kind], user->send_msglen);
    send->msg.is_rendezvous = !is_eager(user->peer, user->send_msglen, synchronous);
    queue_send(send);
}

void mq_start_send(struct psm2_mq_req *send, struct psm2_epaddr *peer, struct envelope envelope,
                   const void *data, bool synchronous, void *context)
{
    describe_send(send, peer, envelope, data, context);
    traffic_add(&send->mq->sent[peer->kind], envelope.length);
    if (unlikely(!is_eager(peer, envelope.length, synchronous))) {
        send->msg.is_rendezvous = true;
        queue_send(send);
    } else if (likely(peer->ops->try_send(peer, envelope, data, false))) {
        mq_queue_completion(send->mq, send);
    } else {
        queue_send(send);
    }
}

struct psm2_mq_req *mq_isend(struct psm2_epaddr *peer, struct envelope envelope, const void *data,
                             bool synchronous, void *context)
{
    struct psm2_mq_req *send = mq_new_request(mq_of(peer));

    if (send)
        mq_start_send(send, peer, envelope, data, synchronous, context);
    return send;
}

psm2_error_t mq_send(struct psm2_epaddr *peer, struct envelope envelope, const void *data,
                     bool synchronous, struct psm2_mq_req **pending)
{
    if (likely(send_at_once(peer, envelope, data, synchronous)))
        return PSM2_OK;
    struct psm2_mq_req *send = mq_new_request(mq_of(peer));

    if (!send)
        return PSM2_NO_MEMORY;
    describe_send(send, peer, envelope, data, NULL);
    send->audience = AUDIENCE_CALLER;
    count_and_queue(send, synchronous);
    *pending = send;
    return PSM2_OK;
}

/* An eager message is read whole.  A rendezvous is read as it goes, but on the network it starts
 * now: once the offer is made, there must be memory to send from. */
struct psm2_mq_req *mq_isend_staged(struct psm2_epaddr *peer, struct envelope envelope,
                                    struct stage *stage, bool synchronous, void *context,
                                    enum request_audience audience)
{
    struct psm2_mq_req *send = mq_new_request(mq_of(peer));

    if (!send) {
        stage->ops->end(stage, false);
        return NULL;
    }
    describe_send(send, peer, envelope, NULL, context);
    send->stage = stage;
    send->audience = audience;
    if (is_eager(peer, envelope.length, synchronous))
        ptl_up_read(&send->msg, envelope.length);
    else if (peer->kind == PTL_IPS)
        ptl_up_read(&send->msg, MIN(envelope.length, 4 * KIB));
    if (stage->error || send_at_once(peer, envelope, stage->host, synchronous)) {
        peer->sends++;
        mq_finish_send(send, PSM2_OK);
    } else {
        count_and_queue(send, synchronous);
    }
    return send;
}

/* A send that owns a copy of its data, or NULL. */
static struct psm2_mq_req *new_copy(struct psm2_epaddr *peer, struct envelope envelope,
                                    const void *data)
{
    struct psm2_mq_req *copy = mq_new_request(mq_of(peer));

    if (!copy)
        return NULL;
    describe_send(copy, peer, envelope, NULL, NULL);
    if (!mq_attach_buffer(copy)) {
        mq_free_request(copy);
        return NULL;
    }
    copy_bytes(copy->msg.user.buf, data, envelope.length);
    copy->state = REQUEST_MOVING;
    copy->audience = AUDIENCE_NOBODY;
    peer->copies++;
    return copy;
}

psm2_error_t mq_send_active(struct psm2_epaddr *peer, struct envelope envelope, const void *data)
{
    traffic_add(&mq_of(peer)->sent_active[peer->kind], envelope.length);
    if (peer->ops->try_send(peer, envelope, data, true))
        return PSM2_OK;
    if (peer->state != PEER_UP)
        return PSM2_EPID_UNREACHABLE;
    /* To oneself nothing is queued, so a refusal can only mean that memory has run out. */
    struct psm2_mq_req *copy = peer->kind == PTL_SELF ? NULL : new_copy(peer, envelope, data);

    if (!copy)
        return PSM2_NO_MEMORY;
    copy->msg.is_active = true;
    peer->active_backlog++;
    peer->ops->send(&copy->msg);
    return PSM2_OK;
}

struct ptl_msg *ptl_up_keep_back(struct ptl_msg *msg)
{
    struct psm2_mq_req *copy = new_copy(msg->user.peer, ptl_envelope(msg), msg->user.buf);

    if (copy) {
        list_append(&msg->link, &copy->msg.link);
        ptl_finish(msg, PSM2_OK);
        msg = &copy->msg;
    }
    msg->is_rendezvous = true;
    return msg;
}

void mq_finish_send(struct psm2_mq_req *send, psm2_error_t error)
{
    struct psm2_mq_req_user *user = &send->msg.user;

    if (send->audience == AUDIENCE_NOBODY) {
        user->peer->copies--;
        user->peer->active_backlog -= send->msg.is_active;
        mq_release_buffer(send);
        mq_free_request(send);
        return;
    }
    if (unlikely(send->stage))
        error = mq_unstage(send, error);
    user->peer->sends--;
    user->error_code = error;
    user->recv_msglen = error ? 0 : user->send_msglen;
    if (send->audience == AUDIENCE_USER)
        mq_queue_completion(send->mq, send);
    else
        send->state = REQUEST_DEQUEUED;
}

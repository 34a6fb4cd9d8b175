#include "mq/stage.h"
#include "mq/throttle.h"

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

/* The fast path is for an eager message within the quota. */
static ALWAYS_INLINE bool enter_fast_path(struct psm2_epaddr *peer, uint32_t length,
                                          bool synchronous)
{
    return likely(is_eager(peer, length, synchronous)) && likely(throttle_spend(peer, length));
}

bool send_is_ready(struct psm2_mq_req *send)
{
    return likely(!send->stage) || send->msg.is_rendezvous ||
           ptl_up_read(&send->msg, send->msg.user.send_msglen) != PTL_READING;
}

bool send_read_stage(struct psm2_mq_req *send)
{
    if (likely(!send->stage))
        return true;
    /* A rendezvous is read as it goes, but on the network it starts now: once the offer is made,
     * there must be memory to send from. */
    if (send->msg.is_rendezvous && send->msg.user.peer->kind == PTL_IPS)
        ptl_up_read(&send->msg, MIN(send->msg.user.send_msglen, 4 * KIB));
    return !send->stage->error;
}

bool send_transmit(struct psm2_mq_req *send)
{
    struct ptl_msg *msg = &send->msg;
    struct psm2_epaddr *peer = msg->user.peer;
    bool is_done = !send_read_stage(send) ||
                   (!msg->is_rendezvous &&
                    peer->ops->try_send(peer, ptl_envelope(msg), msg->user.buf, msg->is_active));

    if (is_done)
        ptl_up_done(msg, PSM2_OK);
    else
        peer->ops->send(msg);
    return is_done;
}

/* One that lasts may be what this endpoint is stuck in; see mq/budget.c. */
static void begin_rendezvous(struct psm2_mq_req *send)
{
    struct psm2_mq *mq = send->mq;

    send->msg.is_rendezvous = true;
    send->tick = mq->ticks;
    mq->rendezvous_sends++;
    mq->young_sends[0]++;
    mq->stats.tx_rndv_num++;
    mq->stats.tx_rndv_bytes += send->msg.user.send_msglen;
}

static void end_rendezvous(const struct psm2_mq_req *send)
{
    struct psm2_mq *mq = send->mq;
    uint64_t age = mq->ticks - send->tick;

    mq->rendezvous_sends--;
    if (age < ARRAY_SIZE(mq->young_sends))
        mq->young_sends[age]--;
}

static NOINLINE void send_slowly(struct psm2_mq_req *send, bool synchronous)
{
    struct psm2_epaddr *peer = send->msg.user.peer;

    if (!is_eager(peer, send->msg.user.send_msglen, synchronous))
        begin_rendezvous(send);
    send->state = REQUEST_MOVING;
    peer->sends++;
    throttle_send(send);
}

/* For a send of the fast path, for which the transport had no room. */
static NOINLINE void queue_send(struct psm2_mq_req *send)
{
    struct psm2_epaddr *peer = send->msg.user.peer;

    send->state = REQUEST_MOVING;
    peer->sends++;
    peer->ops->send(&send->msg);
}

void mq_start_send(struct psm2_mq_req *send, struct psm2_epaddr *peer, struct envelope envelope,
                   const void *data, bool synchronous, void *context)
{
    describe_send(send, peer, envelope, data, context);
    traffic_add(&send->mq->sent[peer->kind], envelope.length);
    if (!enter_fast_path(peer, envelope.length, synchronous))
        send_slowly(send, synchronous);
    else if (likely(peer->ops->try_send(peer, envelope, data, false)))
        mq_queue_completion(send->mq, send);
    else
        queue_send(send);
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
    struct psm2_mq *mq = mq_of(peer);
    bool is_fast = enter_fast_path(peer, envelope.length, synchronous);

    if (unlikely(!is_fast || !peer->ops->try_send(peer, envelope, data, false))) {
        struct psm2_mq_req *send = mq_new_request(mq);

        if (!send)
            return PSM2_NO_MEMORY;
        describe_send(send, peer, envelope, data, NULL);
        send->audience = AUDIENCE_CALLER;
        if (is_fast)
            queue_send(send);
        else
            send_slowly(send, synchronous);
        *pending = send;
    }
    traffic_add(&mq->sent[peer->kind], envelope.length);
    return PSM2_OK;
}

struct psm2_mq_req *mq_isend_staged(struct psm2_epaddr *peer, struct envelope envelope,
                                    struct stage *stage, bool synchronous, void *context,
                                    enum request_audience audience)
{
    struct psm2_mq_req *send = mq_new_request(mq_of(peer));

    if (!send) {
        stage->ops->end(stage);
        return NULL;
    }
    describe_send(send, peer, envelope, NULL, context);
    send->stage = stage;
    send->audience = audience;
    traffic_add(&send->mq->sent[peer->kind], envelope.length);
    send_slowly(send, synchronous);
    return send;
}

/* Adds @sign to the counts that a copy is in. */
static void count_copy(const struct psm2_mq_req *copy, int sign)
{
    struct psm2_epaddr *peer = copy->msg.user.peer;
    struct envelope envelope = ptl_envelope(&copy->msg);

    if (ptl_has_user_data(envelope, true))
        peer->copies += sign;
    if (!(envelope.high & PTL_CONTROL))
        peer->active_backlog += sign;
}

struct psm2_mq_req *send_new_copy(struct psm2_epaddr *peer, struct envelope envelope,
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
    copy->msg.is_active = true;
    count_copy(copy, +1);
    return copy;
}

psm2_error_t send_unmatched(struct psm2_epaddr *peer, struct envelope envelope, const void *data)
{
    if (peer->ops->try_send(peer, envelope, data, true))
        return PSM2_OK;
    if (peer->state != PEER_UP)
        return PSM2_EPID_UNREACHABLE;
    /* To oneself nothing is queued, so a refusal can only mean that memory has run out. */
    struct psm2_mq_req *copy = peer->kind == PTL_SELF ? NULL : send_new_copy(peer, envelope, data);

    if (!copy)
        return PSM2_NO_MEMORY;
    peer->ops->send(&copy->msg);
    return PSM2_OK;
}

psm2_error_t mq_send_active(struct psm2_epaddr *peer, struct envelope envelope, const void *data)
{
    if (unlikely(throttle_has_said_break(peer)))
        return PSM2_EPID_UNREACHABLE;
    traffic_add(&mq_of(peer)->sent_active[peer->kind], envelope.length);
    return send_unmatched(peer, envelope, data);
}

void send_complete(struct psm2_mq_req *send, psm2_error_t error)
{
    struct psm2_mq_req_user *user = &send->msg.user;

    user->error_code = error;
    user->recv_msglen = error ? 0 : user->send_msglen;
    if (send->audience == AUDIENCE_USER)
        mq_queue_completion(send->mq, send);
    else
        send->state = REQUEST_DEQUEUED;
}

void mq_finish_send(struct psm2_mq_req *send, psm2_error_t error)
{
    struct psm2_mq_req_user *user = &send->msg.user;

    if (send->audience == AUDIENCE_NOBODY) {
        count_copy(send, -1);
        mq_release_buffer(send);
        mq_free_request(send);
        return;
    }
    if (unlikely(throttle_has_said_break(user->peer)) && !error)
        error = PSM2_EPID_UNREACHABLE;
    if (send->msg.is_rendezvous)
        end_rendezvous(send);
    user->peer->sends--;
    if (unlikely(send->stage))
        mq_unstage(send, error);
    else
        send_complete(send, error);
}

#include "mq/stage.h"
#include "mq/throttle.h"

static ALWAYS_INLINE void describe_send(struct request *send, struct peer *peer,
                                        struct envelope envelope, const void *data, void *context)
{
    struct ptl_msg *msg = &send->msg;

    msg->peer = peer;
    tag_set(&msg->tag, envelope.low, envelope.high);
    msg->buffer = (uint8_t *)data;
    msg->capacity = msg->wanted = msg->length = envelope.length;
    msg->status = STATUS_OK;
    msg->context = context;
    send->msg.is_send = true;
}

static ALWAYS_INLINE bool is_eager(const struct peer *peer, uint32_t length, bool synchronous)
{
    return !synchronous && length <= mq_of(peer)->eager_limit[peer->kind];
}

/* The fast path is for an eager message within the quota. */
static ALWAYS_INLINE bool enter_fast_path(struct peer *peer, uint32_t length, bool synchronous)
{
    return likely(is_eager(peer, length, synchronous)) && likely(throttle_spend(peer, length));
}

bool send_is_ready(struct request *send)
{
    return likely(!send->stage) || send->msg.is_rendezvous ||
           ptl_up_read(&send->msg, send->msg.length) != PTL_READING;
}

bool send_read_stage(struct request *send)
{
    if (likely(!send->stage))
        return true;
    /* A rendezvous is read as it goes, but on the network it starts now: once the offer is made,
     * there must be memory to send from. */
    if (send->msg.is_rendezvous && send->msg.peer->kind == PTL_IPS)
        ptl_up_read(&send->msg, MIN(send->msg.length, 4 * KIB));
    return !send->stage->error;
}

bool send_transmit(struct request *send)
{
    struct ptl_msg *msg = &send->msg;
    struct peer *peer = msg->peer;
    bool is_done = !send_read_stage(send) ||
                   (!msg->is_rendezvous &&
                    peer->ops->try_send(peer, ptl_envelope(msg), msg->buffer, msg->is_active));

    if (is_done)
        ptl_up_done(msg, STATUS_OK);
    else
        peer->ops->send(msg);
    return is_done;
}

/* One that lasts may be what this endpoint is stuck in; see mq/budget.c. */
static void begin_rendezvous(struct request *send)
{
    struct mq *mq = send->mq;

    send->msg.is_rendezvous = true;
    send->tick = mq->ticks;
    mq->rendezvous_sends++;
    mq->young_sends[0]++;
    traffic_add(&mq->sent_by_rendezvous, send->msg.length);
}

static void end_rendezvous(const struct request *send)
{
    struct mq *mq = send->mq;
    uint64_t age = mq->ticks - send->tick;

    mq->rendezvous_sends--;
    if (age < ARRAY_SIZE(mq->young_sends))
        mq->young_sends[age]--;
}

static NOINLINE void send_slowly(struct request *send, bool synchronous)
{
    struct peer *peer = send->msg.peer;

    if (!is_eager(peer, send->msg.length, synchronous))
        begin_rendezvous(send);
    send->state = REQUEST_MOVING;
    peer->sends++;
    throttle_send(send);
}

/* For a send of the fast path, for which the transport had no room. */
static NOINLINE void queue_send(struct request *send)
{
    struct peer *peer = send->msg.peer;

    send->state = REQUEST_MOVING;
    peer->sends++;
    peer->ops->send(&send->msg);
}

void mq_start_send(struct request *send, struct peer *peer, struct envelope envelope,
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

struct request *mq_isend(struct peer *peer, struct envelope envelope, const void *data,
                         bool synchronous, void *context)
{
    struct request *send = mq_new_request(mq_of(peer));

    if (send)
        mq_start_send(send, peer, envelope, data, synchronous, context);
    return send;
}

enum status mq_send(struct peer *peer, struct envelope envelope, const void *data, bool synchronous,
                    struct request **pending)
{
    struct mq *mq = mq_of(peer);
    bool is_fast = enter_fast_path(peer, envelope.length, synchronous);

    if (unlikely(!is_fast || !peer->ops->try_send(peer, envelope, data, false))) {
        struct request *send = mq_new_request(mq);

        if (!send)
            return STATUS_NO_MEMORY;
        describe_send(send, peer, envelope, data, NULL);
        send->mode = COMPLETION_AWAITED;
        if (is_fast)
            queue_send(send);
        else
            send_slowly(send, synchronous);
        *pending = send;
    }
    traffic_add(&mq->sent[peer->kind], envelope.length);
    return STATUS_OK;
}

struct request *mq_isend_staged(struct peer *peer, struct envelope envelope, struct stage *stage,
                                bool synchronous, void *context, enum completion_mode mode)
{
    struct request *send = mq_new_request(mq_of(peer));

    if (!send) {
        stage->ops->end(stage);
        return NULL;
    }
    describe_send(send, peer, envelope, NULL, context);
    send->stage = stage;
    send->mode = mode;
    traffic_add(&send->mq->sent[peer->kind], envelope.length);
    send_slowly(send, synchronous);
    return send;
}

/* Adds @sign to the counts that a copy is in. */
static void count_copy(const struct request *copy, int sign)
{
    struct peer *peer = copy->msg.peer;
    struct envelope envelope = ptl_envelope(&copy->msg);

    if (ptl_has_user_data(envelope, true))
        peer->copies += sign;
    if (!(envelope.high & PTL_CONTROL))
        peer->active_backlog += sign;
}

struct request *send_new_copy(struct peer *peer, struct envelope envelope, const void *data)
{
    struct request *copy = mq_new_request(mq_of(peer));

    if (!copy)
        return NULL;
    describe_send(copy, peer, envelope, NULL, NULL);
    if (!mq_attach_buffer(copy)) {
        mq_free_request(copy);
        return NULL;
    }
    copy_bytes(copy->msg.buffer, data, envelope.length);
    copy->state = REQUEST_MOVING;
    copy->mode = COMPLETION_SILENT;
    copy->msg.is_active = true;
    count_copy(copy, +1);
    return copy;
}

enum status send_unmatched(struct peer *peer, struct envelope envelope, const void *data)
{
    if (peer->ops->try_send(peer, envelope, data, true))
        return STATUS_OK;
    if (peer->state != PEER_UP)
        return STATUS_UNREACHABLE;
    /* To oneself nothing is queued, so a refusal can only mean that memory has run out. */
    struct request *copy = peer->kind == PTL_SELF ? NULL : send_new_copy(peer, envelope, data);

    if (!copy)
        return STATUS_NO_MEMORY;
    peer->ops->send(&copy->msg);
    return STATUS_OK;
}

enum status mq_send_active(struct peer *peer, struct envelope envelope, const void *data)
{
    if (unlikely(throttle_has_said_break(peer)))
        return STATUS_UNREACHABLE;
    traffic_add(&mq_of(peer)->sent_active[peer->kind], envelope.length);
    return send_unmatched(peer, envelope, data);
}

void send_complete(struct request *send, enum status error)
{
    struct ptl_msg *msg = &send->msg;

    msg->status = error;
    msg->wanted = error ? 0 : msg->length;
    if (send->mode == COMPLETION_QUEUED)
        mq_queue_completion(send->mq, send);
    else
        send->state = REQUEST_DEQUEUED;
}

void mq_finish_send(struct request *send, enum status error)
{
    struct ptl_msg *msg = &send->msg;

    if (send->mode == COMPLETION_SILENT) {
        count_copy(send, -1);
        mq_release_buffer(send);
        mq_free_request(send);
        return;
    }
    if (unlikely(throttle_has_said_break(msg->peer)) && !error)
        error = STATUS_UNREACHABLE;
    if (send->msg.is_rendezvous)
        end_rendezvous(send);
    msg->peer->sends--;
    if (unlikely(send->stage))
        mq_unstage(send, error);
    else
        send_complete(send, error);
}

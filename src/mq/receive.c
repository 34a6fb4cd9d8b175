#include "mq/stage.h"
#include "mq/throttle.h"

#include <stdlib.h>

/* Of active messages that wait for a caller who is away, with PSM2_RCVTHREAD=0. */
enum { ACTIVE_BUDGET = 16 * MIB };

static ALWAYS_INLINE void describe_arrival(struct psm2_mq_req *request, struct psm2_epaddr *peer,
                                           struct envelope envelope)
{
    peer->released = false; /* the message hands its address out again */
    request->msg.user.peer = peer;
    tag_set(&request->msg.user.tag, envelope.low, envelope.high);
    request->msg.user.send_msglen = envelope.length;
}

/* Makes a receive that has left its queue ready to take @wanted bytes of the message. */
static ALWAYS_INLINE void assign(struct psm2_mq *mq, struct psm2_mq_req *receive,
                                 struct psm2_epaddr *peer, struct envelope envelope,
                                 uint32_t wanted)
{
    if (receive->msg.user.peer)
        peer->awaited--;
    else
        mq->wildcards--;
    describe_arrival(receive, peer, envelope);
    receive->msg.user.recv_msglen = wanted;
    traffic_add(&mq->received[peer->kind], wanted);
}

/* The posted receive that the message is for, made ready to take it; or NULL. */
static ALWAYS_INLINE struct psm2_mq_req *match_arrival(struct psm2_mq *mq, struct psm2_epaddr *peer,
                                                       struct envelope envelope)
{
    struct psm2_mq_req *receive = receive_queue_take(&mq->posted, peer, envelope);

    if (receive)
        assign(mq, receive, peer, envelope, MIN(envelope.length, receive->msg.user.buf_len));
    return receive;
}

static ALWAYS_INLINE void complete_receive(struct psm2_mq *mq, struct psm2_mq_req *receive,
                                           psm2_error_t error)
{
    struct psm2_mq_req_user *user = &receive->msg.user;

    if (unlikely(receive->stage)) {
        mq_unstage(receive, error);
        return;
    }
    if (unlikely(error))
        user->recv_msglen = 0;
    else if (unlikely(user->recv_msglen < user->send_msglen))
        error = PSM2_MQ_TRUNCATION;
    user->error_code = error;
    mq_queue_completion(mq, receive);
}

void receive_complete(struct psm2_mq_req *receive, psm2_error_t error)
{
    complete_receive(receive->mq, receive, error);
}

/* Adds @sign times the message's cost to what is held. */
static void account(struct psm2_mq_req *message, int sign)
{
    struct psm2_mq *mq = message->mq;
    struct psm2_epaddr *peer = message->msg.user.peer;
    int64_t cost = sign * (int64_t)throttle_cost(message->msg.user.buf_len);

    peer->unclaimed += sign;
    if (message->msg.is_active) {
        mq->active_bytes += cost;
    } else {
        mq->unexpected_bytes += cost;
        peer->backlog += cost;
    }
}

enum arrival { ARRIVAL_EAGER, ARRIVAL_ACTIVE, ARRIVAL_OFFER };

/* A request for a message that no receive has taken, with room for its data unless it is an offer.
 */
static struct psm2_mq_req *new_message(struct psm2_epaddr *peer, struct envelope envelope,
                                       enum arrival arrival)
{
    struct psm2_mq *mq = mq_of(peer);
    struct psm2_mq_req *message = mq_new_request(mq);

    if (!message)
        return NULL;
    describe_arrival(message, peer, envelope);
    message->msg.user.buf = NULL;
    message->msg.user.buf_len = message->msg.user.recv_msglen = 0;
    message->msg.user.error_code = PSM2_OK;
    message->msg.user.context = NULL;
    message->msg.is_active = arrival == ARRIVAL_ACTIVE;
    message->msg.is_rendezvous = arrival == ARRIVAL_OFFER;
    message->msg.session = peer->session;
    if (arrival != ARRIVAL_OFFER && !mq_attach_buffer(message)) {
        mq_free_request(message);
        return NULL;
    }
    message->state = REQUEST_MOVING;
    account(message, +1);
    return message;
}

/* Accepting ends the loan of the sender's buffer, so a copy from it must have ended first. */
void receive_accept_offer(struct psm2_mq_req *receive)
{
    struct psm2_epaddr *peer = receive->msg.user.peer;

    receive->state = REQUEST_MOVING;
    if (unlikely(receive->stage) && !receive->stage->ops->is_idle(receive->stage))
        ptl_up_postpone(&receive->msg);
    else if (receive->msg.session == peer->session)
        peer->ops->accept(&receive->msg);
    else
        ptl_up_done(&receive->msg, PSM2_EPID_UNREACHABLE);
}

/* Lets go of a message that will never be matched. */
static void abandon(struct psm2_mq_req *message)
{
    message->audience = AUDIENCE_NOBODY;
    message->state = REQUEST_MOVING;
    message->msg.is_declined = true;
    if (message->msg.is_rendezvous)
        receive_accept_offer(message);
    else if (message->awaits_payload)
        buffered_fail(message);
    else if (message->is_whole)
        mq_discard(message);
}

static void queue_unexpected(struct psm2_mq_req *message)
{
    struct psm2_mq_req_user *user = &message->msg.user;
    struct psm2_mq *mq = message->mq;

    if (mq->closing) {
        abandon(message);
        return;
    }
    traffic_add(&mq->received[user->peer->kind], user->send_msglen);
    mq->stats.rx_sys_num++;
    mq->stats.rx_sys_bytes += user->send_msglen;
    mq->stats.rx_sysbuf_num += user->buf_len != 0;
    mq->stats.rx_sysbuf_bytes += user->buf_len;
    message->state = REQUEST_UNEXPECTED;
    list_append(&mq->unexpected.fresh, &message->msg.link);
}

static struct psm2_mq_req *begin_unmatched(struct psm2_epaddr *peer, struct envelope envelope,
                                           bool active)
{
    if (active && mq_of(peer)->active_bytes > ACTIVE_BUDGET && peer->kind != PTL_SELF)
        return NULL;
    struct psm2_mq_req *message =
        new_message(peer, envelope, active ? ARRIVAL_ACTIVE : ARRIVAL_EAGER);

    if (message && !active)
        queue_unexpected(message);
    return message;
}

bool receive_make_room(struct psm2_mq_req *message)
{
    account(message, -1);
    bool has_room = mq_attach_buffer(message);

    if (!has_room)
        mq_release_buffer(message);
    account(message, +1);
    return has_room;
}

struct psm2_mq_req *receive_new_control(struct psm2_epaddr *peer, struct envelope envelope)
{
    bool was_released = peer->released;
    struct psm2_mq_req *control = new_message(peer, envelope, ARRIVAL_ACTIVE);

    peer->released = was_released;
    return control;
}

struct psm2_mq_req *receive_match_envelope(struct psm2_epaddr *peer, struct envelope envelope)
{
    struct psm2_mq_req *receive = match_arrival(mq_of(peer), peer, envelope);

    if (!receive)
        return NULL;
    receive->state = REQUEST_MOVING;
    if (receive->stage)
        mq_stage_receive(receive, NULL);
    return receive;
}

void receive_queue_envelope(struct psm2_mq_req *control, struct envelope envelope)
{
    account(control, -1);
    mq_release_buffer(control);
    control->msg.is_active = false;
    describe_arrival(control, control->msg.user.peer, envelope);
    account(control, +1);
    queue_unexpected(control);
}

static NOINLINE bool keep_unmatched(struct psm2_epaddr *peer, struct envelope envelope,
                                    const void *data, bool active)
{
    if (unlikely(active && envelope.high & PTL_CONTROL))
        return throttle_receive(peer, envelope, data);
    struct psm2_mq_req *message = begin_unmatched(peer, envelope, active);

    if (!message)
        return false;
    copy_bytes(message->msg.user.buf, data, envelope.length);
    mq_finish_receive(message, PSM2_OK);
    return true;
}

static NOINLINE FLATTEN bool deliver_generally(struct psm2_epaddr *peer, struct envelope envelope,
                                               const void *data, bool active)
{
    struct psm2_mq *mq = mq_of(peer);
    struct psm2_mq_req *receive = active ? NULL : match_arrival(mq, peer, envelope);

    if (!receive)
        return keep_unmatched(peer, envelope, data, active);
    if (unlikely(receive->stage))
        mq_stage_receive(receive, NULL);
    copy_bytes(receive->msg.user.buf, data, receive->msg.user.recv_msglen);
    complete_receive(mq, receive, PSM2_OK);
    return true;
}

/* The common case has no call before the copy, and so keeps all in registers. */
bool ptl_up_message(struct psm2_epaddr *peer, struct envelope envelope, const void *data,
                    bool active)
{
    struct psm2_mq *mq = mq_of(peer);
    struct psm2_mq_req *receive = receive_queue_head(&mq->posted, peer, envelope);

    if (unlikely(active) || unlikely(!receive) || unlikely(receive->stage) ||
        unlikely(receive->msg.user.buf_len < envelope.length))
        return deliver_generally(peer, envelope, data, active);
    list_pop(&mq->posted.fresh);
    assign(mq, receive, peer, envelope, envelope.length);
    receive->msg.user.error_code = PSM2_OK;
    mq_queue_completion(mq, receive);
    copy_bytes(receive->msg.user.buf, data, envelope.length);
    return true;
}

struct ptl_msg *ptl_up_begin(struct psm2_epaddr *peer, struct envelope envelope, bool active)
{
    struct psm2_mq_req *request = active ? NULL : receive_match_envelope(peer, envelope);

    if (unlikely(active && envelope.high & PTL_CONTROL))
        request = throttle_begin_receive(peer, envelope);
    else if (!request)
        request = begin_unmatched(peer, envelope, active);
    return request ? &request->msg : NULL;
}

/* An offer that waits keeps its ticket as its buffer.  Without memory, the data comes instead. */
static void keep_ticket(struct psm2_mq_req *offer, const struct ptl_ticket *ticket)
{
    struct psm2_mq_req_user *user = &offer->msg.user;
    struct ptl_ticket *kept = malloc(sizeof(*kept));

    if (!kept)
        return;
    *kept = *ticket;
    user->buf = (uint8_t *)kept;
    account(offer, -1);
    user->buf_len = sizeof(*ticket);
    account(offer, +1);
}

bool ptl_up_offer(struct psm2_epaddr *peer, struct envelope envelope, uint32_t remote_id,
                  uint64_t remote_address)
{
    return ptl_up_lent_offer(peer, envelope, remote_id, remote_address, NULL);
}

bool ptl_up_lent_offer(struct psm2_epaddr *peer, struct envelope envelope, uint32_t remote_id,
                       uint64_t remote_address, const struct ptl_ticket *ticket)
{
    struct psm2_mq_req *receive = match_arrival(mq_of(peer), peer, envelope);
    struct psm2_mq_req *request = receive ? receive : new_message(peer, envelope, ARRIVAL_OFFER);

    if (!request)
        return false;
    request->msg.is_rendezvous = true;
    request->msg.session = peer->session;
    request->msg.remote_id = remote_id;
    request->msg.remote_address = remote_address;
    if (receive && receive->stage)
        mq_stage_receive(receive, ticket);
    else if (!receive && ticket && mq_of(peer)->gpu)
        keep_ticket(request, ticket);
    if (receive)
        receive_accept_offer(receive);
    else
        queue_unexpected(request);
    return true;
}

void mq_finish_receive(struct psm2_mq_req *receive, psm2_error_t error)
{
    if (unlikely(error))
        receive->mq->damage.broken_messages += receive->audience != AUDIENCE_NOBODY;
    if (receive->state != REQUEST_MOVING) {
        receive->is_whole = true;
        receive->msg.user.error_code = error;
    } else if (receive->audience == AUDIENCE_NOBODY || (receive->msg.is_active && error)) {
        mq_discard(receive);
    } else if (receive->msg.is_active && receive->msg.user.tag.tag2 & PTL_CONTROL) {
        buffered_take_envelope(receive);
    } else if (receive->msg.is_active) {
        list_append(&receive->mq->active, &receive->msg.link);
    } else {
        receive->msg.user.peer->pinned = true;
        complete_receive(receive->mq, receive, error);
    }
}

void mq_discard(struct psm2_mq_req *message)
{
    account(message, -1);
    mq_release_buffer(message);
    mq_free_request(message);
}

/* Returns the memory to receive into, and sets @wanted to the bytes that are to go there. */
static COLD void *stage_message(struct psm2_mq_req *message, uint32_t *wanted)
{
    struct psm2_mq_req_user *user = &message->msg.user;
    uint8_t *held = user->buf;

    user->recv_msglen = *wanted;
    mq_stage_receive(message, message->msg.is_rendezvous ? (const void *)held : NULL);
    *wanted = user->recv_msglen;
    user->buf = held;
    return message->stage->host;
}

/* Turns a message that has left its queue into the receive that it was waiting for. */
static void receive_message(struct psm2_mq_req *message, void *buffer, uint32_t length,
                            void *context)
{
    struct psm2_mq_req_user *user = &message->msg.user;
    uint32_t wanted = MIN(length, user->send_msglen);
    uint32_t arrived = message->is_whole ? user->send_msglen : message->msg.moved;
    uint64_t cost = throttle_cost(user->buf_len);

    if (unlikely(message->stage))
        buffer = stage_message(message, &wanted);
    if (!user->error_code)
        copy_bytes(buffer, user->buf, MIN(wanted, arrived));
    account(message, -1);
    mq_release_buffer(message);
    mq_give_buffer(message, buffer, length, context);
    user->recv_msglen = wanted;
    user->peer->pinned = true;
    message->state = REQUEST_MOVING;
    if (message->msg.is_rendezvous)
        receive_accept_offer(message);
    else if (unlikely(message->awaits_payload))
        buffered_want(message);
    else if (message->is_whole)
        complete_receive(message->mq, message, user->error_code);
    if (unlikely(user->peer->throttle))
        throttle_note_taken(user->peer->throttle, cost);
}

static NOINLINE struct psm2_mq_req *receive_unexpected(struct psm2_mq *mq, struct pattern pattern,
                                                       void *buffer, uint32_t length, void *context)
{
    struct psm2_mq_req *message = arrival_queue_find(&mq->unexpected, &pattern);

    if (message) {
        arrival_queue_remove(&mq->unexpected, message);
        tag_set(&message->msg.user.tagsel, pattern.low_mask, pattern.high_mask);
        receive_message(message, buffer, length, context);
    }
    return message;
}

static NOINLINE void depend_on_source(struct psm2_mq_req *receive)
{
    struct psm2_epaddr *source = receive->msg.user.peer;

    if (source->state == PEER_UP)
        source->ops->watch(source);
    else
        mq_withdraw(receive, PSM2_EPID_UNREACHABLE);
}

void mq_post_receive(struct psm2_mq *mq, struct psm2_mq_req *receive, struct pattern pattern)
{
    struct psm2_mq_req_user *user = &receive->msg.user;

    user->peer = pattern.source;
    tag_set(&user->tag, pattern.low, pattern.high);
    tag_set(&user->tagsel, pattern.low_mask, pattern.high_mask);
    receive->state = REQUEST_POSTED;
    list_append(&mq->posted.fresh, &receive->msg.link);
    if (pattern.source)
        pattern.source->awaited++;
    else
        mq->wildcards++;
}

struct psm2_mq_req *mq_irecv(struct psm2_mq *mq, struct pattern pattern, void *buffer,
                             uint32_t length, void *context)
{
    struct psm2_mq_req *receive = NULL;

    if (!arrival_queue_is_empty(&mq->unexpected))
        receive = receive_unexpected(mq, pattern, buffer, length, context);
    if (receive)
        return receive;
    receive = mq_new_request(mq);
    if (unlikely(!receive))
        return NULL;
    mq_give_buffer(receive, buffer, length, context);
    mq_post_receive(mq, receive, pattern);
    if (pattern.source && unlikely(pattern.source->unwatched))
        depend_on_source(receive);
    return receive;
}

void mq_claim(struct psm2_mq_req *message)
{
    arrival_queue_remove(&message->mq->unexpected, message);
    message->state = REQUEST_PROBED;
    list_append(&message->mq->probed, &message->msg.link);
}

void mq_receive_probed(struct psm2_mq_req *message, void *buffer, uint32_t length, void *context)
{
    list_remove(&message->msg.link);
    receive_message(message, buffer, length, context);
}

void mq_withdraw(struct psm2_mq_req *receive, psm2_error_t error)
{
    struct psm2_mq_req_user *user = &receive->msg.user;

    receive_queue_remove(&receive->mq->posted, receive);
    if (user->peer)
        user->peer->awaited--;
    else
        receive->mq->wildcards--;
    user->send_msglen = user->recv_msglen = 0;
    complete_receive(receive->mq, receive, error);
}

/* Fails the receives of @list that name @peer, or all of them if it is NULL. */
static void withdraw_listed(struct list *list, const struct psm2_epaddr *peer)
{
    list_for_each_safe(at, list) {
        if (peer && !peer->awaited)
            return;
        if (!peer || ptl_msg_of(at)->user.peer == peer)
            mq_withdraw(request_at(at), peer ? PSM2_EPID_UNREACHABLE : PSM2_EP_WAS_CLOSED);
    }
}

void mq_withdraw_from(struct psm2_epaddr *peer)
{
    withdraw_listed(&mq_of(peer)->posted.indexed, peer);
    withdraw_listed(&mq_of(peer)->posted.fresh, peer);
}

void mq_begin_closing(struct psm2_mq *mq)
{
    const struct pattern anything = { 0 };
    struct psm2_mq_req *message;

    mq->closing = true;
    withdraw_listed(&mq->posted.indexed, NULL);
    withdraw_listed(&mq->posted.fresh, NULL);
    while ((message = arrival_queue_find(&mq->unexpected, &anything)))
        mq_claim(message);
    while (!list_is_empty(&mq->probed))
        abandon(request_at(list_pop(&mq->probed)));
}

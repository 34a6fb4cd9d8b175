#include "mq/stage.h"
#include "mq/throttle.h"

#include <stdlib.h>

/* Of active messages that wait for a caller who is away, with PSM2_RCVTHREAD=0. */
enum { ACTIVE_BUDGET = 16 * MIB };

static ALWAYS_INLINE void describe_arrival(struct request *request, struct peer *peer,
                                           struct envelope envelope)
{
    peer->released = false; /* the message hands its address out again */
    request->msg.peer = peer;
    tag_set(&request->msg.tag, envelope.low, envelope.high);
    request->msg.length = envelope.length;
}

/* Makes a receive that has left its queue ready to take @wanted bytes of the message. */
static ALWAYS_INLINE void assign(struct mq *mq, struct request *receive, struct peer *peer,
                                 struct envelope envelope, uint32_t wanted)
{
    if (receive->msg.peer)
        peer->awaited--;
    else
        mq->wildcards--;
    describe_arrival(receive, peer, envelope);
    receive->msg.wanted = wanted;
    traffic_add(&mq->received[peer->kind], wanted);
}

/* The posted receive that the message is for, made ready to take it; or NULL. */
static ALWAYS_INLINE struct request *match_arrival(struct mq *mq, struct peer *peer,
                                                   struct envelope envelope)
{
    struct request *receive = receive_queue_take(&mq->posted, peer, envelope);

    if (receive)
        assign(mq, receive, peer, envelope, MIN(envelope.length, receive->msg.capacity));
    return receive;
}

static ALWAYS_INLINE void complete_receive(struct mq *mq, struct request *receive,
                                           enum status error)
{
    struct ptl_msg *msg = &receive->msg;

    if (unlikely(receive->stage)) {
        mq_unstage(receive, error);
        return;
    }
    if (unlikely(error))
        msg->wanted = 0;
    else if (unlikely(msg->wanted < msg->length))
        error = STATUS_TRUNCATED;
    msg->status = error;
    mq_queue_completion(mq, receive);
}

void receive_complete(struct request *receive, enum status error)
{
    complete_receive(receive->mq, receive, error);
}

/* Adds @sign times the message's cost to what is held. */
static void account(struct request *message, int sign)
{
    struct mq *mq = message->mq;
    struct peer *peer = message->msg.peer;
    int64_t cost = sign * (int64_t)throttle_cost(message->msg.capacity);

    peer->unexpected += sign;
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
static struct request *new_message(struct peer *peer, struct envelope envelope,
                                   enum arrival arrival)
{
    struct mq *mq = mq_of(peer);
    struct request *message = mq_new_request(mq);

    if (!message)
        return NULL;
    describe_arrival(message, peer, envelope);
    message->msg.buffer = NULL;
    message->msg.capacity = message->msg.wanted = 0;
    message->msg.status = STATUS_OK;
    message->msg.context = NULL;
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
void receive_accept_offer(struct request *receive)
{
    struct peer *peer = receive->msg.peer;

    receive->state = REQUEST_MOVING;
    if (unlikely(receive->stage) && !receive->stage->ops->is_idle(receive->stage))
        ptl_up_postpone(&receive->msg);
    else if (receive->msg.session == peer->session)
        peer->ops->accept(&receive->msg);
    else
        ptl_up_done(&receive->msg, STATUS_UNREACHABLE);
}

/* Lets go of a message that will never be matched. */
static void abandon(struct request *message)
{
    message->mode = COMPLETION_SILENT;
    message->state = REQUEST_MOVING;
    message->msg.is_declined = true;
    if (message->msg.is_rendezvous)
        receive_accept_offer(message);
    else if (message->awaits_payload)
        buffered_fail(message);
    else if (message->is_whole)
        mq_discard(message);
}

static void queue_unexpected(struct request *message)
{
    struct ptl_msg *msg = &message->msg;
    struct mq *mq = message->mq;

    if (mq->closing) {
        abandon(message);
        return;
    }
    traffic_add(&mq->received[msg->peer->kind], msg->length);
    traffic_add(&mq->arrived_early, msg->length);
    if (msg->capacity)
        traffic_add(&mq->buffered_early, msg->capacity);
    message->state = REQUEST_UNEXPECTED;
    list_append(&mq->unexpected.fresh, &message->msg.link);
}

static struct request *begin_unmatched(struct peer *peer, struct envelope envelope, bool active)
{
    if (active && mq_of(peer)->active_bytes > ACTIVE_BUDGET && peer->kind != PTL_SELF)
        return NULL;
    struct request *message = new_message(peer, envelope, active ? ARRIVAL_ACTIVE : ARRIVAL_EAGER);

    if (message && !active)
        queue_unexpected(message);
    return message;
}

bool receive_make_room(struct request *message)
{
    account(message, -1);
    bool has_room = mq_attach_buffer(message);

    if (!has_room)
        mq_release_buffer(message);
    account(message, +1);
    return has_room;
}

struct request *receive_new_control(struct peer *peer, struct envelope envelope)
{
    bool was_released = peer->released;
    struct request *control = new_message(peer, envelope, ARRIVAL_ACTIVE);

    peer->released = was_released;
    return control;
}

struct request *receive_match_envelope(struct peer *peer, struct envelope envelope)
{
    struct request *receive = match_arrival(mq_of(peer), peer, envelope);

    if (!receive)
        return NULL;
    receive->state = REQUEST_MOVING;
    if (receive->stage)
        mq_stage_receive(receive, NULL);
    return receive;
}

void receive_queue_envelope(struct request *control, struct envelope envelope)
{
    account(control, -1);
    mq_release_buffer(control);
    control->msg.is_active = false;
    describe_arrival(control, control->msg.peer, envelope);
    account(control, +1);
    queue_unexpected(control);
}

static NOINLINE bool keep_unmatched(struct peer *peer, struct envelope envelope, const void *data,
                                    bool active)
{
    if (unlikely(active && envelope.high & PTL_CONTROL))
        return throttle_receive(peer, envelope, data);
    struct request *message = begin_unmatched(peer, envelope, active);

    if (!message)
        return false;
    copy_bytes(message->msg.buffer, data, envelope.length);
    mq_finish_receive(message, STATUS_OK);
    return true;
}

static NOINLINE FLATTEN bool deliver_generally(struct peer *peer, struct envelope envelope,
                                               const void *data, bool active)
{
    struct mq *mq = mq_of(peer);
    struct request *receive = active ? NULL : match_arrival(mq, peer, envelope);

    if (!receive)
        return keep_unmatched(peer, envelope, data, active);
    if (unlikely(receive->stage))
        mq_stage_receive(receive, NULL);
    copy_bytes(receive->msg.buffer, data, receive->msg.wanted);
    complete_receive(mq, receive, STATUS_OK);
    return true;
}

/* The common case has no call before the copy, and so keeps all in registers. */
bool ptl_up_message(struct peer *peer, struct envelope envelope, const void *data, bool active)
{
    struct mq *mq = mq_of(peer);
    struct request *receive = receive_queue_head(&mq->posted, peer, envelope);

    if (unlikely(active) || unlikely(!receive) || unlikely(receive->stage) ||
        unlikely(receive->msg.capacity < envelope.length))
        return deliver_generally(peer, envelope, data, active);
    list_pop(&mq->posted.fresh);
    assign(mq, receive, peer, envelope, envelope.length);
    receive->msg.status = STATUS_OK;
    mq_queue_completion(mq, receive);
    copy_bytes(receive->msg.buffer, data, envelope.length);
    return true;
}

struct ptl_msg *ptl_up_begin(struct peer *peer, struct envelope envelope, bool active)
{
    struct request *request = active ? NULL : receive_match_envelope(peer, envelope);

    if (unlikely(active && envelope.high & PTL_CONTROL))
        request = throttle_begin_receive(peer, envelope);
    else if (!request)
        request = begin_unmatched(peer, envelope, active);
    return request ? &request->msg : NULL;
}

/* An offer that waits keeps its ticket as its buffer.  Without memory, the data comes instead. */
static void keep_ticket(struct request *offer, const struct ptl_export *ticket)
{
    struct ptl_msg *msg = &offer->msg;
    struct ptl_export *kept = malloc(sizeof(*kept));

    if (!kept)
        return;
    *kept = *ticket;
    msg->buffer = (uint8_t *)kept;
    account(offer, -1);
    msg->capacity = sizeof(*ticket);
    account(offer, +1);
}

bool ptl_up_offer(struct peer *peer, struct envelope envelope, uint32_t remote_id,
                  uint64_t remote_address)
{
    return ptl_up_lent_offer(peer, envelope, remote_id, remote_address, NULL);
}

bool ptl_up_lent_offer(struct peer *peer, struct envelope envelope, uint32_t remote_id,
                       uint64_t remote_address, const struct ptl_export *ticket)
{
    struct request *receive = match_arrival(mq_of(peer), peer, envelope);
    struct request *request = receive ? receive : new_message(peer, envelope, ARRIVAL_OFFER);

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

void mq_finish_receive(struct request *receive, enum status error)
{
    if (unlikely(error))
        receive->mq->damage.broken_messages += receive->mode != COMPLETION_SILENT;
    if (receive->state != REQUEST_MOVING) {
        receive->is_whole = true;
        receive->msg.status = error;
    } else if (receive->mode == COMPLETION_SILENT || (receive->msg.is_active && error)) {
        mq_discard(receive);
    } else if (receive->msg.is_active && receive->msg.tag.high & PTL_CONTROL) {
        buffered_take_envelope(receive);
    } else if (receive->msg.is_active) {
        list_append(&receive->mq->active, &receive->msg.link);
    } else {
        receive->msg.peer->pinned = true;
        complete_receive(receive->mq, receive, error);
    }
}

void mq_discard(struct request *message)
{
    account(message, -1);
    mq_release_buffer(message);
    mq_free_request(message);
}

/* Returns the memory to receive into, and sets @wanted to the bytes that are to go there. */
static COLD void *stage_message(struct request *message, uint32_t *wanted)
{
    struct ptl_msg *msg = &message->msg;
    uint8_t *held = msg->buffer;

    msg->wanted = *wanted;
    mq_stage_receive(message, message->msg.is_rendezvous ? (const void *)held : NULL);
    *wanted = msg->wanted;
    msg->buffer = held;
    return message->stage->host;
}

/* Turns a message that has left its queue into the receive that it was waiting for. */
static void receive_message(struct request *message, void *buffer, uint32_t length, void *context)
{
    struct ptl_msg *msg = &message->msg;
    uint32_t wanted = MIN(length, msg->length);
    uint32_t arrived = message->is_whole ? msg->length : message->msg.moved;
    uint64_t cost = throttle_cost(msg->capacity);

    if (unlikely(message->stage))
        buffer = stage_message(message, &wanted);
    if (!msg->status)
        copy_bytes(buffer, msg->buffer, MIN(wanted, arrived));
    account(message, -1);
    mq_release_buffer(message);
    mq_give_buffer(message, buffer, length, context);
    msg->wanted = wanted;
    msg->peer->pinned = true;
    message->state = REQUEST_MOVING;
    if (message->msg.is_rendezvous)
        receive_accept_offer(message);
    else if (unlikely(message->awaits_payload))
        buffered_want(message);
    else if (message->is_whole)
        complete_receive(message->mq, message, msg->status);
    if (unlikely(msg->peer->throttle))
        throttle_note_taken(msg->peer->throttle, cost);
}

static NOINLINE struct request *receive_unexpected(struct mq *mq, struct pattern pattern,
                                                   void *buffer, uint32_t length, void *context)
{
    struct request *message = arrival_queue_find(&mq->unexpected, &pattern);

    if (message) {
        arrival_queue_remove(&mq->unexpected, message);
        tag_set(&message->msg.selector, pattern.low_mask, pattern.high_mask);
        receive_message(message, buffer, length, context);
    }
    return message;
}

static NOINLINE void depend_on_source(struct request *receive)
{
    struct peer *source = receive->msg.peer;

    if (source->state == PEER_UP)
        source->ops->watch(source);
    else
        mq_withdraw(receive, STATUS_UNREACHABLE);
}

void mq_post_receive(struct mq *mq, struct request *receive, struct pattern pattern)
{
    struct ptl_msg *msg = &receive->msg;

    msg->peer = pattern.source;
    tag_set(&msg->tag, pattern.low, pattern.high);
    tag_set(&msg->selector, pattern.low_mask, pattern.high_mask);
    receive->state = REQUEST_POSTED;
    list_append(&mq->posted.fresh, &receive->msg.link);
    if (pattern.source)
        pattern.source->awaited++;
    else
        mq->wildcards++;
}

struct request *mq_irecv(struct mq *mq, struct pattern pattern, void *buffer, uint32_t length,
                         void *context)
{
    struct request *receive = NULL;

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

void mq_claim(struct request *message)
{
    arrival_queue_remove(&message->mq->unexpected, message);
    message->state = REQUEST_PROBED;
    list_append(&message->mq->probed, &message->msg.link);
}

void mq_receive_probed(struct request *message, void *buffer, uint32_t length, void *context)
{
    list_remove(&message->msg.link);
    receive_message(message, buffer, length, context);
}

void mq_withdraw(struct request *receive, enum status error)
{
    struct ptl_msg *msg = &receive->msg;

    receive_queue_remove(&receive->mq->posted, receive);
    if (msg->peer)
        msg->peer->awaited--;
    else
        receive->mq->wildcards--;
    msg->length = msg->wanted = 0;
    complete_receive(receive->mq, receive, error);
}

/* Fails the receives of @list that name @peer, or all of them if it is NULL. */
static void withdraw_listed(struct list *list, const struct peer *peer)
{
    list_for_each_safe(at, list) {
        if (peer && !peer->awaited)
            return;
        if (!peer || ptl_msg_of(at)->peer == peer)
            mq_withdraw(request_at(at), peer ? STATUS_UNREACHABLE : STATUS_CLOSED);
    }
}

void mq_withdraw_from(struct peer *peer)
{
    withdraw_listed(&mq_of(peer)->posted.indexed, peer);
    withdraw_listed(&mq_of(peer)->posted.fresh, peer);
}

void mq_begin_closing(struct mq *mq)
{
    const struct pattern anything = { 0 };
    struct request *message;

    mq->closing = true;
    withdraw_listed(&mq->posted.indexed, NULL);
    withdraw_listed(&mq->posted.fresh, NULL);
    while ((message = arrival_queue_find(&mq->unexpected, &anything)))
        mq_claim(message);
    while (!list_is_empty(&mq->probed))
        abandon(request_at(list_pop(&mq->probed)));
}

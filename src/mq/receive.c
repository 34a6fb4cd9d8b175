/* Posting receives, and withdrawing them. */
#include "mq/parts.h"

/* Turns a message that has left its queue into the receive that it was waiting for. */
static void receive_message(struct request *message, struct buffer buffer, void *context)
{
    struct ptl_msg *msg = &message->msg;
    struct transfer *transfer = msg->transfer;
    uint64_t wanted = MIN(buffer.length, request_length(message));
    uint32_t arrived = message->is_whole ? msg->length : msg->moved;
    uint64_t cost = throttle_cost(msg->capacity);

    if (unlikely(buffer.stage)) {
        message->stage = buffer.stage;
        wanted = stage_prepare_receive(message, wanted, transfer ? (void *)msg->buffer : NULL);
        buffer.address = buffer.stage->host;
    }
    if (!msg->status)
        copy_bytes(buffer.address, msg->buffer, MIN(wanted, arrived));
    request_account(message, -1);
    request_release_buffer(message);
    mq_give_buffer(message, buffer.address, buffer.length, context);
    msg->wanted = length_saturate(wanted);
    msg->peer->pinned = true;
    message->state = REQUEST_MOVING;
    if (transfer) {
        transfer->wanted = wanted;
        offer_accept(message);
    } else if (unlikely(message->awaits_payload)) {
        buffered_want(message);
    } else if (message->is_whole) {
        request_complete(message, msg->status);
    }
    if (unlikely(msg->peer->throttle))
        flow_control_note_taken(msg->peer->throttle, cost);
}

static NOINLINE struct request *receive_unexpected(struct mq *mq, const struct pattern *pattern,
                                                   struct buffer buffer, void *context)
{
    struct request *message = mq_find_unexpected(mq, pattern);

    if (message) {
        arrival_queue_remove(&mq->unexpected[pattern->kind], message);
        tag_set(&message->msg.selector, pattern->low_mask, pattern->high_mask);
        receive_message(message, buffer, context);
    }
    return message;
}

/* A source that is connecting gets a throttle, which has it watched once it is up. */
static NOINLINE void depend_on_source(struct request *receive)
{
    struct peer *source = receive->msg.peer;

    if (source->state == PEER_UP)
        source->ops->watch(source);
    else if (!peer_is_connecting(source))
        mq_withdraw(receive, STATUS_UNREACHABLE);
    else if (!throttle_get(source))
        mq_withdraw(receive, STATUS_NO_MEMORY);
}

void mq_post_receive(struct mq *mq, struct request *receive, struct pattern pattern)
{
    struct ptl_msg *msg = &receive->msg;

    msg->peer = pattern.source;
    tag_set(&msg->tag, pattern.low, pattern.high);
    tag_set(&msg->selector, pattern.low_mask, pattern.high_mask);
    receive->state = REQUEST_POSTED;
    list_append(&mq->posted[pattern.kind].fresh, &receive->msg.link);
    if (pattern.source)
        pattern.source->awaited++;
    else
        mq->wildcards++;
}

struct request *mq_irecv(struct mq *mq, struct pattern pattern, struct buffer buffer, void *context)
{
    struct request *receive = NULL;

    if (!arrival_queue_is_empty(&mq->unexpected[pattern.kind]))
        receive = receive_unexpected(mq, &pattern, buffer, context);
    if (receive)
        return receive;
    receive = mq_new_request(mq);
    if (unlikely(!receive)) {
        if (buffer.stage)
            buffer.stage->ops->end(buffer.stage);
        return NULL;
    }
    receive->msg.kind = pattern.kind;
    receive->stage = buffer.stage;
    mq_give_buffer(receive, buffer.address, buffer.length, context);
    mq_post_receive(mq, receive, pattern);
    if (pattern.source && unlikely(pattern.source->unwatched))
        depend_on_source(receive);
    return receive;
}

void mq_claim(struct request *message)
{
    arrival_queue_remove(&message->mq->unexpected[kind_of_receive(message->msg.kind)], message);
    message->state = REQUEST_PROBED;
    list_append(&message->mq->probed, &message->msg.link);
}

void mq_receive_probed(struct request *message, struct buffer buffer, void *context)
{
    list_remove(&message->msg.link);
    receive_message(message, buffer, context);
}

struct request *mq_cut_receive(struct request *receive, uint64_t length)
{
    struct request *cut = mq_new_request(receive->mq);
    uint64_t left = request_capacity(receive) - length;

    if (!cut)
        return NULL;
    mq_give_buffer(cut, receive->msg.buffer, length, receive->msg.context);
    cut->msg.peer = receive->msg.peer;
    if (cut->msg.peer)
        cut->msg.peer->awaited++;
    else
        cut->mq->wildcards++;
    receive->long_members = 0;
    mq_give_buffer(receive, receive->msg.buffer + length, left, receive->msg.context);
    return cut;
}

void mq_withdraw(struct request *receive, enum status error)
{
    struct ptl_msg *msg = &receive->msg;

    receive_queue_remove(&receive->mq->posted[msg->kind], receive);
    if (msg->peer)
        msg->peer->awaited--;
    else
        receive->mq->wildcards--;
    msg->length = msg->wanted = 0;
    receive->mode = COMPLETION_QUEUED;
    request_complete(receive, error);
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

static void withdraw_posted(struct mq *mq, const struct peer *peer)
{
    for (unsigned kind = 0; kind < MATCHED_KINDS; kind++) {
        withdraw_listed(&mq->posted[kind].indexed, peer);
        withdraw_listed(&mq->posted[kind].fresh, peer);
    }
}

void mq_withdraw_from(struct peer *peer)
{
    withdraw_posted(mq_of(peer), peer);
}

void mq_begin_closing(struct mq *mq)
{
    struct request *message;

    mq->closing = true;
    withdraw_posted(mq, NULL);
    for (struct pattern anything = { 0 }; kind_is_matched(anything.kind); anything.kind++) {
        while ((message = mq_find_unexpected(mq, &anything)))
            mq_claim(message);
    }
    while (!list_is_empty(&mq->probed))
        message_abandon(request_at(list_pop(&mq->probed)));
}

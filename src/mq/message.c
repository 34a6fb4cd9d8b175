/* Messages that have arrived: matched with a posted receive, or kept until one comes. */
#include "mq/parts.h"

struct request *message_create(struct peer *peer, struct envelope envelope, enum message_kind kind,
                               bool is_offered)
{
    struct request *message = mq_new_request(mq_of(peer));

    if (!message)
        return NULL;
    message_describe(message, peer, envelope);
    message->msg.buffer = NULL;
    message->msg.capacity = message->msg.wanted = 0;
    message->msg.status = STATUS_OK;
    message->msg.context = NULL;
    message->msg.kind = kind;
    if (!is_offered && !request_attach_buffer(message)) {
        mq_free_request(message);
        return NULL;
    }
    message->state = REQUEST_MOVING;
    request_account(message, +1);
    return message;
}

/* The user never sees it, so it does not hand the peer's address out again. */
struct request *message_create_control(struct peer *peer, struct envelope envelope)
{
    bool was_released = peer->released;
    struct request *control = message_create(peer, envelope, KIND_CONTROL, false);

    peer->released = was_released;
    return control;
}

struct request *message_create_sink(struct peer *peer, uint32_t length)
{
    struct request *sink = message_create_control(peer, (struct envelope){ 0 });

    if (sink) {
        sink->msg.length = length;
        sink->mode = COMPLETION_SILENT;
    }
    return sink;
}

/* Removes and returns the receive for a message, or returns NULL. */
static struct request *take_receive(struct mq *mq, struct peer *peer, struct envelope envelope,
                                    enum message_kind kind, uint64_t length)
{
    struct receive_queue *posted = &mq->posted[kind_of_receive(kind)];
    struct request *receive;

    while ((receive = receive_queue_search(posted, peer, envelope))) {
        struct request *taker =
            unlikely(receive->mode == COMPLETION_DIVIDED) ? mq->divide(receive, length) : receive;

        if (taker == receive) {
            receive->mode = COMPLETION_QUEUED;
            receive_queue_remove(posted, receive);
        }
        if (taker)
            return taker;
    }
    return NULL;
}

struct request *message_match(struct peer *peer, struct envelope envelope, enum message_kind kind,
                              uint64_t length)
{
    struct mq *mq = mq_of(peer);
    struct request *receive = take_receive(mq, peer, envelope, kind, length);

    if (!receive)
        return NULL;
    message_assign(mq, receive, peer, envelope, MIN(length, request_capacity(receive)));
    receive->msg.kind = kind;
    receive->state = REQUEST_MOVING;
    return receive;
}

COLD void message_stage_eager(struct request *receive)
{
    receive->msg.wanted = stage_prepare_receive(receive, receive->msg.wanted, NULL);
    receive->msg.buffer = receive->stage->host;
}

void message_abandon(struct request *message)
{
    struct transfer *transfer = message->msg.transfer;

    message->mode = COMPLETION_SILENT;
    message->state = REQUEST_MOVING;
    if (transfer) {
        transfer->is_declined = true;
        transfer->wanted = 0;
        offer_accept(message);
    } else if (message->awaits_payload) {
        payload_fail(message);
    } else if (message->is_whole) {
        mq_discard(message);
    }
}

void message_queue_unexpected(struct request *message)
{
    struct ptl_msg *msg = &message->msg;
    struct mq *mq = message->mq;

    if (mq->closing || !kind_is_matched(msg->kind)) {
        message_abandon(message);
        return;
    }
    traffic_add(&mq->received[msg->peer->kind], request_length(message));
    traffic_add(&mq->arrived_early, request_length(message));
    if (msg->capacity && !msg->transfer)
        traffic_add(&mq->buffered_early, msg->capacity);
    message->state = REQUEST_UNEXPECTED;
    list_append(&mq->unexpected[kind_of_receive(msg->kind)].fresh, &msg->link);
}

void message_queue_envelope(struct request *control, struct envelope envelope,
                            enum message_kind kind)
{
    request_account(control, -1);
    request_release_buffer(control);
    control->msg.kind = kind;
    message_describe(control, control->msg.peer, envelope);
    request_account(control, +1);
    message_queue_unexpected(control);
}

bool message_make_room(struct request *message)
{
    request_account(message, -1);
    bool has_room = request_attach_buffer(message);

    if (!has_room)
        request_release_buffer(message);
    request_account(message, +1);
    return has_room;
}

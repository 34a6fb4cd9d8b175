/* What a request owns, and what that costs of the budgets. */
#include "mq/parts.h"

#include <stdlib.h>

/* A few bytes go in `scratch`, which a client may not use until it has been given the request. */
bool request_attach_buffer(struct request *request)
{
    struct ptl_msg *msg = &request->msg;

    msg->capacity = msg->wanted = msg->length;
    if (msg->capacity <= sizeof(msg->scratch))
        msg->buffer = (uint8_t *)msg->scratch;
    else
        msg->buffer = malloc(msg->capacity);
    return msg->buffer != NULL;
}

void request_release_buffer(struct request *request)
{
    struct ptl_msg *msg = &request->msg;

    if (msg->capacity > sizeof(msg->scratch))
        free(msg->buffer);
    msg->buffer = NULL;
    msg->capacity = msg->wanted = 0;
}

void request_account(struct request *message, int sign)
{
    struct mq *mq = message->mq;
    struct peer *peer = message->msg.peer;
    int64_t cost = sign * (int64_t)throttle_cost(message->msg.capacity);

    peer->unexpected += sign;
    if (!kind_is_matched(message->msg.kind)) {
        mq->active_bytes += cost;
    } else {
        mq->unexpected_bytes += cost;
        peer->backlog += cost;
    }
}

void mq_discard(struct request *message)
{
    request_account(message, -1);
    request_release_buffer(message);
    mq_free_request(message);
}

void request_count_copy(const struct request *copy, int sign)
{
    struct peer *peer = copy->msg.peer;

    if (kind_has_user_data(copy->msg.kind))
        peer->copies += sign;
    if (copy->msg.kind == KIND_ACTIVE)
        peer->active_backlog += sign;
}

/* Rendezvous are counted by age: one that lasts may be what this endpoint is stuck in.  See
 * mq/budget.c. */
bool request_begin_rendezvous(struct request *send)
{
    struct mq *mq = send->mq;
    struct transfer *transfer = transfer_create(&mq->host, request_length(send));

    if (!transfer)
        return false;
    transfer_attach(transfer, &send->msg);
    send->tick = mq->ticks;
    mq->rendezvous_sends++;
    mq->young_sends[0]++;
    return true;
}

void request_end_rendezvous(struct request *send)
{
    struct mq *mq = send->mq;
    uint64_t age = mq->ticks - send->tick;

    mq->rendezvous_sends--;
    if (age < ARRAY_SIZE(mq->young_sends))
        mq->young_sends[age]--;
    transfer_destroy(&mq->host, send->msg.transfer);
    send->msg.transfer = NULL;
}

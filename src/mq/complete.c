/* The end of a request.  A staged one completes only once its copies have ended. */
#include "base/system.h"
#include "mq/parts.h"

static ALWAYS_INLINE void complete_now(struct request *request, enum status error)
{
    struct ptl_msg *msg = &request->msg;

    msg->wanted = error ? 0 : MIN(msg->capacity, msg->length);
    if (!error && unlikely(request_capacity(request) < request_length(request)))
        error = STATUS_TRUNCATED;
    msg->status = error;
    if (request->mode == COMPLETION_QUEUED)
        mq_queue_completion(request->mq, request);
    else
        request->state = REQUEST_DEQUEUED;
}

void request_await_copies(struct request *request, struct list *list)
{
    request->state = REQUEST_MOVING;
    request->msg.peer->pinned = true;
    list_append(list, &request->msg.link);
    request->mq->awaits_copy = request->mq->has_work = true;
}

static void complete_unstaged(struct request *request)
{
    struct stage *stage = request->stage;

    request->stage = NULL;
    request->msg.buffer = stage->buffer;
    enum status own = stage->ops->end(stage);

    complete_now(request, own ? own : request->msg.status);
}

static COLD void complete_staged(struct request *request, enum status error)
{
    struct stage *stage = request->stage;
    bool delivers = !error && !request->msg.is_send && stage->host;

    request->msg.status = error;
    if (delivers)
        stage->ops->deliver(stage);
    if (delivers || !stage->ops->is_idle(stage))
        request_await_copies(request, &request->mq->ending);
    else
        complete_unstaged(request);
}

void request_complete(struct request *request, enum status error)
{
    if (unlikely(request->stage))
        complete_staged(request, error);
    else
        complete_now(request, error);
}

/* In order, as a stream's copies end; so a pass costs one query, however many must wait. */
unsigned complete_copied(struct mq *mq)
{
    unsigned count = 0;

    for (; !list_is_empty(&mq->ending); count++) {
        struct stage *stage = request_at(mq->ending.next)->stage;

        if (!stage->ops->is_idle(stage))
            break;
        complete_unstaged(request_at(list_pop(&mq->ending)));
    }
    mq->finished += count;
    return count;
}

void mq_await_copy_briefly(struct request *request)
{
    struct mq *mq = request->mq;
    uint64_t deadline = clock_now() + COPY_POLL_TIME;

    while (ptl_first(&mq->ending) == &request->msg && clock_now() < deadline)
        complete_copied(mq);
}

void send_finish(struct request *send, enum status error)
{
    struct ptl_msg *msg = &send->msg;

    msg->moved = 0;
    send->mq->finished++;
    if (msg->transfer)
        request_end_rendezvous(send);
    if (send->mode == COMPLETION_SILENT) {
        send->mq->failed_copies += error && kind_is_matched(msg->kind);
        request_count_copy(send, -1);
        request_release_buffer(send);
        mq_free_request(send);
        return;
    }
    if (unlikely(throttle_has_said_break(msg->peer)) && !error)
        error = STATUS_UNREACHABLE;
    msg->peer->sends--;
    request_complete(send, error);
}

void receive_finish(struct request *receive, enum status error)
{
    struct ptl_msg *msg = &receive->msg;
    struct mq *mq = receive->mq;

    if (msg->transfer)
        transfer_destroy(&mq->host, msg->transfer);
    msg->transfer = NULL;
    msg->moved = 0;
    mq->finished++;
    if (unlikely(error))
        mq->damage.broken_messages += receive->mode != COMPLETION_SILENT;
    if (receive->state != REQUEST_MOVING) {
        receive->is_whole = true;
        msg->status = error;
    } else if (receive->mode == COMPLETION_SILENT || (error && !kind_is_matched(msg->kind))) {
        mq_discard(receive);
    } else if (msg->kind == KIND_ACTIVE) {
        list_append(&mq->active, &msg->link);
    } else if (msg->kind == KIND_RMA) {
        list_append(&mq->one_sided, &msg->link);
        mq->has_work = true;
    } else {
        msg->peer->pinned = true;
        request_complete(receive, error);
    }
}

/* Requests that no transport has, and that wait for a stage's copies.  Each pass polls them.  Their
 * peers are pinned, since nothing else counts them. */
#include "base/system.h"
#include "mq/stage.h"
#include "mq/throttle.h"

static void await_copies(struct request *request, struct list *list)
{
    struct mq *mq = request->mq;

    request->state = REQUEST_MOVING;
    request->msg.peer->pinned = true;
    list_append(list, &request->msg.link);
    mq->awaits_copy = true;
    if (list_is_empty(&mq->copying))
        list_append(&mq->throttles, &mq->copying);
}

COLD void ptl_up_postpone(struct ptl_msg *receive)
{
    await_copies(request_of(receive), &request_of(receive)->mq->postponed);
}

static void complete_unstaged(struct request *request)
{
    struct ptl_msg *msg = &request->msg;
    struct stage *stage = request->stage;

    request->stage = NULL;
    msg->buffer = stage->buffer;
    msg->wanted += stage->fetched;
    enum status own = stage->ops->end(stage), error = own ? own : msg->status;

    if (request->msg.is_send)
        send_complete(request, error);
    else
        receive_complete(request, error);
}

COLD void mq_unstage(struct request *request, enum status error)
{
    struct stage *stage = request->stage;
    bool delivers = !error && !request->msg.is_send && stage->host;

    request->msg.status = error;
    if (delivers)
        stage->ops->deliver(stage);
    if (delivers || !stage->ops->is_idle(stage))
        await_copies(request, &request->mq->ending);
    else
        complete_unstaged(request);
}

/* One that must still wait comes back to the end of the list. */
static unsigned accept_postponed(struct mq *mq)
{
    struct list due;
    unsigned count = 0;

    list_init(&due);
    list_splice(&due, &mq->postponed);
    while (!list_is_empty(&due)) {
        const struct list *last = mq->postponed.prev;

        receive_accept_offer(request_at(list_pop(&due)));
        count += mq->postponed.prev == last;
    }
    return count;
}

/* In order, as a stream's copies end; so a pass costs one query, however many must wait. */
static unsigned complete_ending(struct mq *mq)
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
        complete_ending(mq);
}

unsigned mq_poll_copies(struct mq *mq)
{
    unsigned count = accept_postponed(mq);

    count += complete_ending(mq);
    if (list_is_empty(&mq->postponed) && list_is_empty(&mq->ending))
        list_detach(&mq->copying);
    else
        mq->awaits_copy = true;
    return count;
}

bool mq_is_importing(struct mq *mq, const struct peer *peer)
{
    list_for_each(at, &mq->postponed) {
        if (!peer || ptl_msg_of(at)->peer == peer)
            return true;
    }
    return false;
}

/* The link to oneself never ends, so nothing else fails the sends that are held for it. */
bool mq_wind_up_copies(struct mq *mq)
{
    struct peer *self = peer_find(&mq->host, mq->host.epid);

    if (self)
        throttle_end(self);
    mq_poll_copies(mq);
    return list_is_empty(&mq->copying);
}

/* Matched offers: their acceptance, which may have to wait for a copy. */
#include "mq/parts.h"

COLD void ptl_up_postpone(struct ptl_msg *receive)
{
    request_await_copies(request_of(receive), &request_of(receive)->mq->postponed);
}

/* Accepting gives the sender its buffer back, so an import from it must have ended first. */
void offer_accept(struct request *receive)
{
    struct peer *peer = receive->msg.peer;

    receive->state = REQUEST_MOVING;
    if (unlikely(receive->stage) && !receive->stage->ops->is_idle(receive->stage))
        ptl_up_postpone(&receive->msg);
    else if (receive->msg.transfer->session == peer->session)
        peer->ops->accept(receive->msg.transfer);
    else
        receive_finish(receive, STATUS_UNREACHABLE);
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

        offer_accept(request_at(list_pop(&due)));
        count += mq->postponed.prev == last;
    }
    return count;
}

unsigned poll_copies(struct mq *mq)
{
    unsigned count = accept_postponed(mq);

    count += complete_copied(mq);
    mq->awaits_copy |= !list_is_empty(&mq->postponed) || !list_is_empty(&mq->ending);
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

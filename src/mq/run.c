/* Runs of messages that go to the posted receives in their order; see struct ptl_run. */
#include "mq/parts.h"

struct ptl_run ptl_up_begin_run(struct peer *peer)
{
    struct receive_queue *posted = &mq_of(peer)->posted[KIND_TAGGED];

    return (struct ptl_run){ .peer = peer,
                             .next = list_is_empty(&posted->indexed) ? posted->fresh.next
                                                                     : &posted->fresh,
                             .end = &posted->fresh };
}

bool ptl_up_continue_run(struct ptl_run *run, struct envelope envelope, const void *data)
{
    if (unlikely(run->next == run->end))
        return false;
    struct request *receive = request_at(run->next);
    struct ptl_msg *msg = &receive->msg;

    if (unlikely(!receive_accepts(receive, run->peer, envelope)) || unlikely(receive->stage) ||
        unlikely(msg->capacity < envelope.length))
        return false;
    run->next = msg->link.next;
    run->count++;
    run->wildcards += !msg->peer;
    run->bytes += envelope.length;
    msg->peer = run->peer;
    tag_set(&msg->tag, envelope.low, envelope.high);
    msg->length = msg->wanted = envelope.length;
    msg->status = STATUS_OK;
    receive->state = REQUEST_COMPLETE;
    copy_bytes(msg->buffer, data, envelope.length);
    return true;
}

void ptl_up_end_run(const struct ptl_run *run)
{
    struct peer *peer = run->peer;
    struct mq *mq = mq_of(peer);

    if (!run->count)
        return;
    list_splice_front(&mq->completed, run->end, run->next);
    mq->wildcards -= run->wildcards;
    peer->awaited -= run->count - run->wildcards;
    peer->released = false; /* the messages hand its address out again */
    mq->received[peer->kind].messages += run->count;
    mq->received[peer->kind].bytes += run->bytes;
}

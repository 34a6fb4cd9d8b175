#include "mq/stage.h"

static bool reserve(struct request *request)
{
    struct stage *stage = request->stage;

    if (!stage->host && !stage->error)
        stage->ops->reserve(stage, request->msg.wanted);
    request->msg.buffer = stage->host;
    return stage->host != NULL;
}

enum ptl_read ptl_up_read(struct ptl_msg *send, uint32_t end)
{
    struct request *request = request_of(send);
    struct stage *stage = request->stage;

    if (likely(!stage) || !end)
        return PTL_READ;
    if (reserve(request) && !stage->ops->read(stage, end)) {
        request->mq->awaits_copy = true;
        return PTL_READING;
    }
    return stage->error ? PTL_UNREADABLE : PTL_READ;
}

bool ptl_up_is_staged(struct ptl_msg *send)
{
    return request_of(send)->stage != NULL;
}

void ptl_up_export(struct ptl_msg *send, struct ptl_export *ticket)
{
    struct stage *stage = request_of(send)->stage;

    stage->ops->lend(stage, send->length, send->peer->kind != PTL_SELF, ticket);
}

void ptl_up_stored(struct ptl_msg *receive, uint32_t offset, uint32_t length)
{
    struct stage *stage = request_of(receive)->stage;

    if (unlikely(stage))
        stage->ops->stored(stage, offset, length);
}

struct request *mq_irecv_staged(struct mq *mq, struct pattern pattern, struct stage *stage,
                                uint32_t length, void *context)
{
    struct request *message = arrival_queue_find(&mq->unexpected, &pattern);

    if (message)
        message->stage = stage;
    struct request *receive = mq_irecv(mq, pattern, stage->buffer, length, context);

    if (message)
        return receive;
    if (receive && receive->state == REQUEST_POSTED)
        receive->stage = stage;
    else
        stage->ops->end(stage);
    return receive;
}

/* A receive that has its data already, or has nowhere to put it, wants none from the transport. */
COLD void mq_stage_receive(struct request *receive, const struct ptl_export *ticket)
{
    struct ptl_msg *msg = &receive->msg;
    struct stage *stage = receive->stage;

    if (!msg->wanted)
        return;
    bool is_linked = msg->peer->state == PEER_UP && receive->msg.session == msg->peer->session;

    if (ticket && is_linked && !stage->error && stage->ops->fetch(stage, ticket, msg->wanted))
        stage->fetched = msg->wanted;
    if (stage->fetched || !reserve(receive))
        msg->wanted = 0;
}

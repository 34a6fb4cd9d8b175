/* The calls that reach the stage of a request. */
#include "mq/parts.h"

static bool reserve_host_memory(struct stage *stage, uint64_t length)
{
    if (!stage->host && !stage->error)
        stage->ops->reserve(stage, length);
    return stage->host != NULL;
}

enum ptl_read ptl_up_read(struct ptl_msg *send, uint64_t end)
{
    struct request *request = request_of(send);
    struct stage *stage = request->stage;

    if (likely(!stage) || !end)
        return PTL_READ;
    bool has_memory = reserve_host_memory(stage, request_wanted(request));

    send->buffer = stage->host;
    if (has_memory && !stage->ops->read(stage, end)) {
        request->mq->awaits_copy = true;
        return PTL_READING;
    }
    return stage->error ? PTL_UNREADABLE : PTL_READ;
}

bool ptl_up_is_staged(struct ptl_msg *send)
{
    return request_of(send)->stage != NULL;
}

void ptl_up_export(struct ptl_msg *send, struct ptl_export *handle)
{
    struct stage *stage = request_of(send)->stage;

    stage->ops->export_buffer(stage, send->peer->kind != PTL_SELF, handle);
}

void ptl_up_stored(struct ptl_msg *receive, uint64_t offset, uint64_t length)
{
    struct stage *stage = request_of(receive)->stage;

    if (unlikely(stage))
        stage->ops->stored(stage, offset, length);
}

/* A receive that imports its data, or has nowhere to put it, wants none from the transport. */
COLD uint64_t stage_prepare_receive(struct request *receive, uint64_t wanted,
                                    const struct ptl_export *handle)
{
    const struct ptl_msg *msg = &receive->msg;
    struct stage *stage = receive->stage;
    bool may_import = handle && msg->peer->state == PEER_UP &&
                      msg->transfer->session == msg->peer->session && !stage->error;

    if (!wanted || (may_import && stage->ops->import_buffer(stage, handle, wanted)))
        return 0;
    return reserve_host_memory(stage, wanted) ? wanted : 0;
}

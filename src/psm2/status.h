/* A request as the user sees it.  Each call takes NULL for a status that is not wanted. */
#pragma once

#include "psm2/handles.h"

static ALWAYS_INLINE void status_fill(psm2_mq_status_t *status, const struct ptl_msg *msg,
                                      uint32_t bytes, enum status result)
{
    if (!status)
        return;
    status->msg_tag = msg->tag.low;
    status->msg_length = msg->length;
    status->nbytes = bytes;
    status->error_code = to_error(result);
    status->context = msg->context;
}

static ALWAYS_INLINE void status2_fill(psm2_mq_status2_t *status, const struct ptl_msg *msg,
                                       uint32_t bytes, enum status result)
{
    if (!status)
        return;
    uint64_t padded_high = msg->tag.high;

    /* The tag is copied by halves, as it was stored: a wider load would wait for those stores to
     * drain. */
    memcpy(&status->msg_tag.tag[0], &msg->tag.low, sizeof(msg->tag.low));
    memcpy(&status->msg_tag.tag[2], &padded_high, sizeof(padded_high));
    status->msg_peer = to_epaddr(msg->peer);
    status->msg_length = msg->length;
    status->nbytes = bytes;
    status->error_code = to_error(result);
    status->context = msg->context;
}

/* A request as the user sees it. */
#pragma once

#include "mq/request.h"

/* Each takes NULL for a status that is not wanted. */

static ALWAYS_INLINE void status_fill(psm2_mq_status_t *status, const struct psm2_mq_req_user *user,
                                      uint32_t bytes, psm2_error_t error)
{
    if (!status)
        return;
    status->msg_tag = tag_low(&user->tag);
    status->msg_length = user->send_msglen;
    status->nbytes = bytes;
    status->error_code = error;
    status->context = user->context;
}

static ALWAYS_INLINE void status2_fill(psm2_mq_status2_t *status,
                                       const struct psm2_mq_req_user *user, uint32_t bytes,
                                       psm2_error_t error)
{
    if (!status)
        return;
    status->msg_peer = user->peer;
    tag_set(&status->msg_tag, tag_low(&user->tag), user->tag.tag2);
    status->msg_length = user->send_msglen;
    status->nbytes = bytes;
    status->error_code = error;
    status->context = user->context;
}

/* Tagged messages in host memory, for the tests that post straight to a message queue. */
#pragma once

#include "mq/mq.h"

static inline struct request *send_tagged(struct peer *peer, struct envelope envelope,
                                          const void *data, bool synchronous, void *context)
{
    struct outgoing outgoing = { .peer = peer,
                                 .tag_low = envelope.low,
                                 .tag_high = envelope.high,
                                 .level = synchronous ? LEVEL_MATCHED : LEVEL_COPIED,
                                 .context = context };

    return mq_isend(&outgoing, (struct buffer){ (void *)data, envelope.length, NULL });
}

static inline struct request *receive_tagged(struct mq *mq, struct pattern pattern, void *address,
                                             uint64_t length, void *context)
{
    return mq_irecv(mq, pattern, (struct buffer){ address, length, NULL }, context);
}

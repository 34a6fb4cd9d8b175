/* A receive that takes many messages, one after another in its buffer.  Callers hold the endpoint's
 * lock.
 *
 * Its posted request takes the last message, and each earlier one gets a request that is cut from
 * that.  They may end in any order; the last to end gives the buffer back. */
#pragma once

#include "fabric/operation.h"

/* For an operation that has its `data` and `length`.  Returns 0, or a negative error after which
 * the operation is still the caller's. */
int multi_receive_post(struct fabric_ep *ep, struct operation *operation, struct peer *source);

/* For mq.divide. */
struct request *multi_receive_divide(struct request *posted, uint64_t length);

/* One of its requests has ended, with @completion.  The caller has called report_reserve(). */
void multi_receive_end_request(struct fabric_ep *ep, struct operation *operation,
                               const struct request *request, struct completion completion);

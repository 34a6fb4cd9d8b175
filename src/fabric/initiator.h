/* The life of a send or a one-sided operation, from when it is submitted.  Callers hold the
 * endpoint's lock, and have called report_reserve(). */
#pragma once

#include "fabric/operation.h"

/* Starts @operation, or defers it.  From here on a failure is reported as its completion. */
void initiator_submit(struct fabric_ep *ep, struct operation *operation);

void initiator_take_reply(struct fabric_ep *ep, const struct ptl_msg *reply,
                          struct rma_header header);
void initiator_end_request(struct fabric_ep *ep, struct operation *operation,
                           const struct request *request);

/* Starts what need no longer be deferred, and fails what waits for a peer that is lost.  It
 * reserves for its own reports.  Returns how much it has done. */
unsigned initiator_serve(struct fabric_ep *ep);
